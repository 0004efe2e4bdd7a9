// Constrained searches from starts whose slopes and sizes say nothing of the optimum. Expected values are closed forms.
#include <cmath>
#include <costate/ipopt.hpp>

#include "support/checks.hpp"

namespace {

Real distance_from_five(In p) { return (p.array() - 5).square().sum(); }
Real fourth_powers(In p) { return p.array().square().square().sum(); }

void check_magnitudes_of_optimum(const costate::ConstrainedProblem<>& problem, const costate::Values& start,
                                 const costate::Values& expected) {
  const auto best = costate::minimize(problem, start);
  CHECK(best.converged);
  check_close(best.parameters.cwiseAbs(), expected);
}

}  // namespace

TEST_CASE("a constrained search may start where a power is flat or steep") {
  const double start = GENERATE(0.0, 1e-30, 0.001, 1e6);
  CAPTURE(start);
  costate::ConstrainedProblem below(1, distance_from_five);
  below.inequality(fourth_powers, 16);
  const auto best = costate::minimize(below, start);
  CHECK(best.converged);
  check_close({best.parameters[0], best.multipliers[0]}, {2, 6.0 / 32});

  costate::ConstrainedProblem on(1, distance_from_five);
  on.equality(fourth_powers, 16);
  check_magnitudes_of_optimum(on, start, 2);

  costate::ConstrainedProblem ball(3, distance_from_five);
  ball.inequality(fourth_powers, 48);
  check_magnitudes_of_optimum(ball, {start, 2 * start, 3 * start}, {2, 2, 2});
}

TEST_CASE("a constrained search may start where an exponential is flat or steep") {
  costate::ConstrainedProblem problem(1, distance_from_five);
  problem.equality([](In p) { return exp(p[0]); }, std::exp(2));
  check_magnitudes_of_optimum(problem, GENERATE(-700.0, -50.0, 100.0), 2);
}

TEST_CASE("a constrained search may start where the objective is flat as well") {
  costate::ConstrainedProblem cube(1, [](In p) { return -pow(p[0], 3); });
  cube.inequality(fourth_powers, 16);
  check_magnitudes_of_optimum(cube, 1e-6, 2);

  costate::ConstrainedProblem box(3, [](In p) { return p.squaredNorm(); });
  box.equality([](In p) { return p.prod(); }, GENERATE(8.0, -8.0));
  check_magnitudes_of_optimum(box, {0, 0, 0}, {2, 2, 2});
}
