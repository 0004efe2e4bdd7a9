// Optimal control by collocation. Expected values are closed forms, but for Goddard's rocket, whose arcs were solved
// apart in long double.
#include <algorithm>
#include <cmath>
#include <costate/control.hpp>

#include "support/checks.hpp"
#include "support/controls.hpp"
#include "support/regulators.hpp"

namespace {

using namespace regulators;
using costate::Stop;

}  // namespace

TEST_CASE("the lunar lander falls, and then brakes at full thrust") {
  const auto best = solved(controls::lunar_lander());
  check_close(best.value, 4.884574007024288);
  check_close(best.switch_times, 1.920298413276177);
  check_close(best.final_time, 6.804872420300464);
  check_close(best.costate(0), {0.10131267488411352, -0.12507737640014016, 20.093013693782865});
  CHECK(best.control(1)[0] == 0);
  CHECK(best.control(5)[0] == 1);
}

TEST_CASE("least time for the double integrator and the brachistochrone") {
  const auto stop = solved(controls::double_integrator());
  check_close(stop.value, 1 + 2 * std::sqrt(1.5));
  check_close(stop.switch_times, 1 + std::sqrt(1.5));
  check_close(stop.costate(0), {1 / std::sqrt(1.5), 1 + 1 / std::sqrt(1.5)});

  const auto slide = solved(controls::brachistochrone());
  check_close(slide.value, 1.8016031224530813);
  check_close(slide.costate(0), {-0.0992876974341219, 0.018415082622935657, -0.10197162129779283});
  CHECK(slide.switch_times.empty());
}

TEST_CASE("linear-quadratic regulators agree with the Riccati equation") {
  const auto scalar = solved(controls::lqr_scalar());
  check_close(scalar.value, lqr_value);
  check_close(scalar.costate(0), 3.8192313685783006);
  check_close(scalar.control(0), -1.9096156842891503);

  const auto problem = controls::lqr_two_state();
  for (const ControlSolution& best :
       {solved(problem), solved(problem, {.polish = false}), costate::indirect_shooting(problem)}) {
    INFO(best);
    CHECK(best.converged);
    check_close(best.value, 1.2531941461869085);
    check_close(best.costate(0), {2.427385679326554, -0.15800522609452594}, best.method == "collocation" ? 1e-4 : 1e-6);
  }
}

TEST_CASE("path constraints on the state and on the control") {
  const auto best = solved(controls::bryson_denham());
  check_close(best.value, 4);
  check_close(best.state(0.5)[0], 1.0 / 9, 1e-5);
  check_close(best.costate(0), {18, 6}, 1e-3);

  auto limited = regulator();
  limited.path_constraint(1, [](In x, In u, Real t, Out c) { c << -u[0] - 0.25; });
  check_close(solved(limited).value, 0.25 * 0.25 / 2 + 0.75 * 0.75 / 2);
}

TEST_CASE("singular arcs are found and marked", "[slow]") {
  const auto rocket = solved(controls::goddard());
  check_close(rocket.value, -1.0128369183174968);
  check_close(rocket.final_time, 0.19885626210516316, 1e-5);
  check_close(rocket.switch_times, {0.02350968404146687, 0.0726707434414716}, 1e-4);
  CHECK(rocket.pontryagin.singular_arcs.size() == 1);

  // Full speed to x = 0, and then rest.
  controls::Problem problem(1, 1);
  problem.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << u[0]; });
  problem.initial_state(1);
  problem.running_cost([](In x, In u, Real t) { return x[0] * x[0]; });
  problem.control_bounds(-1, 1);
  problem.span(0, 2);
  const auto best = solved(problem);
  check_close(best.value, 1.0 / 3);
  REQUIRE(best.pontryagin.singular_arcs.size() == 1);
  check_close({best.pontryagin.singular_arcs[0].first, best.pontryagin.singular_arcs[0].second}, {1, 2}, 0.02);
}

TEST_CASE("terminal inequalities bind only where they must") {
  for (const double limit : {0.25, 0.75}) {
    auto problem = regulator();
    problem.terminal_inequality(1, [limit](In x, Real t, Out c) { c << x[0] - limit; });
    const auto best = solved(problem);
    const double end = std::min(limit, 0.5);
    check_close(best.value, (1 - end) * (1 - end) / 2 + end * end / 2);
    CHECK_THAT(best.multipliers[0], WithinAbs(1 - 2 * end, 1e-6));
  }
}

