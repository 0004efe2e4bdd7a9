// Optimal control by successive approximations, for many states or for one control that serves many trajectories.
#pragma once

#include <Eigen/Core>

#include "costate/check_pontryagin.hpp"
#include "costate/control/grid_solver.hpp"
#include "costate/detail/base/linkage.hpp"
#include "costate/options.hpp"
#include "costate/sweep_kind.hpp"

namespace costate {

struct SweepOptions {
  SweepKind kind = SweepKind::extended;
  Eigen::Index intervals = 100;  // on each of which the control is constant
  double tolerance = 1e-6;       // of the gradient within the bounds, relative to that of the guess
  int max_iterations = 2000;
  double rho = 1;                    // the first weight of the penalty, which then adapts
  Eigen::MatrixXd initial_states{};  // a row for each trajectory that the control serves; by default the problem's own
  Options solver{};
};

namespace detail {
COSTATE_INLINE ControlSolution run_successive_approximations(const ControlDefinition& definition,
                                                             const SweepOptions& options);
}

// Each sweep solves for the state and the costate, and then changes the control on every interval. The problem may have
// bounds on the control, but no other constraints. With several trajectories the value is their mean, and the state,
// the costate and the check are those of the first.
template <int N, int U, int M>
ControlSolution successive_approximations(const ControlProblem<N, U, M>& problem, const SweepOptions& options = {}) {
  return detail::run_successive_approximations(detail::Access::inside(problem), options);
}

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/control/successive_approximations_definitions.hpp"
#endif
