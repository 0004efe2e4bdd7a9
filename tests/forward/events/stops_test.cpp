// Runs that stop_when ends, and crossings too slow to have a derivative. Every answer is a closed form.
#include <cmath>
#include <numbers>
#include <tuple>
#include <vector>

#include "support/checks.hpp"
#include "support/events.hpp"
#include "support/references.hpp"

namespace {

using namespace hybrid;
using costate::ErrorKind;
using references::first_state;

}  // namespace

TEST_CASE("stop_when ends the run, unless the span ends first") {
  auto problem = ramp(2, 1);
  problem.span(0, [](In p) { return p[1]; });
  problem.stop_when(above_first_parameter, Crossing::rising);
  problem.event_at(1.5, add_first_parameter);
  problem.running_cost(first_state);
  check_all_methods(problem, {1, 2}, {2, 0});
  check_all_methods(problem, {1, 0.5}, {0, 1.5});
  check_close(costate::gradient(problem, {1, 2}, {.steps = 7}).gradient, {2, 0});

  problem.event(above_first_parameter, Crossing::rising, add_first_parameter);
  problem.observation_cost(1, first_state);
  CHECK(order_of(costate::solve(problem, {1, 2}).events) == std::vector<std::size_t>{2, 0});
  check_all_methods(problem, {1, 2}, {3, 0});
  CHECK_THAT(misuse_of([&] {
               costate::solve(problem, {0.9, 2});
             }),
             contains("observation time 1 comes after stop_when ended the run at t = 0.9"));
}

TEST_CASE("a model may be undefined beyond its guard") {
  // A tank with x' = -p (1 + sqrt(x)) is empty at t = 2 (1 - log 2) / p.
  costate::Problem<> tank(1, 1);
  tank.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * (1 + sqrt(x[0])); });
  tank.initial_state(1);
  tank.span(0, 5);
  tank.stop_when(first_state, Crossing::falling);
  tank.terminal_cost([](In x, In p, Real t) { return t; });
  check_close(costate::solve(tank, 1).final_time, 2 * (1 - std::log(2)));
  check_close(costate::gradient(tank, 1).gradient, -2 * (1 - std::log(2)));
}

TEST_CASE("a generous span does not spoil the time of a stop") {
  const Reference fall = references::terminal_event();
  auto problem = fall.problem;
  problem.span(0, GENERATE(1e6, 1e12, 1e20));
  check_close(costate::solve(problem, {1, 2, 0}).final_time, 1, 1e-9);
  check_close(costate::gradient(problem, fall.p).gradient, fall.gradient);
}

TEST_CASE("a tank that empties with a slope of zero") {
  // x' = -p x^power from 1 is empty after 1 / (p (1 - power)). A late start leaves the time fewer digits.
  const auto [power, start, p0] =
      GENERATE(std::tuple(0.5, 0.0, 1.0), std::tuple(0.25, 0.0, 0.83), std::tuple(0.5, 100.0, 1.37));
  CAPTURE(power, start);
  auto tank = scalar_problem(1, 1, 5, [power = power](Real x, In p, Real t) { return -p[0] * pow(x, power); });
  tank.span(start, start + 5);
  tank.stop_when(first_state, Crossing::falling);
  tank.terminal_cost([](In x, In p, Real t) { return t; });
  const double duration = 1 / (p0 * (1 - power));
  check_close(costate::solve(tank, p0).final_time - start, duration);
  check_all_methods(tank, p0, -duration / p0);
}

TEST_CASE("a soft landing that the tolerance does not resolve has no derivative") {
  const auto tank = [](double bottom) {
    auto problem = scalar_problem(1, bottom + 1, 5, [=](Real x, In p, Real t) { return -p[0] * sqrt(x - bottom); });
    problem.stop_when([=](In x, In p, Real t) { return x[0] - bottom; });
    problem.terminal_cost([](In x, In p, Real t) { return t; });
    return problem;
  };
  const double p0 = GENERATE(0.83, 1.0, 1.37);
  for (const auto& stepper : {costate::Stepper(), costate::Stepper::radau()}) {
    // A level that lands at zero is followed below atol. It gets there at t = 2 / p.
    check_close(costate::gradient(tank(0), p0, {.atol = 1e-12, .stepper = stepper}).gradient, -2 / (p0 * p0));
    CHECK_THAT(failure_of(ErrorKind::not_differentiable, [&] { costate::gradient(tank(1), p0, {.stepper = stepper}); }),
               contains("creeps up to it"));
  }
}

