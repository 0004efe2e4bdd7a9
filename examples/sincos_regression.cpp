// The exponential x' = b x, x(0) = (a1, a2) that comes closest to (sin t, cos t) on [0, 2], with p = (a1, a2, b).
#include <costate/costate.hpp>
#include <iostream>

#include "support/compare.hpp"
#include "support/plot.hpp"

int main() {
  costate::Problem<2, 3> problem;
  problem.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt = p[2] * x; });
  problem.initial_state([](const auto& p, auto& x0) { x0 << p[0], p[1]; });
  problem.running_cost(
      [](const auto& x, const auto& p, auto t) { return 0.5 * (pow(x[0] - sin(t), 2) + pow(x[1] - cos(t), 2)); });
  problem.span(0.0, 2.0);

  // At p = (1, 1, 1), from the integrals of exp(2t), exp(t) sin t and exp(t) cos t, and of t times each.
  const double e2 = std::exp(2);
  const double s = std::sin(2);
  const double c = std::cos(2);
  const Eigen::Vector3d closed_form(e2 * (e2 - s + c) / 2 - 1, e2 * (e2 - s - c) / 2,
                                    e2 * (3 * e2 - 3 * s - c) / 2 + 1);
  const bool agree = compare_gradients(costate::check_gradient(problem, {1, 1, 1}), closed_form);

  const auto best = costate::minimize(problem, {1, 1, 1});
  const Eigen::Vector3d exact(std::sin(1) * std::sin(1), std::sin(1) * std::cos(1), 0);
  std::cout << '\n' << best << "The exact minimum is at " << exact.transpose() << "\n\n";

  costate::Solver solver(problem, {.keep_trajectory = true});
  const auto target = [](double t) { return Eigen::Vector2d(std::sin(t), std::cos(t)); };
  const auto start = solver.gradient({1, 0.5, 0.5});
  plot::Figure("sincos_regression")
      .panel("Fit", "x")
      .lines("target", {"t", "sin t", "cos t"}, plot::sample(0, 2, target))
      .lines("fit", {"t", "x1", "x2"}, plot::sample(0, 2, solver.solve(best.parameters).state))
      .panel("State at p = (1, 0.5, 0.5)", "x")
      .lines("state", {"t", "x1", "x2"}, plot::sample(0, 2, start.state))
      .panel("Costate at p = (1, 0.5, 0.5)", "w")
      .lines("costate", {"t", "w1", "w2"}, plot::sample(0, 2, start.costate))
      .save();
  const auto grid = plot::sample(Eigen::VectorXd::LinSpaced(21, -2, 2), Eigen::VectorXd::LinSpaced(21, -1, 1),
                                 [&](double a, double b) {
                                   return solver.gradient({a, a, b}).gradient;
                                 });
  plot::Figure("sincos_gradient").surfaces("grid", {"a = a1 = a2", "b", "dF/da1", "dF/da2", "dF/db"}, grid).save();

  return agree && best.converged && best.parameters.isApprox(exact, 1e-6) ? 0 : 1;
}
