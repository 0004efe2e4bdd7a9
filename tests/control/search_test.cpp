// How a search for an optimal control is repeated, watched and ended. Expected values are closed forms.
#include <cmath>
#include <costate/control.hpp>

#include "support/checks.hpp"
#include "support/regulators.hpp"

namespace {

using namespace regulators;
using costate::Stop;

// x'' = 9 x + u leaves the origin like exp(3 t). Over a long span the cost is that of the algebraic Riccati equation.
controls::Problem balancing(double end) {
  controls::Problem problem(2, 1);
  problem.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << x[1], 9 * x[0] + u[0]; });
  problem.initial_state({1, 0});
  problem.running_cost([](In x, In u, Real t) { return x[0] * x[0] + u[0] * u[0]; });
  problem.span(0, end);
  return problem;
}

}  // namespace

TEST_CASE("constants change between the solves of a control problem") {
  auto problem = effort(0);
  const costate::Constants target = problem.constants({1, 10});
  problem.terminal_cost([=](In x, Real t) { return pow(x[0] - target[0], 2) / 2; });
  problem.path_constraint(1, [=](In x, In u, Real t, Out c) { c << u[0] - target[1]; });
  costate::ControlSolver solver(problem);
  check_close(solver.solve().value, 0.25);
  solver.set(target, {3, 10});
  check_close(solver.solve().value, 2.25);
  solver.set(target, {3, 1});
  check_close(solver.solve().value, 2.5);

  problem.set(target, {2, 10});
  check_close(costate::indirect_shooting(problem).value, 1);
  const auto foreign = effort(0).constants({1, 1});
  CHECK_THAT(misuse_of([&] { solver.set(foreign, {1, 1}); }), contains("another problem"));
}

TEST_CASE("an unstable system is balanced over a long span", "[slow]") {
  check_close(solved(balancing(30)).value, std::sqrt(82) * std::sqrt(2 * (9 + std::sqrt(82))));
}

TEST_CASE("a search for a control can be watched and ended") {
  int calls = 0;
  const auto stopped = optimal_control(controls::lunar_lander(), {.stop_if = [&](const costate::ControlIteration& now) {
                                         CHECK(now.iteration == calls++);
                                         return now.iteration == 3;
                                       }});
  CHECK(stopped.stop == Stop::requested);
  CHECK(stopped.iterations == 3);
  CHECK(calls == 4);
  CHECK(stopped.control(1).allFinite());

  const auto late = optimal_control(controls::lunar_lander(), {.time_limit = 1e-12});
  CHECK(late.stop == Stop::time_limit);
  CHECK_THAT(late.reason, contains("raise time_limit"));
}

TEST_CASE("the remedies of a search for a control work", "[slow]") {
  const auto cramped = optimal_control(balancing(30), {.max_intervals = 12});
  CHECK(cramped.stop == Stop::max_iterations);
  CHECK_THAT(cramped.reason, contains("raise max_intervals"));
  CHECK(optimal_control(balancing(30), {.max_intervals = 200}).converged);

  const auto hurried = optimal_control(controls::lunar_lander(), {.max_iterations = 2});
  CHECK(hurried.stop == Stop::max_iterations);
  CHECK_THAT(hurried.reason, contains("raise it"));

  // The speed doubles from x = 1/2 on. With a phase that ends there, the times are 2/3 and 1/3.
  auto branching = effort(0);
  branching.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << u[0] * (x[0] < 0.5 ? 1.0 : 2.0); });
  branching.terminal_constraint(1, [](In x, Real t, Out c) { c << x[0] - 1; });
  CHECK_THAT(optimal_control(branching).reason, contains("end a phase there"));
  auto slow = branching.add_phase(costate::free_time(0.5));
  slow.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << u[0]; });
  slow.terminal_constraint(1, [](In x, Real t, Out c) { c << x[0] - 0.5; });
  branching.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << 2 * u[0]; });
  check_close(solved(branching).value, 0.75 * 0.75 / 2);
}

TEST_CASE("a guess for the final time may be far too short or too long", "[slow]") {
  const double guess = GENERATE(0.02, 200.0, 2e5, 2e7);
  CAPTURE(guess);
  auto problem = controls::double_integrator();
  problem.span(0, costate::free_time(guess));
  check_close(solved(problem).value, 1 + 2 * std::sqrt(1.5));
}

TEST_CASE("an angle stays in one turn") {
  const auto slide = solved(controls::brachistochrone());
  // The slope of a cycloid turns at a constant rate.
  check_close(slide.control(slide.final_time), 2 * slide.control(slide.final_time / 2)[0]);
}
