// A continuous normalising flow learns the density of two moons. It carries each point z to a standard normal one, and
// the logarithm of the density changes by the trace of the Jacobian along the way:
//
//   z' = f(z, t),    l' = trace df/dz,    -log density = |z(1)|^2 / 2 + log(2 pi) - l(1)
//
// (Chen, Rubanova, Bettencourt and Duvenaud, Neural ordinary differential equations, NeurIPS 2018).
#include <costate/neural.hpp>
#include <iostream>
#include <numbers>
#include <random>

#include "support/plot.hpp"

namespace {

// The inputs are (z, l), with l = 0. There are no targets.
costate::Dataset two_moons(Eigen::Index count, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> angle(0, std::numbers::pi);
  std::normal_distribution<double> noise(0, 0.15);
  costate::Dataset data{Eigen::MatrixXd(count, 3)};
  for (Eigen::Index k = 0; k < count; ++k) {
    const double a = angle(random);
    const double side = k % 2 == 0 ? 1 : -1;
    data.inputs.row(k) << side * (1.5 * std::cos(a) - 0.75) + noise(random),
        side * (1.5 * std::sin(a) - 0.4) + noise(random), 0;
  }
  return data;
}

}  // namespace

int main() {
  const costate::Network field({3, 32, 32, 2}, costate::Activation::tanh);
  const costate::Network flow(3, 3, field, [=](const auto& x, const auto& theta, auto t, auto& dxdt) {
    const auto at_this_time = [&](const auto& z) { return field(theta, {z[0], z[1], t}); };
    const auto [velocity, divergence] = costate::jacobian_trace(at_this_time, x.head(2));
    dxdt << velocity, divergence;
  });
  const auto surprise = [](const auto& x, const auto& /*target*/) {
    return x.head(2).squaredNorm() / 2 + std::log(2 * std::numbers::pi) - x[2];
  };
  costate::NeuralOde<float> network(flow, {.loss = {0, surprise}}, {.stepper = costate::Stepper::rk4(), .steps = 8});

  const costate::Dataset data = two_moons(1024, 1);
  const costate::Training run =
      train(network, data, {.epochs = 60, .decay = 0.96, .validation = two_moons(512, 2), .patience = 20});
  std::cout << run;

  const Eigen::VectorXd side = Eigen::VectorXd::LinSpaced(91, -3, 3);
  Eigen::MatrixXd grid = plot::sample(side, side, [](double, double) { return Eigen::VectorXd::Zero(1); });
  const Eigen::MatrixXd ends = network.predict(run.best_parameters, grid);
  for (Eigen::Index k = 0; k < grid.rows(); ++k) {
    grid(k, 2) = std::exp(-surprise(ends.row(k), 0));
  }
  const double mass = grid.col(2).sum() * std::pow(side[1] - side[0], 2);
  std::cout << "the learned density integrates to " << mass << '\n';

  plot::Figure("density_flow")
      .panel("Data", "z2")
      .points("data", {"z1", "z2"}, data.inputs.leftCols(2))
      .panel("The same points at t = 1", "z2")
      .points("normal", {"z1", "z2"}, network.predict(run.best_parameters, data.inputs).leftCols(2))
      .map("density", {"z1", "z2", "Learned density"}, grid)
      .save();
  // The best normal density has the loss 2.7.
  return std::abs(mass - 1) < 0.02 && run.validation_losses.back() < 2.1 ? 0 : 1;
}
