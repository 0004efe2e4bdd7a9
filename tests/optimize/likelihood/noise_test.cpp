// The value and the gradient of a likelihood. Expected values are textbook densities and distribution functions, or
// plain sums of probabilities, and their central differences.
#include <array>
#include <cmath>
#include <functional>
#include <numbers>
#include <vector>

#include "support/checks.hpp"

namespace noise_test {

using costate::Noise;
using std::numbers::pi;
using Law = std::function<Noise(Real location, Real scale, Real shape)>;
using Cost = std::function<double(double location, double scale, double shape)>;

// x(1) = p[0], and one datum there.
costate::Problem<> one_datum(double datum, const Law& law) {
  costate::Problem<> problem(1, 3);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0]; });
  problem.initial_state(0);
  problem.span(0, 1);
  problem.likelihood({1}, {datum}, [law](In x, In p, Real t) { return law(x[0], p[1], p[2]); });
  return problem;
}

void check_cost(double datum, const Law& law, const Eigen::Vector3d& p, const Cost& cost) {
  INFO("the datum is " << datum << " and p is " << p.transpose());
  Eigen::Vector3d slopes;
  for (int k = 0; k < 3; ++k) {
    const Eigen::Vector3d up = p + 1e-5 * p[k] * Eigen::Vector3d::Unit(k);
    const Eigen::Vector3d down = 2 * p - up;
    slopes[k] = (cost(up[0], up[1], up[2]) - cost(down[0], down[1], down[2])) / (up[k] - down[k]);
  }
  const auto result = costate::gradient(one_datum(datum, law), p);
  check_close(result.value, cost(p[0], p[1], p[2]), 1e-10);
  check_close(result.gradient, slopes);
}

double normal_density(double z) { return std::exp(-z * z / 2) / std::sqrt(2 * pi); }
long double poisson(int y, long double mean) { return std::exp(-mean) * std::pow(mean, y) / std::tgamma(y + 1.0L); }
long double negative_binomial(int y, long double mean, long double size) {
  return std::tgamma(y + size) / std::tgamma(size) / std::tgamma(y + 1.0L) * std::pow(size / (size + mean), size) *
         std::pow(mean / (size + mean), y);
}

double cost_of_counts(int first, int last, const std::function<long double(int)>& probability) {
  long double sum = 0;
  for (int y = first; y <= last; ++y) {
    sum += probability(y);
  }
  return static_cast<double>(-std::log(sum));
}

TEST_CASE("each law of noise has its density") {
  const Eigen::Vector3d p(2.5, 0.7, 4);
  check_cost(
      3, [](Real m, Real s, Real k) { return Noise::normal(m, s + m / k); }, p,
      [](double m, double s, double k) { return -std::log(normal_density((3 - m) / (s + m / k)) / (s + m / k)); });
  check_cost(
      3, [](Real m, Real s, Real) { return Noise::log_normal(m, s); }, p,
      [](double m, double s, double) { return -std::log(normal_density(std::log(3 / m) / s) / (3 * s)); });
  check_cost(
      3, [](Real m, Real s, Real) { return Noise::laplace(m, s).on_log10_scale(); }, p,
      [](double m, double s, double) { return std::log10(3 / m) / s + std::log(2 * s * 3 * std::numbers::ln10); });
  for (const double shape : {4.0, 250.0}) {
    check_cost(7, Noise::student, {2.5, 0.7, shape}, [](double m, double s, double k) {
      return -std::log(std::tgamma((k + 1) / 2) / std::tgamma(k / 2) / std::sqrt(k * pi) / s *
                       std::pow(1 + (7 - m) * (7 - m) / (s * s * k), -(k + 1) / 2));
    });
    check_cost(
        7, [](Real m, Real, Real k) { return Noise::negative_binomial(m, k); }, {2.5, 0.7, shape},
        [](double m, double, double k) { return static_cast<double>(-std::log(negative_binomial(7, m, k))); });
  }
  for (const int count : {0, 7}) {
    check_cost(
        count, [](Real m, Real, Real) { return Noise::poisson(m); }, p,
        [=](double m, double, double) { return static_cast<double>(-std::log(poisson(count, m))); });
  }
}

TEST_CASE("a censored datum costs the logarithm of its tail, however far") {
  for (const double location : {0.5, 1.5, 6.0, 41.0}) {
    const Eigen::Vector3d p(location, 0.9, 3);
    // The tail at 41 is 1e-431, which only a long double holds.
    check_cost(
        0, [](Real m, Real s, Real) { return Noise::normal(m, s).censored_below(1); }, p,
        [](double m, double s, double) {
          return static_cast<double>(-std::log(std::erfc((m - 1) / s / std::sqrt(2.0L)) / 2));
        });
    check_cost(
        2, [](Real m, Real s, Real) { return Noise::log_normal(m, s).censored_above(2); }, p,
        [](double m, double s, double) { return -std::log(std::erfc(std::log(2 / m) / s / std::sqrt(2)) / 2); });
    check_cost(
        1, [](Real m, Real s, Real) { return Noise::laplace(m, s).censored_below(1); }, p,
        [](double m, double s, double) {
          return -std::log(m > 1 ? std::exp((1 - m) / s) / 2 : 1 - std::exp((m - 1) / s) / 2);
        });
    check_cost(
        9, [](Real m, Real s, Real) { return Noise::student(m, s, 1).censored_above(5); }, p,
        [](double m, double s, double) { return -std::log(0.5 + std::atan((m - 5) / s) / pi); });
    check_cost(
        0, [](Real m, Real, Real) { return Noise::poisson(m).censored_below(2); }, p,
        [](double m, double, double) { return cost_of_counts(0, 2, [=](int y) { return poisson(y, m); }); });
    check_cost(
        40, [](Real m, Real, Real) { return Noise::poisson(m).censored_above(40); }, p,
        [](double m, double, double) { return cost_of_counts(40, 300, [=](int y) { return poisson(y, m); }); });
    check_cost(
        0, [](Real m, Real, Real k) { return Noise::negative_binomial(m, k).censored_below(2); }, p,
        [](double m, double, double k) {
          return cost_of_counts(0, 2, [=](int y) { return negative_binomial(y, m, k); });
        });
    check_cost(
        40, [](Real m, Real, Real k) { return Noise::negative_binomial(m, k).censored_above(40); }, p,
        [](double m, double, double k) {
          return cost_of_counts(40, 900, [=](int y) { return negative_binomial(y, m, k); });
        });
  }
  // A datum between its limits is not censored.
  check_cost(
      3, [](Real m, Real s, Real) { return Noise::student(m, s, 1).censored_below(1).censored_above(5); }, {2, 0.7, 1},
      [](double m, double s, double) { return std::log(pi * (s + (3 - m) * (3 - m) / s)); });
}

