// Published problems of optimal control, each from the guess of its source and under default options.
#include <cmath>
#include <costate/control.hpp>

#include "support/checks.hpp"
#include "support/published_controls.hpp"

namespace {

// The published optima have six digits or more.
costate::ControlSolution reaches(const controls::Problem& problem, double optimum) {
  costate::ControlSolution best = costate::optimal_control(problem);
  INFO(best << best.pontryagin);
  CHECK(best.converged);
  CHECK(best.pontryagin.passed);
  check_close(best.value, optimum, 1e-5);
  return best;
}

}  // namespace

TEST_CASE("the shuttle reaches its cross range, with a limit on the heat and without", "[slow]") {
  check_close(reaches(controls::shuttle(false), controls::shuttle_optimum).final_time, 2008.59, 1e-5);
  check_close(reaches(controls::shuttle(true), controls::shuttle_heat_optimum).final_time, 2198.67, 1e-5);
}

TEST_CASE("the hang glider flies its longest range", "[slow]") {
  const auto best = reaches(controls::glider(), controls::glider_optimum);
  check_close(best.final_time, 98.437, 1e-5);
  CHECK(best.switch_times.empty());
}

TEST_CASE("layers at the ends of a long span are resolved", "[slow]") {
  reaches(controls::hyper(false), controls::hyper_optimum);
  check_close(reaches(controls::hyper(true), controls::hyper_linear_optimum).value, controls::hyper_linear_optimum,
              1e-7);
}

TEST_CASE("the orbit is raised however the direction of the thrust is written", "[slow]") {
  using controls::Steering;
  reaches(controls::orbit(Steering::angle), controls::orbit_optimum);
  for (const Steering steering : {Steering::ball, Steering::unit}) {
    const auto best = reaches(controls::orbit(steering), controls::orbit_optimum);
    for (double t = 0; t < 3.32; t += 0.0137) {
      REQUIRE_THAT(best.control(t).norm(), WithinAbs(1, 1e-6));
    }
  }
}

TEST_CASE("the free-flying robot saves its fuel however its thrusters are written", "[slow]") {
  using controls::Thrusters;
  for (const Thrusters thrusters : {Thrusters::summed, Thrusters::boxed, Thrusters::signed_ones}) {
    reaches(controls::flyer(thrusters), controls::flyer_optimum);
  }
}

TEST_CASE("the Delta III reaches its orbit in four phases", "[slow]") {
  const auto best = reaches(controls::delta3(), controls::delta3_optimum);
  check_close(best.phase_times, {75.2, 150.4, 261}, 1e-15);
  check_close(best.state(std::nextafter(261, 0))[6] - best.state(261)[6], 104380 - 95550);
}

TEST_CASE("a default guess outside the domain of the model is moved into it") {
  auto problem = controls::savings();
  check_close(reaches(problem, controls::savings_optimum).control(5), 12.834906);
  problem.control_bounds(0, INFINITY);
  check_close(reaches(problem, controls::savings_optimum).control(5), 12.834906);

  // One control must be negative and the other above 2. The parameter must be positive.
  costate::ControlProblem<Eigen::Dynamic, Eigen::Dynamic, Eigen::Dynamic> mixed(1, 2, 1);
  mixed.dynamics([](In x, In u, In p, Real t, Out dxdt) { dxdt << u[1] - u[0] - log(-u[0]) - log(u[1] - 2); });
  mixed.initial_state(0);
  mixed.terminal_cost([](In x, In p, Real t) { return x[0]; });
  mixed.running_cost([](In x, In u, In p, Real t) { return p[0] + 4 / p[0] + 0 * log(p[0]); });
  mixed.span(0, 1);
  const auto best = costate::optimal_control(mixed);
  CHECK(best.converged);
  check_close({best.value, best.parameters[0], best.control(0.5)[0], best.control(0.5)[1]}, {8, 2, -1, 3});
}
