// Layer-parallel gradients, against the serial ones.
#include <cmath>
#include <vector>

#include "support/checks.hpp"
#include "support/networks.hpp"

namespace {

using costate::Activation;
using costate::Architecture;
using costate::Dataset;
using costate::Network;
using costate::NeuralOde;
using costate::Options;
using costate::Stepper;
using costate::WeightProfile;
using Eigen::VectorXd;
using networks::distance;

}  // namespace

TEST_CASE("slabs give the serial gradient, with the same bits on any number of threads") {
  const auto weights =
      GENERATE(WeightProfile::constant, WeightProfile::piecewise_constant, WeightProfile::piecewise_linear);
  const Architecture architecture{.inputs = 3,
                                  .outputs = 1,
                                  .weights = weights,
                                  .pieces = weights == WeightProfile::constant ? 1 : 4,
                                  .regularization = 0.1};
  // The times are at the start, at a cut, inside a layer, and at the end.
  Dataset data = networks::regression(19, 3, 4);
  data.times = {0, 4.0 / 12, 0.52, 1};
  const Network dense({3, 4, 2}, Activation::tanh);
  const Network timed(2, 2, dense, [=](In x, In theta, Real t, Out y) { y = dense(theta, {x[0], x[1], t}); });
  for (auto [dynamics, options] : {std::pair{timed, Options{.stepper = Stepper::midpoint(), .steps = 12}},
                                   {Network::hamiltonian(2, 3), Options{.steps = 12}}}) {
    NeuralOde serial(dynamics, architecture, options);
    const VectorXd p = serial.initial_parameters() + 0.2 * networks::table(serial.parameters(), 1);
    const costate::BatchGradient expected = serial.gradient(p, data);
    const costate::BatchGradient one = NeuralOde(dynamics, architecture, options, {.slabs = 5}).gradient(p, data);
    check_close(one.values, expected.values, 1e-9);
    CHECK(distance(one.gradient, expected.gradient) < 1e-9);
    options.threads = 3;
    CHECK(NeuralOde(dynamics, architecture, options, {.slabs = 5}).gradient(p, data).gradient == one.gradient);
  }
}

TEST_CASE("the iterations of slabs do not grow with the number of layers", "[slow]") {
  const Dataset data = networks::rings(8, 1);
  const Network dynamics({3, 8, 3}, Activation::tanh);
  const Architecture architecture{.inputs = 2,
                                  .outputs = 2,
                                  .depth = 2,
                                  .weights = WeightProfile::piecewise_constant,
                                  .loss = costate::Loss::cross_entropy};
  for (const bool has_fixed_length : {false, true}) {
    std::vector<std::size_t> corrections;
    for (const int layers : {64, 256, 1024}) {
      const Options options{.rtol = 1e-8, .stepper = Stepper::euler(), .steps = layers};
      const Eigen::Index slabs = has_fixed_length ? layers / 4 : 16;
      NeuralOde serial(dynamics, architecture, options);
      const VectorXd p = serial.initial_parameters() + 0.1 * networks::table(serial.parameters(), 1);
      const VectorXd expected = serial.gradient(p, data).gradient;
      const auto parallel = [&](int iterations) {
        return NeuralOde(dynamics, architecture, options, {slabs, iterations}).gradient(p, data);
      };
      const costate::BatchGradient converged = parallel(0);
      CHECK(distance(converged.gradient, expected) < 1e-7);
      CHECK(distance(parallel(2).gradient, expected) < distance(parallel(1).gradient, expected) / 4);
      corrections.push_back(converged.stats.corrections);
    }
    CAPTURE(corrections);
    CHECK(corrections[0] < 8);
    CHECK(corrections[1] <= corrections[0]);
    CHECK(corrections[2] <= corrections[0]);
  }
}

TEST_CASE("training with two iterations of slabs is as accurate on the rings as serial training", "[slow]") {
  const auto accuracy = [](const costate::LayerParallel& parallel) {
    NeuralOde network(Network({3, 8, 3}, Activation::tanh),
                      {.inputs = 2,
                       .outputs = 2,
                       .weights = WeightProfile::piecewise_constant,
                       .loss = costate::Loss::cross_entropy,
                       .regularization = 1e-4},
                      {.stepper = Stepper::euler(), .steps = 64}, parallel);
    const costate::Training run = train(network, networks::rings(200, 1), {.epochs = 60, .learning_rate = 0.02});
    return network.accuracy(run.parameters, networks::rings(2000, 1000));
  };
  const double serial = accuracy({});
  CHECK(serial >= 0.99);
  CHECK(accuracy({.slabs = 16, .iterations = 2}) >= serial);
}

TEST_CASE("a poor coarse step costs slabs time, but not their result") {
  const Options options{.rtol = 1e-6, .stepper = Stepper::euler(), .steps = 128};
  const auto error = [&](const Network& dynamics, double depth, const Eigen::MatrixXd& inputs, int iterations) {
    const Dataset data{inputs, 0 * inputs};
    const VectorXd p = dynamics.initial_weights();
    return distance(NeuralOde(dynamics, {.depth = depth}, options, {8, iterations}).gradient(p, data).gradient,
                    NeuralOde(dynamics, {.depth = depth}, options).gradient(p, data).gradient);
  };
  // The coarse step is unstable in the first, and overflows in the second.
  CHECK(error(Network::antisymmetric(4), 20, networks::table(3, 4), 2) < 0.2);
  CHECK(error(Network(1, 1, 0.7, [](In x, In w, Out y) { y[0] = w[0] - pow(x[0], 3); }), 10, Eigen::Vector2d(1, 2), 0) <
        1e-5);
  // A large state does not hide the gaps of a small one.
  const Network beside(2, 2, 0.7, [](In x, In w, Out y) { y << sin(3 * w[0] * x[0]) + 1.2, 0; });
  CHECK(error(beside, 5, Eigen::RowVector2d(1, 1e6), 0) < 1e-4);
}

TEST_CASE("slabs are refused where the layers cannot be cut") {
  const Network dynamics({2, 2}, Activation::tanh);
  const Options fixed{.stepper = Stepper::euler(), .steps = 4};
  CHECK_THAT(misuse_of([&] { NeuralOde(dynamics, {}, {}, {.slabs = 2}); }), contains("set Options::steps"));
  CHECK_THAT(misuse_of([&] { NeuralOde(dynamics, {}, fixed, {.slabs = 5}); }), contains("one step for each slab"));
  Dataset data = networks::regression(2, 2, 2);
  data.own_times = Eigen::Vector2d(0.5, 1);
  CHECK_THAT(
      misuse_of([&] { NeuralOde(dynamics, {}, fixed, {.slabs = 2}).gradient(dynamics.initial_weights(), data); }),
      contains("own_times"));
}
