// The general solver for optimal control. It collocates, and refines its mesh in length and in order.
#pragma once

#include <memory>

#include "costate/control_options.hpp"
#include "costate/control_problem.hpp"
#include "costate/control_solution.hpp"
#include "costate/detail/base/linkage.hpp"

namespace costate {

namespace detail {
class DirectMethod;
}

// Solves one problem many times, each from the last solution. It copies the problem. For a closed loop, see Mpc.
class ControlSolver {
 public:
  template <int N, int U, int M>
  explicit ControlSolver(const ControlProblem<N, U, M>& problem, const ControlOptions& options = {})
      : ControlSolver(detail::Access::inside(problem), options) {}

  ControlSolver(ControlSolver&& other) noexcept;
  ControlSolver& operator=(ControlSolver&& other) noexcept;
  ~ControlSolver();

  ControlSolution solve();

  // Solves from another initial state, over the same span.
  ControlSolution solve(const Values& x0);

  // Changes constants for the solves that follow, and compiles nothing again.
  void set(const Constants& constants, const Values& values);

 private:
  friend struct detail::Access;

  ControlSolver(const detail::ControlDefinition& problem, const ControlOptions& options);

  std::unique_ptr<detail::DirectMethod> method_;
};

// Finds a locally optimal control. If the search fails, `converged` is false and `reason` says why.
template <int N, int U, int M>
ControlSolution optimal_control(const ControlProblem<N, U, M>& problem, const ControlOptions& options = {}) {
  return ControlSolver(problem, options).solve();
}

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/control/direct/optimal_control_definitions.hpp"
#endif
