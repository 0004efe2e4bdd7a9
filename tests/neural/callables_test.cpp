// A NeuralOde whose parts are the user's callables, and samples with times of their own.
#include <cmath>
#include <numbers>
#include <vector>

#include "support/checks.hpp"
#include "support/networks.hpp"

namespace {

using costate::Activation;
using costate::Dataset;
using costate::InitialWeights;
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

// The gradient of the same mean of squared errors, from one ordinary problem for each sample.
VectorXd gradient_of_problems(const Network& dynamics, const VectorXd& p, const Dataset& data, const Options& options) {
  costate::Problem<> problem(dynamics.inputs(), p.size());
  problem.dynamics([=](In x, In theta, Real t, Out dxdt) { dxdt = dynamics(theta, x, t); });
  problem.initial_state(data.inputs.row(0));
  problem.span(0, 1);
  const auto seen = problem.least_squares(1, data.targets.row(0));
  costate::Solver solver(problem, options);
  VectorXd sum = VectorXd::Zero(p.size());
  for (Eigen::Index k = 0; k < data.inputs.rows(); ++k) {
    solver.initial_state(data.inputs.row(k));
    solver.set(seen, data.targets.row(k));
    sum += solver.gradient(p).gradient;
  }
  return 2 * sum / data.inputs.rows();
}

// x' = a cos(t) x, so x(t) = x(0) exp(a sin t).
Network seasonal_growth() {
  return {1, 1, 0.7, [](In x, In theta, Real t, Out dxdt) { dxdt = theta[0] * cos(t) * x; }};
}

}  // namespace

TEST_CASE("every part of a network may be a callable with weights, and may read the time") {
  // The encoder is b u, the read-out c x + t, and the loss (y - target)^2 exp(-s) + s t.
  const costate::Architecture parts{
      .depth = 2,
      .loss = {1, 0.3, [](In y, In target, In s, Real t) { return pow(y[0] - target[0], 2) * exp(-s[0]) + s[0] * t; }},
      .encoder = Network(1, 1, 1.5, [](In u, In b, Out x) { x = b[0] * u; }),
      .readout = Network(1, 1, -2.0, [](In x, In c, Real t, Out y) { y[0] = c[0] * x[0] + t; })};
  const Dataset data{table(19, 1), table(19, 2, 50), {2, 0.5}};
  VectorXd expected = VectorXd::Zero(4);
  for (Eigen::Index k = 0; k < data.targets.size(); ++k) {
    const double t = k < 19 ? 2 : 0.5;
    const double x = 1.5 * data.inputs(k % 19) * std::exp(0.7 * std::sin(t));
    const double error = -2 * x + t - data.targets(k);
    const double slope = 2 * error * std::exp(-0.3);
    expected +=
        Eigen::Vector4d(-2 * slope * x / 1.5, -2 * slope * x * std::sin(t), slope * x, t - slope * error / 2) / 19;
  }
  NeuralOde network(seasonal_growth(), parts);
  const VectorXd p = network.initial_parameters();
  check_close(p, {1.5, 0.7, -2, 0.3}, 0);
  check_close(network.gradient(p, data).gradient, expected, 1e-8);
  check_close(NeuralOde<float>(seasonal_growth(), parts).gradient(p, data).gradient, expected, 1e-4);

  // A gradient step on each Hamiltonian is one on the loss, since the encoder, the read-out and the loss count as 1.
  NeuralOde steps(seasonal_growth(), parts, {.stepper = Stepper::rk4(), .steps = 100});
  const costate::Training run = train(steps, data,
                                      {.optimizer = costate::Optimizer::successive_approximations,
                                       .epochs = 1,
                                       .sweep = costate::SweepKind::gradient,
                                       .rho = 1000});
  check_close(1000 * (p - run.parameters), expected.cwiseQuotient(Eigen::Vector4d(1, 2, 1, 1)), 1e-7);
}

