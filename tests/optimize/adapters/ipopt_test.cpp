// Constrained searches with the real Ipopt. Expected values are closed forms.
#include <algorithm>
#include <cmath>
#include <costate/ipopt.hpp>
#include <numbers>
#include <stdexcept>
#include <vector>

#include "support/checks.hpp"

namespace {

using costate::Extremum;
using costate::Stop;
using std::numbers::pi;

Real product(In p) { return p[0] * p[1]; }

}  // namespace

TEST_CASE("the extremes of a product on an ellipse") {
  costate::ConstrainedProblem problem(2, product);
  problem.equality([](In p) { return p[0] * p[0] + p[1] * p[1] + p[0] * p[1] - 4; });
  const double side = GENERATE(1.0, -1.0);

  const auto highest = costate::maximize(problem, {side, side / 2});
  CHECK(highest.converged);
  CHECK(highest.kkt.kind == Extremum::maximum);
  check_close(highest.parameters, {side * 2 / std::sqrt(3), side * 2 / std::sqrt(3)}, 1e-9);
  check_close({highest.value, highest.multipliers[0]}, {4.0 / 3, -1.0 / 3}, 1e-9);

  const auto lowest = costate::minimize(problem, {side, -side / 2});
  CHECK(lowest.converged);
  CHECK(lowest.kkt.kind == Extremum::minimum);
  check_close(lowest.parameters, {2 * side, -2 * side}, 1e-9);
  check_close({lowest.value, lowest.multipliers[0]}, {-4, 1}, 1e-9);
}

TEST_CASE("a maximum under an inequality and bounds, in any units") {
  const double unit = GENERATE(1.0, 1e-8, 1e8);
  const bool logarithms = GENERATE(false, true);
  CAPTURE(unit, logarithms);
  costate::ConstrainedProblem problem(2, product);
  problem.inequality([=](In p) { return p[0] / unit + p[1] * p[1]; }, 2);
  const auto best = costate::maximize(
      problem, {unit, 0.5}, {.lower = 0, .log_scale = logarithms ? costate::Selection::all() : costate::Selection()});
  CHECK(best.converged);
  check_close(best.parameters, {unit * 4 / 3, std::sqrt(2.0 / 3)}, 1e-9);
  check_close(best.multipliers, -unit * std::sqrt(2.0 / 3), 1e-9);
  CHECK(best.kkt.active == std::vector{0});
  CHECK(best.kkt.active_bounds.empty());
  CHECK(best.kkt.kind == Extremum::maximum);
}

TEST_CASE("min max(x, x^2) in epigraph form") {
  costate::ConstrainedProblem problem(2, [](In p) { return p[1]; });
  problem.inequality([](In p) { return p[0] - p[1]; });
  problem.inequality([](In p) { return p[0] * p[0] - p[1]; });
  const auto best = costate::minimize(problem, {GENERATE(2.0, -3.0, 0.5), 5.0});
  CHECK(best.converged);
  CHECK_THAT(best.value, WithinAbs(0, 1e-9));
  CHECK(best.kkt.active == std::vector{0, 1});
  CHECK(best.kkt.kind == Extremum::minimum);
}

TEST_CASE("separate local minima along a cosine") {
  costate::ConstrainedProblem problem(2, [](In p) { return pow(p[1] + 100, 2) + 0.01 * p[0] * p[0]; });
  problem.equality([](In p) { return p[1] - cos(p[0]); });
  for (const double turns : {-3, -1, 1, 3}) {
    const auto best = costate::minimize(problem, {turns * pi + 0.8, -0.5});
    CHECK(best.kkt.kind == Extremum::minimum);
    check_close(best.parameters[0], turns * pi * 198 / 198.02, 1e-8);
  }
  const auto all = costate::minimize(problem, {9, 0}, {.lower = {-11, -2}, .upper = {11, 2}, .starts = 30});
  check_close(std::abs(all.parameters[0]), pi * 198 / 198.02, 1e-8);
  for (const double turns : {-3, -1, 1, 3}) {
    CHECK(std::ranges::any_of(all.starts,
                              [&](const auto& local) { return std::abs(local.parameters[0] - turns * pi) < 0.01; }));
  }
  // This start is a maximum along the constraint.
  const auto left = costate::minimize(problem, {0, 1});
  CHECK(left.kkt.kind == Extremum::minimum);
  check_close(std::cos(left.parameters[0] * 198.02 / 198), -1);
}

