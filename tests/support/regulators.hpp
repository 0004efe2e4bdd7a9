// Linear-quadratic problems and checks that the tests of optimal control share.
#pragma once

#include <costate/control.hpp>

#include "support/checks.hpp"
#include "support/controls.hpp"

namespace regulators {

using costate::ControlSolution;
using costate::optimal_control;

inline constexpr double lqr_value = 2.8644235264337254;

inline ControlSolution solved(const controls::Problem& problem, const costate::ControlOptions& options = {}) {
  ControlSolution best = optimal_control(problem, options);
  INFO(best << best.pontryagin);
  REQUIRE(best.converged);
  CHECK(best.constraint_error <= 1e-6);
  CHECK(best.pontryagin.passed);
  return best;
}

// x' = u from x0, with the cost of u^2 / 2 over (0, 1).
inline controls::Problem effort(double x0) {
  controls::Problem problem(1, 1);
  problem.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << u[0]; });
  problem.initial_state(x0);
  problem.running_cost([](In x, In u, Real t) { return u[0] * u[0] / 2; });
  problem.span(0, 1);
  return problem;
}

// The optimal cost from x at t = 0 is x^2 / 4.
inline controls::Problem regulator() {
  auto problem = effort(1);
  problem.terminal_cost([](In x, Real t) { return x[0] * x[0] / 2; });
  return problem;
}

}  // namespace regulators
