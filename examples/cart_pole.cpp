// Model-predictive control of a pole on a cart. The cart follows a sine wave, but is to stay on a track that is shorter
// than the wave, and halfway through the pole is given a knock.
#include <algorithm>
#include <cmath>
#include <costate/control/mpc.hpp>
#include <iostream>

#include "support/plot.hpp"

int main() {
  // The position of the cart, the angle of the pole from upright, and their rates. The control is the force.
  const auto dynamics = [](const auto& x, const auto& u, auto t, auto& dxdt) {
    using std::cos, std::sin;
    const auto s = sin(x[1]);
    const auto c = cos(x[1]);
    const auto mass = 1 + 0.3 * s * s;
    const auto push = u[0] - 0.15 * s * x[3] * x[3];
    dxdt << x[2], x[3], (push + 2.943 * c * s) / mass, (push * c + 12.753 * s) / (0.5 * mass);
  };
  const auto tracking = [](const auto& x, auto t) {
    const auto miss = x[0] - sin(0.8 * t);
    return 10 * miss * miss + 10 * x[1] * x[1] + 0.1 * x[2] * x[2] + 0.1 * x[3] * x[3];
  };
  constexpr double track = 0.8;
  costate::ControlProblem<4, 1> cart;
  cart.dynamics(dynamics);
  cart.running_cost([=](const auto& x, const auto& u, auto t) { return tracking(x, t) + 0.01 * u[0] * u[0]; });
  cart.terminal_cost(tracking);
  cart.control_bounds(-10, 10);
  cart.soft_constraint(2, [](const auto& x, const auto& u, auto t, auto& c) { c << x[0] - track, -track - x[0]; },
                       {.linear = 100, .quadratic = 1000});
  cart.span(0, 1);
  costate::Mpc mpc(cart, {.intervals = 20});

  constexpr int samples = 160;
  constexpr double sample = 0.05;
  Eigen::MatrixXd history(samples, 8);
  Eigen::Vector4d x(0, 0.2, 0, 0);
  int failures = 0;
  for (int k = 0; k < samples; ++k) {
    const double t = k * sample;
    x[3] += k == samples / 2 ? 1 : 0;
    const costate::Move move = mpc.step(x, t);
    failures += move.converged ? 0 : 1;
    history.row(k) << t, x[0], std::sin(0.8 * t), track, -track, x[1], move.control[0], move.iterations;
    // The plant, in a hundred Euler steps.
    for (int step = 0; step < 100; ++step) {
      Eigen::Vector4d dxdt;
      dynamics(x, move.control, t, dxdt);
      x += sample / 100 * dxdt;
    }
  }
  const double farthest = history.col(1).cwiseAbs().maxCoeff();
  std::cout << failures << " of " << samples << " steps did not converge, and they took " << history.col(7).mean()
            << " iterations on average. The cart went as far as " << farthest << ".\n";

  plot::Figure("cart_pole")
      .panel("Cart", "place on the track")
      .lines("cart", {"t", "position", "reference", "end of track", "other end"}, history.leftCols(5))
      .panel("Pole", "angle")
      .lines("pole", {"t", "angle"}, history(Eigen::indexing::all, {0, 5}))
      .panel("Control", "force")
      .lines("force", {"t", "force"}, history(Eigen::indexing::all, {0, 6}))
      .panel("Work of a step", "iterations")
      .points("work", {"t", "iterations"}, history(Eigen::indexing::all, {0, 7}))
      .save();

  return failures == 0 && farthest < 1.01 * track && std::abs(x[1]) < 0.2 ? 0 : 1;
}
