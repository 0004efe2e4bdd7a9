// A rocket of two stages reaches a low orbit with the greatest mass. It burns its first stage, drops it, coasts for as
// long as that pays, and burns the second. The units are kilometres, tonnes and seconds, in the plane of the orbit.
#include <cmath>
#include <costate/control.hpp>
#include <iostream>
#include <numbers>

#include "support/plot.hpp"

int main() {
  constexpr double gravity = 398600;
  constexpr double earth = 6378;
  constexpr double orbit = earth + 400;
  // The states are the radius, the speeds upwards and forwards, and the mass. The control is the pitch of the thrust.
  const auto flight = [](double flow, double exhaust_speed) {
    return [=](const auto& x, const auto& u, auto t, auto& dxdt) {
      const auto push = flow * exhaust_speed / x[3];
      dxdt << x[1], (x[2] * x[2] - gravity / x[0]) / x[0] + push * sin(u[0]), push * cos(u[0]) - x[1] * x[2] / x[0],
          -flow;
    };
  };
  costate::ControlProblem<4, 1> rocket;
  rocket.initial_state({earth, 0, 0.4, 500});
  rocket.span(0, costate::free_time(600));
  rocket.control_bounds(-1.57, 1.57);
  rocket.guess([](double t) { return Eigen::VectorXd::Constant(1, 1 - t / 600); });

  auto first_stage = rocket.add_phase(150);
  first_stage.dynamics(flight(2.6, 2.9));
  first_stage.jump([](const auto& x, auto t, auto& after) { after[3] -= 25; });

  auto coast = rocket.add_phase(costate::free_time(350));
  coast.dynamics(flight(0, 0));
  coast.control_bounds(0, 0);

  rocket.add_phase().dynamics(flight(0.3, 3.4));
  rocket.terminal_cost([](const auto& x, auto t) { return -x[3]; });
  rocket.terminal_constraint(
      3, [](const auto& x, auto t, auto& c) { c << x[0] - orbit, x[1], x[2] - std::sqrt(gravity / orbit); });

  const auto best = costate::optimal_control(rocket);
  std::cout << best << best.pontryagin;

  const auto column = [&](const costate::Curve& curve, Eigen::Index i, double offset = 0, double factor = 1) {
    return plot::sample(0, best.final_time,
                        [&](double t) { return Eigen::VectorXd::Constant(1, factor * (curve(t)[i] - offset)); });
  };
  plot::Figure("launch")
      .panel("Height", "km")
      .lines("height", {"t, s", "height"}, column(best.state, 0, earth))
      .panel("Speed", "km/s")
      .lines("upwards", {"t, s", "upwards"}, column(best.state, 1))
      .lines("forwards", {"t, s", "forwards"}, column(best.state, 2))
      .panel("Mass", "tonnes")
      .lines("mass", {"t, s", "mass"}, column(best.state, 3))
      .panel("Pitch of the thrust", "degrees")
      .lines("pitch", {"t, s", "pitch"}, column(best.control, 0, 0, 180 / std::numbers::pi))
      .save();

  return best.converged && best.pontryagin.passed ? 0 : 1;
}
