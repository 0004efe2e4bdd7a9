// Branches, kinks and tables in the model. Every answer is a closed form.
#include <cmath>
#include <numbers>
#include <vector>

#include "support/checks.hpp"

using costate::ErrorKind;
using std::numbers::pi;

TEST_CASE("a branch in time is followed") {
  const auto problem = scalar_problem(2, 0, 3, [](Real x, In p, Real t) { return t < 1 ? p[0] : p[1]; });
  check_all_methods(problem, {4, 5}, {1, 2});
  CHECK(costate::solve(problem, {4, 5}).stats.switches == 1);
  check_close(costate::gradient(problem, {4, 5}, {.stepper = costate::Stepper::euler(), .steps = 7}).gradient, {1, 2});

  auto backwards = problem;
  backwards.span(3, 0);
  check_all_methods(backwards, {4, 5}, {-1, -2});
}

TEST_CASE("a comparison with a parameter carries its derivative") {
  check_all_methods(scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return t < p[0] ? 1.0 : 0.0; }), 0.5, 1);
  check_all_methods(scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return where(t < p[0], 1, 0); }), 0.5, 1);
  check_all_methods(scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return (t < p[0]) * 2.0; }), 0.5, 2);
  check_all_methods(scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return sign(p[0] - t); }), 0.5, 2);
  // The integral is 3 - 6 p for 1/4 < p < 1/3.
  check_all_methods(scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return floor(t / p[0]); }), 0.3, -6);
}

TEST_CASE("a comparison with the state carries its derivative") {
  const auto problem = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return x < p[0] ? 2.0 : 1.0; });
  check_close(costate::solve(problem, 1).value, 1.5);
  check_all_methods(problem, 1, 0.5);
  check_close(costate::gradient(problem, 1, {.stepper = costate::Stepper::rk4(), .steps = 7}).gradient, 0.5);
  const auto single = scalar_problem<float>(1, 0, 1, [](Real x, In p, Real t) { return x < p[0] ? 2.0 : 1.0; });
  check_close(costate::gradient(single, 1).gradient, 0.5, 1e-4);
}

TEST_CASE("a branch in the running cost carries its derivative") {
  auto problem = scalar_problem(2, 1, 2, [](Real x, In p, Real t) { return -p[0] * x; });
  problem.running_cost([](In x, In p, Real t) { return x[0] > p[1] ? 1.0 : 0.0; });
  // The cost is the time -log(p1) / p0.
  check_all_methods(problem, {1, 0.5}, {std::log(0.5) - 2 * std::exp(-2), -2});
}

TEST_CASE("a state may come to rest on a switch") {
  check_all_methods(scalar_problem(1, 0, 2, [](Real x, In p, Real t) { return x < p[0] ? 1.0 : 0.0; }), 1, 1);
}

TEST_CASE("a short pulse is not stepped over") {
  const std::vector<ScalarModel> pulses{
      [](Real x, In p, Real t) { return t > 5 && t < 5.01 ? 100 * p[0] : 0; },
      [](Real x, In p, Real t) { return abs(t - 5.005) < 0.005 ? 100 * p[0] : 0; },
      [](Real x, In p, Real t) { return where(pow(t - 5.005, 2) < 0.005 * 0.005, 100 * p[0], 0); },
      [](Real x, In p, Real t) { return p[0] * max(0, 100 - 1e4 * abs(t - 5)); },
      [](Real x, In p, Real t) { return fmod(t, 1) < 0.001 ? 100 * p[0] : 0; },
      [](Real x, In p, Real t) { return sin(20 * pi * t) > std::cos(0.01 * pi) ? 10 * p[0] : 0; }};
  for (std::size_t k = 0; k < pulses.size(); ++k) {
    CAPTURE(k);
    check_all_methods(scalar_problem(1, 0, 10, pulses[k]), 1, 1);
  }
}

TEST_CASE("a brief excursion of the state is not stepped over") {
  auto problem = scalar_problem(1, 0, 1.7, [](Real x, In p, Real t) { return 2 - 2 * t; });
  problem.running_cost([](In x, In p, Real t) { return x[0] > p[0] ? 1.0 : 0.0; });
  // x = 1 - (t - 1)^2 exceeds p for a time of 2 sqrt(1 - p).
  check_all_methods(problem, 1 - 1e-6, -1e3);
}