TEST_CASE("a tile computes what an ordinary problem does, whatever the callable is made of", "[slow]") {
  const Network small({4, 5, 4}, Activation::tanh);
  const costate::Table curve({-3, 0, 0.4, 3}, {1, -1, 0.5, 0});
  const costate::Convolution filter({3, 1, 4}, {3});
  const auto as_matrix = [](const auto& v, Eigen::Index rows) -> costate::Matrix<> {
    return v.reshaped(rows, v.size() / rows);
  };
  const std::vector<Network> kinds{
      // A physical term, and an activation of the user's.
      {4,
       4,
       {small, 0.5},
       [=](In x, In theta, Real t, Out y) {
         y = small(theta.head(small.parameters()), x).unaryExpr([](const Real& z) { return z / (1 + exp(-z)); });
         y[1] += theta.tail(1)[0] * sin(x[0]) - t * x[3];
       }},
      // A layer written as loops, beside a state that does not move and one that ignores x.
      {11, 11, InitialWeights::uniform(81, 0.4),
       [](In x, In theta, Out y) {
         y.setZero();
         for (int i = 0; i < 81; ++i) {
           y[i / 9] += theta[i] * tanh(x[i % 9]);
         }
         y[10] = theta[3];
       }},
      // The state as a matrix: on either side of the weights, transposed, and times itself.
      {6, 6, InitialWeights::uniform(13, 0.4),
       [=](In x, In theta, Out y) {
         const costate::Matrix<> m = as_matrix(x, 2);
         const costate::Matrix<> left = as_matrix(theta.head(4), 2) * m;
         const costate::Matrix<> right = left.transpose() * as_matrix(theta.head(4), 2);
         const costate::Matrix<> square = m * right;
         y = (left * as_matrix(theta.tail(9), 3) - 0.1 * square * m).reshaped();
       }},
      // A table of the state and one of the time.
      {2,
       2,
       {0.5, -0.3},
       [=](In x, In theta, Real t, Out y) { y << curve(theta[0] * x[1]), theta[1] * curve(t) * x[0]; }},
      // A convolution whose kernel depends on the sample.
      {12, 12, InitialWeights::uniform(27, 0.4), [=](In x, In theta, Out y) { y = filter(theta * tanh(x[5]), x); }},
      Network::convolution({2, 3, 4}, {.channels = 5, .padding = costate::Padding::mirror}, Activation::tanh)
          .then(Network::convolution({5, 3, 4}, {.channels = 2, .size = 2})),
      Network::parabolic({1, 4, 5}, {.channels = 2, .padding = costate::Padding::periodic}),
      Network::parabolic({9, 5, 5}, {.channels = 17, .stride = 2}),
      // The force of a learned potential.
      {4, 4, small, [=](In x, In theta, Out y) {
         y = -costate::gradient_of([&](In z) { return small(theta, z).squaredNorm(); }, x).gradient;
       }}};
  const Options options{.stepper = Stepper::midpoint(), .steps = 3};
  for (std::size_t kind = 0; kind < kinds.size(); ++kind) {
    INFO("kind " << kind);
    const Network& dynamics = kinds[kind];
    const VectorXd p = dynamics.initial_weights(1);
    for (const Eigen::Index samples : {1, 3, 19}) {
      INFO(samples << " samples");
      const Dataset data = regression(samples, dynamics.inputs(), dynamics.inputs());
      NeuralOde network(dynamics, {}, options);
      const VectorXd gradient = network.gradient(p, data).gradient;
      CHECK(distance(NeuralOde<float>(dynamics, {}, options).gradient(p, data).gradient, gradient) < 1e-5);
      check_differences(network, data, 1e-7, 1e-5);
      // A problem cuts its fixed steps at the knots of a table.
      CHECK((kind == 3 || distance(gradient, gradient_of_problems(dynamics, p, data, options)) < 1e-12));
    }
  }
}

TEST_CASE("a flow has the likelihood of its closed form") {
  // z' = a z takes z to z exp(a), and the trace of its Jacobian is 2 a.
  const Network flow(3, 3, 0.3, [](In x, In a, Out dxdt) {
    const auto [velocity, divergence] =
        costate::jacobian_trace([&](In z) -> costate::Vector<> { return a[0] * z; }, x.head(2));
    dxdt << velocity, divergence;
  });
  NeuralOde network(flow, {.loss = {0, [](In x, In /*target*/) { return x.head(2).squaredNorm() / 2 - x[2]; }}});
  const Dataset data{MatrixXd{{1, 2, 0}, {0, -3, 0}}};
  check_close(network.value(0.3, data), 3.5 * std::exp(0.6) - 0.6, 1e-9);
  check_close(train(network, data, {.optimizer = costate::Optimizer::lbfgs}).parameters, -std::log(3.5) / 2);
}