TEST_CASE("constraints on functionals of the trajectory") {
  // x' = p0 + p1 t from 0. The least integral of x'^2 with x(1) = 1 and an integral of x of at least 2/3 has x' = 2 - 2
  // t.
  costate::Problem<> model(1, 2);
  model.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0] + p[1] * t; });
  model.initial_state(0);
  model.span(0, 1);
  if (GENERATE(false, true)) {
    // An event leaves only differences for the Hessian.
    model.event([](In x, In p, Real t) { return t - 0.5; }, costate::Crossing::rising,
                [](In x, In p, Real t, Out after) {});
  }
  auto effort = model;
  auto end = model;
  auto area = model;
  effort.running_cost([](In x, In p, Real t) { return pow(p[0] + p[1] * t, 2); });
  end.terminal_cost([](In x, In p, Real t) { return x[0]; });
  area.running_cost([](In x, In p, Real t) { return x[0]; });
  costate::ConstrainedProblem problem(effort);
  problem.equality(end, 1);
  problem.between(area, 2.0 / 3, INFINITY);
  const auto best = costate::minimize(problem, {0, 0});
  CHECK(best.kkt.kind == Extremum::minimum);
  check_close(best.parameters, {2, -2});
  check_close(best.multipliers, {0, -4});
}

TEST_CASE("a constrained fit has standard errors along the constraint") {
  // Two measurements of each of p0 and p1, with sigma = 1 and p0 = p1.
  costate::Problem<> fit(1, 2);
  fit.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << 0; });
  fit.initial_state(0);
  fit.span(0, 1);
  fit.least_squares(
      {0, 1}, Eigen::Matrix2d{{1, 2}, {3, 6}}, [](In x, In p, Real t, Out y) { y = p; }, 1);
  costate::ConstrainedProblem problem(fit);
  problem.equality([](In p) { return p[0] - p[1]; });
  const auto best = costate::minimize(problem, {1, 1});
  check_close(best.parameters, {3, 3});
  check_close(best.standard_errors, {0.5, 0.5});
}

TEST_CASE("a constrained search says why it failed") {
  costate::ConstrainedProblem impossible(2, product);
  impossible.inequality([](In p) { return p[0] * p[0] + p[1] * p[1] + 1; });
  const auto none = costate::minimize(impossible, {1, 2});
  CHECK_FALSE(none.converged);
  CHECK_FALSE(none.feasible);
  CHECK(none.stop == Stop::infeasible);

  costate::ConstrainedProblem problem(2, [](In p) { return p[0] - log(p[0]) + pow(p[1] - 1, 4); });
  problem.inequality([](In p) { return p[1]; });
  check_close(costate::minimize(problem, {30, -3}).parameters, {1, 0});
  check_close(costate::minimize(problem, {30, -3}, {.fixed = {1}}).parameters, {1, -3});
  CHECK(costate::minimize(problem, {30, -3}, {.max_iterations = 1}).stop == Stop::max_iterations);
  CHECK(costate::minimize(problem, {30, -3}, {.stop_if = [](const auto&) { return true; }}).stop == Stop::requested);
  CHECK_THROWS_AS(
      costate::minimize(problem, {30, -3}, {.stop_if = [](const auto&) -> bool { throw std::range_error("own"); }}),
      std::range_error);
  CHECK_THAT(failure_of(costate::ErrorKind::not_finite,
                        [&] {
                          costate::minimize(problem, {-1, 0});
                        }),
             contains("log(-1)"));
}

TEST_CASE("equalities that repeat others change nothing") {
  const auto on_line = [](costate::ConstrainedProblem<> problem, double second) {
    problem.equality([](In p) { return p[0] + p[1]; }, 2);
    problem.equality([](In p) { return 2 * p[0] + 2 * p[1]; }, second);
    return costate::minimize(problem, {1, 1});
  };
  const costate::ConstrainedProblem bowl(2, [](In p) { return pow(p[0] - 3, 2) + p[1] * p[1]; });
  const auto best = on_line(bowl, 4);
  CHECK(best.converged);
  check_close(best.parameters, {2.5, -0.5});
  CHECK(on_line(bowl, 5).stop == Stop::infeasible);
  CHECK_FALSE(on_line({2, product}, 4).converged);
}

TEST_CASE("a bound that is only near takes no standard error away") {
  costate::Objective<> mean(1);
  mean.add_prior(0, 5e-5, 5e-6);
  const auto best = costate::minimize(costate::ConstrainedProblem(mean), 1, {.lower = 0});
  CHECK(best.at_bound.empty());
  check_close(best.standard_errors, 5e-6);
}

TEST_CASE("a constrained search may start on a bound where the model is undefined, and knows an unbounded problem") {
  costate::ConstrainedProblem entropy(2, [](In p) { return p[0] * log(p[0]) + p[1] * log(p[1]); });
  entropy.equality([](In p) { return p.sum(); }, 1);
  check_close(costate::minimize(entropy, {1, 0}, {.lower = 0}).parameters, {0.5, 0.5});
  const costate::ConstrainedProblem valley(2, [](In p) { return pow(p[0] - p[1], 2) - p[0]; });
  CHECK_FALSE(costate::minimize(valley, {1, 1}).converged);
}
