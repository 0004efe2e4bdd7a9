// Model-predictive control. Each step solves the control problem over a horizon that starts at the present time and
// state, and returns the control to hold until the next step.
#pragma once

#include <memory>

#include "costate/control_problem.hpp"
#include "costate/detail/base/linkage.hpp"
#include "costate/detail/base/values_view.hpp"
#include "costate/move.hpp"
#include "costate/mpc_options.hpp"

namespace costate::detail::mpc {
class Controller;
}

namespace costate {

// It keeps its kernels and its last plan, so each thread needs its own.
class Mpc {
 public:
  // The horizon is the length of the span. The problem needs no initial state.
  template <int N, int U, int M>
  explicit Mpc(const ControlProblem<N, U, M>& problem, const MpcOptions& options = {})
      : Mpc(detail::Access::inside(problem), options) {}

  Mpc(Mpc&& other) noexcept;
  Mpc& operator=(Mpc&& other) noexcept;
  ~Mpc();

  // The move from the state x at the time t. The search starts from the last plan, moved on by the time that has
  // passed.
  Move step(const detail::ValuesView& x, double t);

  // Other values for the constants, from the next step on.
  void set(const Constants& constants, const detail::ValuesView& values);

  // Forgets the last plan, so that the next step starts from the problem's guess.
  void reset();

 private:
  Mpc(const detail::ControlDefinition& problem, const MpcOptions& options);

  std::unique_ptr<detail::mpc::Controller> controller_;
};

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/control/mpc/mpc_definitions.hpp"
#endif
