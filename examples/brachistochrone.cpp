// The slide that takes a bead from (0, 0) to 10 m across and 5 m down in the least time. It is a cycloid.
#include <cmath>
#include <costate/control.hpp>
#include <iostream>

#include "support/plot.hpp"

int main() {
  constexpr double gravity = 9.80665;
  costate::ControlProblem<3, 1> slide;  // x, y and the speed; the angle from the vertical
  slide.dynamics([=](const auto& x, const auto& u, auto t, auto& dxdt) {
    dxdt << x[2] * sin(u[0]), -x[2] * cos(u[0]), gravity * cos(u[0]);
  });
  slide.initial_state({0, 0, 0});
  slide.terminal_cost([](const auto& x, auto t) { return t; });
  slide.terminal_constraint(2, [](const auto& x, auto t, auto& c) { c << x[0] - 10, x[1] + 5; });
  slide.span(0, costate::free_time(1));

  const auto best = costate::optimal_control(slide);
  std::cout << best << best.pontryagin << "a straight slide takes " << std::sqrt(2 * 125 / (5 * gravity)) << '\n';

  plot::Figure("brachistochrone")
      .panel("The fastest slide", "y")
      .lines("path", {"x", "y"}, plot::sample(0, best.final_time, best.state).middleCols(1, 2))
      .panel("Its angle turns at a steady rate", "angle")
      .lines("angle", {"t", "angle"}, plot::sample(0, best.final_time, best.control))
      .save();

  return best.converged && std::abs(best.value - 1.8016031225) < 1e-6 ? 0 : 1;
}
