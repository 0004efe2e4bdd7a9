// Collocation takes its derivatives on steps that were chosen before they were known. Each case here has a derivative
// that needs other steps than the state does, and a closed form.
#include <cmath>
#include <costate/detail/collocation/scheme.hpp>

#include "support/checks.hpp"

namespace {

using costate::GradientMethod;
using Eigen::ArrayXd;

bool has_collocation() {
  return costate::solve(scalar_problem(1, 1, 1, [](Real x, In p, Real t) { return -x; }), 1).stats.stepper == "radau15";
}

void check_collocated(const costate::Stats& stats) { CHECK((stats.stepper == "radau15" || !has_collocation())); }

// The gradient of the sum of x[0] at these times, by the adjoint, by sensitivities and from the Jacobian of a fit.
void check_sum(costate::Problem<> problem, const ArrayXd& times, const costate::Values& p,
               const costate::Values& expected) {
  costate::Problem<> fit = problem;
  problem.observation_cost(times, [](In x, In, Real) { return x[0]; });
  for (const auto method : {GradientMethod::automatic, GradientMethod::forward_sensitivities}) {
    check_close(costate::gradient(problem, p, {.method = method}).gradient, expected);
  }
  fit.least_squares(times, Eigen::VectorXd::Zero(times.size()), [](In x, In, Real, Out y) { y[0] = x[0]; });
  check_close(costate::Solver(fit).residuals(p).jacobian.colwise().sum().transpose().eval(), expected);
}

}  // namespace

TEST_CASE("the nodes of collocation have the order 15, and T splits its matrix") {
  using namespace costate::detail;
  for (int power = 0; power <= 15; ++power) {
    double integral = 0;
    for (std::size_t j = 0; j < node_count; ++j) {
      integral += schemes().b[j] * std::pow(nodes[j], power);
    }
    CHECK((std::abs(integral - 1.0 / (power + 1)) < 1e-14) == (power < 15));
  }
  for (const Scheme* const scheme : {&schemes().forward, &schemes().adjoint}) {
    const NodeMatrix through_slopes = product(scheme->slopes.to_nodes, scheme->shifted.to_slopes);
    const double size = largest_magnitude(through_slopes.data(), through_slopes.size());
    for (std::size_t k = 0; k < through_slopes.size(); ++k) {
      CHECK_THAT(through_slopes[k], WithinAbs(scheme->shifted.to_nodes[k], 1e-13 * size));
    }
  }
}

TEST_CASE("the derivative of an oscillator at rest is resolved, beside a stiff state too") {
  const double rate = GENERATE(1.0, 1e7);
  const Eigen::Index count = GENERATE(1, 200);
  CAPTURE(rate, count);
  costate::Problem<> problem(3, 1);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt << x[1], 2500 * (p[0] - x[0]), rate * (cos(t) - x[2]); });
  problem.initial_state({1, 0, 0});
  problem.span(0, 3);
  const ArrayXd times = ArrayXd::LinSpaced(count, 0.01, 3);
  check_sum(problem, times, 1, (1 - (50 * times).cos()).sum());
}

TEST_CASE("the derivative of an oscillator at rest is resolved beside the logarithm of a tiny state") {
  const double start = GENERATE(1.0, 1e-60);
  const Eigen::Index count = GENERATE(7, 200);
  CAPTURE(start, count);
  costate::Problem<> problem(3, 2);
  problem.dynamics([](In x, In p, Real, Out dxdt) { dxdt << x[1], 2500 * (p[0] - x[0]), -p[1] * x[2]; });
  problem.initial_state({1, 0, start});
  problem.span(0, 3);
  const ArrayXd times = ArrayXd::LinSpaced(count, 0.01, 3);
  problem.observation_cost(times, [](In x, In, Real) { return x[0] + log(x[2]); });
  check_close(costate::gradient(problem, {1, 1}).gradient,
              costate::Values{(1 - (50 * times).cos()).sum(), -times.sum()});
}

