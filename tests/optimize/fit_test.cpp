// Fits. Expected values are those of linear regression, closed forms, or as noted in support/fits.hpp.
#include <cmath>
#include <functional>
#include <numbers>
#include <sstream>
#include <string>
#include <vector>

#include "support/checks.hpp"
#include "support/fits.hpp"

namespace {

using costate::Stop;

costate::Problem<> exponential() {
  costate::Problem<> problem(1, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[1] * x[0]; });
  problem.initial_state([](In p, Out x0) { x0 << p[0]; });
  problem.span(0, 2);
  return problem;
}

// x = p0 + slope(p) t.
template <costate::Precision Scalar = double>
auto line(
    int parameters = 2, const std::function<Real(In)>& slope = [](In p) { return p[1]; }) {
  costate::Problem<Eigen::Dynamic, Eigen::Dynamic, Scalar> problem(1, parameters);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt << slope(p); });
  problem.initial_state([](In p, Out x0) { x0 << p[0]; });
  problem.span(0, 4);
  return problem;
}

// At t = 0, 1, 2, 3 the regression line is 1.1 + 1.1 t, with a sum of squares of 2.7 and inv(X'X) = (0.7, -0.3; -0.3,
// 0.2).
Eigen::Vector4d heights() { return {1, 3, 2, 5}; }

std::string summary(const costate::Minimum<>& minimum) {
  std::ostringstream text;
  text << minimum;
  return text.str();
}

}  // namespace

TEST_CASE("minimize keeps to bounds and backs away from failures", "[slow]") {
  // x(1) = 1 / (1 - p) blows up beyond p = 1, and meets 20 at p = 0.95.
  costate::Problem<> problem(1, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt[0] = p[0] * x[0] * x[0]; });
  problem.initial_state(1);
  problem.span(0, 1);
  problem.least_squares(1, Eigen::VectorXd::Constant(1, 20));
  const auto free = costate::minimize(problem, -3);
  CHECK(free.converged);
  check_close(free.parameters, 0.95);
  const auto bounded = costate::minimize(problem, -3, {.lower = {0}, .upper = 0.5});
  CHECK(bounded.converged);
  CHECK(bounded.parameters[0] == 0.5);

  const auto cut_short = costate::minimize(problem, -3, {.max_iterations = 1});
  CHECK_FALSE(cut_short.converged);
  std::ostringstream summary;
  summary << cut_short;
  CHECK_THAT(summary.str(), contains("NOT converged"));
  CHECK_THAT(misuse_of([&] { costate::minimize(problem, 0, {.lower = 1, .upper = 0}); }), contains("lower <= upper"));

  const auto unbounded = scalar_problem(1, -1, 1, [](Real x, In p, Real t) { return -p[0] * x * x; });
  CHECK_FALSE(costate::minimize(unbounded, 0).converged);
}

TEST_CASE("minimize converges from poor starts, and only at a minimum", "[slow]") {
  auto problem = exponential();
  const Eigen::VectorXd times = Eigen::VectorXd::LinSpaced(9, 0, 2);
  problem.least_squares(times, times.array().exp());
  for (const costate::Values& start : {costate::Values{1, 15}, {2, 1e-4}, {1e-14, 1e-14}}) {
    const auto minimum = costate::minimize(problem, start);
    CHECK(minimum.converged);
    check_close(minimum.parameters, {1, 1});
  }
  CHECK_FALSE(costate::minimize(scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return p[0]; }), 1).converged);
}

TEST_CASE("minimize solves Rosenbrock's function") {
  const auto problem =
      scalar_problem(2, 0, 1, [](Real x, In p, Real t) { return 100 * pow(p[1] - p[0] * p[0], 2) + pow(1 - p[0], 2); });
  const auto minimum = costate::minimize(problem, {-1.2, 1});
  CHECK(minimum.converged);
  check_close(minimum.parameters, {1, 1});
  check_close(costate::minimize(problem, {-1.2, 1e-9}).parameters, {1, 1});
  check_close(costate::minimize(problem, {-1.2, 1}, {.lower = {-2, 0}, .upper = {0.5, 2}}).parameters, {0.5, 0.25});
}

