#include <cmath>
#include <limits>
#include <string>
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
using Eigen::MatrixXd;
using Eigen::VectorXd;
using networks::check_differences;
using networks::distance;
using networks::regression;
using networks::table;

}  // namespace

TEST_CASE("the Euler network's gradient is back-propagation written out by hand") {
  // x <- x + h (V tanh(U x + a) + b), with other weights in each layer.
  constexpr Eigen::Index n = 3;
  constexpr Eigen::Index width = 37;
  constexpr Eigen::Index layers = 4;
  constexpr Eigen::Index size = 2 * n * width + width + n;
  const double h = 0.5;
  const Dataset data = regression(21, n, n);
  const VectorXd p = 0.4 * table(layers * size, 1);
  const auto matrix = [&](Eigen::Index first, Eigen::Index outputs, Eigen::Index inputs) -> MatrixXd {
    return MatrixXd::Map(p.data() + first, inputs, outputs).transpose();
  };
  VectorXd expected = VectorXd::Zero(p.size());
  double loss = 0;
  for (Eigen::Index sample = 0; sample < 21; ++sample) {
    std::vector<VectorXd> xs{data.inputs.row(sample)};
    std::vector<VectorXd> hidden;
    for (Eigen::Index u = 0; u < p.size(); u += size) {
      const Eigen::Index v = u + (n + 1) * width;
      hidden.emplace_back(VectorXd(matrix(u, width, n) * xs.back() + p.segment(v - width, width)).array().tanh());
      xs.emplace_back(xs.back() + h * VectorXd(matrix(v, n, width) * hidden.back() + p.segment(v + n * width, n)));
    }
    VectorXd w = 2 * (xs.back() - data.targets.row(sample).transpose()) / 21;
    loss += w.squaredNorm() * 21 / 4;
    for (Eigen::Index u = p.size() - size; u >= 0; u -= size, hidden.pop_back()) {
      xs.pop_back();
      const Eigen::Index v = u + (n + 1) * width;
      const VectorXd back = MatrixXd(matrix(v, n, width).transpose()) * w;
      const VectorXd delta = h * back.array() * (1 - hidden.back().array().square());
      MatrixXd::Map(&expected[v], width, n) += h * hidden.back() * w.transpose();
      expected.segment(v + n * width, n) += h * w;
      MatrixXd::Map(&expected[u], n, width) += xs.back() * delta.transpose();
      expected.segment(v - width, width) += delta;
      w += MatrixXd(matrix(u, width, n).transpose()) * delta;
    }
  }
  const Network dynamics({n, width, n}, Activation::tanh);
  const Architecture architecture{.depth = 2, .weights = WeightProfile::piecewise_constant};
  for (const auto backend : {costate::Backend::native, costate::Backend::avx2, costate::Backend::interpreter}) {
    const Options options{.stepper = Stepper::euler(), .steps = layers, .backend = backend};
    const costate::BatchGradient result = NeuralOde(dynamics, architecture, options).gradient(p, data);
    CHECK_THAT(result.value, WithinRel(loss, 1e-14));
    CHECK(distance(result.gradient, expected) < 1e-14);
    CHECK(distance(NeuralOde<float>(dynamics, architecture, options).gradient(p, data).gradient, expected) < 1e-5);
  }
}

TEST_CASE("each stepper's gradient tends to the continuous adjoint's at its order") {
  const Network dynamics({2, 5, 2}, Activation::tanh);
  const Dataset data = regression(3, 2, 2);
  const VectorXd p = dynamics.initial_weights(4);
  const VectorXd exact = NeuralOde(dynamics).gradient(p, data).gradient;
  for (const auto& [stepper, order] :
       {std::pair{Stepper::euler(), 1}, {Stepper::implicit_euler(), 1}, {Stepper::midpoint(), 2}}) {
    const auto error = [&, &stepper = stepper](int steps) {
      return distance(NeuralOde(dynamics, {}, {.stepper = stepper, .steps = steps}).gradient(p, data).gradient, exact);
    };
    CHECK_THAT(std::log2(error(40) / error(80)), WithinAbs(order, 0.03));
  }
}

