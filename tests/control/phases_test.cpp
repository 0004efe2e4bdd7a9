// Phases, interior points, and free and periodic starts. Expected values are closed forms.
#include <cmath>
#include <costate/control.hpp>
#include <numbers>

#include "support/checks.hpp"
#include "support/regulators.hpp"

namespace {

using namespace regulators;

void ends_at_one(In x, Real t, Out c) { c << x[0] - 1; }

double just_before(double t) { return std::nextafter(t, -INFINITY); }

}  // namespace

TEST_CASE("each phase has its own dynamics, and a jump carries the costate back") {
  // x(1) = 3 (u1 / 2) + 2 (u2 / 2), so the controls are in the ratio 3 : 2.
  auto problem = effort(0);
  problem.add_phase(0.5).jump([](In x, Real t, Out after) { after[0] *= 3; });
  problem.add_phase().dynamics([](In x, In u, Real t, Out dxdt) { dxdt << 2 * u[0]; });
  problem.terminal_constraint(1, ends_at_one);
  const auto best = solved(problem);
  check_close(best.value, 1.0 / 13);
  check_close({best.control(0.2)[0], best.control(0.7)[0]}, {6.0 / 13, 4.0 / 13});
  check_close({best.state(just_before(0.5))[0], best.state(0.5)[0]}, {3.0 / 13, 9.0 / 13});
  check_close({best.costate(just_before(0.5))[0], best.costate(0.5)[0]}, {-6.0 / 13, -2.0 / 13});
  check_close(best.multipliers, -2.0 / 13);
  CHECK(costate::check_pontryagin(problem, best).passed);

  // The same control in both phases meets every condition but the one at the jump.
  const auto number = [](double value) { return Eigen::VectorXd::Constant(1, value).eval(); };
  costate::Candidate even{[=](double) { return number(0.4); },
                          [=](double t) { return number(t < 0.5 ? 0.4 * t : 0.2 + 0.8 * t); },
                          [=](double t) { return number(t < 0.5 ? -0.4 : -0.2); }, 1};
  CHECK_THAT(misuse_of([&] { costate::check_pontryagin(problem, even); }), contains("phase_times"));
  even.phase_times = {0.5};
  const auto report = costate::check_pontryagin(problem, even);
  CHECK(report.transversality > 0.1);
  CHECK(std::max({report.feasibility, report.costate_equation, report.optimality}) < 1e-6);
}

TEST_CASE("a free end of a phase gives Snell's law") {
  // The speed is 1 below y = 1 and 2 above. The target is where the ray with sin a = 0.4 arrives at y = 2.
  const double target = 0.4 / std::sqrt(0.84) + 0.8 / 0.6;
  controls::Problem problem(2, 1);
  const auto at_speed = [](double speed) {
    return [=](In x, In u, Real t, Out dxdt) { dxdt << speed * sin(u[0]), speed * cos(u[0]); };
  };
  auto slow = problem.add_phase(costate::free_time(1));
  slow.dynamics(at_speed(1));
  slow.terminal_constraint(1, [](In x, Real t, Out c) { c << x[1] - 1; });
  problem.dynamics(at_speed(2));
  problem.initial_state({0, 0});
  problem.running_cost(controls::one);
  problem.terminal_constraint(2, [=](In x, Real t, Out c) { c << x[0] - target, x[1] - 2; });
  problem.span(0, costate::free_time(2));
  const auto best = solved(problem);
  check_close(best.phase_times, 1 / std::sqrt(0.84));
  check_close(best.value, 1 / std::sqrt(0.84) + 1 / 1.2);
  check_close({std::sin(best.control(0.5)[0]), std::sin(best.control(1.5)[0])}, {0.4, 0.8});
}

TEST_CASE("a phase has its own bounds and costs, and a linkage replaces continuity") {
  auto problem = effort(0);
  auto first = problem.add_phase(0.5);
  first.control_bounds(0, 0.2);
  // The state may leap by up to 0.3.
  first.linkage_inequality(1, [](In before, In after, Real t, Out c) { c << after[0] - before[0] - 0.3; });
  problem.add_phase().running_cost(controls::one);
  problem.terminal_constraint(1, ends_at_one);
  const auto best = solved(problem);
  check_close({best.control(0.2)[0], best.state(0.5)[0], best.control(0.7)[0]}, {0.2, 0.4, 1.2});
  check_close(best.value, 0.01 + 0.36 + 0.5);
}

