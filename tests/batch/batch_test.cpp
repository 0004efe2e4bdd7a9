#include <cmath>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "support/checks.hpp"

namespace {

using costate::Batch;
using costate::BatchSolver;
using costate::Options;
using Eigen::MatrixXd;
using Eigen::VectorXd;

// Reproducible numbers in [-1, 1].
double wobble(int k) { return std::sin(static_cast<double>(k) * k); }

// A problem with every kind of cost, and the same changes made to a member and to a Solver.
struct Pendulums {
  costate::Problem<> problem{2, 4};
  costate::Constants drive = problem.constants({0.3, 2});
  costate::Observations angles;
  costate::Observations marks;
  VectorXd p = Eigen::Vector4d(1.2, 0.3, 0.5, 0.7);

  explicit Pendulums(double start = 0, double end = 3) {
    problem.dynamics([c = drive](In x, In q, Real t, Out dxdt) {
      dxdt << x[1],
          -q[0] * sin(x[0]) - q[1] * tanh(x[1]) + c[0] * cos(c[1] * t) + where(c[0] > 0.3, 0.1, -0.1) * atan(x[0]);
    });
    problem.initial_state([](In q, Out x0) { x0 << q[2], log(1 + q[2]); });
    problem.span(start, end);
    problem.running_cost([](In x, In q, Real t) { return exp(-q[3] * t) * x[1] * x[1]; });
    problem.terminal_cost([](In x, In q, Real t) { return abs(x[0]) * q[3]; });
    angles = problem.least_squares({2, 0, 0.7, 3, 0.7}, VectorXd::Constant(5, 0.2),
                                   [](In x, In q, Real t, Out y) { y << q[3] * x[0]; });
    marks = problem.observation_cost({1.5, 2.5}, Eigen::Matrix2d::Identity(),
                                     [](In x, In q, Real t, In y) { return y.dot(x) * t; });
  }

  template <class Target>
  void vary(int k, Target& target) const {
    if (k % 3 != 0) {
      target.initial_state({wobble(k), wobble(k + 100)});
    }
    if (k % 2 == 0) {
      target.set(drive, {0.3 + 0.2 * wobble(k + 200), 2});
    }
    if (k % 5 == 0) {
      VectorXd data = VectorXd::Constant(5, wobble(k + 300));
      data[2] = std::numeric_limits<double>::quiet_NaN();
      target.set(angles, {2, 0, 0.7, 3, 0.7}, data, 0.5);
      target.set(marks, Eigen::Matrix2d::Constant(wobble(k)));
    }
  }
};

// Each member against a Solver of its own. Returns the batch's stats.
template <class Vary>
costate::BatchStats check_against_single(const costate::Problem<>& problem, const VectorXd& p, int count, Vary vary,
                                         const Options& options = {}, double tolerance = 1e-7) {
  Batch batch(problem);
  VectorXd values(count);
  MatrixXd gradients(count, p.size());
  for (int k = 0; k < count; ++k) {
    costate::Solver solver(problem, options);
    vary(k, solver);
    vary(k, batch.add());
    const auto single = solver.gradient(p);
    values[k] = single.value;
    gradients.row(k) = single.gradient;
  }
  BatchSolver solver(batch, options);
  const costate::BatchGradient all = solver.gradient(p);
  check_close(all.values, values, tolerance);
  check_close(all.value, values.sum(), tolerance);
  check_close(all.gradient, gradients.colwise().sum(), tolerance);
  CHECK_THAT(solver.value(p), WithinRel(all.value, tolerance));
  const costate::Gradients each = solver.gradients(p.transpose().replicate(count, 1));
  for (int k = 0; k < count; ++k) {
    CHECK((each.gradients.row(k) - gradients.row(k)).norm() <= tolerance * gradients.row(k).norm());
  }
  return all.stats;
}

const auto by_start = [](double step) { return [=](int k, auto& target) { target.initial_state(0.1 + step * k); }; };

}  // namespace

