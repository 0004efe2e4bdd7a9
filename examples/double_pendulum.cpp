// A double pendulum, stated as Lagrange's equations give it, with the accelerations left implicit. The state is the two
// angles and their rates, and p = (second mass over both masses, first length, second length).
#include <costate/costate.hpp>
#include <iostream>

#include "support/plot.hpp"

int main() {
  costate::Problem<4, 3> problem;
  problem.implicit_dynamics([](const auto& x, const auto& xdot, const auto& p, auto t, auto& h) {
    const double g = 9.81;
    const auto bend = x[0] - x[1];
    h << xdot.head(2) - x.tail(2),
        p[1] * xdot[2] + p[0] * p[2] * (xdot[3] * cos(bend) + x[3] * x[3] * sin(bend)) + g * sin(x[0]),
        p[2] * xdot[3] + p[1] * (xdot[2] * cos(bend) - x[2] * x[2] * sin(bend)) + g * sin(x[1]);
  });
  problem.initial_state({1, 0.5, 0, 0});
  problem.span(0, 5);
  // How far sideways the lower mass ends.
  problem.terminal_cost([](const auto& x, const auto& p, auto t) { return p[1] * sin(x[0]) + p[2] * sin(x[1]); });

  const Eigen::Vector3d p(0.4, 1.0, 0.7);
  const auto result = costate::gradient(problem, p, {.keep_trajectory = true});
  const auto check = costate::check_gradient(problem, p);
  std::cout << result.stats << '\n' << check << '\n';

  plot::Figure("double_pendulum")
      .panel("State", "x")
      .lines("state", {"t", "angle 1", "angle 2", "rate 1", "rate 2"}, plot::sample(0, 5, result.state))
      .panel("Costate", "w")
      .lines("costate", {"t", "angle 1", "angle 2", "rate 1", "rate 2"}, plot::sample(0, 5, result.costate))
      .save();

  return check.passed ? 0 : 1;
}