TEST_CASE("a straight line has the standard errors of linear regression") {
  auto problem = line();
  SECTION("with the noise estimated, and a missing value") {
    problem.least_squares({0, 1, 2, 3, 4}, Eigen::Vector<double, 5>(1, 3, 2, 5, NAN));
    for (const auto& log_scale : {costate::Selection(), costate::Selection{"slope"}}) {
      const auto best = costate::minimize(problem, {0, 1}, {.names = {"offset", "slope"}, .log_scale = log_scale});
      CHECK(best.stop == Stop::converged);
      CHECK(best.algorithm == "Levenberg-Marquardt");
      check_close(best.parameters, {1.1, 1.1});
      check_close(best.covariance.reshaped(), 1.35 * Eigen::Vector4d(0.7, -0.3, -0.3, 0.2));
      check_close({best.correlations(0, 1), best.residual_sd}, {-0.3 / std::sqrt(0.14), std::sqrt(1.35)});
      CHECK_THAT(summary(best), contains("slope  =          1.1 +- 0.52"));
    }
  }
  SECTION("with sigma given") {
    problem.least_squares({0, 1, 2, 3}, heights(), 2);
    check_close(costate::minimize(problem, {0, 0}).standard_errors, {2 * std::sqrt(0.7), 2 * std::sqrt(0.2)});
  }
  SECTION("with weights, whose size does not matter") {
    problem.least_squares({0, 1, 2, 3, 4}, Eigen::Vector<double, 5>(1, 3, 2, 5, 99),
                          costate::Sigma::from_weights({9, 9, 9, 9, 0}));
    const auto best = costate::minimize(problem, {0, 0});
    check_close(best.value, 9 * 1.35);
    check_close(best.standard_errors, {std::sqrt(1.35 * 0.7), std::sqrt(1.35 * 0.2)});
  }
  SECTION("with a parameter fixed or at a bound") {
    problem.least_squares({0, 1, 2, 3}, heights());
    for (const auto& best :
         {costate::minimize(problem, {2, 0}, {.fixed = {0}}), costate::minimize(problem, {7, 0}, {.lower = {2, -9}}),
          costate::minimize(problem, {7, 1}, {.lower = {2, -9}, .log_scale = {0}})}) {
      CHECK(best.parameters[0] == 2);
      CHECK(best.fixed.size() + best.at_bound.size() == 1);
      CHECK(std::isnan(best.standard_errors[0]));
      check_close({best.parameters[1], best.standard_errors[1]}, {5.0 / 7, std::sqrt((11 - 100.0 / 14) / 3 / 14)});
    }
  }
  SECTION("as a likelihood") {
    problem.observation_cost({0, 1, 2, 3}, heights(), [](In x, In p, Real t, In y) { return pow(x[0] - y[0], 2) / 2; });
    CHECK(costate::minimize(problem, {0, 0}).standard_errors.array().isNaN().all());
    const auto best = costate::minimize(problem, {0, 0}, {.likelihood = true});
    CHECK(best.algorithm == "L-BFGS");
    check_close(best.standard_errors, {std::sqrt(0.7), std::sqrt(0.2)});
  }
  SECTION("in float") {
    auto narrow = line<float>();
    narrow.least_squares({0, 1, 2, 3}, heights());
    check_close(costate::minimize(narrow, {0, 0}).standard_errors, {std::sqrt(1.35 * 0.7), std::sqrt(1.35 * 0.2)},
                1e-4);
  }
}

TEST_CASE("parameters that the data cannot determine are named") {
  auto problem = line(4, [](In p) { return p[1] * p[2]; });
  problem.least_squares({0, 1, 2, 3}, heights());
  const auto best = costate::minimize(problem, {0, 1, 2, 3}, {.names = {"offset", "a", "b", "idle"}});
  CHECK(best.converged);
  CHECK(best.undetermined == std::vector{1, 2, 3});
  check_close({best.parameters[1] * best.parameters[2], best.standard_errors[0]}, {1.1, std::sqrt(1.35 * 0.7)});
  CHECK(std::isinf(best.standard_errors[1]));
  CHECK_THAT(summary(best), contains("idle   =            3  NOT determined"));
}

TEST_CASE("parameters many decades apart") {
  auto problem = line(2, [](In p) { return 1e14 * p[1]; });
  problem.initial_state([](In p, Out x0) { x0 << 1e-11 * p[0]; });
  problem.least_squares({0, 1, 2, 3}, heights());
  const auto best = costate::minimize(problem, {GENERATE(0.0, 1e12), 1e-15});
  check_close(best.parameters, {1.1e11, 1.1e-14});
  check_close(best.standard_errors, {1e11 * std::sqrt(1.35 * 0.7), 1e-14 * std::sqrt(1.35 * 0.2)});
  CHECK(best.undetermined.empty());
}

