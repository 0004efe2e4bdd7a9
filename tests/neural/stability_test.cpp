// The stability that Ruthotto and Haber prove for their parabolic and hyperbolic networks.
#include <cmath>

#include "support/checks.hpp"
#include "support/networks.hpp"

namespace {

using costate::Activation;
using costate::Network;
using costate::NeuralOde;
using Eigen::MatrixXd;
using Eigen::VectorXd;

}  // namespace

TEST_CASE("a parabolic network never moves two images apart, whatever its weights do in time") {
  const costate::Image image{2, 4, 3};
  const costate::Architecture architecture{
      .depth = 4, .weights = costate::WeightProfile::piecewise_constant, .pieces = 4};
  const auto distances = [&](const Network& dynamics) {
    NeuralOde network(dynamics, architecture, {.rtol = 1e-8});
    const VectorXd p = 0.4 * networks::table(network.parameters(), 1);
    const MatrixXd y = network.predict(p, networks::table(2, image.size(), 300), VectorXd::LinSpaced(17, 0, 4));
    return VectorXd((y.row(0) - y.row(1)).reshaped(image.size(), 17).colwise().norm());
  };
  for (const Activation activation : {Activation::tanh, Activation::softplus}) {
    const VectorXd apart = distances(Network::parabolic(image, {3}, activation));
    CHECK((apart.tail(16) - apart.head(16)).maxCoeff() < 0);
  }
  // The same layers without the tied transpose do.
  const VectorXd apart =
      distances(Network::convolution(image, {3}, Activation::tanh).then(Network::convolution({3, 4, 3}, {2})));
  CHECK(apart[16] > apart[0]);
}

TEST_CASE("a parabolic network with a difference for its kernel is the heat equation") {
  // A sine of wave number k decays at the rate 4 sin^2(k / 2).
  const Network heat =
      Network::parabolic({1, 1, 8}, {.size = 2, .padding = costate::Padding::periodic}, Activation::identity);
  const double k = std::atan(1);
  const MatrixXd wave = (k * Eigen::RowVectorXd::LinSpaced(8, 0.5, 7.5)).array().sin();
  check_close(NeuralOde(heat).predict({-1, 1, 0}, wave), wave * std::exp(-4 * std::pow(std::sin(k / 2), 2)), 1e-8);
}

TEST_CASE("a hyperbolic network keeps its energy, which that of the linear wave bounds", "[slow]") {
  // The energy is |z|^2 / 2 plus the sum of log cosh(K y). Since log cosh(s) <= s^2 / 2, the linear wave has more.
  const costate::Image image{2, 4, 3};
  const Eigen::Index n = image.size();
  const costate::Convolution filter(image, {3});
  const VectorXd kernel = 0.3 * networks::table(filter.parameters(), 1);
  const VectorXd p = (VectorXd(kernel.size() + 3) << kernel, 0, 0, 0).finished();
  const auto energy = [&](const VectorXd& x) {
    return x.tail(n).squaredNorm() / 2 + filter(kernel, x.head(n)).array().cosh().log().sum();
  };
  const VectorXd start = networks::table(2 * n, 1, 300);
  const double of_linear_wave = (start.tail(n).squaredNorm() + filter(kernel, start.head(n)).squaredNorm()) / 2;
  const auto largest_drift = [&](int steps) {
    const MatrixXd states = NeuralOde(Network::hyperbolic(image, {3}), {.depth = 200}, {.steps = steps})
                                .predict(p, start.transpose(), VectorXd::LinSpaced(100, 2, 200))
                                .reshaped(2 * n, 100);
    double drift = 0;
    for (const auto& x : states.colwise()) {
      CHECK(energy(x) < of_linear_wave);
      drift = std::max(drift, std::abs(energy(x) / energy(start) - 1));
    }
    return drift;
  };
  // The leapfrog steps keep the energy to second order, however long they go on.
  const double coarse = largest_drift(2000);
  CHECK(coarse < 0.01);
  CHECK(largest_drift(8000) < coarse / 8);
}
