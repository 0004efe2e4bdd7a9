// Controls on a grid, successive approximations and the HJB equation. Expected values are closed forms.
#include <costate/control.hpp>
#include <memory>

#include "support/checks.hpp"
#include "support/controls.hpp"
#include "support/regulators.hpp"

namespace {

using namespace regulators;
using costate::SweepKind;

}  // namespace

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

TEST_CASE("a copy of a GridSolver outlives its original, and keeps its problem") {
  const costate::ControlGrid steps{Eigen::Vector2d(0, 0.5), Eigen::Vector2d(1, 3), costate::Interpolation::hold};
  costate::GridSolver assigned(effort(0));
  auto original = std::make_unique<costate::GridSolver>(regulator());
  costate::GridSolver copy = *original;
  assigned = *original;
  original.reset();
  // The effort is (1 + 9) / 4, and x(1) = 3.
  check_close(copy.solve(steps).value, 2.5 + 4.5);
  check_close(assigned.gradient(steps).value, 2.5 + 4.5);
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

TEST_CASE("the HJB equation with two states, and a grid that is too large", "[slow]") {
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
