// Confidence and prediction bands, against the formulas of linear regression and against simulated data.
#include <array>
#include <cmath>
#include <costate/bands.hpp>
#include <limits>
#include <numbers>
#include <random>

#include "support/checks.hpp"

namespace bands_test {
namespace {

using costate::Noise;
constexpr double forever = std::numeric_limits<double>::infinity();
// The quantiles at 0.975 of the normal law, and of Student's with four degrees of freedom.
constexpr double normal_quantile = 1.959963985;
constexpr double student_quantile = 2.776445105;

// The least-squares line through these data is 1 + 2 t, and its residuals have the sum of squares 0.04.
Eigen::VectorXd line_times() { return Eigen::VectorXd::LinSpaced(6, 0, 5); }
Eigen::VectorXd line_data() { return Eigen::VectorXd{{1.1, 2.9, 5, 7, 8.9, 11.1}}; }
double leverage(double t) { return 1.0 / 6 + (t - 2.5) * (t - 2.5) / 17.5; }

// x = p0 + p1 p2 ... t, with the first `factors` parameters after p0.
costate::Problem<> line(int parameters = 2, int factors = 1) {
  costate::Problem<> problem(1, parameters);
  problem.dynamics([factors](In x, In p, Real t, Out dxdt) { dxdt << p.segment(1, factors).prod(); });
  problem.initial_state([](In p, Out x0) { x0 << p[0]; });
  problem.span(0, 10);
  return problem;
}

costate::Minimum<> fit_line(const costate::Sigma& sigma = {}, const costate::MinimizeOptions& options = {}) {
  auto problem = line();
  problem.least_squares(line_times(), line_data(), sigma);
  return costate::minimize(problem, {1, 2}, options);
}

void check_half_widths(const costate::Bands& bands, Eigen::Index row, double confidence, double prediction) {
  const double value = bands.value(row, 0);
  check_close({value - bands.lower(row, 0), bands.upper(row, 0) - value, value - bands.prediction_lower(row, 0),
               bands.prediction_upper(row, 0) - value},
              {confidence, confidence, prediction, prediction});
}

TEST_CASE("the bands of a line are those of linear regression") {
  const costate::Values times{10, 0, 2.5};
  const auto estimated = costate::bands(line(), fit_line(), times);
  const auto weighted = costate::bands(line(), fit_line(), times, {.sigma = costate::Sigma::from_weights(4)});
  const auto given = costate::bands(line(), fit_line(0.5), times, {.sigma = {0.1, 0.2, 0.3}});
  check_close(estimated.value, {21, 1, 6});
  for (Eigen::Index row = 0; row < 3; ++row) {
    const double h = leverage(estimated.times[row]);
    const double unit = student_quantile * 0.1;
    check_half_widths(estimated, row, unit * std::sqrt(h), unit * std::sqrt(1 + h));
    check_half_widths(weighted, row, unit * std::sqrt(h), unit * std::sqrt(0.25 + h));
    check_half_widths(given, row, normal_quantile * 0.5 * std::sqrt(h),
                      normal_quantile * std::hypot(0.5 * std::sqrt(h), 0.1 * static_cast<double>(row + 1)));
  }
  CHECK(std::isnan(costate::bands(line(), fit_line(0.5), times).prediction_upper(0, 0)));
}

TEST_CASE("a band is open only where the output feels what the data do not") {
  // The data tell only the product of p1 and p2, and nothing of p3.
  auto problem = line(4, 2);
  problem.least_squares(line_times(), line_data());
  const auto fit = costate::minimize(problem, {1, 1, 1, 1});
  const auto bands =
      costate::bands(problem, fit, 10, 4, [](In x, In p, Real t, Out y) { y << x[0], p[1], x[0] + 1e-3 * p[3], 7; });
  const double unit = student_quantile * 0.1;
  check_half_widths(bands, 0, unit * std::sqrt(leverage(10)), unit * std::sqrt(1 + leverage(10)));
  CHECK(bands.lower(0, 1) == -forever);
  CHECK(bands.prediction_upper(0, 2) == forever);
  CHECK(bands.upper(0, 3) == 7);
}

TEST_CASE("bands take some of the parameters, hold the fixed ones, and reach to rest") {
  costate::Problem<> other(1, 1);
  other.initial_steady_state([](In x, In p, Out dxdt) { dxdt << p[0] - x[0]; }, {0});
  other.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << 3 * p[0] - x[0]; });
  other.span(0, 1);
  const auto bands = costate::bands(other, fit_line(1), {0, forever}, {.places = {1}});
  const double slope = normal_quantile / std::sqrt(17.5);
  check_close(bands.upper, {2 + slope, 3 * (2 + slope)});
  const auto held = fit_line(1, {.fixed = {1}});
  check_close(costate::bands(line(), held, 10).upper, 21 + normal_quantile / std::sqrt(6.0));
  check_close(costate::bands(other, held, 0, {.places = {1}}).upper, 2);
}