TEST_CASE("a phase that does not pay shrinks to nothing") {
  // The control is twice as strong in one of three phases.
  const int strong = GENERATE(0, 1, 2);
  auto problem = effort(0);
  for (int k = 0; k < 3; ++k) {
    auto phase = k < 2 ? problem.add_phase(costate::free_time((k + 1) / 3.0)) : problem.add_phase();
    phase.dynamics([=](In x, In u, Real t, Out dxdt) { dxdt << (k == strong ? 2 : 1) * u[0]; });
  }
  problem.terminal_constraint(1, ends_at_one);
  check_close(solved(problem).value, 0.125);
}

TEST_CASE("a phase that keeps its state constant starts at that state") {
  // The speed rises to 1 in the first second, and then stays.
  auto problem = effort(0);
  problem.span(0, 2);
  problem.add_phase(1);
  problem.add_phase().path_equality(1, [](In x, In u, Real t, Out c) { c << x[0] - 1; });
  check_close(solved(problem).value, 0.5);
}

TEST_CASE("interior points have fixed or free times") {
  auto problem = effort(0);
  problem.span(0, 4);
  problem.point_constraint(costate::free_time(2), 1, [](In x, Real t, Out c) { c << x[0] + 1; });
  problem.point_constraint(1, 1, ends_at_one);
  problem.point_inequality(0.5, 1, ends_at_one);
  problem.terminal_constraint(1, [](In x, Real t, Out c) { c << x[0]; });
  const auto best = solved(problem);
  check_close(best.phase_times, {0.5, 1, 3});
  check_close(best.value, 2);
}

TEST_CASE("a start may be free, priced, limited or periodic") {
  auto priced = regulator();
  priced.free_initial_state();
  priced.initial_cost([](In x, Real t) { return -x[0]; });
  check_close(solved(priced).state(0), 2);
  priced.initial_inequality(1, [](In x, Real t, Out c) { c << x[0] - 0.5; });
  check_close(solved(priced).state(0), 0.5);

  // The first state follows half of sin t. The second only keeps the time, from its given start.
  controls::Problem cycle(2, 1);
  cycle.state_names({"level", "clock"});
  cycle.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << u[0], 1; });
  cycle.running_cost([](In x, In u, Real t) { return pow(x[0] - sin(x[1]), 2) + u[0] * u[0]; });
  cycle.initial_state({0, 1});
  cycle.free_initial_state({"level"});
  cycle.span(0, 2 * std::numbers::pi);
  auto tied = cycle;
  cycle.periodic({0});
  tied.boundary_constraint(1, [](In first, In last, Real t, Out c) { c << first[0] - last[0]; });
  for (const auto& problem : {cycle, tied}) {
    auto best = solved(problem);
    check_close(best.value, std::numbers::pi / 2);
    check_close(best.state(0), {std::sin(1) / 2, 1});
  }
  // Without the tie, the costate of a free start must vanish.
  auto loose = cycle;
  loose.periodic({});
  CHECK(costate::check_pontryagin(loose, solved(cycle)).transversality > 0.01);
}

TEST_CASE("phases that cannot be solved are refused by name") {
  auto late = regulator();
  late.add_phase(1.5);
  CHECK_THAT(misuse_of([&] { optimal_control(late); }), contains("phase #0 is from 0 to 1.5"));
  CHECK_THAT(misuse_of([&] { costate::successive_approximations(late); }), contains("phases; use optimal_control"));

  auto outside = regulator();
  outside.point_constraint(2, 1, ends_at_one);
  CHECK_THAT(misuse_of([&] { optimal_control(outside); }), contains("t = 2"));

  auto unknown = regulator();
  unknown.periodic({"speed"});
  CHECK_THAT(misuse_of([&] { optimal_control(unknown); }), contains("\"speed\""));
}
