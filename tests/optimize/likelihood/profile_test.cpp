// Profile likelihoods. Expected values are closed forms, with quantiles from the standard tables.
#include <algorithm>
#include <cmath>
#include <costate/profile.hpp>
#include <functional>
#include <vector>

#include "support/checks.hpp"

namespace profile_test {

using costate::Noise;
using Kind = costate::IntervalEnd::Kind;
constexpr double z95 = 1.959963984540054;

// x = p0 + slope(p) t. At t = 0, 1, 2, 3 the regression line of the heights is 1.1 + 1.1 t, with a sum of squares of
// 2.7 and inv(X'X) = (0.7, -0.3; -0.3, 0.2).
template <costate::Precision Scalar = double>
auto line(
    int parameters, const std::function<Real(In)>& slope = [](In p) { return p[1]; }) {
  costate::Problem<Eigen::Dynamic, Eigen::Dynamic, Scalar> problem(1, parameters);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt << slope(p); });
  problem.initial_state([](In p, Out x0) { x0 << p[0]; });
  problem.span(0, 3);
  return problem;
}

Eigen::Vector4d heights() { return {1, 3, 2, 5}; }

void check_interval(const costate::Profile& one, double lower, double upper, double tolerance = 1e-4) {
  INFO(one.name << ": " << one.lower.reason << ' ' << one.upper.reason);
  CHECK_FALSE(one.lower.is_open());
  CHECK_FALSE(one.upper.is_open());
  check_close({one.lower.value, one.upper.value}, {lower, upper}, tolerance);
  CHECK(std::is_sorted(one.values.begin(), one.values.end()));
}

// The profile of a negative log-likelihood in one parameter.
costate::Profiles profile_of(const std::function<Real(Real)>& cost, double start,
                             costate::MinimizeOptions options = {}) {
  costate::Objective objective(1);
  objective.add([=](In p) { return cost(p[0]); });
  options.likelihood = true;
  return costate::profile(objective, costate::minimize(objective, start, options), options);
}

TEST_CASE("the profiles of a regression with an estimated sigma have their closed forms", "[slow]") {
  auto problem = line(3);
  problem.likelihood({0, 1, 2, 3}, heights(), [](In x, In p, Real t) { return Noise::normal(x[0], p[2]); });
  costate::MinimizeOptions options{.solver = {.threads = 1}, .log_scale = {2}};
  const auto fit = costate::minimize(problem, {0, 0, 1}, options);
  const costate::Profiles all = costate::profile(problem, fit, options);
  check_close(all.threshold, z95 * z95, 1e-12);
  CHECK_FALSE(all.better);

  // For the slope, the rise is 4 log(S / 2.7), where the sum of squares is S = 2.7 + (slope - 1.1)^2 / 0.2.
  const costate::Profile& slope = all.parameters[1];
  const double reach = std::sqrt(0.2 * 2.7 * std::expm1(z95 * z95 / 4));
  check_interval(slope, 1.1 - reach, 1.1 + reach);
  CHECK(slope.values.size() < 30);
  for (Eigen::Index k = 0; k < slope.values.size(); ++k) {
    CHECK_THAT(slope.rises[k], WithinAbs(4 * std::log1p(std::pow(slope.values[k] - 1.1, 2) / 0.54), 1e-6));
    CHECK_THAT(slope.points(k, 0), WithinAbs(2.75 - 1.5 * slope.values[k], 1e-3));
  }
  for (const double sigma : {all.parameters[2].lower.value, all.parameters[2].upper.value}) {
    const double ratio = 2.7 / 4 / (sigma * sigma);
    check_close(4 * (ratio - 1 - std::log(ratio)), z95 * z95, 1e-4);
  }

  options.solver.threads = 3;
  CHECK(costate::profile(problem, fit, options).parameters[1].points == slope.points);
}

TEMPLATE_TEST_CASE("least squares have normal intervals with a sigma, and Student's without", "", double, float) {
  auto known = line<TestType>(2);
  auto unknown = known;
  known.least_squares({0, 1, 2, 3}, heights(), 0.5);
  unknown.least_squares({0, 1, 2, 3}, heights());
  const auto slope = [](const auto& problem, double level) {
    return costate::profile(problem, costate::minimize(problem, {0, 0}), {}, {{1}, level}).parameters.at(0);
  };
  const double normal = 2.5758293035489 * 0.5 * std::sqrt(0.2);
  check_interval(slope(known, 0.99), 1.1 - normal, 1.1 + normal, 1e-3);
  const double student = 4.3026527297495 * std::sqrt(2.7 / 2 * 0.2);
  check_interval(slope(unknown, 0.95), 1.1 - student, 1.1 + student, 1e-3);
}