TEST_CASE("a network notices that what its callable has captured has changed") {
  double rate = 1;
  double scale = 1;
  NeuralOde network(Network(1, 1, {}, [&](In x, In theta, Out dxdt) { dxdt = rate * x; }),
                    {.loss = {0, [&](In y, In /*target*/) { return scale * y[0]; }}});
  const Dataset data{MatrixXd::Ones(2, 1)};
  check_close(network.value({}, data), std::numbers::e, 1e-9);
  rate = -1;
  check_close(network.value({}, data), 1 / std::numbers::e, 1e-9);
  scale = 3;
  check_close(network.gradient({}, data).value, 3 / std::numbers::e, 1e-9);
}

TEST_CASE("samples with times of their own have the closed form at those times") {
  const double none = NAN;
  Dataset data{.inputs = Eigen::Vector3d(1, 2, -1),
               .targets = MatrixXd::Zero(3, 3),
               .own_times = MatrixXd{{1.5, 0, 0.2}, {none, 2, 2}, {none, none, none}}};
  NeuralOde network(seasonal_growth(), {.depth = 2});
  const MatrixXd y = network.predict(0.7, data);
  const auto growth = [](double t) { return std::exp(0.7 * std::sin(t)); };
  check_close(y.row(0), {growth(1.5), 1, growth(0.2)}, 1e-9);
  check_close(y.row(1).tail(2), {2 * growth(2), 2 * growth(2)}, 1e-9);
  CHECK(y.array().isNaN().count() == 4);
  const auto slope = [&](double t) { return 2 * std::sin(t) * growth(t) * growth(t); };
  check_close(network.gradient(0.7, data).gradient, (slope(1.5) + slope(0.2) + 8 * slope(2)) / 3, 1e-8);

  data.own_times(1, 0) = 2.5;
  CHECK_THAT(misuse_of([&] { network.value(0.7, data); }), contains("own_times(1, 0) is 2.5"));
  data.times = 1;
  CHECK_THAT(misuse_of([&] { network.value(0.7, data); }), contains("no shared times"));
}

TEST_CASE("a sample with times of its own takes the steps that it would take alone", "[slow]") {
  const auto weights =
      GENERATE(WeightProfile::constant, WeightProfile::piecewise_constant, WeightProfile::piecewise_linear);
  const costate::Architecture architecture{.inputs = 3,
                                           .outputs = 1,
                                           .depth = 1.2,
                                           .weights = weights,
                                           .pieces = weights == WeightProfile::constant ? 1 : 3};
  const Network dense({3, 6, 2}, Activation::tanh);
  const Network timed(2, 2, dense, [=](In x, In theta, Real t, Out y) { y = dense(theta, {x[0], x[1], t}); });
  Dataset data = regression(18, 3, 3);
  data.own_times = 0.6 + 0.6 * table(18, 3, 77).array();
  data.own_times.row(4) << 0.3, 0.4, 1.2;
  for (auto [network, tolerance] :
       {std::pair{NeuralOde(timed, architecture, {.stepper = Stepper::rk4(), .steps = 4}), 1e-13},
        {NeuralOde(timed, architecture, {.stepper = Stepper::implicit_euler(), .steps = 4}), 1e-11},
        {NeuralOde(Network::hamiltonian(2, 3), architecture, {.steps = 6}), 1e-13},
        {NeuralOde(timed, architecture), 1e-8},
        {NeuralOde(timed, architecture, {.method = costate::GradientMethod::backward_solve}), 1e-8}}) {
    const VectorXd p = network.initial_parameters() + 0.2 * table(network.parameters(), 1);
    VectorXd expected = VectorXd::Zero(p.size());
    for (Eigen::Index k = 0; k < 18; ++k) {
      expected += network.gradient(p, {data.inputs.row(k), data.targets.row(k), data.own_times.row(k)}).gradient / 18;
    }
    CHECK(distance(network.gradient(p, data).gradient, expected) < tolerance);
  }
}

