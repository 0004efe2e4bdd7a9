#include "decay.hpp"

#include <costate/costate.hpp>

Eigen::Vector3d decay_gradient(const Eigen::Vector3d& parameters) {
  // The same sizes as in main.cpp, so that the linker meets the same templates twice.
  costate::Problem<2, 3> problem;
  problem.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt = -p[2] * x; });
  problem.initial_state([](const auto& p, auto& x0) { x0 << p[0], p[1]; });
  problem.terminal_cost([](const auto& x, const auto& p, auto t) { return x[0] * x[1]; });
  problem.span(0.0, 1.0);
  return costate::gradient(problem, parameters).gradient;
}
