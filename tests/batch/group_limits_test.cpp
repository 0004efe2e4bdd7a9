// Hard models in a batch. A group either solves a member as well as a Solver would, or leaves it to one.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>

#include "support/checks.hpp"

using Eigen::ArrayXd;
using Eigen::VectorXd;

TEST_CASE("members that reach a clamp at different times, or never, get their own derivatives") {
  // x' = min(p x, 2) from x(0) = 1 reaches the clamp at t = log(2 / p) / p, and then rises in a straight line.
  const auto problem = scalar_problem(1, 1, 1, [](Real x, In p, Real t) { return clamp(p[0] * x, -2, 2); });
  const VectorXd p = VectorXd::LinSpaced(24, 0.1, 1.1).reverse();
  Eigen::MatrixXd expected(p.size(), 2);
  for (Eigen::Index k = 0; k < p.size(); ++k) {
    const double reached = std::log(2 / p[k]) / p[k];
    if (reached < 1) {
      expected.row(k) << 2 / p[k] + 2 * (1 - reached), 2 * reached / p[k];
    } else {
      expected.row(k).setConstant(std::exp(p[k]));
    }
  }
  const costate::Gradients each = costate::gradients(problem, p);
  check_close(each.values, expected.col(0), 1e-8);
  check_close(each.gradients, expected.col(1), 1e-8);
  // The clamp is reached where p exp(p) > 2, which holds for six members.
  CHECK(each.stats.together == 18);
}

TEST_CASE("a member leaves its group if it crosses a switch between the ends of a step") {
  // x = p t (2 - t) is exact in one step. For p > 1 it is above 1 for the time 2 sqrt(1 - 1 / p), which F measures.
  auto problem = scalar_problem(1, 0, 2.1, [](Real x, In p, Real t) { return 2 * p[0] * (1 - t); });
  SECTION("where") {
    problem.running_cost([](In x, In p, Real t) { return where(x[0] > 1, 1, 0); });
  }
  SECTION("if") {
    problem.running_cost([](In x, In p, Real t) { return x[0] > 1 ? 1 : 0; });
  }
  const costate::Options options = GENERATE(costate::Options{}, costate::Options{.steps = 3});
  ArrayXd p = ArrayXd::LinSpaced(12, 0.5, 0.95);
  p[0] = p[7] = 1.0001;
  const ArrayXd half = (1 - 1 / p).max(0).sqrt();
  const costate::Gradients each = costate::gradients(problem, p.matrix(), options);
  CHECK(each.stats.together == 10);
  check_close(each.values, (2 * half - 0.21 * p).matrix(), 1e-7);
  check_close(each.gradients, ((p > 1).select(1 / (half * p.square()), 0) - 0.21).matrix(), 1e-6);
}

TEST_CASE("a member leaves its group if it is in another mode, from the start or after a dose") {
  // x' = p while x > 0 and t < c, and otherwise 2 p. The group is in the mode of its first member.
  costate::Problem<> problem(1, 1);
  const auto c = problem.constants(5);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt << where(x[0] > 0 && t < c[0], p[0], 2 * p[0]); });
  problem.initial_state(1);
  problem.span(0, 2);
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  const auto dose =
      problem.event_at({1}, VectorXd::Zero(1), [](In x, In p, Real t, In size, Out after) { after[0] += size[0]; });
  const int odd = GENERATE(0, 5);
  constexpr int count = 12;
  costate::Batch batch(problem);
  VectorXd expected = VectorXd::Constant(count, 2);
  for (int k = 0; k < count; ++k) {
    costate::Member& member = batch.add();
    if (k == odd) {
      member.initial_state(-100);
      expected[k] = 4;
    } else if (k == odd + 1) {
      member.set(dose, {1}, VectorXd::Constant(1, -100));
      expected[k] = 3;
    } else if (k == odd + 2) {
      member.set(c, 1.5);
      expected[k] = 2.5;
    }
  }
  const costate::Gradients each = costate::BatchSolver(batch).gradients(VectorXd::Ones(count));
  CHECK(each.stats.together == count - 3);
  check_close(each.gradients, expected, 1e-9);
}

TEST_CASE("members of a batch slide") {
  // x' = -p sign(x) from x(0) = 1 stays at zero from t = 1 / p on.
  auto problem = scalar_problem(1, 1, 1, [](Real x, In p, Real t) { return where(x > 0, -p[0], p[0]); });
  problem.running_cost([](In x, In p, Real t) { return x[0]; });
  const ArrayXd p = ArrayXd::LinSpaced(16, 0.2, 1.25);
  const costate::Gradients each = costate::gradients(problem, p.matrix());
  check_close(each.values, (p < 1).select(2 - 1.5 * p, 0.5 / p).matrix(), 1e-8);
  check_close(each.gradients, (p < 1).select(-1.5, -0.5 / p.square()).matrix(), 1e-8);
}

