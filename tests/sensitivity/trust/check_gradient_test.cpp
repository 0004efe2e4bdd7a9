#include <cmath>

#include "support/checks.hpp"

namespace {

costate::Function sine(double factor) {
  return {[](double u) { return std::sin(u); }, [=](double u) { return factor * std::cos(u); }};
}

void check_passes(const costate::Problem<>& problem, const costate::Values& p, const costate::Values& expected) {
  const auto check = costate::check_gradient(problem, p);
  INFO(check);
  CHECK(check.passed);
  CHECK(check.max_error < 1e-5);
  check_close(check.finite_difference, expected, 1e-5);
}

}  // namespace

TEST_CASE("a derivative that is wrong by 0.1% fails, and its parameter is named", "[slow]") {
  const double factor = GENERATE(1.0, 1.001);
  const ScalarModel rhs = [f = sine(factor)](Real x, In p, Real t) { return -p[0] * x + f(p[1] * t) + 1e6 * p[2]; };
  const std::vector<double> p{0.7, 1.3, 1e-6};
  for (const auto& check :
       {costate::check_gradient(scalar_problem(3, 1, 2, rhs), p),
        costate::check_gradient(scalar_problem(3, 1, 2, rhs), p, {.rtol = 1e-4}),
        costate::check_gradient(scalar_problem(3, 1, 2, rhs), p, {.stepper = costate::Stepper::euler(), .steps = 10}),
        costate::check_gradient(scalar_problem<float>(3, 1, 2, rhs), p)}) {
    CHECK(check.passed == (factor == 1));
    CHECK_THAT(printed(check), contains(factor == 1 ? "check passed\n" : "FAILED for p[1]\n"));
  }
}

TEST_CASE("with many parameters, random directions find the wrong one") {
  constexpr int m = 1000;
  const double factor = GENERATE(1.0, 1.001);
  const auto problem = scalar_problem(m, 1, 1, [f = sine(factor)](Real x, In p, Real t) {
    Real sum = -x;
    for (int i = 0; i < m; ++i) {
      sum += (i == 617 ? f(p[i]) : p[i] * p[i]) * std::pow(10.0, -(i % 4)) * t / m;
    }
    return sum;
  });
  const auto check = costate::check_gradient(problem, Eigen::VectorXd::LinSpaced(m, 0.1, 1.2));
  CHECK(check.passed == (factor == 1));
  CHECK(check.rows.size() <= 17);
  CHECK_THAT(printed(check), contains(factor == 1 ? "check passed" : ", p[617]\n"));
}

TEST_CASE("steps suit the scale of each parameter") {
  const double scale = GENERATE(1e-12, 1.0, 1e12);
  CAPTURE(scale);
  const auto problem = scalar_problem(1, 1, 1, [=](Real x, In p, Real t) { return -p[0] / scale * x; });
  check_passes(problem, scale, -std::exp(-1) / scale);
  check_passes(problem, 0, -1 / scale);
  // A narrow peak far from zero.
  const auto peak = scalar_problem(1, 0, 1, [=](Real x, In p, Real t) { return exp(-pow(p[0] / scale - 1e4, 2)); });
  check_passes(peak, (1e4 + 1) * scale, -2 * std::exp(-1) / scale);
}

TEST_CASE("zero derivatives and the edge of the domain pass") {
  check_passes(scalar_problem(3, 1, 1, [](Real x, In p, Real t) { return p[0] + pow(p[1] - 2, 2); }), {1, 2, 3},
               {1, 0, 0});

  auto problem = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return cos(t); });
  problem.span(0, [](In p) { return p[0]; });
  problem.observation_cost(1, [](In x, In p, Real t) { return x[0]; });
  check_passes(problem, 1, std::cos(1));
}

TEST_CASE("a weak parameter does not hide behind others, or behind a large F") {
  const int m = GENERATE(3, 100);
  const double offset = GENERATE(0, 1e4);
  auto problem = scalar_problem(m, 1, 1, [f = sine(1.001)](Real x, In p, Real t) {
    return -p[0] * x + 1e-3 * f(p[1]) + p.tail(p.size() - 2).sum();
  });
  problem.terminal_cost([=](In x, In p, Real t) { return offset; });
  CHECK_THAT(printed(costate::check_gradient(problem, Eigen::VectorXd::Constant(m, 0.5))), contains(" p[1]\n"));
}

TEST_CASE("an F that is zero by cancellation passes") {
  auto drift = scalar_problem(1, 300, 1, [](Real x, In p, Real t) { return 1e-5 * p[0]; });
  drift.terminal_cost([](In x, In p, Real t) { return -300; });
  check_passes(drift, 1, 1e-5);

  costate::Problem<> rotation(2, 1);
  rotation.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * x[1], p[0] * x[0]; });
  rotation.initial_state({1, 0});
  rotation.span(0, 20);
  rotation.terminal_cost([](In x, In p, Real t) { return x.squaredNorm() - 1; });
  CHECK(costate::check_gradient(rotation, 1).passed);
}

TEST_CASE("a jump in F does not pass") {
  CHECK_FALSE(
      costate::check_gradient(scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return floor(p[0]); }), 1).passed);
}