TEST_CASE("a batch's gradient is the sum of single ones") {
  const bool backwards = GENERATE(false, true);
  const Pendulums model(backwards ? 3 : 0, backwards ? 0 : 3);
  const auto vary = [&](int k, auto& target) { model.vary(k, target); };
  for (const Options& options :
       {Options{}, Options{.stepper = costate::Stepper::dopri5()}, Options{.backend = costate::Backend::avx2},
        Options{.backend = costate::Backend::interpreter}}) {
    CHECK(check_against_single(model.problem, model.p, 11, vary, options).together == 11);
  }
  const Options fixed{.stepper = costate::Stepper::rk4(), .steps = 7};
  CHECK(check_against_single(model.problem, model.p, 11, vary, fixed, 1e-12).together == 11);
  CHECK(check_against_single(model.problem, model.p, 6, vary, {.stepper = costate::Stepper::radau()}).alone == 6);
}

TEMPLATE_TEST_CASE("each member is held to its own tolerance, whatever its scale", "", double, float) {
  // x' = -p c x, so that F = x(1) = x0 exp(-p c).
  costate::Problem<Eigen::Dynamic, Eigen::Dynamic, TestType> problem(1, 1);
  const auto c = problem.constants(1);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt = -p[0] * c[0] * x; });
  problem.span(0, 1);
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  const int count = GENERATE(2, 70, 600);
  const VectorXd rates = VectorXd::NullaryExpr(count, [](Eigen::Index k) { return k % 31 == 1 ? 12 : 0.01; });
  const VectorXd starts = VectorXd::NullaryExpr(count, [](Eigen::Index k) { return k % 31 == 1 ? 1e-12 : 1e12; });
  Batch batch(problem, costate::Reduction::mean);
  for (int k = 0; k < count; ++k) {
    batch.add().initial_state(starts[k]).set(c, rates[k]);
  }
  BatchSolver solver(batch);
  const double tolerance = std::is_same_v<TestType, float> ? 1e-4 : 1e-7;
  const VectorXd values = starts.array() * (-2 * rates.array()).exp();
  const costate::Gradients each = solver.gradients(VectorXd::Constant(count, 2));
  check_close(each.values, values, tolerance);
  check_close(each.gradients, -rates.cwiseProduct(values), tolerance);
  CHECK(each.stats.alone == 0);
  check_close(solver.gradient(2).gradient, -rates.dot(values) / count, tolerance);
  check_close(solver.gradient(2, std::vector<std::size_t>{1, 1}).value, values[1], tolerance);
}

TEST_CASE("lanes watch the error of the derivatives, not only of the state") {
  const MatrixXd twice = MatrixXd::Ones(2, 1);
  const auto gradient = [](const costate::Problem<>& problem, const MatrixXd& p) {
    const costate::Gradients result = costate::gradients(problem, p);
    CHECK(result.stats.alone == 0);
    return result.gradients(1, 0);
  };
  check_close(gradient(scalar_problem(1, 1, 20, [](Real x, In p, Real t) { return p[0] - x; }), twice),
              1 - std::exp(-20));
  check_close(gradient(scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return p[0] * cos(20 * t); }), 0 * twice),
              std::sin(20) / 20);
  check_close(gradient(scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return pow(t, p[0]); }), 2 * twice),
              -1.0 / 9);
}