TEST_CASE("adaptive steps take a continuous where(), and refuse a jump") {
  // x' = -elu(x) from 1 is exp(-t).
  const auto dynamics = [](const std::function<Real(Real x, Real t)>& f) {
    return Network(1, 1, 1.0, [=](In x, In theta, Real t, Out dxdt) { dxdt[0] = theta[0] * f(x[0], t); });
  };
  NeuralOde elu(dynamics([](Real x, Real t) { return -where(x > 0, x, expm1(x)); }));
  check_close(elu.predict(1, MatrixXd::Ones(1, 1)), std::exp(-1), 1e-9);
  const Network jump = dynamics([](Real x, Real t) { return where(x > 0, x + 1, x); });
  CHECK_THAT(misuse_of([&] { NeuralOde{jump}; }), contains("may jump"));
  CHECK_THAT(misuse_of([&] { NeuralOde{dynamics([](Real x, Real t) { return x / abs(x); })}; }), contains("may jump"));
  const Network moving(1, 1, 0.5, [](In x, In theta, Real t, Out dxdt) { dxdt[0] = where(t < theta[0], x[0], 0); });
  CHECK_THAT(misuse_of([&] { NeuralOde{moving}; }), contains("may jump"));
  check_close(NeuralOde(jump, {}, {.stepper = Stepper::euler(), .steps = 1}).predict(1, MatrixXd::Ones(1, 1)), 3, 0);
  CHECK_THAT(misuse_of([&] { NeuralOde{dynamics([](Real x, Real t) { return x > 0 ? x : 2 * x; })}; }),
             contains("where()"));
}

TEST_CASE("adaptive steps do not pass over a pulse in time") {
  // The pulse adds a w sqrt(pi) to x.
  constexpr double width = 2e-3;
  const double area = width * std::sqrt(std::numbers::pi);
  const Network formula(1, 1, {},
                        [=](In x, In theta, Real t, Out dxdt) { dxdt[0] = exp(-pow((t - 0.37) / width, 2)); });
  const Network learned(1, 1, {1.0, 0.37}, [=](In x, In theta, Real t, Out dxdt) {
    dxdt[0] = theta[0] * exp(-pow((t - theta[1]) / width, 2));
  });
  const Dataset data{.inputs = MatrixXd::Ones(2, 1), .targets = MatrixXd::Zero(2, 1)};
  check_close(NeuralOde(formula).predict({}, data.inputs), {1 + area, 1 + area}, 1e-9);
  const Dataset own{.inputs = data.inputs, .targets = data.targets, .own_times = Eigen::Vector2d(0.2, 0.9)};
  check_close(NeuralOde(learned).gradient({0, 0.61}, own).gradient, {area, 0}, 1e-7);

  const auto pulse = [=](double t) { return std::exp(-std::pow((t - 0.37) / width, 2)); };
  const auto driven_by = [](const costate::Signal& signal) {
    return NeuralOde(Network(1, 1, {}, [=](In x, In theta, Real t, Out dxdt) { dxdt[0] = signal(t); }));
  };
  CHECK_THAT(misuse_of([&] { driven_by(costate::Signal(pulse)); }), contains("finest feature"));
  check_close(driven_by(costate::Signal(pulse, width)).predict({}, data.inputs), {1 + area, 1 + area}, 1e-9);
}

TEST_CASE("adaptive steps stop at each kink and jump in time") {
  // x' = w g(t) from x = 1, so the loss x(1)^2 has the slope 2 (1 + w G) G, where G is the integral of g.
  const costate::Table spike({0, 0.3, 0.301, 0.302}, {0, 0, 100, 0});
  for (const auto& [g, integral] : std::vector<std::pair<std::function<Real(Real)>, double>>{
           {[](Real t) { return 1e3 * max(0, 1 - 1e3 * abs(t - 0.437)); }, 1},
           {[](Real t) { return where(t > 0.6 && t < 0.601, 500, 0); }, 0.5},
           {[](Real t) { return max(0, 0.5 - t); }, 0.125},
           {[](Real t) { return floor(4 * t); }, 1.5},
           {[](Real t) { return tanh(100 * (t - 0.4)) - tanh(100 * (t - 0.6)); }, 0.4},
           {[](Real t) { return sqrt(1 - t); }, 2.0 / 3},
           {spike, 0.1}}) {
    INFO("the integral " << integral);
    const Network dynamics(1, 1, 0.7, [&g = g](In x, In w, Real t, Out dxdt) { dxdt[0] = w[0] * g(t); });
    const Dataset data{MatrixXd::Ones(2, 1), MatrixXd::Zero(2, 1)};
    check_close(NeuralOde(dynamics).gradient(0.7, data).gradient, 2 * (1 + 0.7 * integral) * integral, 1e-7);
    check_close(NeuralOde<float>(dynamics).gradient(0.7, data).gradient, 2 * (1 + 0.7 * integral) * integral, 1e-3);
  }
}