TEST_CASE("experiments share parameters, and terms in p alone add to them") {
  // Two lines with their own offsets and one slope.
  costate::Objective study(3);  // NOLINT(misc-const-correctness): add changes it
  auto model = line();
  const auto shift = model.constants(0);
  for (const int k : {0, 1}) {
    auto subject = model;
    subject.set(shift, 10 * k);
    subject.least_squares(
        {0, 1, 2, 3}, heights(), [shift](In x, In p, Real t, Out y) { y << x[0] + shift[0]; }, 1);
    study.add(subject, {k + 1, 0});
  }
  const auto pooled = costate::minimize(study, {0, 0, 0});
  check_close(pooled.parameters, {1.1, 1.1, -8.9});
  check_close(pooled.standard_errors[0], std::sqrt(0.1));

  auto with_prior = study;
  with_prior.add_prior(0, 0.1, std::sqrt(0.1));
  study.add([](In p) { return 5 * pow(p[0] - 0.1, 2); });
  for (const auto& best : {costate::minimize(with_prior, {0, 0, 0}), costate::minimize(study, {0, 0, 0})}) {
    check_close(best.parameters, {0.6, 1.85, -8.15});
    check_close(best.standard_errors[0], std::sqrt(0.05));
  }
  CHECK(costate::minimize(with_prior, {0, 0, 0}).algorithm == "Levenberg-Marquardt");

  CHECK_THAT(misuse_of([&] { study.add(model); }), contains("2 parameters, expected 3"));
  model.terminal_cost([](In x, In p, Real t) { return log(p[0]); });
  CHECK_THAT(misuse_of([&] { study.add(model, {0, 3}); }), contains("expected 0 to 2"));
  study.add(model, {0, 1});
  CHECK_THAT(failure_of(costate::ErrorKind::not_finite,
                        [&] {
                          costate::minimize(study, {-1, 0, 0});
                        }),
             contains("term #3"));
}

TEST_CASE("residuals and their Jacobian, across an event") {
  auto problem = exponential();
  problem.event_at(1, [](In x, In p, Real t, Out after) { after *= 3; });
  problem.least_squares({2, 0.5, 1}, Eigen::Vector3d(1, NAN, 2), {0.5, 1, 1});
  const auto residuals = costate::Solver(problem).residuals({2, 0});
  check_close(residuals.values, {10, 0});
  check_close(residuals.jacobian.reshaped(), {6, 1, 24, 2});
}

TEST_CASE("seeded starts find the global minimum, and skip those that fail") {
  costate::Objective objective(1);
  objective.add(
      [](In p) { return pow(p[0] - 2 * std::numbers::pi, 2) / 50 - cos(p[0]) + where(p[0] < -15, log(p[0]), 0); });
  CHECK(costate::minimize(objective, 0.1).value > -0.5);
  const costate::MinimizeOptions options{.lower = -20, .upper = 20, .starts = 30, .seed = 7};
  const auto best = costate::minimize(objective, -16, options);
  check_close({best.parameters[0], best.value}, {2 * std::numbers::pi, -1});
  CHECK(best.starts.size() < 30);
  CHECK(best.starts.back().value > -0.5);
  CHECK(costate::minimize(objective, -16, options).evaluations == best.evaluations);
}

TEST_CASE("a callback sees each step and can stop the search") {
  costate::Objective rosenbrock(2);
  rosenbrock.add_squares(2, [](In p, Out r) { r << 10 * (p[1] - p[0] * p[0]), 1 - p[0]; });
  check_close(costate::minimize(rosenbrock, {-1.2, 1}).parameters, {1, 1}, 1e-10);
  std::vector<double> values;
  const auto stopped =
      costate::minimize(rosenbrock, {-1.2, 1}, {.starts = 5, .stop_if = [&](const costate::Iteration& now) {
                                                  values.push_back(now.value);
                                                  return now.iteration == 3;
                                                }});
  CHECK(stopped.stop == Stop::requested);
  CHECK_FALSE(stopped.converged);
  REQUIRE(values.size() == 3);
  CHECK(stopped.value == values[2]);
  CHECK(values[2] < values[0]);

  CHECK_THAT(misuse_of([&] {
               costate::minimize(rosenbrock, {0, 1}, {.log_scale = {0}});
             }),
             contains("p[0] starts at 0"));
  CHECK_THAT(misuse_of([&] { costate::minimize(rosenbrock, {0, 1}, {.fixed = {"k"}}); }), contains("\"k\""));
  CHECK_THAT(misuse_of([&] { costate::minimize(rosenbrock, {0, 1}, {.names = {"k"}}); }), contains("expected 2"));
}

TEST_CASE("fits to published measurements") {
  const auto folder = fits::data_folder();
  if (!folder) SKIP("COSTATE_TEST_DATA does not name the folder of the measurements");
  for (const fits::Fit& fit : fits::all(*folder)) {
    INFO(fit.name);
    const auto best = costate::minimize(fit.objective, fit.start, fit.options);
    CHECK(best.converged);
    check_close(2 * best.value, fit.sum_of_squares);
    check_close(best.parameters, fit.p, 1e-4);
    check_close(best.standard_errors, fit.standard_errors, 1e-4);
    CHECK(best.undetermined.empty());
  }
}

