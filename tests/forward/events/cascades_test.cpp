// Events that other events set off. Every answer is a closed form.
#include <cmath>
#include <vector>

#include "support/checks.hpp"

namespace {

using costate::Crossing;

auto above(double level) {
  return [=](In x, In p, Real t) { return x[0] - level; };
}

auto add(double amount) {
  return [=](In x, In p, Real t, Out after) { after[0] += amount; };
}

std::vector<std::size_t> fired(const costate::Problem<>& problem, const costate::Values& p) {
  std::vector<std::size_t> indices;
  for (const costate::Event& event : costate::solve(problem, p).events) {
    indices.push_back(event.index);
  }
  return indices;
}

costate::Problem<> drift(int parameters, double speed, double end) {
  return scalar_problem(parameters, 0, end, [=](Real x, In p, Real t) { return speed; });
}

}  // namespace

TEST_CASE("a dose that carries a guard past zero fires it") {
  auto problem = scalar_problem(1, 0, 100, [](Real x, In p, Real t) { return -0.01 * x; });
  problem.event_at([](In p) { return std::vector<Real>{p[0], 2 * p[0], 3 * p[0], 4 * p[0]}; }, add(1));
  problem.terminal_cost([](In x, In p, Real t) { return t - x[0]; });
  auto falling = problem;
  problem.stop_when(above(2.5), Crossing::rising);
  CHECK(costate::solve(problem, 12).final_time == 36);
  check_all_methods(problem, 12, 3);

  // Only the flow takes this guard down, after the fourth dose.
  falling.stop_when(above(2.3), Crossing::falling);
  const double peak = 1 + std::exp(-0.12) + std::exp(-0.24) + std::exp(-0.36);
  check_close(costate::solve(falling, 12).final_time, 48 + 100 * std::log(peak / 2.3));
}

TEST_CASE("a chain of events takes its time from the first") {
  // At t = p0: x <- x + 10, then x <- 2 x + t^2, then x <- p1 x. They are declared in the other order.
  const bool timed = GENERATE(false, true);
  const double direction = GENERATE(1.0, -1.0);
  auto problem = drift(2, direction, 3 * direction);
  problem.event(above(20), Crossing::rising, [](In x, In p, Real t, Out after) { after *= p[1]; });
  problem.event(above(5), Crossing::either, [](In x, In p, Real t, Out after) { after[0] += x[0] + t * t; });
  if (timed) {
    problem.event_at([=](In p) { return direction * p[0]; }, add(10));
  } else {
    problem.event([](In x, In p, Real t) { return x[0] - p[0]; }, Crossing::rising, add(10));
  }
  problem.running_cost([=](In x, In p, Real t) { return direction * x[0]; });
  CAPTURE(timed, direction);
  CHECK(fired(problem, {1, 2}) == std::vector<std::size_t>{2, 1, 0});
  // With y = p1 (2 p0 + 20 + p0^2) and r = 3 - p0, F = p0^2 / 2 + y (1 + r) + r + r^2 / 2.
  check_close(costate::solve(problem, {1, 2}).value, 142.5);
  check_all_methods(problem, {1, 2}, {1 + 8 * 3 - 46 - 3, 23 * 3});
  check_close(costate::gradient(problem, {1, 2}, {.stepper = costate::Stepper::rk4(), .steps = 7}).gradient, {-24, 69});
}

TEST_CASE("of simultaneous events, the one that carries a guard gives it its time") {
  costate::Problem<> problem(2, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << 0, 0; });
  problem.initial_state({0, 0});
  problem.span(0, 2);
  problem.event_at([](In p) { return p[0]; }, add(1));
  problem.event_at([](In p) { return p[1]; }, [](In x, In p, Real t, Out after) { after[1] += 5 * t; });
  problem.event(above(0.5), Crossing::rising, [](In x, In p, Real t, Out after) { after[1] += t; });
  problem.terminal_cost([](In x, In p, Real t) { return x[1]; });
  check_all_methods(problem, {1, 1}, {1, 5});
}

TEST_CASE("a jump that lands on a guard fires it once, and one that leaves it does not") {
  const double dose = GENERATE(1.0, 0.1, 0.7);
  auto problem = drift(1, 0, 10);
  problem.event_at({0, 2, 3, 4, 5}, add(dose));
  problem.event(above(0), Crossing::either, add(0));
  problem.event(above(3 * dose), Crossing::rising, add(0));
  CHECK(fired(problem, 1) == std::vector<std::size_t>{0, 0, 0, 2, 0, 0});
}

TEST_CASE("a jump fires a guard on an algebraic variable") {
  costate::Problem<> problem(2, 1);
  problem.implicit_dynamics([](In x, In xdot, In p, Real t, Out h) { h << xdot[0] - 1, x[1] - x[0] * x[0]; });
  problem.initial_state({0, 0});
  problem.span(0, 3);
  problem.event_at([](In p) { return p[0]; }, add(10));
  problem.stop_when([](In x, In p, Real t) { return x[1] - 50; });
  problem.terminal_cost([](In x, In p, Real t) { return x[1]; });
  for (const auto method : {costate::GradientMethod::automatic, costate::GradientMethod::discrete_adjoint,
                            costate::GradientMethod::forward_sensitivities}) {
    const auto result = costate::gradient(problem, 1, {.method = method});
    check_close({result.value, result.gradient[0]}, {121, 22});
  }
}

TEST_CASE("events that set each other off without end are refused") {
  auto problem = drift(1, 1, 10);
  problem.event(above(1), Crossing::rising, [](In x, In p, Real t, Out after) { after << -2; });
  problem.event(above(-1), Crossing::falling, [](In x, In p, Real t, Out after) { after << 2; });
  CHECK_THAT(failure_of(costate::ErrorKind::chattering, [&] { costate::solve(problem, 1); }),
             contains("set each other off without end at t = 1") && contains("the jump of event #"));
}