TEST_CASE("a soft landing far below the other states has no derivative") {
  // The level is (1 - p (1 - power) t)^(1 / (1 - power)), so it ends below 1e-100 of what has run out.
  const double power = GENERATE(0.94, 0.95);
  costate::Problem<> tank(2, 1);
  tank.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * pow(x[0], power), p[0] * pow(x[0], power); });
  tank.initial_state({1, 0});
  tank.span(0, 50);
  tank.stop_when(first_state, Crossing::falling);
  tank.terminal_cost([](In x, In p, Real t) { return t; });
  CHECK_THAT(failure_of(ErrorKind::not_differentiable, [&] { costate::gradient(tank, 1); }),
             contains("creeps up to it"));
}

TEST_CASE("a soft landing that underflows has no derivative") {
  auto tank = scalar_problem(1, 1, 100, [](Real x, In p, Real t) { return -p[0] * pow(x, 0.969); });
  tank.stop_when(first_state, Crossing::falling);
  tank.terminal_cost([](In x, In p, Real t) { return t; });
  CHECK_THROWS_AS(costate::gradient(tank, 1, {.stepper = costate::Stepper::radau()}), costate::Error);
}

TEST_CASE("a state that passes through zero with no speed gives its crossing no derivative") {
  const auto timed = [](double x0, const ScalarModel& rhs) {
    auto problem = scalar_problem(1, x0, 50, rhs);
    problem.stop_when(first_state);
    problem.terminal_cost([](In x, In p, Real t) { return t; });
    return problem;
  };
  for (const auto& flat : {timed(-std::numbers::pi, [](Real x, In p, Real t) { return p[0] * (1 + cos(t)); }),
                           timed(-128, [](Real x, In p, Real t) { return 7 * p[0] * pow(t - 2, 6); })}) {
    CHECK_THAT(failure_of(ErrorKind::not_differentiable, [&] { costate::gradient(flat, 1); }),
               contains("creeps up to it"));
  }
  auto counted = scalar_problem(1, -128, 3, [](Real x, In p, Real t) { return 7 * p[0] * pow(t - 2, 6); });
  counted.running_cost([](In x, In p, Real t) { return where(x[0] > 0, 1, 0); });
  CHECK_THAT(failure_of(ErrorKind::not_differentiable, [&] { costate::gradient(counted, 1); }),
             contains("creeps up to it"));
  // As slow, but its errors decay with it: T = log(1 + 1e9 / p).
  check_all_methods(timed(1, [](Real x, In p, Real t) { return -x - 1e-9 * p[0]; }), 1, -1);
}

TEST_CASE("a crossing that only the error of the steps causes has no derivative") {
  const auto approach = [](Real x, In p, Real t) { return p[0] * (1 - x); };
  auto timed = scalar_problem(1, 0, 100, approach);
  timed.running_cost([](In x, In p, Real t) { return where(x[0] < 1, 1, 0); });
  auto stopped = scalar_problem(1, 0, 100, approach);
  stopped.stop_when([](In x, In p, Real t) { return x[0] - 1; });
  stopped.running_cost(first_state);
  for (const auto& stepper : {costate::Stepper(), costate::Stepper::radau()}) {
    failure_of(ErrorKind::not_differentiable, [&] { costate::gradient(timed, 1, {.stepper = stepper}); });
    failure_of(ErrorKind::not_differentiable, [&] { costate::gradient(stopped, 1, {.stepper = stepper}); });
  }
  // Nothing jumps here, so the time does not matter.
  check_all_methods(scalar_problem(1, 0, 100, [](Real x, In p, Real t) { return where(x < p[0], p[0] - x, 0); }), 1, 1);
}
