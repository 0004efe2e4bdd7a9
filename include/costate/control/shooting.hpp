// Optimal control by indirect multiple shooting, which reaches full precision from a close guess.
#pragma once

#include "costate/check_pontryagin.hpp"
#include "costate/control/grid_solver.hpp"
#include "costate/detail/base/linkage.hpp"
#include "costate/options.hpp"

namespace costate {

namespace detail {
COSTATE_INLINE ControlSolution run_indirect_shooting(const ControlDefinition& definition, const Candidate& guess,
                                                     const Options& options);
}

// Solves Pontryagin's boundary value problem. The guess fixes the order of the bang arcs, and which terminal
// inequalities are active. What it leaves out is filled in: the problem's own guess for the control and the final time,
// and the state and the costate that follow from them.
template <int N, int U, int M>
ControlSolution indirect_shooting(const ControlProblem<N, U, M>& problem, const Candidate& guess = {},
                                  const Options& options = {}) {
  return detail::run_indirect_shooting(detail::Access::inside(problem), guess, options);
}

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/control/shooting/shooting_definitions.hpp"
#endif