TEST_CASE("only the members that may meet a pole leave their group") {
  // x' = p / (t - c), so that x(2) = p log(1 - 2 / c). A dose sets the clock x[1] ahead, which brings the pole nearer.
  costate::Problem<> problem(2, 1);
  const auto c = problem.constants(3);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt << p[0] / (x[1] - c[0]), 1; });
  problem.initial_state({0, 0});
  problem.span(0, 2);
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  const auto leap =
      problem.event_at({1}, VectorXd::Zero(1), [](In x, In p, Real t, In by, Out after) { after[1] += by[0]; });
  const ArrayXd poles = ArrayXd::LinSpaced(12, 3, 14);
  costate::Batch batch(problem);
  for (const double pole : poles) {
    batch.add().set(c, pole);
  }
  const costate::Gradients each = costate::BatchSolver(batch).gradients(VectorXd::Ones(poles.size()));
  CHECK(each.stats.alone == 0);
  check_close(each.gradients, (1 - 2 / poles).log().matrix(), 1e-8);

  SECTION("from the start") { batch.add().set(c, 1.37); }
  SECTION("after a dose") { batch.add().set(leap, {1}, VectorXd::Constant(1, 1.37)); }
  // This pole is too weak for any step to notice.
  batch.add().initial_state({1, 0});
  CHECK_THAT(failure_of(costate::ErrorKind::blow_up, [&] { costate::gradient(batch, 1e-15); }),
             contains("in member #12 of the batch"));
}

TEMPLATE_TEST_CASE("dosed members of any size have their own accuracy, with any number of threads", "", double, float) {
  // x' = -p x from zero, with one dose at the time s, so that x(2) = dose exp(-p (2 - s)).
  auto problem = scalar_problem<TestType>(1, 0, 2, [](Real x, In p, Real t) { return -p[0] * x; });
  const auto dose =
      problem.event_at({1}, VectorXd::Ones(1), [](In x, In p, Real t, In size, Out after) { after[0] += size[0]; });
  constexpr int count = 48;
  const ArrayXd sizes = ArrayXd::NullaryExpr(count, [](Eigen::Index k) { return k % 5 == 1 ? 1e-12 : 1e12; });
  const ArrayXd p = ArrayXd::NullaryExpr(count, [](Eigen::Index k) { return k % 5 == 1 ? 9 : 0.125; });
  const ArrayXd left = ArrayXd::NullaryExpr(count, [](Eigen::Index k) { return k % 2 == 0 ? 1.5 : 1; });
  costate::Batch batch(problem);
  for (int k = 0; k < count; ++k) {
    batch.add().set(dose, {2 - left[k]}, VectorXd::Constant(1, sizes[k]));
  }
  const costate::Gradients each = costate::BatchSolver(batch).gradients(p.matrix());
  const double tolerance = std::is_same_v<TestType, float> ? 1e-4 : 1e-8;
  CHECK(each.stats.together == count);
  check_close(each.values, (sizes * (-p * left).exp()).matrix(), tolerance);
  check_close(each.gradients, (-left * sizes * (-p * left).exp()).matrix(), tolerance);
  const costate::Gradients threaded = costate::BatchSolver(batch, {.threads = 3}).gradients(p.matrix());
  CHECK(threaded.values == each.values);
  CHECK(threaded.gradients == each.gradients);
}

TEST_CASE("a group adds up likelihoods with missing data") {
  // x = p[0] t is measured with normal noise of the size p[1].
  costate::Problem<> problem(1, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0]; });
  problem.initial_state(0);
  problem.span(0, 2);
  const auto seen = problem.likelihood({1, 2}, VectorXd::Zero(2),
                                       [](In x, In p, Real t) { return costate::Noise::normal(x[0], p[1]); });
  costate::Batch batch(problem);
  Eigen::Vector3d expected = Eigen::Vector3d::Zero();
  for (int k = 0; k < 12; ++k) {
    const double t = k % 3 == 0 ? 0.5 : 2;
    const double z = (3 * t - k) / 2;
    batch.add().set(seen, {1, t}, Eigen::Vector2d(std::numeric_limits<double>::quiet_NaN(), k));
    expected += Eigen::Vector3d((z * z + std::log(8 * std::numbers::pi)) / 2, z * t / 2, (1 - z * z) / 2);
  }
  const costate::BatchGradient all = costate::gradient(batch, {3, 2});
  CHECK(all.stats.alone == 0);
  check_close({all.value, all.gradient[0], all.gradient[1]}, expected, 1e-9);
}

TEST_CASE("implicit dynamics and a missing cost are left to the members alone") {
  costate::Problem<> problem(1, 1);
  problem.initial_state(1);
  problem.span(0, 1);
  const ArrayXd p = ArrayXd::LinSpaced(10, 1, 2);
  SECTION("implicit dynamics") {
    problem.implicit_dynamics([](In x, In v, In q, Real t, Out h) { h << v[0] + q[0] * x[0]; });
    problem.terminal_cost([](In x, In q, Real t) { return x[0]; });
    check_close(costate::gradients(problem, p.matrix()).gradients, -(-p).exp().matrix(), 1e-8);
  }
  SECTION("no cost") {
    problem.dynamics([](In x, In q, Real t, Out dxdt) { dxdt = -q[0] * x; });
    CHECK_THAT(misuse_of([&] { costate::gradients(problem, p.matrix()); }), contains("has no cost"));
  }
}