TEST_CASE("a network as a term of a model gives what a NeuralOde does") {
  const Network dynamics =
      GENERATE(Network({2, 12, 12, 2}, Activation::softplus), Network({2, 4, 2}, Activation::relu),
               Network(2, {{3, Activation::tanh}, {2, Activation::sigmoid}}), Network::antisymmetric(2));
  Dataset data = regression(3, 2, 4);
  data.times = {1, 0.4};
  costate::Problem<> problem(2, dynamics.parameters());
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt = dynamics(p, x); });
  problem.span(0, 1);
  const auto seen = problem.least_squares(data.times, MatrixXd::Zero(2, 2));
  costate::Batch batch(problem, costate::Reduction::mean);
  for (Eigen::Index k = 0; k < 3; ++k) {
    batch.add().initial_state(data.inputs.row(k)).set(seen, data.targets.row(k).reshaped(2, 2).transpose());
  }
  const VectorXd p = dynamics.initial_weights(1);
  const VectorXd expected = 2 * costate::gradient(batch, p).gradient;
  CHECK(distance(NeuralOde(dynamics).gradient(p, data).gradient, expected) < 1e-6);
  CHECK(distance(NeuralOde<float>(dynamics).gradient(p, data).gradient, expected) < 1e-4);
  const MatrixXd step = NeuralOde(dynamics, {}, {.stepper = Stepper::euler(), .steps = 1}).predict(p, data.inputs);
  check_close(step.row(1) - data.inputs.row(1), dynamics(p, data.inputs.row(1)), 1e-13);
}

TEST_CASE("every architecture has the gradient of its loss") {
  const auto weights =
      GENERATE(WeightProfile::constant, WeightProfile::piecewise_constant, WeightProfile::piecewise_linear);
  const Architecture architecture{.inputs = 3,
                                  .outputs = 2,
                                  .depth = 1.5,
                                  .weights = weights,
                                  .pieces = weights == WeightProfile::constant ? 1 : 3,
                                  .loss = costate::Loss::cross_entropy,
                                  .regularization = 0.05};
  Dataset data{table(5, 3), (table(5, 3, 50).array() > 0).cast<double>(), {1.5, 0, 0.6}};
  data.targets(2, 1) = std::numeric_limits<double>::quiet_NaN();
  const Network dense({4, 6, 4}, Activation::sigmoid);
  for (NeuralOde<> network :
       {NeuralOde(dense, architecture, {.stepper = Stepper::midpoint(), .steps = 4}),
        NeuralOde(dense, architecture, {.stepper = Stepper::implicit_euler(), .steps = 3}),
        NeuralOde(Network::antisymmetric(4, Activation::softplus), architecture,
                  {.stepper = Stepper::euler(), .steps = 6}),
        NeuralOde(Network::hamiltonian(4, 5), architecture, {.steps = 6}), NeuralOde(dense, architecture),
        NeuralOde(dense, architecture, {.method = costate::GradientMethod::backward_solve})}) {
    check_differences(network, data, 1e-8);
  }
}

TEST_CASE("the losses and the running cost have their closed forms") {
  // x' = w x + b, with b going from 1 to 3 and w = 0, so x(2) = x(0) + 4 and the integral of b^2 is 26/3.
  const Architecture ramp{.depth = 2, .weights = WeightProfile::piecewise_linear, .pieces = 1, .regularization = 0.3};
  CHECK_THAT(NeuralOde(Network(1, {{1}}), ramp).value({0, 1, 0, 3}, {MatrixXd::Ones(1, 1), MatrixXd::Zero(1, 1)}),
             WithinRel(25 + 0.15 * 26 / 3, 1e-12));
  NeuralOde still(Network(2, {{2}}), {.loss = costate::Loss::cross_entropy});
  const Dataset data{MatrixXd{{1, 3}, {2000, 0}}, Eigen::Vector2d(1, 1)};
  check_close(still.gradient(VectorXd::Zero(6), data).values, {std::log(1 + std::exp(-2)), 2000}, 1e-13);
  CHECK(still.accuracy(VectorXd::Zero(6), data) == 0.5);
}

TEST_CASE("the stable variants keep what they should") {
  // Without an activation both are rotations: y' = z, z' = -y.
  const MatrixXd start{{1, 0}};
  const MatrixXd turned =
      NeuralOde(Network::antisymmetric(2, Activation::identity, 0.1), {.depth = 2}).predict({1, 0, 0}, start);
  check_close(turned, {std::exp(-0.2) * std::cos(2), -std::exp(-0.2) * std::sin(2)}, 1e-9);
  // Verlet's steps of length h keep z^2 (1 - h^2 / 4) + y^2, however many there are.
  const MatrixXd far = NeuralOde(Network::hamiltonian(2, 1, Activation::identity), {.depth = 500}, {.steps = 1000})
                           .predict({1, 0, 1, 0}, start);
  CHECK_THAT(far(0, 0) * far(0, 0) + far(0, 1) * far(0, 1) * (1 - 0.25 / 4), WithinRel(1, 1e-11));
  // x' = -1000 x
  const MatrixXd damped = NeuralOde(Network(1, {{1}}), {}, {.stepper = Stepper::implicit_euler(), .steps = 2})
                              .predict({-1000, 0}, MatrixXd::Ones(1, 1));
  check_close(damped, 1 / (501.0 * 501.0), 1e-9);
}

