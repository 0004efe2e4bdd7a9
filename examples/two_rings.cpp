// Separates two rings with a ResNet, an ODE-Net, and the ResNet trained by extended successive approximations.
#include <costate/neural.hpp>
#include <cstdio>
#include <numbers>
#include <random>
#include <string>
#include <vector>

#include "support/plot.hpp"

namespace {

// Class 0 has radii from 0.3 to 0.9, and class 1 from 1.2 to 1.8.
costate::Dataset rings(Eigen::Index samples, std::mt19937& random) {
  const auto uniform = [&] { return static_cast<double>(random()) / 0x1p32; };
  costate::Dataset data{Eigen::MatrixXd(samples, 2), Eigen::MatrixXd(samples, 1)};
  for (Eigen::Index k = 0; k < samples; ++k) {
    data.targets(k, 0) = static_cast<double>(k % 2);
    const double radius = 0.3 + 0.9 * data.targets(k, 0) + 0.6 * uniform();
    const double angle = 2 * std::numbers::pi * uniform();
    data.inputs.row(k) << radius * std::cos(angle), radius * std::sin(angle);
  }
  return data;
}

}  // namespace

int main() {
  std::mt19937 random(1);
  const costate::Dataset seen = rings(256, random);
  const costate::Dataset unseen = rings(1000, random);
  plot::Figure figure("two_rings");
  bool passed = true;

  const auto learn = [&](const std::string& name, costate::NeuralOde<> network, const costate::TrainOptions& options) {
    const costate::Training run = train(network, seen, options);
    const double accuracy = network.accuracy(run.parameters, unseen);
    std::printf("%-8s loss %.1e after %d epochs, right on %.1f%% of unseen points\n", name.c_str(), run.losses.back(),
                run.epochs(), 100 * accuracy);
    passed = passed && accuracy >= 0.99;

    const Eigen::MatrixXd scores = network.predict(run.parameters, unseen.inputs);
    std::vector<Eigen::Index> inner;
    std::vector<Eigen::Index> outer;
    for (Eigen::Index k = 0; k < scores.rows(); ++k) {
      (scores(k, 0) > scores(k, 1) ? inner : outer).push_back(k);
    }
    figure.panel(name, "y")
        .points(name + "_inner", {"x", "called inner"}, unseen.inputs(inner, Eigen::seqN(0, 2)))
        .points(name + "_outer", {"x", "called outer"}, unseen.inputs(outer, Eigen::seqN(0, 2)));
  };

  // A flow in the plane cannot take one ring out of the other, so the input layer adds a third dimension.
  const costate::Network dynamics({3, 8, 3}, costate::Activation::tanh);
  const costate::Architecture shared{
      .inputs = 2, .outputs = 2, .loss = costate::Loss::cross_entropy, .regularization = 1e-4};
  costate::Architecture layered = shared;
  layered.weights = costate::WeightProfile::piecewise_constant;
  const costate::NeuralOde resnet(dynamics, layered, {.stepper = costate::Stepper::euler(), .steps = 5});

  learn("ResNet", resnet, {.epochs = 60, .learning_rate = 0.02});
  learn("ODE-Net", costate::NeuralOde(dynamics, shared, {.rtol = 1e-4}), {.epochs = 60, .learning_rate = 0.02});
  learn("E-MSA", resnet, {.optimizer = costate::Optimizer::successive_approximations, .epochs = 100});
  figure.save();
  return passed ? 0 : 1;
}