TEST_CASE("a profile says which sides are open, and why", "[slow]") {
  auto product = line(3, [](In p) { return p[1] * p[2]; });
  product.least_squares({0, 1, 2, 3}, heights(), 0.5);
  costate::MinimizeOptions options{.log_scale = {1, 2}};
  const auto all = costate::profile(product, costate::minimize(product, {0, 1, 2}, options), options);
  check_interval(all.parameters[0], 1.1 - z95 * 0.5 * std::sqrt(0.7), 1.1 + z95 * 0.5 * std::sqrt(0.7));
  const costate::Profile& factor = all.parameters[1];
  CHECK((factor.lower.kind == Kind::flat && factor.upper.kind == Kind::flat));
  CHECK((factor.lower.value == 0 && factor.upper.value == HUGE_VAL));
  CHECK_THAT(printed(all), contains("upper end OPEN"));

  // A bound on the other factor closes one side.
  options.upper = {9, 50, 10};
  const auto bounded = costate::profile(product, costate::minimize(product, {0, 1, 2}, options), options, {{1}});
  check_close(bounded.parameters[0].lower.value, (1.1 - z95 * 0.5 * std::sqrt(0.2)) / 10, 1e-4);
  CHECK(bounded.parameters[0].upper.kind == Kind::bound);
  CHECK(bounded.parameters[0].upper.value == 50);

  // The rise levels off at 1 on one side.
  const auto saturating = profile_of([](Real k) { return pow(exp(-k) - 1, 2) / 2; }, 1).parameters[0];
  check_close(saturating.lower.value, -std::log(1 + z95), 1e-4);
  CHECK(saturating.upper.kind == Kind::flat);

  const auto undefined = profile_of([](Real k) { return pow(sqrt(k) - 1, 2) / 2; }, 2).parameters[0];
  CHECK(undefined.lower.kind == Kind::unknown);
  CHECK(undefined.lower.value == -HUGE_VAL);
  check_close(undefined.upper.value, std::pow(1 + z95, 2), 1e-4);
}

TEST_CASE("profiles that are far from a parabola") {
  check_interval(profile_of([](Real k) { return pow(log(k) / 5, 2) / 2; }, 2, {.lower = 1e-30}).parameters[0],
                 std::exp(-5 * z95), std::exp(5 * z95), 1e-3);
  check_interval(profile_of([](Real k) { return pow(k, 4) / 2; }, 1).parameters[0], -std::sqrt(z95), std::sqrt(z95));
  check_interval(profile_of([](Real k) { return k * k / 2 + where(k > 1, 9, Real(0)); }, -1).parameters[0], -z95, 1);
  // The estimate is at its bound, with a slope.
  const auto pressed = profile_of([](Real k) { return 1000 * k; }, 1, {.lower = 0}).parameters[0];
  CHECK(pressed.lower.kind == Kind::bound);
  check_close(pressed.upper.value, z95 * z95 / 2000, 1e-4);
}

TEST_CASE("a profile takes in other minima") {
  const auto wells = [](Real k) { return pow(k * k - 9, 2) / 2; };
  check_interval(profile_of(wells, 2).parameters[0], std::sqrt(9 - z95), std::sqrt(9 + z95));
  check_interval(profile_of(wells, 2, {.lower = -5, .upper = 5, .starts = 10}).parameters[0], -std::sqrt(9 + z95),
                 std::sqrt(9 + z95));

  const auto tilted = profile_of([](Real k) { return pow(k * k - 1, 2) + k / 2; }, 1);
  REQUIRE(tilted.better);
  CHECK(tilted.better->parameters[0] < 0);
  CHECK_THAT(printed(tilted), contains("NOT the minimum"));
}

TEST_CASE("a profile can be stopped, and refuses what gives no interval") {
  auto problem = line(2);
  problem.least_squares({0, 1, 2, 3}, heights());
  const auto fit = costate::minimize(problem, {0, 0});
  int calls = 0;
  const auto stopped = costate::profile(problem, fit, {.stop_if = [&](const auto&) { return ++calls > 0; }});
  CHECK(calls == 1);
  for (const costate::Profile& one : stopped.parameters) {
    CHECK((one.lower.kind == Kind::unknown && one.upper.kind == Kind::unknown));
  }

  const auto held = costate::minimize(problem, {0, 0}, {.fixed = {0}});
  CHECK(costate::profile(problem, held, {.fixed = {0}}).parameters.size() == 1);
  CHECK_THAT(misuse_of([&] { costate::profile(problem, held); }), contains("pass those of the fit"));
  CHECK_THAT(misuse_of([&] { costate::profile(problem, held, {.fixed = {0}}, {{0}}); }), contains("which is fixed"));
  CHECK_THAT(misuse_of([&] { costate::profile(problem, fit, {}, {.level = 95}); }), contains("between 0 and 1"));
  CHECK_THAT(misuse_of([&] { costate::profile(problem, costate::Minimum<>()); }), contains("result of minimize"));
  auto other = line(2);
  other.least_squares({0, 1, 2, 3}, 2 * heights());
  CHECK_THAT(misuse_of([&] { costate::profile(other, fit); }), contains("the problem and the options of the fit"));

  costate::Objective mixed(problem);
  mixed.add_prior(0, 1, 1);
  CHECK_THAT(misuse_of([&] {
               costate::profile(mixed, costate::minimize(mixed, {0, 0}));
             }),
             contains("give their sigma"));
  const auto plain = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return p[0] * p[0]; });
  CHECK_THAT(misuse_of([&] { costate::profile(plain, costate::minimize(plain, 1)); }), contains("needs data"));
}

}  // namespace profile_test