TEST_CASE("a branch may guard a domain", "[slow]") {
  check_all_methods(scalar_problem(1, 0, 2, [](Real x, In p, Real t) { return t < 1 ? p[0] * sqrt(1 - t) : 0; }), 1,
                    2.0 / 3);
  check_all_methods(scalar_problem(1, 0, 2, [](Real x, In p, Real t) { return where(t > 1, p[0] * sqrt(t - 1), 0); }),
                    1, 2.0 / 3);
  check_all_methods(scalar_problem(2, 0, 2, [](Real x, In p, Real t) { return where(p[0] > 0, log(p[0]), p[1]); }),
                    {-1, 1}, {0, 2});

  // A tank that drains in the time 2 / p, after which the integral of its level is 2 / (3 p).
  auto tank = scalar_problem(1, 1, 3, [](Real x, In p, Real t) { return x > 0 ? -p[0] * sqrt(x) : 0; });
  tank.running_cost([](In x, In p, Real t) { return x[0]; });
  check_all_methods(tank, 1, -2.0 / 3);
  tank.dynamics([](In x, In p, Real t, Out dxdt) { dxdt[0] = -p[0] * sqrt(max(x[0], 0)); });
  check_all_methods(tank, 1, -2.0 / 3);
}

TEST_CASE("kinks in the state keep the gradient accurate") {
  // x = 1 - p t, so the integral of |x| over [0, 2] is 1 / p - 2 + 2 p.
  auto problem = scalar_problem(1, 1, 2, [](Real x, In p, Real t) { return -p[0]; });
  problem.running_cost([](In x, In p, Real t) { return abs(x[0]); });
  check_all_methods(problem, 1.3, -1 / (1.3 * 1.3));
  // x falls at the rate p until it is 1, at t = 1 / p, and then as exp(1 - p t).
  check_all_methods(scalar_problem(1, 2, 2, [](Real x, In p, Real t) { return -p[0] * clamp(x, 0, 1); }), 1.3,
                    -2 * std::exp(-1.6));
}

TEST_CASE("a hinge is found wherever it lies") {
  // x = 1 - (t - 1)^2 at p = 2, and the derivative of the excess over c is 2 sqrt(1 - c).
  for (const double end : {2.3, 20.0}) {
    for (const double c : {0.395, 0.99, 0.9952, 0.998, 0.9988}) {
      auto problem = scalar_problem(1, 0, end, [](Real x, In p, Real t) { return p[0] - 2 * t; });
      problem.running_cost([=](In x, In p, Real t) { return 100 * max(x[0] - c, 0); });
      check_all_methods(problem, 2, end + 200 * std::sqrt(1 - c));
    }
  }
}

TEST_CASE("a jump written as u / abs(u) is a switch") {
  auto problem = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return 1; });
  problem.running_cost([](In x, In p, Real t) { return (x[0] - p[0]) / abs(x[0] - p[0]); });
  check_all_methods(problem, 0.3, -2);
}

TEST_CASE("noise does not flip a kink without end") {
  costate::Problem<> problem(3, 1);
  problem.dynamics(
      [](In x, In p, Real t, Out dxdt) { dxdt << p[0] - x[0], (3 * p[0] - 3 * x[1]) / 3, abs(x[0] - x[1]); });
  problem.initial_state({0.1, 0.1, 0});
  problem.span(0, 50);
  problem.terminal_cost([](In x, In p, Real t) { return x.sum(); });
  check_all_methods(problem, 0.7, 2);
  CHECK(costate::solve(problem, 0.7).stats.switches == 0);
}

TEST_CASE("a black box may switch on while the state is zero or tiny") {
  const costate::Signal step([](double t) { return t > 0.37 ? 1.0 : 0.0; });
  check_all_methods(scalar_problem(1, GENERATE(0.0, 1e-20), 1, [=](Real x, In p, Real t) { return p[0] * step(t); }), 1,
                    0.63);
}

TEST_CASE("the jump of atan2 is a switch") {
  // The angle wraps at t = pi - p, so the integral over a whole turn does not depend on p.
  const auto problem =
      scalar_problem(1, 0, 2 * pi, [](Real x, In p, Real t) { return p[0] + atan2(sin(t + p[0]), cos(t + p[0])); });
  check_all_methods(problem, 0.4, 2 * pi);
}

TEST_CASE("branches in costs and in the initial state follow each point") {
  costate::Problem<> problem(1, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt[0] = 1; });
  problem.initial_state([](In p, Out x0) { x0[0] = p[0] < 0 ? 2 * p[0] : p[0]; });
  problem.span(0, 3);
  problem.observation_cost({0, 1, 2, 3}, [](In x, In p, Real t) { return x[0] < 1 ? x[0] * x[0] : 10 * x[0]; });
  costate::Solver solver(problem);
  check_close(solver.gradient(0.5).gradient, 31);
  check_close(solver.gradient(-0.25).gradient, 40);
  CHECK(solver.gradient(0.5).stats.traces == 0);
}