TEST_CASE("the model of Boehm et al. reaches its optimum from random starts", "[slow]") {
  const auto folder = fits::data_folder();
  if (!folder) SKIP("COSTATE_TEST_DATA does not name the folder of the measurements");
  const auto best =
      costate::minimize(fits::boehm(*folder), Eigen::VectorXd::Zero(9),
                        {.lower = -5, .upper = 5, .starts = 200, .stop_if = [](const costate::Iteration& now) {
                           return now.value < 138.2225;
                         }});
  CHECK_THAT(best.value, WithinAbs(138.222, 5e-4));
}

TEST_CASE("a search from far below the data does not stall", "[slow]") {
  const double amplitude = GENERATE(1e3, 1e6, 1e15);
  const bool logarithms = GENERATE(false, true);
  const bool least_squares = GENERATE(false, true);
  CAPTURE(amplitude, logarithms, least_squares);
  costate::Problem<> decay(1, 2);
  decay.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -p[1] * x[0]; });
  decay.initial_state([](In p, Out x0) { x0 << p[0]; });
  decay.span(0, 4);
  const Eigen::VectorXd times = Eigen::VectorXd::LinSpaced(8, 0.5, 4);
  decay.least_squares(times, Eigen::VectorXd(amplitude * (-times).array().exp()));
  costate::Objective objective(decay);
  if (!least_squares) {
    objective.add([](In p) { return 0 * p[0]; });
  }
  const auto best = costate::minimize(objective, {1, 0.1},
                                      {.log_scale = logarithms ? costate::Selection::all() : costate::Selection()});
  check_close(best.parameters, {amplitude, 1});
}

TEST_CASE("L-BFGS follows a very narrow valley to its end") {
  // The regression line of heights(), against Unix time.
  costate::Objective<> objective(2);
  objective.add([](In p) {
    Real sum = 0;
    for (int k = 0; k < 4; ++k) {
      sum += pow(p[0] + p[1] * (1.7e9 + 600 * k) - heights()[k], 2);
    }
    return sum;
  });
  check_close(costate::minimize(objective, {1, 1}).value, 2.7);
}

TEST_CASE("a parameter that is fitted as zero has its standard error") {
  auto flat = line();
  flat.least_squares({0, 1, 2, 3}, Eigen::Vector4d(1, 2, 2, 1), 0.5);
  costate::Objective<> likelihood(1);  // NOLINT(misc-const-correctness): add changes it
  likelihood.add([](In p) { return (pow(p[0] - 1.3, 2) + pow(p[0] + 0.7, 2) + pow(p[0] + 0.6, 2)) / 2; });
  for (const double start : {0.0, 1.0, -3.0}) {
    const auto best = costate::minimize(flat, {start, start});
    check_close(best.standard_errors, {0.5 * std::sqrt(0.7), 0.5 * std::sqrt(0.2)});
    CHECK(best.undetermined.empty());
    check_close(costate::minimize(likelihood, start, {.likelihood = true}).standard_errors, 1 / std::sqrt(3));
  }
}

TEST_CASE("standard errors take no further solve") {
  // A callable is run once in each solve, to check its trace.
  const auto solves = [](bool likelihood) {
    int count = 0;
    costate::Objective<> objective(2);
    objective.add([&count](In p) {
      ++count;
      return pow(p[0] - 1, 2) + 2 * pow(p[1] - 3, 2);
    });
    costate::minimize(objective, {0, 0}, {.likelihood = likelihood});
    return count;
  };
  CHECK(solves(true) == solves(false));
}

TEST_CASE("a known sigma is not rescaled by the residuals of other data") {
  auto known = line();
  auto unknown = line();
  known.least_squares({0, 1, 2, 3}, heights(), 1);
  unknown.least_squares({0, 1, 2, 3}, Eigen::Vector4d(100 * heights()));
  costate::Objective<> mixed(5);  // NOLINT(misc-const-correctness): add changes it
  mixed.add(known, {0, 1});
  mixed.add(unknown, {2, 3});
  mixed.add_prior(4, 5, 0.1);
  const double sd = 100 * std::sqrt(1.35);
  const auto best = costate::minimize(mixed, {1, 1, 1, 1, 1});
  check_close(best.residual_sd, sd);
  check_close(best.standard_errors, {std::sqrt(0.7), std::sqrt(0.2), sd * std::sqrt(0.7), sd * std::sqrt(0.2), 0.1});

  auto empty = line();
  empty.least_squares({0, 1}, Eigen::Vector2d(NAN, NAN));
  CHECK_THAT(misuse_of([&] { costate::minimize(empty, {1, 1}); }), contains("all data are missing"));
  CHECK_THAT(misuse_of([] { costate::minimize(costate::Objective(1), 1); }), contains("no terms"));
}