TEST_CASE("a weak parameter is resolved beside a strong one", "[slow]") {
  const double rate = GENERATE(0.1, 1e4);
  const double weak = GENERATE(0.0, 1e-13);
  const Eigen::Index count = GENERATE(1, 200);
  CAPTURE(rate, weak, count);
  costate::Problem<> problem(1, 2);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt[0] = rate * (p[0] + p[1] * cos(90 * t) - x[0]); });
  problem.initial_state(0);
  problem.span(0, 3);
  const ArrayXd times = ArrayXd::LinSpaced(count, 0.01, 3);
  const ArrayXd decay = (-rate * times).exp();
  const ArrayXd wave = rate * ((90 * times).cos() - decay) + 90 * (90 * times).sin();
  check_sum(problem, times, {1, weak}, {(1 - decay).sum(), rate * wave.sum() / (rate * rate + 8100)});
}

TEST_CASE("a weak parameter is resolved beside a large state") {
  const double start = GENERATE(1e6, 1e8, 1e16);
  const double follow = GENERATE(1.0, 1e5);
  CAPTURE(start, follow);
  costate::Problem<> problem(2, 2);
  problem.dynamics(
      [=](In x, In p, Real t, Out dxdt) { dxdt << p[1] * cos(40 * t) - p[0] * x[0], follow * (x[0] - x[1]); });
  problem.initial_state({start, 0});
  problem.span(0, 10);
  problem.terminal_cost([](In x, In, Real) { return x[0]; });
  const double expected = (0.1 * (std::cos(400) - std::exp(-1)) + 40 * std::sin(400)) / (0.01 + 1600);
  for (const auto method : {GradientMethod::automatic, GradientMethod::forward_sensitivities}) {
    check_close(costate::gradient(problem, {0.1, 0}, {.method = method}).gradient[1], expected);
  }
}

TEST_CASE("the running cost of a relaxation oscillation agrees with differences", "[slow]") {
  const double mu = GENERATE(1e4, 1e5);
  costate::Problem<> problem(2, 1);
  problem.dynamics([=](In x, In p, Real, Out dxdt) { dxdt << x[1], mu * ((1 - x[0] * x[0]) * x[1] - p[0] * x[0]); });
  problem.initial_state({2, 0});
  problem.span(0, 3);
  problem.running_cost([](In x, In, Real) { return x[0] * x[0]; });
  costate::Solver tight(problem, {.rtol = 1e-13});
  const auto slope = [&](double h) { return (tight.value(1 + h) - tight.value(1 - h)) / (2 * h); };
  const double expected = (4 * slope(1e-3) - slope(2e-3)) / 3;
  CHECK(std::abs(costate::gradient(problem, 1).gradient[0] / expected - 1) < 1e-6);
}

TEST_CASE("a Jacobian that varies is resolved though the state rests") {
  costate::Problem<> problem(1, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt[0] = cos(70 * t) * x[0]; });
  problem.initial_state([](In p, Out x0) { x0[0] = p[0]; });
  problem.span(0, 3);
  const ArrayXd times = ArrayXd::LinSpaced(GENERATE(1, 200), 0.01, 3);
  check_sum(problem, times, 0, ((70 * times).sin() / 70).exp().sum());
}

TEST_CASE("an oscillation that is too fast to follow is refused, and not damped away") {
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0] * x[1], -p[0] * x[0]; });
  problem.initial_state({1, 0});
  problem.span(0, 1);
  failure_of(costate::ErrorKind::too_many_steps,
             [&] { costate::solve(problem, 1e9, {.rtol = 1e-4, .max_steps = 200}); });
}

TEST_CASE("a fast growth from a smooth seed is not stepped over") {
  // The last state jumps to 1 at once. A long step would keep it at the unstable balance near 0.
  const double rate = GENERATE(1e6, 1e12);
  const Eigen::Index seed = GENERATE(0, 2);
  const double end = GENERATE(1.0, -1.0);
  const bool is_implicit = GENERATE(false, true);
  CAPTURE(rate, seed, end, is_implicit);
  const auto dynamics = [=](In x, In p, Real, Out dxdt) {
    dxdt << -p[0] * x[0], x[0], x[1], 1e-6 * x[seed] + rate * x[3] * (1 - x[3]);
    dxdt *= end;
  };
  costate::Problem<> problem(4, 1);
  if (is_implicit) {
    problem.implicit_dynamics([=](In x, In dxdt, In p, Real t, Out residual) {
      dynamics(x, p, t, residual);
      residual -= dxdt;
    });
  } else {
    problem.dynamics(dynamics);
  }
  problem.initial_state({1, 0, 0, 0});
  problem.span(0, end);
  problem.terminal_cost([](In x, In, Real) { return x[0] * x[3]; });
  if (!has_collocation()) {
    SKIP("this processor has no collocation");
  }
  const auto result = costate::gradient(problem, 1);
  check_close(result.gradient, -std::exp(-1));
  check_collocated(result.stats);
}

