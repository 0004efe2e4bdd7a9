// Optimal control problems with known answers.
#pragma once

#include <cmath>
#include <costate/control_problem.hpp>

#include "types.hpp"

namespace controls {

using Problem = costate::ControlProblem<>;

inline Real one(In x, In u, Real t) { return 1; }
inline void push(In x, In u, Real t, Out dxdt) { dxdt << x[1], u[0]; }

inline Problem lunar_lander(double speed = -2) {
  Problem problem(3, 1);
  problem.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << x[1], u[0] / x[2] - 1.62, -0.01 * u[0]; });
  problem.initial_state({20, speed, 0.4});
  problem.running_cost([](In x, In u, Real t) { return u[0]; });
  problem.terminal_constraint(2, [](In x, Real t, Out c) { c << x[0], x[1]; });
  problem.control_bounds(0, 1);
  problem.span(0, costate::free_time(5));
  return problem;
}

inline Problem lqr_scalar() {
  Problem problem(1, 1);
  problem.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << x[0] / 2 + u[0]; });
  problem.initial_state(1.5);
  problem.running_cost([](In x, In u, Real t) { return x[0] * x[0] / 2 + u[0] * u[0]; });
  problem.terminal_cost([](In x, Real t) { return x[0] * x[0] / 4; });
  problem.span(0, 2);
  return problem;
}

inline Problem lqr_two_state() {
  Problem problem(2, 1);
  problem.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << x[1], u[0] - x[0] - 0.2 * x[1]; });
  problem.initial_state({1, -0.5});
  problem.running_cost([](In x, In u, Real t) { return x[0] * x[0] + x[1] * x[1] / 2 + u[0] * u[0]; });
  problem.terminal_cost([](In x, Real t) { return x[0] * x[0] / 2 + x[1] * x[1] / 4; });
  problem.span(0, 3);
  return problem;
}

inline Problem double_integrator() {
  Problem problem(2, 1);
  problem.dynamics(push);
  problem.initial_state({1, 1});
  problem.running_cost(one);
  problem.terminal_constraint(2, [](In x, Real t, Out c) { c = x; });
  problem.control_bounds(-1, 1);
  problem.span(0, costate::free_time(2));
  return problem;
}

inline Problem bryson_denham() {
  Problem problem(2, 1);
  problem.dynamics(push);
  problem.initial_state({0, 1});
  problem.running_cost([](In x, In u, Real t) { return u[0] * u[0] / 2; });
  problem.terminal_constraint(2, [](In x, Real t, Out c) { c << x[0], x[1] + 1; });
  problem.path_constraint(1, [](In x, In u, Real t, Out c) { c << x[0] - 1.0 / 9; });
  problem.span(0, 1);
  return problem;
}

inline Problem brachistochrone() {
  Problem problem(3, 1);
  problem.dynamics(
      [](In x, In u, Real t, Out dxdt) { dxdt << x[2] * sin(u[0]), x[2] * cos(u[0]), 9.80665 * cos(u[0]); });
  problem.initial_state({0, 0, 0});
  problem.running_cost(one);
  problem.terminal_constraint(2, [](In x, Real t, Out c) { c << x[0] - 10, x[1] - 5; });
  problem.span(0, costate::free_time(1));
  return problem;
}

inline Problem goddard() {
  Problem problem(3, 1);
  problem.dynamics([](In x, In u, Real t, Out dxdt) {
    dxdt << x[1], (u[0] - 310 * x[1] * x[1] * exp(-500 * (x[0] - 1))) / x[2] - 1 / (x[0] * x[0]), -2 * u[0];
  });
  problem.initial_state({1, 0, 1});
  problem.terminal_cost([](In x, Real t) { return -x[0]; });
  problem.terminal_constraint(1, [](In x, Real t, Out c) { c << x[2] - 0.6; });
  problem.path_constraint(4, [](In x, In u, Real t, Out c) { c << 1 - x[0], -x[1], 0.6 - x[2], x[2] - 1; });
  problem.control_bounds(0, 3.5);
  problem.span(0, costate::free_time(0.1));
  return problem;
}

}  // namespace controls
