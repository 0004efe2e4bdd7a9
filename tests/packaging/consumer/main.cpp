#include <cmath>
#include <costate/costate.hpp>
#include <cstdlib>
#include <iostream>

#include "decay.hpp"

int main() {
  costate::Problem<2, 3> problem;
  problem.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt = p[2] * x; });
  problem.initial_state([](const auto& p, auto& x0) { x0 << p[0], p[1]; });
  problem.running_cost(
      [](const auto& x, const auto& p, auto t) { return 0.5 * (pow(x[0] - sin(t), 2) + pow(x[1] - cos(t), 2)); });
  problem.span(0.0, 2.0);

  const Eigen::Vector3d p(1.0, 1.0, 1.0);
  const auto result = costate::gradient(problem, p);
  const auto check = costate::check_gradient(problem, p);
  const Eigen::Vector3d decay = decay_gradient({2.0, 3.0, 0.5});
  std::cout << result.value << '\n' << result.gradient << '\n' << check << '\n' << decay << '\n';

  const double tolerance = 1e-6;
  const Eigen::Vector3d exact_gradient(21.402184007538317, 25.477116328177672, 74.35641666389367);
  const Eigen::Vector3d exact_decay = std::exp(-1.0) * Eigen::Vector3d(3.0, 2.0, -12.0);
  const bool right = std::abs(result.value / 21.08022531914387 - 1.0) < tolerance &&
                     result.gradient.isApprox(exact_gradient, tolerance) && check.passed &&
                     decay.isApprox(exact_decay, tolerance);
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
