// Limits along the path of an optimal control: their junctions, equalities, soft ones, and absolute values. Expected
// values are closed forms.
#include <algorithm>
#include <cmath>
#include <costate/control.hpp>
#include <numbers>
#include <vector>

#include "support/checks.hpp"
#include "support/regulators.hpp"

namespace {

using namespace regulators;

// A unit mass that is pushed from rest at 0 to rest at `distance`.
controls::Problem transfer(double distance) {
  controls::Problem problem(2, 1);
  problem.dynamics(controls::push);
  problem.initial_state({0, 0});
  problem.terminal_constraint(2, [=](In x, Real t, Out c) { c << x[0] - distance, x[1]; });
  return problem;
}

// The best control follows sin t as far as its limits allow.
controls::Problem following_sine() {
  auto problem = effort(0);
  problem.running_cost([](In x, In u, Real t) { return sin(t) * (sin(t) / 2 - u[0]); });
  problem.span(0, std::numbers::pi);
  return problem;
}

}  // namespace

TEST_CASE("a control follows a curved limit between its corners") {
  auto curved = following_sine();
  curved.path_constraint(1, [](In x, In u, Real t, Out c) { c << u[0] - 2 * cos(t) * cos(t) - 0.5 * sin(t); });
  const auto best = solved(curved);
  for (double t = 0.01; t < std::numbers::pi; t += 0.0213) {
    const double limit = 2 * std::cos(t) * std::cos(t) + 0.5 * std::sin(t);
    REQUIRE_THAT(best.control(t)[0], WithinAbs(std::min(std::sin(t), limit), 2e-3));
    REQUIRE(best.control(t)[0] <= limit + 1e-6);
  }
  CHECK(best.switch_times.empty());

  auto capped = following_sine();
  capped.control_bounds(-1, 0.5);
  const auto flat = solved(capped);
  check_close(flat.value, std::numbers::pi / 4 - 3 * std::sqrt(3) / 8, 1e-7);
  check_close(flat.state(std::numbers::pi), 2 - std::sqrt(3) + std::numbers::pi / 3);
}

TEST_CASE("bounds on the state are touched or followed") {
  auto fast = transfer(10);
  fast.running_cost(controls::one);
  fast.control_bounds(-1, 1);
  fast.state_bounds(-INFINITY, {INFINITY, 2});
  fast.span(0, costate::free_time(10));
  const auto cruise = solved(fast);
  check_close(cruise.value, 7);
  check_close(cruise.switch_times, {2, 5}, 1e-4);

  controls::Problem bounce(2, 1);
  bounce.dynamics(controls::push);
  bounce.initial_state({0, 1});
  bounce.running_cost([](In x, In u, Real t) { return u[0] * u[0] / 2; });
  bounce.terminal_constraint(2, [](In x, Real t, Out c) { c << x[0], x[1] + 1; });
  bounce.state_bounds(-INFINITY, {0.2, INFINITY});
  bounce.span(0, 1);
  check_close(solved(bounce).value, 2.24);

  bounce.state_bounds({0.1, -HUGE_VAL}, INFINITY);
  CHECK_THAT(optimal_control(bounce).reason, contains("initial state breaks state_bounds"));
  CHECK_THAT(misuse_of([&] { costate::indirect_shooting(bounce); }), contains("state bounds; use optimal_control"));
}

TEST_CASE("a path equality holds, and may pull either way") {
  for (const double share : {3.0, -0.5}) {
    controls::Problem problem(1, 2);
    problem.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << u[0] + u[1]; });
    problem.initial_state(0);
    problem.running_cost([](In x, In u, Real t) { return u.squaredNorm(); });
    problem.terminal_constraint(1, [](In x, Real t, Out c) { c << x[0] - 1; });
    problem.path_equality(1, [=](In x, In u, Real t, Out c) { c << u[0] - share * u[1]; });
    problem.span(0, 1);
    const auto best = solved(problem);
    check_close(best.value, (1 + share * share) / std::pow(1 + share, 2));

    auto free = best;
    free.control = [](double) { return Eigen::Vector2d(0.5, 0.5); };
    CHECK(costate::check_pontryagin(problem, free).feasibility > 0.1);
  }
}

TEST_CASE("a soft constraint gives way as far as that pays") {
  // Without the constraint u is 1. The excess e over 1/4 then solves  1/4 + e - 1 + linear + e = 0.
  for (const double linear : {0.25, 2.0}) {
    auto problem = effort(0);
    problem.terminal_cost([](In x, Real t) { return -x[0]; });
    problem.soft_constraint(1, [](In x, In u, Real t, Out c) { c << u[0] - 0.25; },
                            {.linear = linear, .quadratic = 0.5});
    const double excess = std::max((0.75 - linear) / 2, 0.0);
    const double u = 0.25 + excess;
    const auto best = solved(problem);
    check_close(best.control(0.3), u);
    check_close(best.value, u * u / 2 - u + linear * excess + excess * excess / 2);
    CHECK(costate::check_pontryagin(problem, best).passed);
  }
}