TEST_CASE("design parameters are chosen with the control") {
  // The cost is p^2 / 4 + (p - 3)^2 / 2.
  costate::ControlProblem<Eigen::Dynamic, Eigen::Dynamic, Eigen::Dynamic> problem(1, 1, 1);
  problem.dynamics([](In x, In u, In p, Real t, Out dxdt) { dxdt << u[0]; });
  problem.initial_state([](In p, Out x0) { x0 << p[0]; });
  problem.running_cost([](In x, In u, In p, Real t) { return u[0] * u[0] / 2; });
  problem.terminal_cost([](In x, In p, Real t) { return (x[0] * x[0] + pow(p[0] - 3, 2)) / 2; });
  problem.span(0, 1);
  const auto best = optimal_control(problem);
  CHECK(best.converged);
  check_close({best.parameters[0], best.value}, {2, 1.5});
  problem.parameter_bounds(0, 1);
  check_close(optimal_control(problem).value, 2.25);
}

TEST_CASE("a ControlSolver starts from its last solution") {
  costate::ControlSolver solver(controls::double_integrator());
  const auto first = solver.solve();
  const auto second = solver.solve({1.1, 0.9});
  CHECK(second.converged);
  check_close(second.value, 0.9 + 2 * std::sqrt(1.1 + 0.9 * 0.9 / 2));
  CHECK(second.iterations < first.iterations);
}

TEST_CASE("a problem without a feasible control never converges", "[slow]") {
  auto too_fast = controls::lunar_lander(-30);
  too_fast.path_constraint(1, [](In x, In u, Real t, Out c) { c << -x[0]; });
  const auto crash = optimal_control(too_fast);
  CHECK_FALSE(crash.converged);
  CHECK(crash.stop == Stop::infeasible);

  auto outside = regulator();
  outside.path_constraint(2, [](In x, In u, Real t, Out c) { c << u[0] - 1, x[0] - 0.999; });
  const auto late = optimal_control(outside);
  CHECK(late.stop == Stop::infeasible);
  CHECK_THAT(late.reason, contains("initial state breaks path constraint #1"));

  auto crossed = regulator();
  crossed.control_bounds(1, -1);
  CHECK_THAT(misuse_of([&] { optimal_control(crossed); }), contains("u[0]"));
  CHECK_THAT(misuse_of([] { optimal_control(controls::Problem(1, 1)); }), contains("dynamics()"));
}

TEST_CASE("a far origin hides no error", "[slow]") {
  const auto rising_by = [](double height) {
    auto problem = effort(6.4e6);
    problem.control_bounds(-1, 1);
    problem.terminal_inequality(1, [height](In x, Real t, Out c) { c << 6.4e6 + height - x[0]; });
    return problem;
  };
  check_close(optimal_control(rising_by(0.5), {.polish = false}).value, 0.125, 1e-3);
  CHECK(optimal_control(rising_by(1.01)).stop == Stop::infeasible);
}

TEST_CASE("a minimum of zero is reached") {
  controls::Problem parking(2, 1);
  parking.dynamics(controls::push);
  parking.initial_state({1, 0});
  parking.terminal_cost([](In x, Real t) { return x.squaredNorm(); });
  parking.control_bounds(-2, 2);
  parking.span(0, 3);
  CHECK(solved(parking).state(3).norm() < 1e-8);

  controls::Problem tracking(1, 1);
  tracking.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << u[0]; });
  tracking.initial_state(0);
  tracking.running_cost([](In x, In u, Real t) { return pow(x[0] - sin(t), 2) + pow(u[0] - cos(t), 2); });
  tracking.span(0, 1);
  check_close(solved(tracking, {.polish = false}).control(0.4), std::cos(0.4));
}

TEST_CASE("a guess at a maximum is left") {
  controls::Problem problem(1, 1);
  problem.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << u[0]; });
  problem.initial_state(0);
  problem.terminal_cost([](In x, Real t) { return -x[0] * x[0]; });
  problem.control_bounds(-1, 1);
  problem.span(0, 1);
  check_close(solved(problem).value, -1);
}

TEST_CASE("a wrong optimum on the mesh is not called converged", "[slow]") {
  for (const double drift : {0.0, 0.1}) {
    auto branching = effort(0);
    branching.dynamics([drift](In x, In u, Real t, Out dxdt) { dxdt << u[0] * (x[0] < 0.5 ? 1.0 : 2.0) + drift * t; });
    branching.terminal_constraint(1, [](In x, Real t, Out c) { c << x[0] - 1; });
    CHECK_FALSE(optimal_control(branching).converged);
  }
  // A branch on t is no obstacle.
  auto timed = effort(0);
  timed.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << u[0] + (t < 0.5 ? 0.0 : 1.0); });
  timed.terminal_constraint(1, [](In x, Real t, Out c) { c << x[0] - 1; });
  const auto pushed = optimal_control(timed);
  CHECK(pushed.converged);
  check_close(pushed.value, 0.125);

  // An obstacle far narrower than the first mesh.
  auto hurdle = effort(0);
  hurdle.path_constraint(1, [](In x, In u, Real t, Out c) { c << 2 * exp(-pow((t - 0.5137) / 0.001, 2)) - 1 - x[0]; });
  check_close(optimal_control(hurdle).value, 0.5 / 0.5137, 1e-5);
}
