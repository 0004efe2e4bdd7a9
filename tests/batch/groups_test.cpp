#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "support/checks.hpp"

namespace {

// x' = -p x from x(0) = 1, with doses. This is x(t) and its derivative, before any dose at t unless `is_after`.
Eigen::Vector2d dosed_state(double p, double t, const std::vector<double>& times, double dose, bool is_after) {
  Eigen::Vector2d sum = std::exp(-p * t) * Eigen::Vector2d(1, -t);
  for (const double time : times) {
    if (time < t || (is_after && time == t)) {
      sum += dose * std::exp(-p * (t - time)) * Eigen::Vector2d(1, time - t);
    }
  }
  return sum;
}

// A member for each of the starts 1, 2, 3 and so on.
costate::Batch<> counted_starts(const costate::Problem<>& problem, int count) {
  costate::Batch batch(problem);
  for (int k = 1; k <= count; ++k) {
    batch.add().initial_state(k);
  }
  return batch;
}

}  // namespace

TEST_CASE("members with their own doses and times of observation are solved together") {
  costate::Problem<> problem(1, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = -p[0] * x; });
  problem.initial_state(1);
  problem.span(0, 4);
  const auto doses = problem.event_at({1}, Eigen::VectorXd::Ones(1),
                                      [](In x, In p, Real t, In dose, Out after) { after[0] += dose[0]; });
  // The logarithm is not finite for the zeros that stand in the rows of other members.
  const auto seen = problem.observation_cost({1}, Eigen::VectorXd::Ones(1),
                                             [](In x, In p, Real t, In y) { return log(y[0]) * x[0]; });
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  constexpr int count = 15;
  const Eigen::VectorXd p = Eigen::VectorXd::LinSpaced(count, 0.2, 1.5);
  costate::Batch batch(problem);
  Eigen::MatrixXd expected(count, 2);
  for (int k = 0; k < count; ++k) {
    const std::vector<double> given = k % 3 == 0 ? std::vector{4.0, 1.0, 1.0} : std::vector{0.0, 2 + 0.1 * k, 5.0};
    const std::vector<double> read = k % 2 == 0 ? std::vector{3.0, 1.0, 3.0} : std::vector{0.25 * k, 4.0, 0.0};
    const Eigen::Vector3d data(2, 3, 4 + k);
    batch.add().set(doses, given, Eigen::Vector3d::Constant(1 + k)).set(seen, read, data);
    expected.row(k) = dosed_state(p[k], 4, given, 1 + k, true);
    for (std::size_t j = 0; j < read.size(); ++j) {
      expected.row(k) += std::log(data.data()[j]) * dosed_state(p[k], read[j], given, 1 + k, false);
    }
  }
  const costate::Gradients each = costate::BatchSolver(batch).gradients(p);
  CHECK(each.stats.together == count);
  check_close(each.values, expected.col(0), 1e-8);
  check_close(each.gradients, expected.col(1), 1e-8);

  double sum = 0;
  costate::BatchSolver solver(batch);
  for (std::size_t k = 0; k < count; ++k) {
    sum += solver.gradient(0.7, {k}).value;
  }
  check_close(solver.value(0.7), sum, 1e-8);
  // The stops of another member would change fixed steps.
  costate::BatchSolver fixed(batch, {.stepper = costate::Stepper::euler(), .steps = 3});
  check_close(fixed.gradient(0.7).values[7], fixed.gradient(0.7, {7}).value, 1e-13);
}

TEST_CASE("members share what switches in time alone") {
  // x' = p u(t), so that x(2) = x(0) + p times the integral of u.
  const costate::Table ramp({0, 0.5, 2}, {0, 1, 1});
  std::function<Real(Real)> input = [](Real t) { return where(t > 0.3 && t < 0.31, 175, 0); };
  SECTION("where") {}
  SECTION("if") {
    input = [](Real t) { return t < 0.25 ? 0 : 1; };
  }
  SECTION("a table") {
    input = [&](Real t) { return ramp(t); };
  }
  auto problem = scalar_problem(1, 0, 2, [&](Real x, In p, Real t) { return p[0] * input(t); });
  problem.running_cost([](In x, In p, Real t) { return p[0] * abs(t - 1); });
  costate::BatchSolver solver(counted_starts(problem, 10));
  const costate::BatchGradient all = solver.gradient(2);
  CHECK(all.stats.together == 10);
  check_close(all.values, Eigen::VectorXd::LinSpaced(10, 6.5, 15.5), 1e-9);
  check_close(all.gradient, 27.5, 1e-9);
  check_close(solver.value(2), 110, 1e-9);
}

TEST_CASE("a group follows a later branch that switches on the states") {
  // x' = p until t = 1, and then p x for x > 0, so that x(2) = (x(0) + p) exp(p).
  const auto problem = scalar_problem(1, 0, 2, [](Real x, In p, Real t) { return t < 1 ? p[0] : p[0] * max(x, 0); });
  const costate::BatchGradient all = costate::gradient(counted_starts(problem, 20), 0.5);
  CHECK(all.stats.together == 20);
  check_close(all.value, 220 * std::exp(0.5), 1e-8);
  check_close(all.gradient, 240 * std::exp(0.5), 1e-8);
}

