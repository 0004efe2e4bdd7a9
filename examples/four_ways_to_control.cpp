// One regulator, solved by collocation, by shooting, by successive approximations and by the HJB equation.
#include <cmath>
#include <costate/control.hpp>
#include <iostream>

#include "support/plot.hpp"

int main() {
  costate::ControlProblem<1, 1> problem;
  problem.dynamics([](const auto& x, const auto& u, auto t, auto& dxdt) { dxdt << x[0] / 2 + u[0]; });
  problem.initial_state(1.5);
  problem.running_cost([](const auto& x, const auto& u, auto t) { return x[0] * x[0] / 2 + u[0] * u[0]; });
  problem.terminal_cost([](const auto& x, auto t) { return x[0] * x[0] / 4; });
  problem.control_bounds(-6, 6);
  problem.span(0, 2);

  const auto direct = costate::optimal_control(problem, {.polish = false});
  const auto shot = costate::indirect_shooting(problem);
  const auto swept = costate::successive_approximations(problem);
  costate::ValueFunction hjb(problem, {.lower = -4, .upper = 4, .nodes = 801, .steps = 200});

  const Eigen::Array4d costs(direct.value, shot.value, swept.value, hjb.value(0, 1.5));
  std::cout << "cost by collocation, shooting, sweeps and HJB: " << costs.transpose() << '\n';

  const auto controls = [&](double t) {
    return Eigen::Vector4d(direct.control(t)[0], shot.control(t)[0], swept.control(t)[0],
                           hjb.control(t, shot.state(t))[0]);
  };
  const auto costates = [&](double t) {
    return Eigen::Vector4d(direct.costate(t)[0], shot.costate(t)[0], swept.costate(t)[0],
                           hjb.gradient(t, shot.state(t))[0]);
  };
  const plot::Figure::Names names{"t", "collocation", "shooting", "sweeps", "HJB"};
  plot::Figure("four_ways_to_control")
      .panel("Control", "u")
      .lines("control", names, plot::sample(0, 2, controls))
      .panel("Costate", "w")
      .lines("costate", names, plot::sample(0, 2, costates))
      .save();

  return (costs / shot.value - 1).abs().maxCoeff() < 0.01 ? 0 : 1;
}
