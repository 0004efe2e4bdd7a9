// Two questions about the model at the end of a run, which are asked only when a result is in doubt.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/sensitivity/adjoint_equation.hpp"

namespace costate::detail {

// The peak of each state that is held in balance by terms of its old size, and zero for the others. The velocity of a
// hanging spring that has come to rest is such a state: it is tiny, but it is still the difference of weight and
// tension, and is known only as well as they are. A state whose terms have all shrunk with it has no such excuse.
template <Precision Scalar>
Buffer<Scalar> peaks_of_balanced_states(ForwardSolution<Scalar>& solution) {
  // The terms count as large if, unbalanced, they would bring back this share of the peak in the course of the run.
  constexpr double share_of_peak = 1e-3;
  // Each round passes the verdict on to the states that read a balanced one.
  constexpr int rounds = 16;
  const Buffer<Scalar>& x = solution.summary().final_state;
  const Buffer<Scalar>& peaks = solution.summary().excursion.peaks();
  const double length = std::abs(solution.end_time() - solution.span().start);
  const Buffer<Scalar> zeros(peaks.size());
  Buffer<Scalar> sizes(peaks.size());
  Buffer<Scalar> balanced(peaks.size());
  Buffer<Scalar> terms(solution.model().shape().width());
  const Dynamics<Scalar> dynamics = solution.dynamics(solution.arcs().size() - 1);
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      sizes[i] = std::max(balanced[i], std::abs(x[i]));
    }
    // The error that errors of these sizes would cause is the largest term of each slope.
    dynamics.rounding_error(solution.end_time(), x.data(), zeros.data(), sizes.data(), terms.data());
    for (std::size_t i = 0; i < solution.model().states(); ++i) {
      balanced[i] = terms[i] * length >= share_of_peak * peaks[i] ? peaks[i] : 0;
    }
  }
  return balanced;
}

// Whether a disturbance of the `chosen` states, which hold 1 where the others hold 0, may grow near the point (t, x).
// It cannot if they only pass amounts on or lose them, so that no column of their part of rhs_x has a positive sum.
template <Precision Scalar>
bool may_amplify(ForwardSolution<Scalar>& solution, const Buffer<Scalar>& chosen, const Span& run, const Scalar* x) {
  if (solution.model().is_implicit()) {
    return true;
  }
  const Buffer<Scalar> zeros(chosen.size());
  Buffer<Scalar> sums(2 * chosen.size());
  const Dynamics<Scalar> dynamics = solution.dynamics_at(run.end, x, zeros.data());
  // The kernel of the adjoint equation gives the sums with the opposite sign.
  costate_equation(dynamics.path())(dynamics.at(run.end, x),
                                    {{Slot::seed, chosen.data()}, {Slot::second_seed, zeros.data()}},
                                    {sums.data(), sums.data() + chosen.size()});
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    if (chosen[i] != 0 && !(-sums[i] * (run.end - run.start) <= 1)) {
      return true;
    }
  }
  return false;
}

}  // namespace costate::detail
