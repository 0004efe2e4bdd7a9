// Recovers the coefficient D(s) of  u_t = (D u_s)_s  on [0, 1] from synthetic noisy snapshots of u, by the method of
// lines. p holds log D between neighbouring cells; u is 1 at the left end and 0 at the right.
#include <costate/costate.hpp>
#include <iostream>
#include <random>

#include "support/plot.hpp"

int main() {
  constexpr int n = 100;
  costate::Problem<> problem(n, n + 1);
  problem.dynamics([](const auto& u, const auto& p, auto t, auto& dudt) {
    costate::Vector<> with_ends(n + 2);
    with_ends << 1, u, 0;
    const costate::Vector<> flux = p.array().exp() * (with_ends.tail(n + 1) - with_ends.head(n + 1)).array();
    dudt = (n + 1) * (n + 1) * (flux.tail(n) - flux.head(n));
  });
  problem.initial_state(Eigen::VectorXd::Zero(n));
  problem.span(0, 0.5);

  const Eigen::ArrayXd s = Eigen::ArrayXd::LinSpaced(n + 1, 0.5, n + 0.5) / (n + 1);
  const Eigen::ArrayXd truth = 1 + s - 0.9 * (-((s - 0.4) / 0.12).square()).exp();
  const auto measured = costate::solve(problem, truth.log());
  const Eigen::Vector<double, 5> times{0.02, 0.05, 0.1, 0.2, 0.5};
  std::mt19937 random(1);
  std::normal_distribution noise(0.0, 1e-3);
  Eigen::MatrixXd data(times.size(), n);
  for (Eigen::Index k = 0; k < data.rows(); ++k) {
    data.row(k) = measured.state(times[k]).unaryExpr([&](double u) { return u + noise(random); });
  }
  problem.least_squares(times, data, 1e-3);
  // A mild preference for a smooth field.
  problem.terminal_cost(
      [](const auto& u, const auto& p, auto t) { return 500 * (p.tail(n) - p.head(n)).squaredNorm(); });

  const auto best = costate::minimize(problem, Eigen::VectorXd::Zero(n + 1), {.solver = {.rtol = 1e-6, .atol = 1e-8}});
  const Eigen::ArrayXd found = best.parameters.array().exp();
  const double error = (found / truth - 1).abs().maxCoeff();
  std::cout << best.evaluations << " gradients; D is recovered to " << 100 * error << " %\n"
            << costate::gradient(problem, best.parameters).stats << '\n';

  Eigen::MatrixXd field(n + 1, 3);
  field << s, truth, found;
  Eigen::MatrixXd snapshots(n, 6);
  snapshots << s.head(n) + 0.5 / (n + 1), data.transpose();
  plot::Figure("diffusion_field")
      .panel("Snapshots of u", "u")
      .points("data", {"s", "t = 0.02", "0.05", "0.1", "0.2", "0.5"}, snapshots)
      .panel("Diffusion coefficient", "D")
      .lines("coefficient", {"s", "true", "recovered"}, field)
      .save();

  return best.converged && error < 0.1 ? 0 : 1;
}
