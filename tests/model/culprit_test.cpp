// What is not finite is traced to the callable, the operation, its arguments and the time.
#include <cmath>
#include <cstdint>
#include <sstream>
#include <string>
#include <vector>

#include "support/checks.hpp"

namespace {

std::string message(const costate::Problem<>& problem, const costate::Values& p, const costate::Options& options = {}) {
  return failure_of(costate::ErrorKind::not_finite, [&] { costate::gradient(problem, p, options); });
}

}  // namespace

TEST_CASE("a value that is not finite is explained") {
  const auto falls =
      scalar_problem(1, 0, 2, [](Real x, In p, Real t) { return 1 + where(t < 0, log(t), sqrt(p[0] - t)); });
  for (const Method& method : adaptive_methods()) {
    INFO(method.name);
    CHECK_THAT(
        message(falls, 1.25, method.options),
        contains("dynamics gives NaN or infinity in dxdt[0] at t = 1.25") && contains("sqrt((p[0] - t)) = sqrt(-"));
  }
  CHECK_THAT(message(falls, 1.25, {.stepper = costate::Stepper::midpoint(), .steps = 2}),
             contains("at t = 1.5") && contains("= sqrt(-0.25) is nan"));

  auto problem = scalar_problem(1, 3, 1, [](Real x, In p, Real t) { return Real(0); });
  const auto asin_of_x = [](In x, In p, Real t) { return 2 * asin(x[0]); };
  SECTION("running cost") {
    problem.running_cost(asin_of_x);
    CHECK_THAT(message(problem, 1),
               contains("running_cost is NaN or infinite at t = 0, where asin(x[0]) = asin(3) is nan"));
  }
  SECTION("observation") {
    problem.observation_cost(0.5, asin_of_x);
    CHECK_THAT(message(problem, 1), contains("observation_cost is nan at t = 0.5, where asin(x[0]) = asin(3)"));
  }
  SECTION("prediction") {
    problem.least_squares(0.5, Eigen::MatrixXd::Ones(1, 1), [](In x, In p, Real t, Out y) { y << x[0] / p[0]; });
    CHECK_THAT(message(problem, 0), contains("least_squares") && contains("(x[0] / p[0]) = (3 / 0) is inf"));
  }
  SECTION("initial state") {
    problem.initial_state([](In p, Out x0) { x0 << pow(p[0], 0.3); });
    CHECK_THAT(message(problem, -2), contains("initial_state") && contains("pow(-2, 0.3) is nan"));
  }
  SECTION("implicit dynamics") {
    problem.implicit_dynamics([](In x, In xdot, In p, Real t, Out h) { h << xdot[0] - log(p[0]); });
    CHECK_THAT(message(problem, -2), contains("implicit_dynamics") && contains("log(-2) is nan"));
  }
  SECTION("black box") {
    const costate::Signal gap([](double t) { return t < 0.5 ? 1 : NAN; });
    problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt << p[0] * gap(t); });
    CHECK_THAT(message(problem, 1), contains("Signal(t) = Signal(0.5) is nan"));
  }
}

TEST_CASE("a derivative that is not finite is explained") {
  // The norm of x has an infinite slope too, which its zero factor hides.
  const auto problem = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return sqrt(x * x) + cbrt(p[0]); });
  for (const Method& method : adaptive_methods()) {
    INFO(method.name);
    CHECK_THAT(message(problem, 0, method.options), contains("the derivative of dynamics") && contains("at t = ") &&
                                                        contains("cbrt(p[0]) = cbrt(0) has no finite slope"));
  }
  CHECK_THAT(message(problem, 0, {.steps = 3}), contains("cbrt(p[0]) = cbrt(0) has no finite slope"));

  auto costly = scalar_problem(1, 1, 1, [](Real x, In p, Real t) { return Real(0); });
  SECTION("running cost") {
    costly.running_cost([](In x, In p, Real t) { return sqrt(p[0]); });
    CHECK_THAT(message(costly, 0), contains("the derivative of running_cost") && contains("sqrt(0)"));
  }
  SECTION("terminal cost") {
    costly.terminal_cost([](In x, In p, Real t) { return acos(x[0]); });
    CHECK_THAT(message(costly, 0),
               contains("the derivative of terminal_cost is NaN or infinite at t = 1, where acos(x[0]) = acos(1)"));
  }
}

TEST_CASE("check_gradient lists the parameters that reach no cost") {
  // p1 reaches only a state that nothing reads, p2 nothing at all, and p3 has a slope of zero by chance.
  costate::Problem<> problem(2, 5);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0] * x[0] + p[3] * p[4], p[1] * x[0]; });
  problem.initial_state({1, 1});
  problem.span(0, 1);
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  const auto check = costate::check_gradient(problem, {1, 2, 3, 4, 0});
  CHECK(check.passed);
  CHECK(check.unused == std::vector<std::uint32_t>{1, 2});
  std::ostringstream printed;
  printed << check;
  CHECK_THAT(printed.str(), contains("parameters that reach no cost: p[1], p[2]\n"));
}
