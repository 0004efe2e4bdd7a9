// Chooses the time and the size of a second dose, so that the concentration in the blood stays near 3.
#include <costate/costate.hpp>
#include <iostream>

#include "support/plot.hpp"

int main() {
  costate::Problem<2, 2> problem;  // the drug in the gut and in the blood; the time and the size of the dose
  problem.dynamics(
      [](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt << -1.2 * x[0], 1.2 * x[0] - 0.25 * x[1]; });
  problem.initial_state({5, 0});
  problem.event_at([](const auto& p) { return p[0]; },
                   [](const auto& x, const auto& p, auto t, auto& after) { after[0] += p[1]; });
  problem.span(0, 12);
  problem.running_cost([](const auto& x, const auto& p, auto t) { return pow(x[1] - 3, 2); });

  const Eigen::Vector2d guess(2, 1);
  const auto check = costate::check_gradient(problem, guess);
  const auto best = costate::minimize(problem, guess, {.lower = 0, .upper = 12});
  std::cout << check << '\n' << best << '\n';

  const auto before = costate::solve(problem, guess);
  const auto after = costate::solve(problem, best.parameters);
  plot::Figure("dosing")
      .panel("Concentration in the blood", "concentration")
      .lines("blood", {"t", "guess", "best", "target"},
             plot::sample(0, 12, [&](double t) { return Eigen::Vector3d(before.state(t)[1], after.state(t)[1], 3); }))
      .panel("With the best dose", "amount")
      .lines("state", {"t", "gut", "blood"}, plot::sample(0, 12, after.state))
      .save();

  return check.passed && best.converged && costate::gradient(problem, best.parameters).gradient.norm() < 1e-4 ? 0 : 1;
}
