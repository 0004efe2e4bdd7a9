// The calculus of variations as the control problem x' = u. There H = w' v + L is least where L_v = -w, so the momentum
// is -w, and the Hamiltonian of mechanics, v' L_v - L, is -H.
#pragma once

#include <Eigen/Core>
#include <concepts>
#include <functional>
#include <memory>
#include <utility>

#include "costate/detail/control/direct/control_solver.hpp"

namespace costate {

// `control` is the velocity.
struct Extremal : ControlSolution {
  Curve momentum{};
  std::function<double(double)> hamiltonian{};  // conserved unless L depends on t; for one thread at a time
};

struct EndPoint {
  double t;
  Values x;
};

// The path between two points with the least integral of L(x, v) or L(x, v, t), near the straight line.
template <int N = Eigen::Dynamic, ModelPart Lagrangian>
Extremal extremal(Lagrangian lagrangian, const EndPoint& from, const EndPoint& to, const ControlOptions& options = {}) {
  using In = const Vector<N>&;
  detail::require_size(to.x, from.x.size(), "the last point");
  detail::require_finite(to.x, "the last point");
  const Eigen::VectorXd first = detail::to_eigen(from.x.begin(), from.x.size());
  const Eigen::VectorXd last = detail::to_eigen(to.x.begin(), to.x.size());
  ControlProblem<N, N> problem(first.size(), first.size());
  problem.dynamics([](In, In v, Real, Vector<N>& dxdt) { dxdt = v; });
  problem.initial_state(first);
  problem.span(from.t, to.t);
  problem.running_cost([lagrangian = std::move(lagrangian)](In x, In v, Real t) -> Real {
    if constexpr (std::invocable<const Lagrangian&, In, In>) {
      return lagrangian(x, v);
    } else {
      static_assert(std::invocable<const Lagrangian&, In, In, Real>,
                    "costate: a Lagrangian takes (const auto& x, const auto& v) and perhaps auto t");
      return lagrangian(x, v, t);
    }
  });
  problem.terminal_constraint(first.size(), [last](In x, Real, Vector<>& c) { c = x - last; });
  problem.guess([velocity = Eigen::VectorXd((last - first) / (to.t - from.t))](double) { return velocity; });

  Extremal result{optimal_control(problem, options)};
  result.momentum = [costate = result.costate](double t) -> Eigen::VectorXd { return -costate(t); };
  const auto definition = std::make_shared<const detail::ControlDefinition>(detail::Access::inside(problem));
  result.hamiltonian = [definition, model = std::make_shared<detail::Hamiltonian>(*definition),
                        path = Candidate(result)](double t) {
    return -(*model)({path.state(t), path.control(t), path.costate(t), {}, t}).h;
  };
  return result;
}

}  // namespace costate