TEST_CASE("censored laws tend to their limits as their shape grows") {
  const auto value = [](double datum, const Law& law, double shape) {
    return costate::gradient(one_datum(datum, law), {6, 1, shape}).value;
  };
  const Law student = [](Real m, Real s, Real k) { return Noise::student(m, s, k).censored_below(3); };
  check_close(value(3, student, 1e15), -std::log(std::erfc(3 / std::sqrt(2)) / 2), 1e-12);
  // For an even number of degrees, the distribution function is a finite sum.
  constexpr int degrees = 20000;
  long double sum = 0;
  long double term = 1;
  for (int k = 1; k <= degrees / 2; ++k) {
    sum += term;
    term *= (k - 0.5L) / k * degrees / (degrees + 9);
  }
  check_close(value(3, student, degrees), static_cast<double>(-std::log(0.5 - 1.5 / std::sqrt(degrees + 9.0L) * sum)),
              1e-11);
  const Law counts = [](Real m, Real, Real k) {
    return Noise::negative_binomial(m, k).censored_below(2).censored_above(12);
  };
  for (const double size : {8.0, 1e15}) {
    const auto probability = [=](int y) { return size == 8 ? negative_binomial(y, 6, size) : poisson(y, 6); };
    check_close(value(2, counts, size), cost_of_counts(0, 2, probability), 1e-11);
    check_close(value(12, counts, size), cost_of_counts(12, 200, probability), 1e-11);
  }
}

TEST_CASE("columns, covariates and missing data in a likelihood") {
  costate::Problem<> problem(1, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0]; });
  problem.initial_state(0);
  problem.span(0, 2);
  // The missing datum is at a prediction of zero, where its formula has no value.
  const Eigen::Matrix2d data{{0.5, std::nan("")}, {3, 4}};
  problem.likelihood({0, 2}, data, Eigen::Vector2d(1, 2), [](In x, In p, Real t, In c) {
    return std::array{Noise::normal(x[0], c[0] * p[1]), Noise::log_normal(x[0], 1)};
  });
  // At p = (1, 1) the standardised residuals are 1 / 2, 1 / 2 and log 2.
  const double ln2 = std::numbers::ln2;
  check_close(costate::Solver(problem).value({1, 1}), 1.5 * std::log(2 * pi) + 0.25 + ln2 * ln2 / 2 + 3 * ln2, 1e-10);
  check_all_methods(problem, {1, 1}, {-0.5 - ln2, 1.5});
  check_close(costate::Solver(problem).hessian({1, 1})(1, 1), -0.5);
}

TEST_CASE("the Hessian of a censored count comes from differences") {
  // A count of at least 1 costs -log(1 - exp(-mean)).
  const auto problem = one_datum(1, [](Real m, Real, Real) { return Noise::poisson(m).censored_above(1); });
  CHECK_THAT(misuse_of([&] { costate::Solver(problem).hessian({1, 1, 1}); }), contains("ObjectiveSolver::hessian"));
  check_close(costate::ObjectiveSolver(costate::Objective(problem)).hessian({1, 1, 1})(0, 0),
              std::numbers::e / std::pow(std::numbers::e - 1, 2), 1e-4);
}

TEST_CASE("a likelihood that has no value says so") {
  const auto normal = one_datum(1, [](Real m, Real s, Real) { return Noise::normal(m, s); });
  CHECK_THAT(failure_of(costate::ErrorKind::not_finite,
                        [&] {
                          costate::gradient(normal, {1, -1, 1});
                        }),
             contains("likelihood"));
  const auto counts = one_datum(-1, [](Real m, Real, Real) { return Noise::poisson(m); });
  CHECK_THAT(failure_of(costate::ErrorKind::not_finite,
                        [&] {
                          costate::gradient(counts, {1, 1, 1});
                        }),
             contains("likelihood"));
  const auto logged = one_datum(1, [](Real m, Real, Real) { return Noise::poisson(m).on_log_scale(); });
  CHECK_THAT(misuse_of([&] { costate::gradient(logged, {1, 1, 1}); }), contains("expected normal, laplace or student"));

  auto wide = normal;
  const auto unit = [](In x, In p, Real t) { return Noise::normal(x[0], 1); };
  CHECK_THAT(misuse_of([&] { wide.likelihood({1}, {HUGE_VAL}, unit); }), contains("expected a finite number"));
  wide.likelihood({1}, Eigen::RowVector2d(1, 2), unit);
  CHECK_THAT(misuse_of([&] { costate::gradient(wide, {1, 1, 1}); }), contains("noise of 1 columns, expected 2"));
}

}  // namespace noise_test