TEST_CASE("small states that start at zero are resolved as far as they matter") {
  // Beside a stiff state, a tiny oscillator follows 1 - cos(30 t). It is read by F, or only by its derivative.
  const double weight = GENERATE(0.0, 1e12);
  const double end = GENERATE(1.0, 20.0);
  CAPTURE(weight, end);
  costate::Problem<> problem(4, 1);
  problem.dynamics(
      [](In x, In, Real, Out dxdt) { dxdt << -x[0] / 10, 1e7 * (x[0] - x[1]), 30 * x[3], 30 * (1e-12 - x[2]); });
  problem.initial_state({1, 0, 0, 0});
  problem.span(0, end);
  problem.terminal_cost([](In x, In p, Real) { return x[1] + p[0] * x[2]; });
  problem.running_cost([](In x, In p, Real) { return p[0] * x[3]; });
  check_close(costate::gradient(problem, weight).gradient, 1e-12 * (1 - std::cos(30 * end)) * 31 / 30);
}

TEST_CASE("observations of a stiff model take no steps of their own") {
  const ArrayXd times = ArrayXd::LinSpaced(5000, 0.002, 10);
  costate::Problem<> problem(2, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * x[0], p[0] * x[0] - p[1] * x[1]; });
  problem.initial_state({1, 0});
  problem.span(0, 10);
  problem.observation_cost(times, [](In x, In p, Real t) { return x[1]; });
  if (!has_collocation()) {
    SKIP("this processor has no collocation");
  }
  const auto result = costate::gradient(problem, {1e6, 0.3});
  const double gap = 1e6 - 0.3;
  const ArrayXd slow = 1e6 / gap * (-0.3 * times).exp();
  check_close(result.value, slow.sum());
  check_close(result.gradient[1], (slow * (1 / gap - times)).sum());
  CHECK(result.stats.forward.steps + result.stats.reverse.steps < 400);
}

TEST_CASE("a stiff model follows a table with a few steps for each knot") {
  const Eigen::VectorXd knots = Eigen::VectorXd::LinSpaced(501, 0, 0.5);
  const Eigen::VectorXd values = 2 + (37 * knots.array()).sin();
  const costate::Table input(knots, values);
  // The steps leave the derivative for the rate rough, and that is excused in any units.
  const double unit = GENERATE(1.0, 1e9);
  costate::Problem<> problem(1, 2);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt[0] = unit * p[1] * (p[0] * input(t) - x[0]); });
  problem.initial_state(0);
  problem.span(0, 0.5);
  problem.running_cost([](In x, In p, Real t) { return x[0]; });
  if (!has_collocation()) {
    SKIP("this processor has no collocation");
  }
  // The integral of x is that of the input, less x(T) / 1e6.
  const auto result = costate::gradient(problem, {1, 1e6 / unit});
  check_close(result.gradient[0], 0.001 * (values.sum() - (values[0] + values[500]) / 2) - values[500] / 1e6, 1e-9);
  check_close(result.gradient[1], unit * values[500] / 1e12, 1e-4);
  check_collocated(result.stats);
  CHECK(result.stats.forward.steps + result.stats.reverse.steps < 10'000);
}

