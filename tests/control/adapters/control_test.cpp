// Expected values are closed forms, but for Goddard's rocket, whose arcs were solved apart in long double.
#include <algorithm>
#include <cmath>
#include <costate/control.hpp>

#include "support/checks.hpp"
#include "support/controls.hpp"

namespace {

using costate::ControlSolution;
using costate::optimal_control;
using costate::Stop;
using costate::SweepKind;

constexpr double lqr_value = 2.8644235264337254;

ControlSolution solved(const controls::Problem& problem, const costate::ControlOptions& options = {}) {
  ControlSolution best = optimal_control(problem, options);
  INFO(best << best.pontryagin);
  REQUIRE(best.converged);
  CHECK(best.constraint_error <= 1e-6);
  CHECK(best.pontryagin.passed);
  return best;
}

// x' = u from x0, with the cost of u^2 / 2 over (0, 1).
controls::Problem effort(double x0) {
  controls::Problem problem(1, 1);
  problem.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << u[0]; });
  problem.initial_state(x0);
  problem.running_cost([](In x, In u, Real t) { return u[0] * u[0] / 2; });
  problem.span(0, 1);
  return problem;
}

// The optimal cost from x at t = 0 is x^2 / 4.
controls::Problem regulator() {
  auto problem = effort(1);
  problem.terminal_cost([](In x, Real t) { return x[0] * x[0] / 2; });
  return problem;
}

costate::Curve line(double start, double slope = 0) {
  return [=](double t) -> Eigen::VectorXd { return Eigen::VectorXd::Constant(1, start + slope * t); };
}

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

