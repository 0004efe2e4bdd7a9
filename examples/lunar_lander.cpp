// A soft landing on the moon with the least fuel: fall freely, and then brake at full thrust.
#include <cmath>
#include <costate/control.hpp>
#include <iostream>

#include "support/plot.hpp"

int main() {
  constexpr double gravity = 1.62;
  constexpr double burn = 0.01;
  costate::ControlProblem<3, 1> lander;  // height, speed and mass; thrust
  lander.dynamics(
      [=](const auto& x, const auto& u, auto t, auto& dxdt) { dxdt << x[1], u[0] / x[2] - gravity, -burn * u[0]; });
  lander.initial_state({20, -2, 0.4});
  lander.running_cost([](const auto& x, const auto& u, auto t) { return u[0]; });
  lander.terminal_constraint(2, [](const auto& x, auto t, auto& c) { c << x[0], x[1]; });
  lander.control_bounds(0, 1);
  lander.span(0, costate::free_time(5));

  const auto best = costate::optimal_control(lander);
  std::cout << best << best.pontryagin;

  // The engine burns where dH/du is negative.
  const auto engine = [&](double t) {
    const Eigen::VectorXd x = best.state(t);
    const Eigen::VectorXd w = best.costate(t);
    return Eigen::Vector3d(x[2], best.control(t)[0], 1 + w[1] / x[2] - burn * w[2]);
  };
  // The speed and the height from which a burn of s seconds ends at rest on the ground.
  const auto switching_curve = [=](double s) {
    const double log_ratio = std::log(1 - burn * s / 0.4);
    return Eigen::Vector2d(gravity * s + log_ratio / burn, -gravity * s * s / 2 - (0.4 * log_ratio / burn + s) / burn);
  };
  const double end = best.final_time;
  const Eigen::MatrixXd states = plot::sample(0, end, best.state);
  const Eigen::MatrixXd costates = plot::sample(0, end, best.costate) * Eigen::Vector4d(1, 1, 1, 0.01).asDiagonal();
  plot::Figure("lunar_lander")
      .panel("Descent", "state")
      .lines("state", {"t", "height", "speed"}, states.leftCols(3))
      .panel("Engine", "value")
      .lines("engine", {"t", "mass", "thrust", "switching function"}, plot::sample(0, end, engine))
      .panel("Costates", "costate")
      .lines("costate", {"t", "height", "speed", "mass / 100"}, costates)
      .panel("Height against speed", "height")
      .lines("path", {"speed", "path"}, states.middleCols(1, 2).rowwise().reverse())
      .lines("switching", {"speed", "switching curve"}, plot::sample(0, 6, switching_curve).rightCols(2))
      .save();

  return best.converged && std::abs(best.value - 4.884574007) < 1e-6 ? 0 : 1;
}
