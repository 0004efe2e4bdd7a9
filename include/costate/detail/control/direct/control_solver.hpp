#pragma once

#include <memory>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/control/direct/direct_method.hpp"

namespace costate {

// Solves one problem many times, each from the last solution. It copies the problem.
class ControlSolver {
 public:
  template <int N, int U, int M>
  explicit ControlSolver(const ControlProblem<N, U, M>& problem, const ControlOptions& options = {}) {
    const detail::MaskedTraps traps;
    method_ = std::make_unique<detail::DirectMethod>(detail::Access::inside(problem), options);
  }

  ControlSolution solve() {
    const detail::MaskedTraps traps;
    return method_->run();
  }

  // From another initial state, over the same span.
  ControlSolution solve(const Values& x0) {
    method_->problem().set_initial_state(x0);
    return solve();
  }

 private:
  std::unique_ptr<detail::DirectMethod> method_;
};

template <int N, int U, int M>
ControlSolution optimal_control(const ControlProblem<N, U, M>& problem, const ControlOptions& options = {}) {
  return ControlSolver(problem, options).solve();
}

}  // namespace costate