TEST_CASE("members that branch apart, meet events or turn stiff get the right answer") {
  const VectorXd one = VectorXd::Ones(1);
  SECTION("branches") {
    const auto jumps = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return x < p[0] ? 2 : 1; });
    CHECK(check_against_single(jumps, one, 9, by_start(0.2)).alone >= 5);
    const auto hinge = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return 1 + max(x - p[0], 0); });
    CHECK(check_against_single(hinge, one, 9, by_start(0.2)).alone >= 4);
  }
  SECTION("events") {
    auto problem = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return p[0] * x; });
    problem.event([](In x, In p, Real t) { return x[0] - 1; }, costate::Crossing::rising,
                  [](In x, In p, Real t, Out after) { after[0] = 0.3; });
    const auto doses = problem.event_at({0.5}, [](In x, In p, Real t, Out after) { after[0] *= 0.9; });
    check_against_single(problem, one, 9, [&](int k, auto& target) {
      target.initial_state(0.1 + 0.1 * k);
      if (k % 2 == 1) {
        target.set(doses, {0.1 * k, 0.95});
      }
    });
  }
  SECTION("stiffness, and times of their own") {
    costate::Problem<> problem(1, 1);
    const auto rate = problem.constants(1);
    problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt[0] = -rate[0] * (x[0] - p[0] * cos(t)); });
    problem.initial_state(0);
    problem.span(0, 1);
    const auto seen = problem.least_squares({1}, VectorXd::Zero(1));
    const costate::BatchStats stats = check_against_single(problem, one, 8, [&](int k, auto& target) {
      target.set(rate, k == 5 ? 1e7 : 1.0 + k);
      if (k == 2) {
        target.set(seen, {0.3, 0.6}, VectorXd::Zero(2));
      }
    });
    CHECK(stats.together == 7);
    CHECK(stats.forward.steps < 3000);
  }
}

TEST_CASE("a member that fails is named") {
  // x' = p x^2 blows up at t = 1 / (p x0).
  const auto problem = scalar_problem(1, 0.1, 2, [](Real x, In p, Real t) { return p[0] * x * x; });
  Batch batch(problem);
  for (int k = 0; k < 40; ++k) {
    batch.add().initial_state(k == 13 || k == 29 ? 1 : 0.1);
  }
  const int threads = GENERATE(1, 3);
  BatchSolver solver(batch, {.threads = threads});
  CHECK_THAT(failure_of(costate::ErrorKind::blow_up, [&] { solver.gradient(1); }),
             contains("in member #13 of the batch: x[0] blows up"));
  check_close(solver.value(0.25), 38 * 0.1 / 0.95 + 2 * 2);
  try {
    costate::gradients(problem, Eigen::Vector3d(1, 1, 10));
    FAIL();
  } catch (const costate::MemberError& error) {
    CHECK(error.member() == 2);
    CHECK_THAT(error.what(), contains("for row 2 of the parameters"));
  }
}

TEST_CASE("a batch sees a captured value change") {
  double factor = 1;
  BatchSolver solver(scalar_problem(1, 0, 1, [&](Real x, In p, Real t) { return factor * p[0]; }));
  check_close(solver.gradients(Eigen::Vector2d(1, 2)).gradients, {1, 1});
  factor = 2;
  check_close(solver.gradients(Eigen::Vector2d(1, 2)).gradients, {2, 2});
}

TEST_CASE("misuse of a batch is refused") {
  const Pendulums model;
  Batch batch(model.problem);
  CHECK_THAT(misuse_of([&] { costate::gradient(batch, model.p); }), contains("no members"));
  CHECK_THAT(misuse_of([&] { batch.add().initial_state(1); }), contains("has 1 entries, expected 2"));
  CHECK_THAT(misuse_of([&] { batch.add().set(Pendulums().drive, {1, 2}); }), contains("another problem"));
  CHECK_THAT(misuse_of([&] { costate::gradient(batch, 1); }), contains("p has 1 entries, expected 4"));
  CHECK_THAT(misuse_of([&] { costate::gradient(batch, model.p, {.threads = -1}); }), contains("threads is -1"));
  CHECK_THAT(misuse_of([&] { BatchSolver(batch).gradients(MatrixXd::Ones(3, 4)); }),
             contains("2 rows, one for each member"));
  CHECK_THAT(misuse_of([&] { BatchSolver(batch).gradient(model.p, std::vector<std::size_t>{2}); }),
             contains("some of 0 to 1"));
  batch.add().set(model.angles, {4}, VectorXd::Zero(1));
  CHECK_THAT(misuse_of([&] { costate::gradient(batch, model.p); }),
             contains("in member #2 of the batch: the observation time 4"));
}

