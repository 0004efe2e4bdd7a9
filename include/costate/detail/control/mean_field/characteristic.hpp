// The states and the costates of a cloud under one control, with the mean cost and its gradient.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/control/mean_field/crossing.hpp"

namespace costate::detail::cloud {

struct Characteristic {
  const Particles* particles;
  double start;
  double span;  // from the start to the final time
  PolynomialControl control;
  std::vector<MatrixXd> states{};  // at each knot, and at the end
  std::vector<MatrixXd> costates{};
  VectorXd costs{};  // of each particle
  double value = 0;
  VectorXd gradient{};  // in all coefficients, and then in the times of the knots and of the end
  double effort = 0;    // the integral of |L|
  double size = 0;      // of the part of the cost that the control can change: the integral of |L| + |w|' |f|

  [[nodiscard]] const MatrixXd& x(Index k) const { return states[static_cast<std::size_t>(k)]; }
  [[nodiscard]] const MatrixXd& w(Index k) const { return costates[static_cast<std::size_t>(k)]; }
  [[nodiscard]] double time(double share) const { return start + share * span; }
  [[nodiscard]] Leg leg(Index k) const {
    return {control[k].coefficients, time(control.knot(k)), span * control.length(k)};
  }

  // The derivative of the cost in its initial time, with the cloud, the coefficients and the other knots held. At an
  // optimum their changes have no effect to first order, so this is dV/dt.
  [[nodiscard]] double time_derivative() const { return gradient[control.coefficient_count()]; }
};

// Follows clouds under controls.
class Flow {
 public:
  // The problem must outlive this object.
  Flow(const ControlModel& problem, const Options& options)
      : problem_(problem),
        crossing_(problem, options),
        terminal_(with_jacobian(terminal_formula(problem)), problem.n, problem.parameters, problem.constants,
                  options.backend) {}

  Crossing& crossing() { return crossing_; }
  void expire() { terminal_.expire(); }

  // Phi, followed by its gradient. The result lasts until the next call.
  const VectorXd& terminal(const VectorXd& x, const VectorXd& label) { return terminal_(x, label); }

  Characteristic follow(const Particles& particles, double t, PolynomialControl control) {
    Characteristic path{&particles, t, problem_.end - t, std::move(control)};
    const Index intervals = path.control.intervals();
    path.states.push_back(particles.states);
    path.costs.setZero(particles.size());
    for (Index k = 0; k < intervals; ++k) {
      const VectorXd before = path.costs;
      path.states.push_back(crossing_.forward(path.leg(k), particles, path.x(k), path.costs));
      path.effort += particles.weights.dot((path.costs - before).cwiseAbs());
    }
    path.size = path.effort;
    path.costates.resize(path.states.size());
    add_terminal_costs(path);
    path.value = particles.weights.dot(path.costs);
    path.gradient.setZero(path.control.coefficient_count() + intervals + 1);
    for (Index k = intervals; k-- > 0;) {
      step_back(path, k);
    }
    return path;
  }

 private:
  static PointFormula terminal_formula(const ControlModel& problem) {
    return [&problem](const Reals& x, const Reals& label) {
      return Reals{problem.terminal_cost(arguments_of(x, {}, label, problem.end))};
    };
  }

  void add_terminal_costs(Characteristic& path) {
    MatrixXd& w = path.costates.back();
    w.resize(problem_.n, path.costs.size());
    VectorXd x;
    VectorXd label;
    for (Index i = 0; i < w.cols(); ++i) {
      x = path.states.back().col(i);
      label = path.particles->labels.col(i);
      const VectorXd& cost = terminal_(x, label);
      if (!cost.allFinite()) {
        throw MemberError(ErrorKind::not_finite,
                          text("terminal_cost or its gradient is not finite where particle ", i,
                               " ends; give a guess or bounds under which it ends elsewhere"),
                          static_cast<std::size_t>(i));
      }
      path.costs[i] += cost[0];
      w.col(i) = cost.tail(problem_.n);
    }
  }

  void step_back(Characteristic& path, Index k) {
    const Crossing::Places& places = crossing_.places();
    const Leg leg = path.leg(k);
    VectorXd mean;
    path.costates[static_cast<std::size_t>(k)] =
        crossing_.backward(leg, *path.particles, path.x(k), path.w(k + 1), mean);
    const Index count = leg.coefficients.size();
    path.gradient.segment(k * count, count) = mean.segment(places.coefficients, count);
    const Index knot = path.control.coefficient_count() + k;
    path.gradient[knot] += mean[places.start] - mean[places.length];
    path.gradient[knot + 1] += mean[places.length];
    for (Index i = 0; i < path.costs.size(); ++i) {
      path.size += path.particles->weights[i] *
                   path.w(k + 1).col(i).cwiseProduct(path.x(k + 1).col(i) - path.x(k).col(i)).cwiseAbs().sum();
    }
    // Close to the final time the motion is lost in the rounding of the states, but the integral of H is not.
    path.size = std::max(path.size, std::abs(mean[places.length]) * leg.length);
  }

  const ControlModel& problem_;
  Crossing crossing_;
  PointFunction terminal_;
};

}  // namespace costate::detail::cloud