TEST_CASE("a tile keeps apart constants of different sizes, and samples that have arrived") {
  const Options one_step{.stepper = Stepper::euler(), .steps = 1};
  const Network summed(16, 16, {InitialWeights::uniform(16, 0.5)},
                       [](In x, In w, Out y) { y = (MatrixXd::Ones(16, 16) * w).cwiseProduct(x); });
  NeuralOde network(summed, {}, one_step);
  check_differences(network, regression(16, 16, 16), 1e-10);

  // The first sample ends at -0.25, where the root is undefined. The second goes on to 1.5 - 1.25 sqrt(1.5).
  NeuralOde drain(Network(1, 1, 2.5, [](In x, In w, Out y) { y[0] = -w[0] * sqrt(x[0]); }), {},
                  {.stepper = Stepper::euler(), .steps = 2});
  const Dataset data{
      .inputs = Eigen::Vector2d(1, 4), .targets = MatrixXd::Zero(2, 1), .own_times = Eigen::Vector2d(0.5, 1)};
  check_close(drain.gradient(2.5, data).values, {0.0625, std::pow(1.5 - 1.25 * std::sqrt(1.5), 2)}, 1e-12);
}

TEST_CASE("the tape of a tile grows only with the values that it holds", "[slow]") {
  // The sums near the end have 40 different lengths, and each would otherwise take the room of a whole state.
  const Options one_step{.stepper = Stepper::euler(), .steps = 1};
  constexpr Eigen::Index n = 200;
  const Network stencil(n, n, InitialWeights::uniform(40, 0.1), [](In x, In w, Out y) {
    for (Eigen::Index i = 0; i < n; ++i) {
      const Eigen::Index reach = std::min<Eigen::Index>(40, n - i);
      y[i] = pow(w.head(reach).dot(x.segment(i, reach)), 3);
    }
  });
  const costate::BatchGradient result =
      NeuralOde(stencil, {}, one_step).gradient(stencil.initial_weights(), regression(16, n, n));
  CHECK(result.stats.bytes < 40 * n * 16 * sizeof(double));
}

TEST_CASE("callables that do not fit are refused") {
  const Network growth = seasonal_growth();
  const Network wide({1, 2}, Activation::tanh);
  CHECK_THAT(misuse_of([&] { NeuralOde(growth, {.encoder = wide}); }), contains("the encoder has 2 outputs"));
  CHECK_THAT(misuse_of([&] { NeuralOde(growth, {.outputs = 2, .readout = wide}); }), contains("leave them out"));
  CHECK_THAT(misuse_of([&] { std::ignore = wide.then(wide); }), contains("followed by one with 1 inputs"));
  CHECK_THAT(misuse_of([&] { growth(VectorXd::Ones(1), 1.0); }), contains("network(weights, x, t)"));
  CHECK_THAT(misuse_of([&] { NeuralOde{Network(2, 2, {}, [](In x, In theta, Out y) { y[0] = 1; })}; }),
             contains("leaves y[1] unset"));

  // A loss is not called where all targets are missing, and must deal with the others itself.
  const Dataset data{MatrixXd::Ones(2, 1), MatrixXd{{NAN, NAN}, {1, NAN}}};
  NeuralOde plain(growth, {.loss = {2, [](In y, In target) { return y[0] * target.sum(); }}});
  CHECK(plain.gradient(0, data, {0}).value == 0);
  CHECK_THAT(failure_of(costate::ErrorKind::not_finite, [&] { plain.value(0, data); }), contains("where(isnan("));
  NeuralOde careful(
      growth,
      {.loss = {2, [](In y, In target) { return y[0] * target[0] + where(isnan(target[1]), 0, y[0] * target[1]); }}});
  check_close(careful.gradient(0, data).gradient, std::sin(1) / 2, 1e-9);
}
