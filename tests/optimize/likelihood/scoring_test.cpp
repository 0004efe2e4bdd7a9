// Fits of likelihoods, and the choice of the optimiser. Expected values are the textbook estimates of each law, and the
// inverses of their Fisher information.
#include <cmath>
#include <functional>
#include <numbers>
#include <vector>

#include "support/checks.hpp"

namespace scoring_test {

using costate::Noise;
using Law = std::function<Noise(Real x, In p)>;

// x = p0 + p1 t. At t = 0, 1, 2, 3 the regression line of the data 1, 3, 2, 5 is 1.1 + 1.1 t, with a sum of squares of
// 2.7 and inv(X'X) = (0.7, -0.3; -0.3, 0.2).
template <costate::Precision Scalar = double>
auto line() {
  costate::Problem<Eigen::Dynamic, Eigen::Dynamic, Scalar> problem(1, 3);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[1]; });
  problem.initial_state([](In p, Out x0) { x0 << p[0]; });
  problem.span(0, 3);
  return problem;
}

Noise unknown_sigma(In x, In p, Real /*t*/) { return Noise::normal(x[0], p[2]); }

// Repeated measurements of x(1) = p[0].
costate::Problem<> sample(int parameters, const std::vector<double>& data, const Law& law) {
  costate::Problem<> problem(1, parameters);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0]; });
  problem.initial_state(0);
  problem.span(0, 1);
  problem.likelihood(std::vector<double>(data.size(), 1), data, [law](In x, In p, Real t) { return law(x[0], p); });
  return problem;
}

// Each state passes its content on to the next at a rate of its own, and all are observed without error.
costate::Problem<> chain(int rates) {
  costate::Problem<> problem(rates, rates);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) {
    for (int i = 0; i < rates; ++i) {
      dxdt[i] = (i > 0 ? p[i - 1] * x[i - 1] : Real(0)) - p[i] * x[i];
    }
  });
  problem.initial_state(Eigen::VectorXd::Ones(rates).eval());
  problem.span(0, 1);
  // With all rates at 1, x_i is exp(-t) times the first i + 1 terms of the series of exp(t).
  Eigen::MatrixXd data(2, rates);
  for (int row = 0; row < 2; ++row) {
    const double t = (row + 1) / 2.0;
    double term = std::exp(-t);
    for (int i = 0; i < rates; ++i, term *= t / i) {
      data(row, i) = (i > 0 ? data(row, i - 1) : 0) + term;
    }
  }
  problem.least_squares({0.5, 1}, data);
  return problem;
}

TEST_CASE("a regression with an estimated sigma takes few steps, from any sigma") {
  auto problem = line();
  problem.likelihood({0, 1, 2, 3}, {1, 3, 2, 5}, unknown_sigma);
  const double sigma = std::sqrt(2.7 / 4);
  for (const double first : {1e-4, 1.0, 1e4}) {
    for (const costate::Selection& logs : {costate::Selection{}, costate::Selection{2}}) {
      const auto fit = costate::minimize(problem, {0, 0, first}, {.log_scale = logs});
      INFO(first << '\n' << fit);
      CHECK(fit.converged);
      CHECK(fit.algorithm == "Levenberg-Marquardt");
      CHECK(fit.iterations < (first == 1 ? 12 : 40));
      check_close(fit.parameters, {1.1, 1.1, sigma}, 1e-4);
      check_close(fit.standard_errors, {sigma * std::sqrt(0.7), sigma * std::sqrt(0.2), sigma / std::sqrt(8)}, 1e-4);
    }
  }
  const auto bounded = costate::minimize(problem, {0, 0, 3}, {.lower = {-9, -9, 2}});
  CHECK(bounded.at_bound == std::vector{2});
  check_close(bounded.standard_errors.head(2).eval(), {2 * std::sqrt(0.7), 2 * std::sqrt(0.2)});

  CHECK(costate::minimize(problem, {0, 0, 1}, {.standard_errors = false}).standard_errors.array().isNaN().all());

  auto single = line<float>();
  single.likelihood({0, 1, 2, 3}, {1, 3, 2, 5}, unknown_sigma);
  check_close(costate::minimize(single, {0, 0, 1}).parameters, {1.1, 1.1, sigma}, 1e-2);
}

TEST_CASE("a sigma that exact data drive to zero is not converged", "[slow]") {
  auto problem = line();
  problem.likelihood({0, 1, 2, 3}, {1, 2, 3, 4}, unknown_sigma);
  const auto fit = costate::minimize(problem, {0, 0, 1}, {.log_scale = {2}});
  INFO(fit);
  CHECK_FALSE(fit.converged);
  check_close(fit.parameters.head(2).eval(), {1, 1});
}

