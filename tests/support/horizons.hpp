// Small problems for Mpc, and the exact optimum of a linear-quadratic one whose control is held.
#pragma once

#include <Eigen/Core>
#include <costate/control/mpc.hpp>
#include <functional>
#include <string>

#include "support/checks.hpp"

namespace horizons {

using Problem = costate::ControlProblem<>;
using Dynamics = std::function<void(In x, In u, Real t, Out dxdt)>;
using Cost = std::function<Real(In x, In u, Real t)>;

inline Real square(const Real& a) { return a * a; }

inline Problem make(int states, int controls, double horizon, const Dynamics& dynamics, const Cost& cost) {
  Problem problem(states, controls);
  problem.dynamics(dynamics);
  problem.running_cost(cost);
  problem.span(0, horizon);
  return problem;
}

// x'' = u over a horizon of 2.
inline Problem mass(const Cost& cost) {
  return make(
      2, 1, 2, [](In x, In u, Real t, Out dxdt) { dxdt << x[1], u[0]; }, cost);
}

// x' = u over a horizon of 1.
inline Problem tank(const Cost& cost) {
  return make(
      1, 1, 1, [](In x, In u, Real t, Out dxdt) { dxdt[0] = u[0]; }, cost);
}

// The mass comes to rest at the origin with the least integral of u^2. From rest at x and on N intervals, the first
// control is  -1.5 x N / (N + 1)  and the cost  1.5 x^2 N^2 / (N^2 - 1).
inline Problem docking() {
  Problem problem = mass([](In x, In u, Real t) { return square(u[0]); });
  problem.terminal_constraint(2, [](In x, Real t, Out c) { c = x; });
  return problem;
}

struct Optimum {
  double control;
  double value;
};

// For  x' = [A b] (x, u)  and the running cost |x|^2 + u^2, by Riccati's difference equation. The transition matrix and
// the cost of an interval come from those of a tiny step, by doubling.
inline Optimum held_optimum(const Eigen::MatrixXd& model, const Eigen::VectorXd& x, double h, int intervals) {
  constexpr int doublings = 40;
  const Eigen::Index n = x.size();
  const Eigen::MatrixXd identity = Eigen::MatrixXd::Identity(n + 1, n + 1);
  Eigen::MatrixXd change = Eigen::MatrixXd::Zero(n + 1, n + 1);
  change.topRows(n) = std::ldexp(h, -doublings) * model;
  Eigen::MatrixXd cost = std::ldexp(h, -doublings) * identity;
  const auto times = [](const Eigen::MatrixXd& a, const Eigen::MatrixXd& b) -> Eigen::MatrixXd {
    return a.lazyProduct(b);
  };
  const auto after = [&](const Eigen::MatrixXd& form) {
    return times((identity + change).transpose(), times(form, identity + change));
  };
  for (int k = 0; k < doublings; ++k) {
    cost += after(cost);
    change = 2 * change + times(change, change);
  }
  Eigen::MatrixXd to_go = 0 * identity;
  Eigen::MatrixXd gain;
  for (int k = 0; k < intervals; ++k) {
    to_go = cost + after(to_go);
    gain = to_go.row(n) / to_go(n, n);
    to_go -= times(to_go.col(n), gain);
  }
  return {-times(gain.leftCols(n), x)(0), times(x.transpose(), times(to_go.topLeftCorner(n, n), x))(0)};
}

inline costate::Move converged_step(costate::Mpc& mpc, const costate::Values& x, double t) {
  costate::Move move = mpc.step(x, t);
  INFO(move.reason);
  CHECK(move.converged);
  CHECK(move.stop == costate::Stop::converged);
  return move;
}

inline costate::Move first_move(const Problem& problem, const costate::Values& x,
                                const costate::MpcOptions& options = {}) {
  costate::Mpc mpc(problem, options);
  return converged_step(mpc, x, 0);
}

inline void check_says(const std::string& message, const std::string& part) {
  INFO(message);
  CHECK(message.find(part) != std::string::npos);
}

}  // namespace horizons