TEST_CASE("singular arcs are found and marked") {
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

TEST_CASE("shooting does not converge on an extremal that breaks an inequality slightly") {
  // The free extremal ends at 0.5, and the guess is clear of the limit.
  for (const double least : {0.4999, 0.5001}) {
    auto at_end = regulator();
    at_end.terminal_inequality(1, [least](In x, Real t, Out c) { c << least - x[0]; });
    CHECK(costate::indirect_shooting(at_end).converged == (least < 0.5));
    auto along = regulator();
    along.path_constraint(1, [least](In x, In u, Real t, Out c) { c << least - x[0]; });
    CHECK(costate::indirect_shooting(along).converged == (least < 0.5));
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

TEST_CASE("a problem without a feasible control never converges") {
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

TEST_CASE("a far origin hides no error") {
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

TEST_CASE("a heavy penalty does not hide the other costs from Pontryagin's check") {
  controls::Problem problem(1, 1);
  problem.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << u[0]; });
  problem.initial_state(0);
  problem.running_cost([](In x, In u, Real t) { return (1 + t) * u[0]; });
  problem.terminal_cost([](In x, Real t) { return 1e8 * pow(x[0] - 0.5, 2); });
  problem.control_bounds(0, 1);
  problem.span(0, 1);
  // It meets the target, but fuel is cheaper early.
  const auto even = costate::check_pontryagin(problem, {line(0.5), line(0, 0.5), line(0), 1});
  CHECK(even.optimality > 0.1);
}

TEST_CASE("Pontryagin's check fails a perturbed control") {
  const auto problem = regulator();
  // Each candidate has the state and the costate that belong to its control.
  const auto check = [&](double tilt) {
    const auto number = [](double value) { return Eigen::VectorXd::Constant(1, value).eval(); };
    return costate::check_pontryagin(problem,
                                     {.control = [=](double t) { return number(-0.5 + tilt * (2 * t - 1)); },
                                      .state = [=](double t) { return number(1 - t / 2 + tilt * t * (t - 1)); },
                                      .costate = [=](double) { return number(0.5); },
                                      .final_time = 1});
  };
  CHECK(check(0).passed);
  const auto tilted = check(0.05);
  CHECK_FALSE(tilted.passed);
  CHECK(tilted.optimality > 1e3 * std::max(tilted.feasibility, tilted.costate_equation));
}

TEST_CASE("Pontryagin's check fails multipliers of the wrong sign, and times that are not allowed") {
  auto capped = effort(0);
  capped.terminal_inequality(1, [](In x, Real t, Out c) { c << x[0] - 1; });
  CHECK(costate::check_pontryagin(capped, {line(1), line(0, 1), line(-1), 1}).transversality > 0.1);

  auto held = effort(0);
  held.running_cost([](In x, In u, Real t) { return x[0]; });
  held.path_constraint(1, [](In x, In u, Real t, Out c) { c << x[0]; });
  costate::Candidate rest{line(0), line(0), line(0), 1};
  CHECK(costate::check_pontryagin(held, rest).costate_equation > 0.1);

  auto timed = effort(0);
  timed.running_cost(controls::one);
  CHECK(costate::check_pontryagin(timed, rest).passed);
  timed.span(0, costate::free_time(0.7, 0.5, 1));
  CHECK(costate::check_pontryagin(timed, rest).transversality > 0.1);
  rest.final_time = 2;
  CHECK(costate::check_pontryagin(timed, rest).feasibility > 0.1);
  rest.switch_times = {NAN};
  CHECK_THAT(misuse_of([&] { costate::check_pontryagin(timed, rest); }), contains("must rise"));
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

TEST_CASE("a wrong optimum on the mesh is not called converged") {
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

TEST_CASE("the gradient of a control on a grid") {
  costate::GridSolver solver(regulator());
  // Constant on each half: x(1) = 1 + (a + b) / 2.
  const auto held = solver.gradient({Eigen::Vector2d(0, 0.5), Eigen::Vector2d(1, 3), costate::Interpolation::hold});
  check_close(held.value, 2.5 + 4.5);
  check_close(Eigen::VectorXd(held.gradient), {0.5 + 1.5, 1.5 + 1.5});
  // From a to b in a line: the effort is (a^2 + a b + b^2) / 6.
  const auto ramp = solver.gradient({Eigen::Vector2d(0, 1), Eigen::Vector2d(1, 3)});
  check_close(ramp.value, 13.0 / 6 + 4.5);
  check_close(Eigen::VectorXd(ramp.gradient), {5.0 / 6 + 1.5, 7.0 / 6 + 1.5});

  const auto steps = [&](Eigen::Index count) {
    const Eigen::VectorXd times = Eigen::VectorXd::LinSpaced(count, 0, 1);
    return solver.gradient({times, times.array().sin().matrix()}).stats.reverse.steps;
  };
  CHECK(steps(1000) <= 11 * steps(100));
}

TEST_CASE("a control on a grid has derivatives with respect to p and the final time") {
  // x' = p u with u = 3, so the cost x(T)^2 / 2 is (3 p T)^2 / 2.
  costate::ControlProblem<Eigen::Dynamic, Eigen::Dynamic, Eigen::Dynamic> problem(1, 1, 1);
  problem.dynamics([](In x, In u, In p, Real t, Out dxdt) { dxdt << p[0] * u[0]; });
  problem.initial_state(0.0);
  problem.span(0, {1, 0.1, 10});
  problem.terminal_cost([](In x, In p, Real t) { return x[0] * x[0] / 2; });
  const auto result = costate::GridSolver(problem).gradient(
      {Eigen::Vector2d(0, 1), Eigen::Vector2d(3, 3), costate::Interpolation::hold},
      {.parameters = 0.5, .final_time = 2});
  check_close(result.parameter_gradient, 18);
  check_close(result.final_time_derivative, 4.5);
}

TEST_CASE("the extended sweep converges where the basic one diverges") {
  const auto problem = controls::lqr_scalar();
  const auto basic = costate::successive_approximations(problem, {.kind = SweepKind::basic});
  CHECK_FALSE(basic.converged);
  CHECK(basic.value > 2 * lqr_value);
  for (const SweepKind kind : {SweepKind::extended, SweepKind::gradient}) {
    const auto best = costate::successive_approximations(problem, {.kind = kind});
    CHECK(best.converged);
    check_close(best.value, lqr_value, 1e-4);
  }
  CHECK_THAT(misuse_of([] { costate::successive_approximations(controls::lunar_lander()); }),
             contains("terminal constraints"));
}

TEST_CASE("one control serves many trajectories") {
  // It is minus half the mean start, 2.
  const auto best =
      costate::successive_approximations(regulator(), {.intervals = 4, .initial_states = Eigen::Vector3d(0, 1, 5)});
  CHECK(best.converged);
  check_close(best.control(0.3), -1, 1e-5);
  check_close(best.value, 0.5 + (1 + 0 + 16) / 6.0);
  // The first trajectory, x = -t, meets the state equation from its own start.
  CHECK(best.pontryagin.feasibility < 1e-6);
}

TEST_CASE("the HJB value function converges to Riccati's at first order") {
  auto problem = controls::lqr_scalar();
  const auto best = solved(problem);
  problem.control_bounds(-6, 6);
  const auto solve = [&](Eigen::Index steps) {
    return costate::ValueFunction(problem, {.lower = -4, .upper = 4, .nodes = 4 * steps + 1, .steps = steps});
  };
  auto fine = solve(100);
  check_close((solve(50).value(0, 1.5) - lqr_value) / (fine.value(0, 1.5) - lqr_value), 2, 0.1);
  check_close(fine.value(1, 2), 3.782469730310713, 0.02);
  for (const double t : {0.0, 0.5, 1.0}) {
    check_close(fine.gradient(t, best.state(t)), best.costate(t), 0.03);
    check_close(fine.control(t, best.state(t)), best.control(t), 0.05);
  }
}

TEST_CASE("the HJB equation with two states, and a grid that is too large") {
  auto problem = controls::lqr_two_state();
  problem.control_bounds(-3, 3);
  const auto error = [&](Eigen::Index steps) {
    costate::ValueFunction cost(problem, {.lower = -2, .upper = 2, .nodes = 2 * steps + 1, .steps = steps});
    return cost.value(0, {1, -0.5}) - 1.2531941461869085;
  };
  check_close(error(20) / error(40), 2, 0.2);
  CHECK_THAT(failure_of(costate::ErrorKind::limit, [&] { error(10'000); }), contains("fewer nodes"));
}

TEST_CASE("the value function refuses a state whose optimal path leaves the box") {
  auto problem = effort(0);
  problem.terminal_cost([](In x, Real t) { return 10 * pow(x[0] - 2, 2); });
  problem.control_bounds(-3, 3);
  costate::ValueFunction cost(problem, {.lower = -1, .upper = 1, .nodes = 21, .steps = 10});
  CHECK_THAT(failure_of(costate::ErrorKind::limit, [&] { cost.value(0, 0); }), contains("leaves the box"));
}

TEST_CASE("the extremal of the harmonic oscillator") {
  const auto path = costate::extremal([](In x, In v) { return (v[0] * v[0] - x[0] * x[0]) / 2; }, {0, 0}, {1, 1});
  CHECK(path.converged);
  for (const double t : {0.2, 0.9}) {
    check_close(path.state(t), std::sin(t) / std::sin(1));
    check_close(path.momentum(t), std::cos(t) / std::sin(1));
    check_close(path.hamiltonian(t), 0.5 / std::pow(std::sin(1), 2));
  }
}
