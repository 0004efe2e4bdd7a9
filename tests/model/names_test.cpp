// Names that are given once, on the problem, appear in errors, checks and summaries.
#include <costate/control/grid_solver.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/checks.hpp"

namespace {

using costate::ErrorKind;

// The second state leaves the domain of the logarithm at t = 1 / rate. The last parameter is not used.
costate::Problem<> reservoir(double end) {
  costate::Problem<> problem(2, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << log(x[1]), -p[0]; });
  problem.initial_state({0, 1});
  problem.span(0, end);
  problem.state_names({"heat", "level"});
  problem.parameter_names({"rate of the outflow", "spare"});
  return problem;
}

}  // namespace

TEST_CASE("errors use the names of states and parameters") {
  auto problem = reservoir(2);
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  CHECK_THAT(failure_of(ErrorKind::not_finite,
                        [&] {
                          costate::gradient(problem, {1, 0}, {.steps = 3});
                        }),
             contains("in d(heat)/dt") && contains("log(level)") && contains("the argument of log") &&
                 !contains("sqrt") && !contains("x["));

  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << 0, x[1] * x[1]; });
  CHECK_THAT(failure_of(ErrorKind::blow_up, [&] { costate::solve(problem, {1, 0}); }), contains("level blows up"));

  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << sqrt(p[0]), 0; });
  for (const Method& method : adaptive_methods()) {
    INFO(method.name);
    CHECK_THAT(failure_of(ErrorKind::not_finite,
                          [&] {
                            costate::gradient(problem, {0, 0}, method.options);
                          }),
               contains("sqrt(rate of the outflow)"));
  }

  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << where(x[1] > 0.5, 1, 0), -p[0]; });
  CHECK_THAT(misuse_of([&] { costate::Solver(problem).hessian({1, 0}); }), contains("(0.5 < level)"));
}

TEST_CASE("a name is not rewritten, and neither is the message of a callable") {
  auto problem = reservoir(2);
  problem.state_names({"x[1]", "x[2]"});
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << 1 + x[0] * x[0], 0; });
  CHECK_THAT(failure_of(ErrorKind::blow_up, [&] { costate::solve(problem, {1, 0}); }), contains("x[1] blows up"));
  problem.dynamics([](In x, In p, Real t, Out dxdt) { throw std::invalid_argument("x[0] is mine"); });
  CHECK_THROWS_WITH(costate::solve(problem, {1, 0}), "x[0] is mine");
}

TEST_CASE("a remedy names only what is at fault") {
  const auto message = [](const ScalarModel& rhs, double p) {
    return failure_of(ErrorKind::not_finite, [&] { costate::gradient(scalar_problem(1, 1, 1, rhs), p); });
  };
  CHECK_THAT(message([](Real x, In p, Real t) { return sqrt(x) / p[0]; }, 0),
             contains("divisor") && !contains("argument of"));
  CHECK_THAT(message([](Real x, In p, Real t) { return log(x) + exp(p[0]); }, 1000),
             contains("overflow") && !contains("domain"));
}

TEST_CASE("checks and fits use the names of parameters") {
  auto problem = reservoir(0.5);
  problem.least_squares({0.25, 0.5}, {0.875, 0.75}, [](In x, In p, Real t, Out y) { y << x[1]; });
  CHECK_THAT(printed(costate::check_gradient(problem, {1, 1})),
             contains("\nrate of the outflow ") && contains("reach no cost: spare\n"));

  const auto fit = costate::minimize(problem, {1, 1}, {.fixed = {"spare"}});
  CHECK_THAT(fit.parameters[0], WithinAbs(0.5, 1e-8));
  CHECK_THAT(printed(fit), contains("rate of the outflow =") && contains("fixed"));
  CHECK(costate::minimize(problem, {1, 1}, {.names = {"a", "b"}}).names[0] == "a");
  CHECK_THAT(misuse_of([&] {
               costate::minimize(problem, {1, 1}, {.lower = {0, 2}, .upper = 1});
             }),
             contains("the bounds of spare"));

  costate::Objective both(4);
  both.add(problem, {0, 2});
  both.add(problem, {0, 1});
  CHECK(costate::minimize(both, {1, 1, 1, 1}).names ==
        std::vector<std::string>{"rate of the outflow", "spare[1]", "spare[2]", "p[3]"});
}

TEST_CASE("a control is not called a state") {
  costate::ControlProblem<> problem(1, 1);
  problem.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << log(u[0]) - x[0]; });
  problem.initial_state(0);
  problem.span(0, 1);
  problem.terminal_cost([](In x, Real t) { return x[0]; });
  const auto message = [&] {
    return failure_of(ErrorKind::not_finite, [&] {
      costate::GridSolver(problem).gradient({Eigen::VectorXd::Zero(1), -Eigen::MatrixXd::Ones(1, 1)});
    });
  };
  CHECK_THAT(message(), contains("log(u[0])"));
  problem.state_names({"speed"});
  problem.control_names({"thrust"});
  CHECK_THAT(message(), contains("log(thrust)") && contains("d(speed)/dt"));
  problem.control_bounds(1, 0);
  CHECK_THAT(misuse_of([&] { const costate::GridSolver solver(problem); }), contains("the bounds of thrust"));
}

TEST_CASE("a wrong list of names is refused") {
  costate::Problem<> problem(2, 1);
  CHECK_THAT(misuse_of([&] { problem.state_names({"a"}); }), contains("state_names was given 1 names, expected 2"));
  CHECK_THAT(misuse_of([&] { problem.state_names({"a", "a"}); }), contains("\"a\" twice"));
  CHECK_THAT(misuse_of([&] { problem.parameter_names({""}); }), contains("an empty name"));
}