TEST_CASE("bands do not depend on the number of threads") {
  // Each parameter is measured once with a sigma of 1, and x grows by their sum.
  constexpr int m = 36;
  costate::Problem<> problem(1, m);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p.sum(); });
  problem.initial_state(0);
  problem.span(0, 2);
  problem.least_squares(
      0, Eigen::MatrixXd::Ones(1, m), [](In x, In p, Real t, Out y) { y = p; }, 1);
  const auto fit = costate::minimize(problem, Eigen::VectorXd::Zero(m));
  const auto bands = costate::bands(problem, fit, {1, 2}, {.solver = {.threads = 3}});
  check_close(bands.upper, {m + 6 * normal_quantile, 2 * (m + 6 * normal_quantile)});
  CHECK(bands.upper == costate::bands(problem, fit, {1, 2}).upper);
}

TEST_CASE("a prediction band follows the law of the noise") {
  const auto fit = fit_line(1);
  const double error = std::sqrt(leverage(4.5));
  const auto bands = costate::bands(line(), fit, 4.5, 4, [](In x, In p, Real t) {
    return std::array{Noise::normal(x[0], 0.1).on_log10_scale(), Noise::laplace(x[0], 0.5), Noise::poisson(10),
                      Noise::student(0, 1, 4)};
  });
  const double factor = std::exp(normal_quantile * std::hypot(error / 10, 0.1 * std::numbers::ln10));
  check_close({bands.lower(0, 0), bands.prediction_lower(0, 0), bands.prediction_upper(0, 0)},
              {10 * std::exp(-normal_quantile * error / 10), 10 / factor, 10 * factor});

  // The tail of the sum of a normal and a Laplace variable.
  const auto below = [](double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; };
  const double z = (bands.prediction_upper(0, 1) - 10) / error;
  const double r = error / 0.5;
  check_close(below(-z) + std::exp(r * r / 2) * (std::exp(-r * z) * below(z - r) - std::exp(r * z) * below(-z - r)) / 2,
              0.025, 1e-3);

  // For a mean of 10,  P(Y <= 3) = 0.010, P(Y <= 4) = 0.029, P(Y <= 16) = 0.973  and  P(Y <= 17) = 0.986.
  CHECK(bands.prediction_lower(0, 2) == 4);
  CHECK(bands.prediction_upper(0, 2) == 17);
  check_close(bands.prediction_upper(0, 3), student_quantile, 1e-5);
}

TEST_CASE("the confidence band of counts is that of Poisson regression") {
  // With counts at only two times, the fit goes through both, and the logarithm of each has the variance 1 / count.
  const auto noise = [](In x, In p, Real t) { return Noise::poisson(exp(x[0])); };
  auto problem = line();
  problem.likelihood({0, 2}, {400, 100}, noise);
  const auto bands = costate::bands(problem, costate::minimize(problem, {5, 0}), 1, 1, noise);
  const double factor = std::exp(normal_quantile * std::sqrt(1.0 / 400 + 1.0 / 100) / 2);
  check_close({bands.lower(0, 0), bands.upper(0, 0)}, {200 / factor, 200 * factor}, 1e-5);
}

