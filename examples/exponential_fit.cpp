// x' = b x, x(0) = a: the gradient of the integral of x, then a fit of p = (a, b) to synthetic noisy samples.
#include <costate/costate.hpp>
#include <iostream>
#include <random>

#include "support/compare.hpp"
#include "support/plot.hpp"

int main() {
  costate::Problem<1, 2> growth;
  growth.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt = p[1] * x; });
  growth.initial_state([](const auto& p, auto& x0) { x0 << p[0]; });
  growth.span(0.0, 2.0);

  // F = a (exp(2 b) - 1) / b
  auto integral = growth;
  integral.running_cost([](const auto& x, const auto& p, auto t) { return x[0]; });
  const double a = 2.0;
  const double b = 0.5;
  const Eigen::Vector2d closed_form(std::expm1(2 * b) / b, a * (2 * b * std::exp(2 * b) - std::expm1(2 * b)) / (b * b));
  const bool agree = compare_gradients(costate::check_gradient(integral, {a, b}), closed_form);

  std::mt19937 random(1);
  std::normal_distribution noise(0.0, 0.1);
  Eigen::MatrixXd samples(21, 2);
  samples.col(0).setLinSpaced(0, 2);
  samples.col(1) = samples.col(0).unaryExpr([&](double t) { return a * std::exp(b * t) + noise(random); });
  auto fit = growth;
  fit.least_squares(samples.col(0), samples.col(1));
  const auto best = costate::minimize(fit, {1.0, -1.0});
  std::cout << "\nFit to samples made with a = " << a << ", b = " << b << ":\n" << best << '\n';

  costate::Solver solver(integral, {.keep_trajectory = true});
  const auto curves = solver.gradient({a, b});
  plot::Figure("exponential_fit")
      .panel("Fit", "y")
      .points("samples", {"t", "samples"}, samples)
      .lines("curve", {"t", "a exp(b t)"}, plot::sample(0, 2, costate::solve(fit, best.parameters).state))
      .panel("State", "x")
      .lines("state", {"t", "x"}, plot::sample(0, 2, curves.state))
      .panel("Costate of the integral of x", "w")
      .lines("costate", {"t", "w"}, plot::sample(0, 2, curves.costate))
      .save();
  const auto grid = plot::sample(Eigen::VectorXd::LinSpaced(21, -2, 2), Eigen::VectorXd::LinSpaced(21, -1, 1),
                                 [&](double u, double v) {
                                   return solver.gradient({u, v}).gradient;
                                 });
  plot::Figure("exponential_gradient").surfaces("grid", {"a", "b", "dF/da", "dF/db"}, grid).save();

  return agree && best.converged && best.parameters.isApprox(Eigen::Vector2d(a, b), 0.05) ? 0 : 1;
}