TEST_CASE("an absolute value in a cost works as written") {
  auto fuel = transfer(1);
  fuel.running_cost([](In x, In u, Real t) { return abs(u[0]); });
  fuel.control_bounds(-1, 1);
  fuel.span(0, 3);
  const double burn = (3 - std::sqrt(5)) / 2;
  const auto best = solved(fuel);
  check_close(best.value, 2 * burn);
  check_close(best.switch_times, {burn, 3 - burn});
  CHECK(best.control(1.5).size() == 1);
  CHECK(costate::check_pontryagin(fuel, best).passed);

  // The control is sin t less 1/2, or 0.
  auto sparse = following_sine();
  sparse.running_cost([](In x, In u, Real t) { return abs(u[0]) / 2; });
  const auto shrunk = solved(sparse);
  check_close(shrunk.value, 3 * std::sqrt(3) / 8);
  CHECK_THAT(shrunk.control(0.3)[0], WithinAbs(0, 1e-6));

  // This cost falls with the absolute value, so nothing but itself can stand for that.
  auto rewarded = effort(0);
  rewarded.running_cost([](In x, In u, Real t) { return -abs(u[0]); });
  rewarded.guess([](double) { return Eigen::VectorXd::Constant(1, 0.5); });
  check_close(solved(rewarded).value, -0.5);
}

TEST_CASE("conditions on the control hold at either end") {
  const auto starts_and_ends_at_zero = [](controls::Problem& problem) {
    problem.initial_constraint(1, [](In x, In u, Real t, Out c) { c << u[0]; });
    problem.terminal_constraint(1, [](In x, In u, Real t, Out c) { c << u[0]; });
  };
  auto jerk = transfer(1);
  starts_and_ends_at_zero(jerk);
  jerk.running_cost(controls::one);
  jerk.control_rate_bounds(-1, 1);
  jerk.span(0, costate::free_time(4));
  const auto ramped = solved(jerk);
  check_close(ramped.value, std::cbrt(32));
  check_close(ramped.control(0.5), 0.5);
  CHECK(ramped.state(1).size() == 2);
  CHECK(ramped.switch_times.empty());

  // Without a limit on its rate, the control leaves the condition at once.
  auto instant = regulator();
  starts_and_ends_at_zero(instant);
  const auto best = solved(instant);
  check_close(best.value, 0.25);
  check_close({best.control(0)[0], best.control(0.01)[0], best.control(1)[0]}, {0, -0.5, 0});
}

TEST_CASE("a move with limits on speed and jerk cruises between two S-curves") {
  constexpr double top_speed = 0.2;
  auto move = transfer(1);
  move.initial_constraint(1, [](In x, In u, Real t, Out c) { c << u[0]; });
  move.terminal_constraint(1, [](In x, In u, Real t, Out c) { c << u[0]; });
  move.running_cost(controls::one);
  move.control_bounds(-0.5, 0.5);
  move.control_rate_bounds(-1, 1);
  move.path_constraint(1, [](In x, In u, Real t, Out c) { c << x[1] - top_speed; });
  move.span(0, costate::free_time(3));
  check_close(solved(move).value, 1 / top_speed + 2 * std::sqrt(top_speed));
}

TEST_CASE("a battery is filled before each rise of the price, and emptied before each fall", "[slow]") {
  constexpr int hours = 24;
  std::vector<double> times;
  std::vector<double> prices;
  for (int k = 0; k < hours; ++k) {
    times.push_back(k);
    prices.push_back(2 + std::sin(k * k));
  }
  double gain = 0;
  for (int k = 0; k < hours; ++k) {
    gain += std::max(0.0, prices[(k + 1) % hours] - prices[k]);
  }
  const costate::Table price(times, prices, costate::Interpolation::hold);
  controls::Problem battery(1, 1);
  battery.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << u[0]; });
  battery.running_cost([&](In x, In u, Real t) { return price(t) * u[0]; });
  battery.state_bounds(0, 1);
  battery.control_bounds(-2, 2);
  battery.free_initial_state();
  battery.periodic();
  battery.span(0, hours);
  check_close(solved(battery).value, -gain);
}

TEST_CASE("a branch on t gets a seam, wherever it lies") {
  auto problem = effort(0);
  problem.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << (t < 0.37 ? 1.0 : 2.0) * u[0]; });
  problem.terminal_constraint(1, [](In x, Real t, Out c) { c << x[0] - 1; });
  const auto best = solved(problem);
  check_close(best.value, 0.5 / (0.37 + 4 * 0.63), 1e-10);
  check_close(best.switch_times, 0.37, 1e-12);
}

TEST_CASE("a heavy penalty does not hide the other costs from the search", "[slow]") {
  // The optimum under the hard limit x <= l is 4 / (9 l).
  controls::Problem problem(2, 1);
  problem.dynamics(controls::push);
  problem.initial_state({0, 1});
  problem.running_cost([](In x, In u, Real t) { return u[0] * u[0] / 2; });
  problem.span(0, 1);
  auto soft = problem;
  soft.terminal_constraint(2, [](In x, Real t, Out c) { c << x[0], x[1] + 1; });
  soft.soft_constraint(1, [](In x, In u, Real t, Out c) { c << x[0] - 0.1; }, {.linear = 1e10});
  check_close(solved(soft).value, 40.0 / 9);

  problem.state_bounds(-INFINITY, {0.1, INFINITY});
  problem.terminal_cost([](In x, Real t) { return 1e12 * (x[0] * x[0] + pow(x[1] + 1, 2)); });
  check_close(solved(problem).value, 40.0 / 9);
}

TEST_CASE("doing nothing is found to be best") {
  auto rest = transfer(0);
  rest.control_bounds(-1, 2);
  rest.span(0, 2);
  auto fuel = rest;
  rest.running_cost([](In x, In u, Real t) { return x.squaredNorm() + u[0] * u[0]; });
  fuel.running_cost([](In x, In u, Real t) { return abs(u[0]); });
  for (const auto& problem : {rest, fuel}) {
    CHECK_THAT(solved(problem).control(0.7)[0], WithinAbs(0, 1e-10));
  }
}