TEST_CASE("bands refuse what they cannot know") {
  const auto fit = fit_line();
  CHECK_THAT(misuse_of([&] { costate::bands(line(), fit, 1, {.level = 95}); }), contains("between 0 and 1"));
  CHECK_THAT(misuse_of([&] { costate::bands(line(), fit, 11); }), contains("outside the span"));
  CHECK_THAT(misuse_of([&] { costate::bands(line(), fit, 1, {.sigma = -1}); }), contains("positive"));
  CHECK_THAT(misuse_of([&] { costate::bands(line(3), fit, 1); }), contains("BandOptions::places"));
  CHECK_THAT(misuse_of([&] { costate::bands(line(), fit, 1, {.places = {0, 2}}); }), contains("expected 0 to 1"));
  auto without_data = line();
  without_data.running_cost([](In x, In p, Real t) { return x[0] * x[0]; });
  const auto design = costate::minimize(without_data, {1, 1});
  CHECK_THAT(misuse_of([&] { costate::bands(line(), design, 1); }), contains("covariance of the fit"));
}

// Counts how often the bands of x = p0 exp(-p1 t), at a time among the data and one beyond, hold x and a new datum.
// The number of trials makes a rate of 0.9 uncertain by 0.015, and three times that is allowed.
template <class Draw, class FitBands>
void check_coverage(Draw draw, FitBands fit_bands) {
  constexpr int trials = 400;
  const auto truth = [](double t) { return 100 * std::exp(-0.4 * t); };
  const Eigen::Vector2d times(1.5, 6);
  Eigen::Array22d held = Eigen::Array22d::Zero();
  for (int trial = 0; trial < trials; ++trial) {
    costate::Problem<> problem(1, 2);
    problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -p[1] * x[0]; });
    problem.initial_state([](In p, Out x0) { x0 << p[0]; });
    problem.span(0, 6);
    const Eigen::VectorXd data = line_times().unaryExpr([&](double t) { return draw(truth(t)); });
    const costate::Bands bands = fit_bands(problem, data, times);
    for (Eigen::Index k = 0; k < 2; ++k) {
      const double x = truth(times[k]);
      const double datum = draw(x);
      held(k, 0) += bands.lower(k, 0) <= x && x <= bands.upper(k, 0) ? 1 : 0;
      held(k, 1) += bands.prediction_lower(k, 0) <= datum && datum <= bands.prediction_upper(k, 0) ? 1 : 0;
    }
  }
  CAPTURE(held / trials);
  CHECK((held / trials - 0.9).abs().maxCoeff() < 0.045);
}

TEST_CASE("bands cover at their stated rate", "[slow]") {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  SECTION("with normal noise of unknown size") {
    check_coverage([&](double x) { return std::normal_distribution(x, 2.0)(random); },
                   [](costate::Problem<>& problem, const Eigen::VectorXd& data, const costate::Values& times) {
                     problem.least_squares(line_times(), data);
                     return costate::bands(problem, costate::minimize(problem, {100, 0.4}), times, {.level = 0.9});
                   });
  }
  SECTION("with counts") {
    const auto noise = [](In x, In p, Real t) { return Noise::poisson(10 * x[0]); };
    check_coverage(
        [&](double x) { return std::poisson_distribution(10 * x)(random) / 10.0; },
        [&](costate::Problem<>& problem, const Eigen::VectorXd& data, const costate::Values& times) {
          problem.likelihood(line_times(), Eigen::VectorXd((10 * data).array().round()), noise);
          auto bands = costate::bands(problem, costate::minimize(problem, {100, 0.4}), times, 1, noise, {.level = 0.9});
          for (auto* limits : {&bands.lower, &bands.upper, &bands.prediction_lower, &bands.prediction_upper}) {
            *limits /= 10;
          }
          return bands;
        });
  }
}

}  // namespace
}  // namespace bands_test