TEMPLATE_TEST_CASE("crowded observations of several kinds, in either direction of time", "", double, float) {
  const double direction = GENERATE(1.0, -1.0);
  const bool is_implicit = GENERATE(false, true);
  CAPTURE(direction, is_implicit);
  const ArrayXd times = direction * ArrayXd::LinSpaced(101, 0, 2);
  ArrayXd data = times;
  data[7] = std::nan("");
  costate::Problem<Eigen::Dynamic, Eigen::Dynamic, TestType> problem(2, 2);
  if (is_implicit) {
    problem.implicit_dynamics(
        [](In x, In xdot, In p, Real t, Out h) { h << xdot[0] + p[0] * x[0], x[1] - p[1] * x[0]; });
  } else {
    problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = -p[0] * x; });
  }
  problem.initial_state([](In p, Out x0) { x0 << 1, p[1]; });
  problem.span(0, 2 * direction);
  problem.least_squares(times, data.matrix(), [](In x, In p, Real t, Out y) { y[0] = x[1] / p[1]; });
  problem.observation_cost(times, [](In x, In p, Real t) { return where(abs(t) > 1.01, x[1], 0); });
  problem.observation_cost(times, [](In x, In p, Real t) { return abs(t) > 1.01 ? Real(0) : x[1]; });

  const ArrayXd x = (-0.7 * times).exp();
  const ArrayXd residuals = data.isNaN().select(0, x - data);
  const auto result = costate::gradient(problem, {0.7, 3});
  check_collocated(result.stats);
  const double tolerance = std::same_as<TestType, float> ? 1e-4 : 1e-8;
  check_close(result.value, residuals.square().sum() / 2 + 3 * x.sum(), tolerance);
  check_close(result.gradient.template cast<double>().eval(), {-((residuals + 3) * times * x).sum(), x.sum()},
              tolerance);
  CHECK(result.stats.reverse.steps < 30);
}

// B = 1 - exp(-k t), so its integral over a span far longer than 1 / k has the derivative 1 / k^2.
TEST_CASE("a fast rate that hardly changes the cost keeps its digits") {
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * x[0], p[0] * x[0]; });
  problem.initial_state({1, 0});
  problem.span(0, 0.1);
  problem.running_cost([](In x, In p, Real t) { return x[1]; });
  costate::Solver solver(problem);
  for (const double k : {1e4, 9e4, 693889.0, 9e5, 1e7}) {
    check_close(solver.gradient({k}).gradient[0] * k * k, 1, 3e-7);
  }
}

// F is about exp(-30000).
TEST_CASE("a cost that has underflowed is zero, and is not refused") {
  costate::Problem<> problem(2, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * x[0], p[0] * x[0] - p[1] * x[1]; });
  problem.initial_state({1, 0});
  problem.span(0, 100);
  problem.terminal_cost([](In x, In p, Real t) { return x[1]; });
  CHECK(costate::gradient(problem, {25000, 300}).gradient.cwiseAbs().maxCoeff() < 1e-290);
}

// A + B is constant, and A rests at its share of that. So neither rate of the exchange matters.
TEST_CASE("a derivative that is all rounding does not end collocation") {
  costate::Problem<> problem(3, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) {
    const Real net = p[0] * (0.7 * x[0] - 0.3 * x[1]);
    dxdt << -net, net, x[0] - p[1] * x[2];
  });
  problem.initial_state({0.3 * 1.1, 0.7 * 1.1, 1});
  problem.span(0, 3);
  problem.terminal_cost([](In x, In p, Real t) { return x[2]; });
  const auto result = costate::gradient(problem, {1e3, 1});
  check_collocated(result.stats);
  check_close(result.gradient, {0, -0.33 * (1 - std::exp(-3)) - 3 * 0.67 * std::exp(-3)});
}

// The exchange is instant, so each state is half of a total that decays at half of p[1].
TEST_CASE("the adjoint of a very fast exchange accepts its rounding") {
  costate::Problem<> problem(2, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) {
    const Real net = p[0] * (x[0] - x[1]);
    dxdt << -net, net - p[1] * x[1];
  });
  problem.initial_state({1, 1});
  problem.span(0, 3);
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  costate::Solver solver(problem);
  for (const double rate : {1e8, 1e9, 1e10, 1e12}) {
    const auto result = solver.gradient({rate, 1});
    check_collocated(result.stats);
    check_close(result.gradient, {0, -1.5 * std::exp(-1.5)});
  }
}
