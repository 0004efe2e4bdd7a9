// Checks any control, with its state and costate, against Pontryagin's principle.
#pragma once

#include "costate/control_problem.hpp"
#include "costate/control_solution.hpp"
#include "costate/detail/base/linkage.hpp"

namespace costate {

namespace detail {
COSTATE_INLINE PontryaginReport run_pontryagin_check(const ControlDefinition& definition, const Candidate& candidate,
                                                     double tolerance);
}

// Measures how far the candidate is from each condition of the principle. It passes if every measure is within the
// relative `tolerance`. The candidate needs a control, a state, a costate and a final time.
template <int N, int U, int M>
PontryaginReport check_pontryagin(const ControlProblem<N, U, M>& problem, const Candidate& candidate,
                                  double tolerance = PontryaginReport::default_tolerance) {
  return detail::run_pontryagin_check(detail::Access::inside(problem), candidate, tolerance);
}

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/control/principle/pontryagin_definitions.hpp"
#endif
