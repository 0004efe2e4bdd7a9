// Says why a flow does not come to rest, from the latest stretch of its path.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>

#include "costate/detail/integrate/dense_output.hpp"
#include "costate/detail/sensitivity/steady/rest_point.hpp"

namespace costate::detail {

// How each state has swung over some steps.
template <Precision Scalar>
struct Swings {
  Buffer<double> low;
  Buffer<double> high;
  Indices turns;

  Swings(const DenseOutput<Scalar>& path, std::size_t first, std::size_t end)
      : low(path.size(), infinity), high(path.size(), -infinity), turns(path.size(), 0) {
    constexpr int samples_per_step = 8;
    Buffer<Scalar> x(padded(path.size()));
    for (std::size_t k = first; k < end; ++k) {
      const auto& piece = path.pieces()[k];
      for (int sample = 0; sample < samples_per_step; ++sample) {
        path.evaluate(k, piece.begin + (piece.end - piece.begin) * sample / samples_per_step, x.data());
        for (std::size_t i = 0; i < path.size(); ++i) {
          low[i] = std::min(low[i], x[i]);
          high[i] = std::max(high[i], x[i]);
        }
      }
    }
    for (std::size_t k = first + 1; k < end; ++k) {
      for (std::size_t i = 0; i < path.size(); ++i) {
        const double middle = (low[i] + high[i]) / 2;
        turns[i] += (path.start_of(k)[i] > middle) != (path.start_of(k - 1)[i] > middle) ? 1U : 0U;
      }
    }
  }
};

// Describes an oscillation that has the same bounds in the last third of the steps as in the first, or with
// `even_if_changing` any oscillation. The result is empty if there is none.
template <Precision Scalar>
std::string describe_oscillation(const DenseOutput<Scalar>& path, const FlowHistory& history, bool even_if_changing) {
  // An oscillation that loses less than this share over twice this many turns would take a million steps to die out.
  constexpr double same_share = 0.01;
  constexpr std::size_t fewest_turns = 30;
  constexpr std::size_t fewest_steps_per_turn = 2;
  // Smaller swings may be the errors of the steps.
  constexpr double least_swing = 1e-6;
  const std::size_t count = path.pieces().size();
  if (count / 3 < fewest_steps_per_turn * fewest_turns) {
    return {};
  }
  const Swings<Scalar> late(path, count - count / 3, count);
  const auto noise = [&](std::size_t i) { return least_swing * history.size(i, late.high[i]); };
  std::size_t found = 0;
  while (found < path.size() &&
         (late.turns[found] < fewest_turns || late.high[found] - late.low[found] <= noise(found))) {
    ++found;
  }
  if (found == path.size()) {
    return {};
  }
  const Swings<Scalar> early(path, 0, count / 3);
  for (std::size_t i = 0; i < path.size() && !even_if_changing; ++i) {
    const double change = std::max(std::abs(late.low[i] - early.low[i]), std::abs(late.high[i] - early.high[i]));
    if (change > same_share * (late.high[i] - late.low[i]) + noise(i)) {
      return {};
    }
  }
  constexpr int digits = 3;
  return text("x[", found, "] keeps oscillating between ", MessagePart(late.low[found], digits), " and ",
              MessagePart(late.high[found], digits));
}

// Describes the state that has moved the most, for its size, since it was `earlier`.
inline std::string describe_drift(const Buffer<double>& earlier, const FlowHistory& history) {
  std::size_t found = 0;
  double largest = 0;
  for (std::size_t i = 0; i < history.peaks.size(); ++i) {
    const double change = std::abs(history.x[i] - earlier[i]) / history.size(i, history.x[i]);
    found = change > largest ? i : found;
    largest = std::max(largest, change);
  }
  if (largest == 0) {
    return "the states stand still where their rates are not zero or have no derivative, as at a jump in the rates";
  }
  return text("x[", found, "] keeps ", history.x[found] > earlier[found] ? "rising" : "falling", ", and has reached ",
              history.x[found]);
}

}  // namespace costate::detail