TEST_CASE("an outlying sample does not loosen the error control of the others") {
  // x' = -12 tanh(x), so sinh(x) decays like exp(-12 t).
  NeuralOde network(Network({1, 1, 1}, Activation::tanh), {}, {.rtol = 1e-8, .stepper = Stepper::dopri5()});
  const MatrixXd y = network.predict({1, 0, -12, 0}, MatrixXd{{11}, {1e9}});
  check_close(y, {std::asinh(std::sinh(11) * std::exp(-12)), 1e9 - 12}, 1e-5);
}

TEST_CASE("the backward solve's memory is flat in depth, and it refuses a state that it cannot recover") {
  const Network dynamics = Network::antisymmetric(4, Activation::tanh, 0);
  const Dataset data = regression(2, 4, 4);
  const VectorXd p = dynamics.initial_weights();
  const auto run = [&](double depth, costate::GradientMethod method) {
    return NeuralOde(dynamics, {.depth = depth}, {.rtol = 1e-8, .method = method}).gradient(p, data);
  };
  const auto shallow = run(30, costate::GradientMethod::backward_solve);
  const auto deep = run(300, costate::GradientMethod::backward_solve);
  const auto stored = run(300, costate::GradientMethod::automatic);
  CHECK(deep.stats.bytes <= 1.2 * shallow.stats.bytes);
  CHECK(stored.stats.bytes > 10 * deep.stats.bytes);
  CHECK(distance(deep.gradient, stored.gradient) < 1e-4);
  NeuralOde contracting(Network(1, {{1}}), {}, {.method = costate::GradientMethod::backward_solve});
  CHECK_THAT(failure_of(costate::ErrorKind::not_reproducible,
                        [&] {
                          contracting.gradient({-2000, 2000}, regression(1, 1, 1));
                        }),
             contains("does not recover"));
}

TEST_CASE("what a network cannot do is refused") {
  const Network dynamics({2, 3, 2}, Activation::tanh);
  const VectorXd p = dynamics.initial_weights();
  NeuralOde network(dynamics, {.loss = costate::Loss::cross_entropy});
  CHECK_THAT(misuse_of([&] { Network({2, 0, 2}, Activation::tanh); }), contains("2 inputs and 0 outputs"));
  CHECK_THAT(misuse_of([&] { Network({100'000, 100'000}, Activation::tanh); }), contains("limit"));
  CHECK_THAT(misuse_of([&] { NeuralOde(Network({2, 3}, Activation::tanh)); }), contains("expected the same number"));
  CHECK_THAT(misuse_of([&] { NeuralOde(dynamics, {}, {.stepper = Stepper::radau()}); }), contains("not radau"));
  CHECK_THAT(misuse_of([&] { NeuralOde(Network::hamiltonian(2, 2)); }), contains("Verlet"));
  CHECK_THAT(misuse_of([&] { NeuralOde(dynamics, {.weights = WeightProfile::piecewise_linear}); }),
             contains("set Architecture::pieces"));
  CHECK_THAT(misuse_of([&] { network.value(p, regression(4, 2, 2)); }), contains("the number of the class"));
  CHECK_THAT(misuse_of([&] {
               network.value(p, {table(2, 2), Eigen::Vector2d(0, 2)});
             }),
             contains("targets(1, 0) is 2"));
  CHECK_THAT(misuse_of([&] { network.predict(p, table(2, 2) / 0.0); }), contains("inputs(0, 0) is inf"));
  CHECK_THAT(misuse_of([&] { network.predict(p, table(2, 2), 1.5); }), contains("outside the span"));
  CHECK_THAT(failure_of(costate::ErrorKind::limit,
                        [&] { NeuralOde(dynamics, {}, {.steps = 1'000'000'000}).gradient(p, regression(1, 2, 2)); }),
             contains("Options::memory"));
  CHECK_THAT(failure_of(costate::ErrorKind::blow_up,
                        [&] {
                          NeuralOde(Network(1, {{1}})).predict({1000, 0}, table(1, 1));
                        }),
             contains("grows out of range"));
}
