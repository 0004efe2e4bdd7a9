// A mass on a spring rides a belt: it sticks, is torn off, and sticks again. Its friction is fitted to noisy positions.
#include <costate/costate.hpp>
#include <iostream>
#include <random>

#include "support/plot.hpp"

constexpr double belt_speed = 0.17;
constexpr double end = 30;

int main() {
  costate::Problem<2, 2> oscillator;  // position and speed
  oscillator.parameter_names({"static friction", "kinetic friction"});
  oscillator.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) {
    const auto slip = x[1] - belt_speed;
    const auto friction = p[1] + (p[0] - p[1]) * exp(-10 * abs(slip));
    dxdt << x[1], -x[0] - friction * sign(slip);
  });
  oscillator.initial_state({0, 0});
  oscillator.span(0, end);

  const Eigen::Vector2d truth(1, 0.6);
  const auto measured = costate::solve(oscillator, truth);
  std::mt19937 random(1);
  std::normal_distribution noise(0.0, 0.03);
  Eigen::MatrixXd samples(60, 2);
  samples.col(0).setLinSpaced(0.5, end);
  samples.col(1) = samples.col(0).unaryExpr([&](double t) { return measured.state(t)[0] + noise(random); });
  oscillator.least_squares(samples.col(0), samples.rightCols(1),
                           [](const auto& x, const auto& p, auto t, auto& y) { y[0] = x[0]; });

  const auto best = costate::minimize(oscillator, {0.8, 0.5});
  std::cout << best << '\n';

  const auto fitted = costate::solve(oscillator, best.parameters);
  plot::Figure("stick_slip")
      .panel("Position", "position")
      .points("data", {"t", "measured"}, samples)
      .lines("position", {"t", "fitted"},
             plot::sample(0, end, [&](double t) { return fitted.state(t).head(1).eval(); }))
      .panel("Speed: that of the belt while the mass sticks", "speed")
      .lines("speed", {"t", "fitted"}, plot::sample(0, end, [&](double t) { return fitted.state(t).tail(1).eval(); }))
      .save();
  return best.converged && (best.parameters - truth).norm() < 0.05 ? 0 : 1;
}
