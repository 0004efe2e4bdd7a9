// A latent ODE learns oscillations that were each measured at a few times of their own. An encoder sums up the early
// measurements of a series as the initial state, and the flow must then explain all of them
// (Rubanova, Chen and Duvenaud, Latent ODEs for irregularly-sampled time series, NeurIPS 2019, here without the noise
// in the encoder).
#include <costate/neural.hpp>
#include <iostream>
#include <random>

#include "support/plot.hpp"

namespace {

constexpr Eigen::Index early = 6;  // measurements in the first half of the span, which the encoder sees
constexpr Eigen::Index late = 4;
constexpr double end = 6;

// The inputs are the pairs (t, y) of the early measurements.
costate::Dataset oscillations(Eigen::Index count, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> uniform;
  costate::Dataset data{.inputs = Eigen::MatrixXd(count, 2 * early),
                        .targets = Eigen::MatrixXd(count, early + late),
                        .own_times = Eigen::MatrixXd(count, early + late)};
  for (Eigen::Index k = 0; k < count; ++k) {
    const double amplitude = 0.5 + uniform(random);
    const double phase = 6.3 * uniform(random);
    for (int j = 0; j < early + late; ++j) {
      const double t = end / 2 * (j < early ? (j + uniform(random)) / early : 1 + uniform(random));
      data.own_times(k, j) = t;
      data.targets(k, j) = amplitude * std::exp(-0.15 * t) * std::sin(1.5 * t + phase) + 0.1 * (uniform(random) - 0.5);
    }
    data.inputs.row(k) << data.own_times.row(k).head(early), data.targets.row(k).head(early);
  }
  return data;
}

}  // namespace

int main() {
  using costate::Activation;
  using costate::Network;
  // The mean over the measurements does not depend on their order.
  const Network each(2, {{32, Activation::tanh}, {16, Activation::tanh}});
  const Network summary(2 * early, 16, each, [=](const auto& series, const auto& theta, auto& mean) {
    mean.setZero();
    for (int j = 0; j < early; ++j) {
      mean += each(theta, {series[j] - end / 4, series[early + j]}) / early;
    }
  });
  costate::NeuralOde<float> network(
      Network({4, 24, 4}, Activation::tanh),
      {.outputs = 1, .depth = end, .encoder = summary.then(Network({16, 32, 4}, Activation::tanh))},
      {.stepper = costate::Stepper::rk4(), .steps = 6});

  const costate::Dataset unseen = oscillations(100, 2);
  const costate::Training run =
      train(network, oscillations(1024, 1),
            {.epochs = 100, .learning_rate = 0.02, .decay = 0.965, .validation = unseen, .patience = 30});
  const double error = std::sqrt(network.value(run.best_parameters, unseen) / (early + late));
  std::cout << run << "on unseen series a measurement is missed by " << error << ", and the noise is 0.029\n";

  plot::Figure figure("latent_ode");
  const Eigen::VectorXd times = Eigen::VectorXd::LinSpaced(121, 0, end);
  for (int k = 0; k < 3; ++k) {
    Eigen::MatrixXd measured(early + late, 2);
    measured << unseen.own_times.row(k).transpose(), unseen.targets.row(k).transpose();
    Eigen::MatrixXd curve(times.size(), 2);
    curve << times, network.predict(run.best_parameters, unseen.inputs.row(k), times).transpose();
    figure.panel("Unseen series " + std::to_string(k + 1), "y")
        .lines(k == 0 ? "predicted" : "", {"t", "predicted"}, curve)
        .points("", {"t", "seen"}, measured.topRows(early))
        .points("", {"t", "held back"}, measured.bottomRows(late));
  }
  figure.save();
  return error < 0.08 ? 0 : 1;
}