TEST_CASE("each law gives its textbook estimate and standard error") {
  const std::vector<double> data{1, 2, 4, 8, 16};
  const auto fit = [&](const costate::Values& start, const Law& law) {
    const auto best = costate::minimize(sample(static_cast<int>(start.size()), data, law), start);
    INFO(best);
    CHECK(best.converged);
    return best;
  };
  const auto poisson = fit(100, [](Real x, In p) { return Noise::poisson(x); });
  check_close({poisson.parameters[0], poisson.standard_errors[0]}, {6.2, std::sqrt(6.2 / 5)}, 1e-4);

  const auto spread = fit({1, 50}, [](Real x, In p) { return Noise::negative_binomial(x, p[1]); });
  const double size = spread.parameters[1];
  double score = -5 * std::log1p(6.2 / size);
  for (const double count : data) {
    for (int k = 0; k < count; ++k) {
      score += 1 / (size + k);
    }
  }
  CHECK_THAT(score, WithinAbs(0, 1e-4));
  check_close({spread.parameters[0], spread.standard_errors[0]}, {6.2, std::sqrt((6.2 + 6.2 * 6.2 / size) / 5)}, 1e-4);

  const double sigma = std::numbers::sqrt2 * std::numbers::ln2;
  const auto logged = fit({1, 1}, [](Real x, In p) { return Noise::log_normal(x, p[1]); });
  check_close(logged.parameters, {4, sigma}, 1e-4);
  check_close(logged.standard_errors, {4 * sigma / std::sqrt(5), sigma / std::sqrt(10)}, 1e-4);

  // The median, and the mean distance from it. The search starts on a kink.
  const auto laplace = fit({1, 1}, [](Real x, In p) { return Noise::laplace(x, p[1]); });
  check_close(laplace.parameters, {4, 4.2}, 1e-4);
  check_close(laplace.standard_errors, {4.2 / std::sqrt(5), 4.2 / std::sqrt(5)}, 1e-4);

  // The logarithms of the data are symmetric about log 4.
  const auto student = fit(1, [](Real x, In p) { return Noise::student(x, 2, 3).on_log_scale(); });
  check_close({student.parameters[0], student.standard_errors[0]}, {4, 4 * 2 * std::sqrt(6.0 / 4 / 5)}, 1e-4);
}

TEST_CASE("Laplace noise gives the line of least absolute deviations") {
  // Of the lines through two of the data, that through the first and the last misses the others least, by 7 / 3.
  auto problem = line();
  problem.likelihood({0, 1, 2, 3}, {1, 3, 2, 5}, [](In x, In p, Real t) { return Noise::laplace(x[0], p[2]); });
  const auto fit = costate::minimize(problem, {0, 0, 1});
  CHECK(fit.converged);
  CHECK(fit.iterations < 50);
  check_close(fit.parameters, {1, 4.0 / 3, 7.0 / 12}, 1e-4);
}

TEST_CASE("censored data are fitted, and carry less information") {
  // The datum sqrt(2 / pi) pulls up as hard as one censored at the mean pulls down. With the limit at the mean, each
  // datum has the information 1 / 2 + 1 / pi.
  const auto problem = sample(1, {0, 1 + std::sqrt(2 / std::numbers::pi)},
                              [](Real x, In p) { return Noise::normal(x, 1).censored_below(1); });
  for (const double start : {-100.0, 100.0}) {
    const auto fit = costate::minimize(problem, start);
    CHECK(fit.converged);
    check_close({fit.parameters[0], fit.standard_errors[0]}, {1, 1 / std::sqrt(1 + 2 / std::numbers::pi)}, 1e-4);
  }
}

TEST_CASE("likelihoods add up over members, squares and priors") {
  auto problem = line();
  const auto data = problem.likelihood({0, 1}, {1, 3}, unknown_sigma);
  costate::Batch batch(problem);
  batch.add();
  batch.add().set(data, {2, 3}, Eigen::Vector2d(2, 5));
  check_close(costate::minimize(batch, {0, 0, 1}).parameters, {1.1, 1.1, std::sqrt(2.7 / 4)}, 1e-4);
  CHECK_THAT(misuse_of([&] { batch.add().set(data, {2, 3}, Eigen::Vector2d(2, 5), 0.1); }), contains("sigma"));

  // Four measurements of one number with sigma = 1, each stated in another way.
  auto mixed = sample(1, {1}, [](Real x, In p) { return Noise::normal(x, 1); });
  mixed.least_squares(1, Eigen::VectorXd::Constant(1, 2), 1);
  costate::Objective objective(mixed);
  objective.add_prior(0, 3, 1);
  objective.add([](In p) { return (p[0] - 6) * (p[0] - 6) / 2; });
  const auto fit = costate::minimize(objective, 0);
  CHECK(fit.algorithm == "Levenberg-Marquardt");
  check_close({fit.parameters[0], fit.standard_errors[0]}, {3, 0.5}, 1e-4);
}

