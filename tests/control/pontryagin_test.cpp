// The check of Pontryagin's principle, and the extremals that shooting finds. Expected values are closed forms.
#include <algorithm>
#include <cmath>
#include <costate/control.hpp>

#include "support/checks.hpp"
#include "support/controls.hpp"
#include "support/regulators.hpp"

namespace {

using namespace regulators;

costate::Curve line(double start, double slope = 0) {
  return [=](double t) -> Eigen::VectorXd { return Eigen::VectorXd::Constant(1, start + slope * t); };
}

}  // namespace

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

TEST_CASE("the extremal of the harmonic oscillator") {
  const auto path = costate::extremal([](In x, In v) { return (v[0] * v[0] - x[0] * x[0]) / 2; }, {0, 0}, {1, 1});
  CHECK(path.converged);
  for (const double t : {0.2, 0.9}) {
    check_close(path.state(t), std::sin(t) / std::sin(1));
    check_close(path.momentum(t), std::cos(t) / std::sin(1));
    check_close(path.hamiltonian(t), 0.5 / std::pow(std::sin(1), 2));
  }
}