TEST_CASE("a group takes no fixed step between a node and an observation that differ by rounding") {
  // Euler's method on x' = p x multiplies x by 1 + p / 10 in each step.
  auto problem = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return p[0] * x; });
  problem.observation_cost({std::nextafter(0.3, 1), std::nextafter(0.5, 0)}, [](In x, In p, Real t) { return x[0]; });
  const costate::BatchGradient all =
      costate::gradient(counted_starts(problem, 4), 1, {.stepper = costate::Stepper::euler(), .steps = 10});
  CHECK(all.stats.reverse.steps == 10);
  check_close(all.value, 10 * (std::pow(1.1, 3) + std::pow(1.1, 5) + std::pow(1.1, 10)), 1e-13);
  check_close(all.gradient, 3 * std::pow(1.1, 2) + 5 * std::pow(1.1, 4) + 10 * std::pow(1.1, 9), 1e-13);

  // The end of the span is a node that cannot be left out.
  problem.observation_cost({std::nextafter(1.0, 0)}, [](In x, In p, Real t) { return x[0]; });
  const costate::BatchGradient more =
      costate::gradient(counted_starts(problem, 4), 1, {.stepper = costate::Stepper::euler(), .steps = 10});
  check_close(more.value - all.value, 10 * std::pow(1.1, 10), 1e-13);
}

TEST_CASE("members that share a large matrix add up to its gradient") {
  // x' = c A x, and F = the integral of the sum of x. At A = -I, dF/dA_ij = x_j(0) (1 - (1 + c) exp(-c)) / c.
  constexpr Eigen::Index n = 18;
  costate::Problem<> problem(n, n * n);
  const auto c = problem.constants(1);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt = c[0] * (p.reshaped(n, n) * x); });
  problem.span(0, 1);
  problem.running_cost([](In x, In p, Real t) { return x.sum(); });
  constexpr int count = 13;
  const int stiff = GENERATE(-1, 4);
  costate::Batch batch(problem);
  Eigen::VectorXd values(count);
  Eigen::MatrixXd gradient = Eigen::MatrixXd::Zero(n, n);
  for (int k = 0; k < count; ++k) {
    const double rate = k == stiff ? 1e5 : 1 + k;
    const Eigen::VectorXd start = (k == 2 ? 1e-9 : 1) * Eigen::VectorXd::LinSpaced(n, 1, 2 + k);
    batch.add().initial_state(start).set(c, rate);
    values[k] = start.sum() * (1 - std::exp(-rate)) / rate;
    gradient.rowwise() += start.transpose() * (1 - (1 + rate) * std::exp(-rate)) / rate;
  }
  const costate::BatchGradient all = costate::gradient(batch, (-Eigen::MatrixXd::Identity(n, n)).reshaped());
  CHECK(all.stats.alone == (stiff < 0 ? 0 : 1));
  check_close(all.values, values, 1e-8);
  check_close(all.gradient, gradient.reshaped(), 1e-8);
}

TEST_CASE("a member at the edge of a root leaves its group, and the others stay") {
  // x' = -p sqrt(x) runs out at t = 2 sqrt(x(0)) / p. Until then sqrt(x) falls by p / 2 in unit time.
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << x[1], -p[0] * sqrt(x[1]); });
  problem.span(0, 2);
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  constexpr int count = 8;
  costate::Batch batch(problem);
  Eigen::MatrixXd expected(count, 2);
  for (int k = 0; k < count; ++k) {
    const double first = k == 5 ? 0.5 : 2 + k;
    const double last = std::max(first - 1, 0.0);
    batch.add().initial_state({0, first * first});
    const double value = 2 * (std::pow(first, 3) - std::pow(last, 3)) / 3;
    expected.row(k) << value, 2 * last * last - value;
  }
  const costate::Options options = GENERATE(costate::Options{}, costate::Options{.atol = 1e-8});
  const costate::Gradients each = costate::BatchSolver(batch, options).gradients(Eigen::VectorXd::Ones(count));
  CHECK(each.stats.together == count - 1);
  check_close(each.values, expected.col(0), 1e-7);
  check_close(each.gradients, expected.col(1), 1e-7);
}

TEST_CASE("several stiff members leave a group at once") {
  // x' = p (1 - x) from x(0) = 0, so that x(1) = 1 - exp(-p).
  const auto problem = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return p[0] * (1 - x); });
  const Eigen::ArrayXd p = Eigen::ArrayXd::NullaryExpr(16, [](Eigen::Index k) { return k % 2 == 0 ? 1e6 : 2.0; });
  const costate::Gradients each = costate::gradients(problem, p.matrix());
  CHECK(each.stats.together == 8);
  check_close(each.values, (1 - (-p).exp()).matrix(), 1e-8);
  check_close(each.gradients, (p < 3).select((-p).exp(), 0).matrix(), 1e-8);
}

TEST_CASE("members that take many steps stay together though no two share a time") {
  // x = (cos pt, -sin pt), and F is the sum of x[0] over the times.
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0] * x[1], -p[0] * x[0]; });
  problem.initial_state({1, 0});
  problem.span(0, 6);
  const auto seen = problem.observation_cost({1}, Eigen::VectorXd::Ones(1),
                                             [](In x, In p, Real t, In weight) { return weight[0] * x[0]; });
  constexpr int count = 32;
  costate::Batch batch(problem);
  Eigen::VectorXd values(count);
  double gradient = 0;
  for (int k = 0; k < count; ++k) {
    const Eigen::ArrayXd times = Eigen::ArrayXd::LinSpaced(6, 0.1, 5.1) + 0.02 * k;
    batch.add().set(seen, times, Eigen::VectorXd::Ones(6));
    values[k] = (7 * times).cos().sum();
    gradient -= (times * (7 * times).sin()).sum();
  }
  const costate::BatchGradient all = costate::gradient(batch, 7);
  CHECK(all.stats.together == count);
  check_close(all.values, values, 1e-7);
  check_close(all.gradient, gradient, 1e-7);
}
