// The inputs of a graph over a part of one step: the time, the state along the dense output, and all that is fixed.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/compile/arguments.hpp"
#include "costate/detail/compile/program.hpp"
#include "costate/detail/graph/enclosure.hpp"
#include "costate/detail/integrate/dense_output.hpp"

namespace costate::detail {

// One member of a group.
struct Lane {
  std::size_t index = 0;
  Lanes among{};

  [[nodiscard]] std::size_t place(Slot slot, std::size_t entry) const {
    return among.count_in(slot) == 1 ? entry : entry * among.count + index;
  }
};

// A bound on the second derivative in s of a piece whose coefficients r are `width` apart. That of s^2 (1 - s) reaches
// 4, and that of every other term at most 2.
template <Precision Scalar>
double largest_curvature(const Scalar* r, std::size_t degree, std::size_t width) {
  double curvature = degree >= 3 ? 2 * std::abs(r[3 * width]) : 0;
  for (std::size_t j = 2; j <= degree; ++j) {
    curvature += 2 * std::abs(r[j * width]);
  }
  return curvature;
}

struct Sweep {
  Range range{};
  Range slope{};
};

// Bounds one state of all lanes over the last piece of `solution`. The bounds are quick, and hold those that a Stretch
// gives for the whole step.
template <Precision Scalar>
Sweep sweep_of_lanes(const DenseOutput<Scalar>& solution, std::size_t state, std::size_t lanes) {
  const Scalar* const first = solution.start_of(solution.pieces().size() - 1) + state * lanes;
  const std::size_t degree = solution.pieces().back().degree;
  const std::size_t width = padded(solution.size());
  Sweep sweep{{infinity, -infinity}, 0};
  for (const Scalar* r = first; r != first + lanes; ++r) {
    const double curvature = largest_curvature(r, degree, width);
    const double change = r[width];
    const bool may_turn = curvature / 2 > std::abs(change);
    sweep.range =
        hull(sweep.range, r[0] + Range::between(0, change) + Range::around_zero(may_turn ? curvature / 4 : 0));
    sweep.slope = hull(sweep.slope, change + Range::around_zero(curvature / 2));
  }
  return sweep;
}

// Bounds an input that does not move, over all lanes.
template <Precision Scalar>
Enclosure fixed_in_lanes(const Inputs<Scalar>& fixed, Slot slot, std::size_t index, const Lanes& lanes) {
  const Scalar* const values = fixed.vector(slot) + index * lanes.count_in(slot);
  const auto [least, largest] = std::minmax_element(values, values + lanes.count_in(slot));
  return Enclosure::anywhere({*least, *largest}, 0);
}

template <Precision Scalar>
class Stretch final : public Motion {
 public:
  // The state comes from the last piece of `solution`, and the other inputs from `fixed`. Both must outlive this
  // object.
  Stretch(const Inputs<Scalar>& fixed, const DenseOutput<Scalar>& solution, const Span& times, Lane lane = {})
      : fixed_(fixed), solution_(solution), times_(times), lane_(lane) {}

  [[nodiscard]] Enclosure of(Slot slot, std::size_t index, Sampling sampling) const override {
    const std::size_t entry = lane_.place(slot, index);
    if (slot == Slot::state) {
      return of_state(entry, static_cast<std::size_t>(sampling));
    }
    return slot == Slot::time ? Enclosure::line(times_.start, times_.end) : Enclosure::fixed(fixed_.value(slot, entry));
  }

 private:
  // The slope differs from that of the chord by at most half the largest second derivative.
  [[nodiscard]] Enclosure of_state(std::size_t entry, std::size_t samples) const {
    const auto& piece = solution_.pieces().back();
    const Scalar* const r = solution_.start_of(solution_.pieces().size() - 1) + entry;
    const std::size_t width = padded(solution_.size());
    const double begin = (times_.start - piece.begin) * piece.inverse_length;
    const double share = (times_.end - times_.start) * piece.inverse_length;
    Enclosure x{.value = Range::everything()};
    for (std::size_t k = 0; k < samples; ++k) {
      const double s = begin + Enclosure::places[k] * share;
      x.samples[k] = r[piece.degree * width];
      for (std::size_t j = piece.degree; j > 0; --j) {
        x.samples[k] = r[(j - 1) * width] + (j % 2 == 1 ? s : 1 - s) * x.samples[k];
      }
    }
    const double curvature = largest_curvature(r, piece.degree, width);
    x.slope = x.last() - x.first() + Range::around_zero(curvature * share * share / 2);
    x.size = std::abs(r[0]) + std::abs(x.last()) + curvature * (begin + share);
    x.narrow_value();
    return x;
  }

  const Inputs<Scalar>& fixed_;
  const DenseOutput<Scalar>& solution_;
  Span times_;
  Lane lane_;
};

}  // namespace costate::detail
