// Learns the dynamics of a spiral from one trajectory, and then follows them for twice as long.
#include <costate/neural.hpp>
#include <iostream>

#include "support/plot.hpp"

int main() {
  const auto spiral = [](double t) -> Eigen::VectorXd {
    return std::exp(-0.1 * t) * Eigen::Vector2d(std::cos(2 * t), std::sin(2 * t));
  };

  // Each short piece of the trajectory is a sample: from one point, predict the next four.
  constexpr double interval = 0.1;
  costate::Dataset data{Eigen::MatrixXd(60, 2), Eigen::MatrixXd(60, 8), {0.1, 0.2, 0.3, 0.4}};
  for (Eigen::Index k = 0; k < 60; ++k) {
    const double t = interval * static_cast<double>(k);
    data.inputs.row(k) = spiral(t);
    for (Eigen::Index j = 0; j < 4; ++j) {
      data.targets.row(k).segment(2 * j, 2) = spiral(t + data.times.begin()[j]);
    }
  }

  const costate::Network dynamics({2, 16, 2}, costate::Activation::tanh);
  costate::NeuralOde network(dynamics, {.depth = 0.4}, {.stepper = costate::Stepper::rk4(), .steps = 4});
  const costate::Training run = train(network, data, {.optimizer = costate::Optimizer::lbfgs, .epochs = 400});

  const Eigen::VectorXd times = Eigen::VectorXd::LinSpaced(201, 0, 12);
  const Eigen::MatrixXd learned = costate::NeuralOde(dynamics, {.depth = 12})
                                      .predict(run.parameters, data.inputs.topRows(1), times)
                                      .reshaped(2, 201)
                                      .transpose();
  const Eigen::MatrixXd truth = plot::sample(0, 12, spiral).rightCols(2);
  const double error = (learned - truth).rowwise().norm().maxCoeff();
  std::cout << "loss " << run.losses.back() << " after " << run.epochs()
            << " iterations; the largest error up to t = 12 is " << error << '\n';

  plot::Figure("neural_spiral")
      .panel("Trained up to t = 6.3, run to 12", "y")
      .points("data", {"x", "data"}, data.inputs)
      .lines("learned", {"x", "learned"}, learned)
      .panel("Training", "log10 loss")
      .lines("loss", {"iteration", "log10 loss"}, plot::decades(run.losses))
      .save();
  return error < 0.05 ? 0 : 1;
}
