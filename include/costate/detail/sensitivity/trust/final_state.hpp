// Two questions about the model at the end of a run, which are asked only when a result is in doubt.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/forward/parts.hpp"

namespace costate::detail {

// The peak of each state that is held in balance by terms of its old size, and zero for the others. The velocity of a
// hanging spring that has come to rest is such a state: it is tiny, but it is still the difference of weight and
// tension, and is known only as well as they are. A state whose terms have all shrunk with it has no such excuse.
template <Precision Scalar>
Buffer<Scalar> peaks_of_balanced_states(Parts<Scalar>& parts) {
  // The terms count as large if, unbalanced, they would bring back this share of the peak in the course of the run.
  constexpr double share_of_peak = 1e-3;
  // Each round passes the verdict on to the states that read a balanced one.
  constexpr int rounds = 16;
  const History<Scalar>& history = parts.history;
  const Buffer<Scalar>& peaks = parts.model.excursion().peaks();
  const double length = std::abs(history.end_time() - parts.span().start);
  const Buffer<Scalar> zeros(peaks.size());
  Buffer<Scalar> sizes(peaks.size());
  Buffer<Scalar> balanced(peaks.size());
  Buffer<Scalar> terms(parts.flow.shape().width());
  parts.flow.enter(history.mode(history.arcs().size() - 1));
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      sizes[i] = std::max(balanced[i], std::abs(parts.final_state[i]));
    }
    // The error that errors of these sizes would cause is the largest term of each slope.
    parts.flow.rounding_error(history.end_time(), parts.final_state.data(), zeros.data(), sizes.data(), 0,
                              terms.data());
    for (std::size_t i = 0; i < parts.model.states(); ++i) {
      balanced[i] = terms[i] * length >= share_of_peak * peaks[i] ? peaks[i] : 0;
    }
  }
  return balanced;
}

// Whether a disturbance of the `chosen` states, which hold 1 where the others hold 0, may grow near the point (t, x).
// It cannot if they only pass amounts on or lose them, so that no column of their part of rhs_x has a positive sum.
template <Precision Scalar>
bool may_amplify(Parts<Scalar>& parts, const Buffer<Scalar>& chosen, const Span& run, const Scalar* x) {
  if (parts.model.is_implicit()) {
    return true;
  }
  const Buffer<Scalar> zeros(chosen.size());
  Buffer<Scalar> sums(2 * chosen.size());
  parts.flow.enter(parts.flow.mode_at(run.end, x, zeros.data()));
  parts.flow.move_to(run.end, x, nullptr);
  parts.model.frame().bind(Slot::seed, chosen.data());
  parts.model.frame().bind(Slot::second_seed, zeros.data());
  // The kernel of the adjoint equation gives the sums with the opposite sign.
  parts.model.run(parts.flow.mode().path->pullback(Derivative::adjoint_state), sums.data(),
                  sums.data() + chosen.size());
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    if (chosen[i] != 0 && !(-sums[i] * (run.end - run.start) <= 1)) {
      return true;
    }
  }
  return false;
}

}  // namespace costate::detail