TEST_CASE("a fit to a batch is that to its members as experiments") {
  // x' = p0, x(0) = c: a line through the origin, whose slope and standard error have closed forms.
  costate::Problem<> problem(1, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = p; });
  problem.span(0, 2);
  const auto seen = problem.least_squares({1, 2}, VectorXd::Zero(2));
  const auto reduction = GENERATE(costate::Reduction::sum, costate::Reduction::mean);
  Batch batch(problem, reduction);
  VectorXd t(12);
  VectorXd y(12);
  for (Eigen::Index k = 0; k < 6; ++k) {
    t.segment(2 * k, 2) << 1, 2;
    y.segment(2 * k, 2) << 3 + wobble(static_cast<int>(k)), 6 + wobble(static_cast<int>(k) + 9);
    batch.add().initial_state(k).set(seen, y.segment(2 * k, 2).array() + static_cast<double>(k));
  }
  const double slope = t.dot(y) / t.squaredNorm();
  const auto best = costate::minimize(batch, 0.0);
  check_close(best.parameters, slope);
  check_close(best.standard_errors, (y - slope * t).norm() / std::sqrt(11.0) / t.norm());
}

TEST_CASE("a member's initial state does not depend on the member solved before it") {
  costate::Problem<> problem(1, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = -p[0] * x; });
  problem.initial_state([](In p, Out x0) { x0 = 4 * p; });
  problem.span(0, 1);
  problem.observation_cost(VectorXd::Ones(11), [](In x, In p, Real t) { return x[0]; });
  Batch batch(problem);
  batch.add().initial_state(3);
  batch.add();
  BatchSolver solver(batch);
  check_close(solver.gradient(0.7, {0}).gradient[0], -33 * std::exp(-0.7));
  check_close(solver.gradient(0.7, {1}).gradient[0], 44 * 0.3 * std::exp(-0.7));
}

TEST_CASE("members with the same times of observation share lanes, whoever comes first") {
  const Pendulums pendulums;
  Batch batch(pendulums.problem);
  batch.add().set(pendulums.angles, VectorXd::LinSpaced(50, 0, 1), VectorXd::Ones(50));
  for (int k = 0; k < 3; ++k) {
    batch.add();
  }
  CHECK(costate::gradient(batch, pendulums.p).stats.together == 3);
}

TEST_CASE("fast arithmetic moves no switch, and leaves no domain") {
  // As written, 10 * 0.3 - 3 and 1 - 10 * 0.1 are zero. Fused, they are negative.
  costate::Problem<> problem(1, 1);
  const auto c = problem.constants({0.3});
  problem.initial_state(0);
  double end = 1;
  double expected = 9;
  const auto flow = [&](const std::function<Real(Real)>& rate) {
    problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt[0] = p[0] * rate(t); });
  };
  SECTION("a switch on a constant") {
    flow([c](Real) { return where(10 * c[0] - 3 >= 0, 1, 0); });
  }
  SECTION("a switch in a cost") {
    flow([](Real) { return 1; });
    problem.observation_cost({0.3}, [](In x, In p, Real t) { return (1 + floor(10 * t - 3)) * x[0]; });
    expected += 0.3;
  }
  SECTION("a guarded power") {
    flow([](Real t) { return where(10 * t - 3 >= 0, pow(10 * t - 3, 1.5), 0); });
    expected *= std::pow(7, 2.5) / 25;
  }
  SECTION("a power that ends at zero") {
    flow([](Real t) { return pow(1 - 10 * t, 1.5); });
    end = 0.1;
    expected /= 25;
  }
  SECTION("a root behind a kink") {
    flow([](Real t) { return sqrt(max(0.1 - t, 0)); });
    expected *= std::pow(0.1, 1.5) / 1.5;
  }
  problem.span(0, end);
  problem.observation_cost(VectorXd::Constant(9, end), [](In x, In p, Real t) { return x[0]; });
  Batch batch(problem, costate::Reduction::mean);
  batch.add();
  batch.add();
  check_close(costate::gradient(problem, 2).gradient[0], expected);
  check_close(costate::gradient(batch, 2).gradient[0], expected);
}
