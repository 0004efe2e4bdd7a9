// The members of ControlSolver, which hand their work to the direct method.
#pragma once

#include <memory>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/control/direct/direct_method.hpp"
#include "costate/optimal_control.hpp"

namespace costate {

COSTATE_INLINE ControlSolver::ControlSolver(const detail::ControlDefinition& problem, const ControlOptions& options) {
  const detail::MaskedTraps traps;
  method_ = std::make_unique<detail::DirectMethod>(problem, options);
}

COSTATE_INLINE ControlSolver::ControlSolver(ControlSolver&& other) noexcept = default;
COSTATE_INLINE ControlSolver& ControlSolver::operator=(ControlSolver&& other) noexcept = default;
COSTATE_INLINE ControlSolver::~ControlSolver() = default;

COSTATE_INLINE ControlSolution ControlSolver::solve() {
  const detail::MaskedTraps traps;
  return method_->run();
}

COSTATE_INLINE ControlSolution ControlSolver::solve(const Values& x0) {
  method_->set_initial_state(x0);
  return solve();
}

COSTATE_INLINE void ControlSolver::set(const Constants& constants, const Values& values) {
  method_->set(constants, values);
}

}  // namespace costate
