// Robertson's stiff chemical kinetics over ten decades of time. Nothing here says that the problem is stiff.
#include <costate/costate.hpp>
#include <iostream>

#include "support/plot.hpp"

int main() {
  costate::Problem<3, 3> problem;
  problem.dynamics([](const auto& y, const auto& k, auto t, auto& dydt) {
    const auto slow = k[0] * y[0] - k[2] * y[1] * y[2];
    const auto fast = k[1] * y[1] * y[1];
    dydt << -slow, slow - fast, fast;
  });
  problem.initial_state({1, 0, 0});
  problem.span(0, 1e5);
  problem.observation_cost({1, 10, 100, 1e3, 1e4, 1e5},
                           [](const auto& y, const auto& k, auto t) { return y[0] + 1e4 * y[1]; });

  const Eigen::Vector3d k(0.04, 3e7, 1e4);
  const auto check = costate::check_gradient(problem, k);
  std::cout << costate::gradient(problem, k).stats << '\n' << check << '\n';

  const auto forward = costate::sensitivities(problem, k);
  const auto species = [&](double u) {
    return forward.state(std::pow(10, u)).cwiseProduct(Eigen::Vector3d(1, 1e4, 1)).eval();
  };
  const auto response = [&](double u) {
    return (k.asDiagonal() * forward.sensitivity(std::pow(10, u)).row(0).transpose()).eval();
  };
  plot::Figure("robertson")
      .panel("Concentrations", "concentration")
      .lines("state", {"log10 t", "y1", "1e4 y2", "y3"}, plot::sample(-5, 5, species))
      .panel("Sensitivities k dy1/dk", "k dy1/dk")
      .lines("sensitivity", {"log10 t", "k1", "k2", "k3"}, plot::sample(-5, 5, response))
      .save();

  return check.passed && k.cwiseProduct(forward.gradient).isApprox(k.cwiseProduct(check.gradient), 1e-6) ? 0 : 1;
}