TEST_CASE("a likelihood is fitted across an event and at rest, by any stepper") {
  // x = p g(t), where g = 1 - exp(-t) is halved at t = 1. For counts, the estimate is sum(y) / sum(g).
  costate::Problem<> problem(1, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0] - x[0]; });
  problem.initial_state(0);
  problem.span(0, 2);
  problem.event([](In x, In p, Real t) { return t - 1; }, costate::Crossing::rising,
                [](In x, In p, Real t, Out after) { after[0] = x[0] / 2; });
  problem.likelihood({0, 0.5, 2}, {0, 5, 9}, [](In x, In p, Real t) { return Noise::poisson(x[0]); });
  const double exposure = 2 - std::exp(-0.5) - (1 + std::exp(-1)) / 2 * std::exp(-1);
  for (const costate::Options& solver : {costate::Options{}, costate::Options{.stepper = costate::Stepper::radau()}}) {
    const auto fit = costate::minimize(problem, 1, {.solver = solver});
    check_close({fit.parameters[0], fit.standard_errors[0]}, {14 / exposure, std::sqrt(14) / exposure}, 1e-4);
  }

  costate::Problem<> resting(1, 1);
  resting.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0] - x[0]; });
  resting.initial_state(0);
  resting.span(0, 1);
  resting.observe_at_rest();
  resting.likelihood({HUGE_VAL}, {9}, [](In x, In p, Real t) { return Noise::poisson(x[0]); });
  const auto fit = costate::minimize(resting, 1);
  check_close({fit.parameters[0], fit.standard_errors[0]}, {9, 3}, 1e-4);
}

TEST_CASE("standard errors of more than 64 parameters", "[slow]") {
  constexpr int count = 70;
  const auto with = [](const std::function<void(costate::Problem<>&)>& add_cost) {
    costate::Problem<> problem(count, count);
    problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = p; });
    problem.initial_state(Eigen::VectorXd::Zero(count).eval());
    problem.span(0, 1);
    add_cost(problem);
    return problem;
  };
  const Eigen::VectorXd counts = Eigen::VectorXd::LinSpaced(count, 1, count);
  const auto stated = with([&](costate::Problem<>& problem) {
    problem.likelihood({1}, counts.transpose(), [](In x, In p, Real t) {
      std::vector<Noise> noises;
      for (const Real& mean : x) {
        noises.push_back(Noise::poisson(mean));
      }
      return noises;
    });
  });
  const auto by_hand = with([&](costate::Problem<>& problem) {
    problem.terminal_cost([=](In x, In p, Real t) {
      Real sum = 0;
      for (int i = 0; i < count; ++i) {
        sum += x[i] - counts[i] * log(x[i]);
      }
      return sum;
    });
  });
  const Eigen::VectorXd start = 1.5 * counts;
  const Eigen::VectorXd errors = counts.cwiseSqrt();
  check_close(costate::minimize(stated, start).standard_errors, errors, 1e-3);
  check_close(costate::minimize(by_hand, start, {.likelihood = true}).standard_errors, errors, 1e-3);
}

TEST_CASE("an exact fit stops") {
  const auto fit = costate::minimize(chain(10), Eigen::VectorXd::Constant(10, 1.3).eval());
  CHECK(fit.converged);
  CHECK(fit.iterations < 12);
  CHECK_THAT(fit.reason, contains("exact"));
  check_close(fit.parameters, Eigen::VectorXd::Ones(10).eval());
}

TEST_CASE("with many parameters L-BFGS goes first, and hands over if it is slow", "[slow]") {
  constexpr int count = 70;
  for (const double decades : {0.0, 2.0}) {
    // Each parameter is measured as 1 and as 3.
    costate::Objective objective(count);
    objective.add_squares(2L * count, [=](In p, Out r) {
      for (int i = 0; i < 2 * count; ++i) {
        r[i] = std::pow(10, decades * (i % count) / count) * (p[i % count] - (i < count ? 1 : 3));
      }
    });
    const auto fit = costate::minimize(objective, Eigen::VectorXd::Zero(count).eval());
    CHECK(fit.converged);
    CHECK(fit.algorithm == (decades == 0 ? "L-BFGS" : "L-BFGS, then Levenberg-Marquardt"));
    check_close(fit.parameters, Eigen::VectorXd::Constant(count, 2).eval(), 1e-4);
  }
}

}  // namespace scoring_test
