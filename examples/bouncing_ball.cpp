// A ball that bounces, and how its height at the end depends on where it was dropped and how well it bounces.
#include <costate/costate.hpp>
#include <iostream>

#include "support/plot.hpp"

int main() {
  costate::Problem<2, 2> ball;  // height and speed; the first height and the restitution
  ball.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt << x[1], -9.81; });
  ball.initial_state([](const auto& p, auto& x0) { x0 << p[0], 0; });
  ball.event([](const auto& x, const auto& p, auto t) { return x[0]; }, costate::Crossing::falling,
             [](const auto& x, const auto& p, auto t, auto& after) { after[1] = -p[1] * x[1]; });
  ball.span(0, 8);
  ball.terminal_cost([](const auto& x, const auto& p, auto t) { return x[0]; });

  const Eigen::Vector2d p(10, 0.8);
  const auto result = costate::sensitivities(ball, p);
  for (const costate::Event& bounce : result.events) {
    std::cout << "bounce at t = " << bounce.time << '\n';
  }
  const auto check = costate::check_gradient(ball, p);
  std::cout << "\nheight at the end: " << result.value << '\n' << check << '\n';

  plot::Figure("bouncing_ball")
      .panel("State", "height and speed")
      .lines("state", {"t", "height", "speed"}, plot::sample(0, 8, result.state))
      .panel("Derivatives of the height", "derivative")
      .lines("sensitivity", {"t", "by first height", "by restitution"},
             plot::sample(0, 8, [&](double t) { return result.sensitivity(t).row(0).transpose().eval(); }))
      .save();

  return check.passed && result.events.size() == 4 ? 0 : 1;
}
