// Controls that make H stationary, or locally least, while a distant one is better. The optima are closed forms.
#include <cmath>
#include <costate/control.hpp>
#include <functional>

#include "support/checks.hpp"
#include "support/controls.hpp"

namespace {

using OfControl = std::function<Real(In u, Real t)>;

// x' = u^3 from 1, with the cost  weight x(1/2) + the integral of u^2.  The costate is the weight.
controls::Problem cubic_drive(double weight, double limit = 1) {
  controls::Problem problem(1, 1);
  problem.dynamics([=](In x, In u, Real t, Out dxdt) { dxdt << pow(u[0] / limit, 3); });
  problem.initial_state(1);
  problem.running_cost([=](In x, In u, Real t) { return pow(u[0] / limit, 2); });
  problem.terminal_cost([=](In x, Real t) { return weight * x[0]; });
  problem.control_bounds(-limit, limit);
  problem.span(0, 0.5);
  return problem;
}

// The cost is 1 + the integral of `landscape` over (0, 1), so H is the landscape.
controls::Problem on_landscape(int count, const OfControl& landscape) {
  controls::Problem problem(1, count);
  problem.dynamics([=](In x, In u, Real t, Out dxdt) { dxdt << landscape(u, t); });
  problem.initial_state(1);
  problem.terminal_cost([](In x, Real t) { return x[0]; });
  problem.span(0, 1);
  return problem;
}

// A parabola with its minimum of 0 at 0, times one that makes a second minimum at `place`, less a dent there.
Real two_valleys(Real u, double place, double depth) {
  return pow(u / place * (u / place - 1), 2) - depth * exp(-pow((u / place - 1) / 0.1, 2));
}

costate::Curve constant(double value) {
  return [=](double) -> Eigen::VectorXd { return Eigen::VectorXd::Constant(1, value); };
}

void check_least(const costate::ControlSolution& best, double value, double tolerance = 1e-6) {
  INFO(best << best.pontryagin);
  CHECK(best.converged);
  CHECK_THAT(best.value, WithinAbs(value, tolerance));
}

}  // namespace

TEST_CASE("a stationary control is left for a distant one that makes H lower") {
  const double weight = GENERATE(2.0, 1.05, -3.0, 0.9);
  const double limit = GENERATE(1.0, 1e-3, 1e3);
  CAPTURE(weight, limit);
  const auto problem = cubic_drive(weight, limit);
  const double least = weight + std::min(0.0, 1 - std::abs(weight)) / 2;
  check_least(costate::optimal_control(problem), least);
  check_least(costate::successive_approximations(problem, {.intervals = 10}), least);
  CHECK(costate::indirect_shooting(problem).converged == (std::abs(weight) < 1));
  for (const double u : {0.0, 1e-12}) {
    const auto report = costate::check_pontryagin(problem, {constant(u * limit), constant(1), constant(weight), 0.5});
    CHECK(report.passed == (std::abs(weight) < 1));
  }
}

TEST_CASE("a valley of H is found wherever it lies, with bounds or without", "[slow]") {
  const double place = GENERATE(0.3, -7.0, 250.0);
  const double bound = GENERATE(1e3, INFINITY);
  CAPTURE(place, bound);
  auto problem = on_landscape(1, [=](In u, Real t) { return two_valleys(u[0], place, 0.5); });
  problem.control_bounds(-bound, bound);
  check_least(costate::optimal_control(problem), 0.5);
}

TEST_CASE("a narrow valley of H is found by every method", "[slow]") {
  const double place = GENERATE(0.43, -0.69);
  CAPTURE(place);
  // The parabola is flat around the valley.
  auto problem = on_landscape(
      1, [=](In u, Real t) { return 1 - exp(-pow(u[0] / 0.1, 2)) - 2 * exp(-pow((u[0] - place) / 0.004, 2)); });
  problem.control_bounds(-1, 1);
  check_least(costate::optimal_control(problem), 0);
  check_least(costate::successive_approximations(problem), 0);
  costate::ValueFunction cost(problem, {.lower = -2, .upper = 3, .nodes = 11, .steps = 10});
  CHECK_THAT(cost.value(0, 1), WithinAbs(0, 1e-3));
}

TEST_CASE("several controls leap together") {
  // H = |u|^2 + 2 count u1 u2 u3 ... rises along every axis, and is least at a corner.
  const int count = GENERATE(3, 5);
  auto problem = on_landscape(count, [=](In u, Real t) { return u.squaredNorm() + 2 * count * u.prod(); });
  problem.control_bounds(-1, 1);
  check_least(costate::optimal_control(problem), 1 - count);
}

TEST_CASE("the control leaps only while that pays", "[slow]") {
  // H = u^2 + 2 t u^3 is least at 0 until t = 1/2, and then at -1.
  auto late = on_landscape(1, [](In u, Real t) { return u[0] * u[0] + 2 * t * pow(u[0], 3); });
  late.control_bounds(-1, 1);
  const auto best = costate::optimal_control(late);
  check_least(best, 0.75);
  check_close(best.switch_times, 0.5, 1e-4);
  check_least(costate::successive_approximations(late), 0.75);

  // Both valleys are inside the bounds, and the second is lower from t = 0.37 on.
  const auto inside = on_landscape(
      1, [](In u, Real t) { return two_valleys(u[0], 2, 0) + (0.37 - t) * exp(-pow((u[0] - 2) / 0.2, 2)) / 200; });
  check_least(costate::optimal_control(inside), 1 - 0.63 * 0.63 / 400);

  // All leaps together overshoot. With u = -1 for the time s the cost is s + 5 (0.3 - s)^2, which is least at s = 0.2.
  auto target = cubic_drive(0);
  target.terminal_cost([](In x, Real t) { return 5 * pow(x[0] - 0.7, 2); });
  check_least(costate::optimal_control(target), 0.25);
  check_least(costate::successive_approximations(target), 0.25);
}

TEST_CASE("only admissible controls count") {
  for (const double limit : {0.4, 0.8}) {
    // H = 2 u^3 + u^2 is below 0 only for u < -1/2.
    auto problem = cubic_drive(2);
    problem.path_constraint(1, [=](In x, In u, Real t, Out c) { c << -u[0] - limit; });
    check_least(costate::optimal_control(problem), 2 + std::min(0.0, limit * limit * (1 - 2 * limit)) / 2);
  }
  // The admissible set has two parts, and the guess is in the worse.
  auto split = on_landscape(1, [](In u, Real t) { return pow(u[0] - 0.2, 2); });
  split.path_constraint(1, [](In x, In u, Real t, Out c) { c << 1 - u[0] * u[0]; });
  split.guess(constant(-2));
  check_least(costate::optimal_control(split), 1.64);

  // The state may fall by 0.2 only, so u = -1 for that long.
  auto walled = cubic_drive(2);
  walled.path_constraint(1, [](In x, In u, Real t, Out c) { c << 0.8 - x[0]; });
  check_least(costate::optimal_control(walled), 1.8);
}

TEST_CASE("a control is not converged where H has no minimum", "[slow]") {
  auto problem = cubic_drive(2);
  problem.control_bounds(-INFINITY, INFINITY);
  CHECK_FALSE(costate::optimal_control(problem).converged);
  CHECK_FALSE(costate::successive_approximations(problem, {.intervals = 4, .max_iterations = 20}).converged);
}