TEST_CASE("an equality that hides a derivative is refused") {
  const auto problem = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return p[0] == 0 ? 1 : exp(p[0]); });
  for (const Method& method : adaptive_methods()) {
    CHECK_THAT(failure_of(ErrorKind::not_differentiable, [&] { costate::gradient(problem, 0, method.options); }),
               contains("(p[0] == 0) in dynamics"));
  }
  check_close(costate::solve(problem, 0).value, 1);
  check_all_methods(problem, 1, std::numbers::e);

  auto in_cost = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return p[0]; });
  in_cost.terminal_cost([](In x, In p, Real t) { return where(x[0] != 0, sin(x[0]), 0); });
  CHECK_THAT(failure_of(ErrorKind::not_differentiable, [&] { costate::gradient(in_cost, 0); }),
             contains("(x[0] == 0) in terminal_cost"));
}

TEST_CASE("an equality that holds for an instant is allowed") {
  check_all_methods(scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return p[0] * (x == 0 ? 1 : x / abs(x)); }), 2,
                    1);
  check_all_methods(scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return t == 0 ? p[0] : p[0] * t / t; }), 2, 1);
}

TEST_CASE("chattering on a floor is an error") {
  const auto problem = scalar_problem(1, 1, 2, [](Real x, In p, Real t) { return -p[0] * (1 + 2 * floor(x / 2)); });
  CHECK_THAT(failure_of(ErrorKind::chattering, [&] { costate::gradient(problem, 1); }),
             contains("chattering at t = 1:"));
}

TEST_CASE("a comparison that a kink carries along is differentiated") {
  // Each has the slope p[0] up to x = p[1], and then 1. So x(3) = 3 + p[1] - p[1] / p[0].
  const std::vector<ScalarModel> models{
      [](Real x, In p, Real t) { return where(min(x, p[1]) < x, 1, p[0]); },
      [](Real x, In p, Real t) { return where(min(x, p[1]) == x, p[0], 1); },
      [](Real x, In p, Real t) { return where(max(x - p[1], 0) > 0, 1, p[0]); },
      [](Real x, In p, Real t) { return where(exp(max(x, p[1])) > exp(p[1]), 1, p[0]); }};
  for (const ScalarModel& model : models) {
    check_close(costate::gradient(scalar_problem(2, 0, 3, model), {2, 1.2}).gradient, {0.3, 0.5});
  }
}

TEST_CASE("switches that coincide") {
  const auto twice =
      scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return where(x < p[0], 2, 0) + where(x >= p[0], 1, 0); });
  check_all_methods(twice, 1, 0.5);
  const auto unordered =
      scalar_problem(2, 0, 1, [](Real x, In p, Real t) { return where(t < p[0] && t < p[1], 1, 0); });
  CHECK_THAT(failure_of(ErrorKind::not_differentiable,
                        [&] {
                          costate::gradient(unordered, {0.5, 0.5});
                        }),
             contains("flip together at t = 0.5"));
}

TEST_CASE("tables are integrated knot by knot") {
  const std::vector<double> times{0, 5, 5.001, 5.002, 8};
  const std::vector<double> values{0, 0, 1000, 0, 0};
  for (const auto interpolation : {costate::Interpolation::linear, costate::Interpolation::hold}) {
    const costate::Table table(times, values, interpolation);
    check_all_methods(scalar_problem(1, 0, 10, [=](Real x, In p, Real t) { return p[0] * table(t); }), 1, 1);
    // A pulse delayed by p, weighted by t, has the derivative 1.
    check_all_methods(scalar_problem(1, 0, 10, [=](Real x, In p, Real t) { return t * table(t - p[0]); }), 0.7, 1);
  }
}

TEST_CASE("a table keeps its end values, and may be read at the state") {
  const costate::Table table({1, 2}, {3, 5});
  CHECK(table(0) == 3);
  CHECK(table(1.25) == 3.5);
  CHECK(table(9) == 5);
  CHECK(costate::Table({1, 2}, {3, 5}, costate::Interpolation::hold)(1.9) == 3);
  // Above x = 2 the rate is 5 p, and the time to get there is proportional to 1 / p.
  check_all_methods(scalar_problem(1, 0, 4, [=](Real x, In p, Real t) { return p[0] * table(x); }), 1, 20);
}

TEST_CASE("a jump is seen where the formula on one side of it is 0 / 0") {
  // x' = p + 1 for x > 0, and p before. From x = -0.3 that gives x(1) = (p + 1) (1 - 0.3 / p).
  const auto problem = scalar_problem(
      1, -0.3, 1, [](Real x, In p, Real t) { return p[0] + where(x > 0, sin(x) / (2 * sin(x / 2) * cos(x / 2)), 0); });
  check_close(costate::gradient(problem, 0.7).gradient, 1 + 0.3 / 0.49);
}
