// The model of a control problem at single points, with the derivatives that Pontryagin's principle needs.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <span>
#include <utility>

#include "costate/detail/control/control_model.hpp"
#include "costate/detail/control/extent.hpp"
#include "costate/detail/control/phase_times.hpp"

namespace costate::detail {

class Hamiltonian {
 public:
  struct Point {
    VectorXd x;
    VectorXd u;
    VectorXd w;
    VectorXd p;
    double t;
  };

  // H = w' f + L with its parts L (`cost`) and f (`rate`), the path constraints c, and their derivatives.
  struct Evaluation {
    double h;
    double cost;
    VectorXd rate;
    VectorXd c;
    VectorXd h_x;
    VectorXd h_u;
    double h_t;
    MatrixXd c_x;
    MatrixXd c_u;
    MatrixXd rate_u;
    VectorXd own_rates;  // the diagonal of f_x

    // How much each path constraint changes over these sizes of x and u.
    [[nodiscard]] VectorXd c_sizes(const VectorXd& x_size, const VectorXd& u_size) const {
      return (c_x.cwiseAbs().lazyProduct(x_size) + c_u.cwiseAbs().lazyProduct(u_size)).cwiseMax(least_divisor);
    }

    [[nodiscard]] VectorXd relative_c(const VectorXd& x_size, const VectorXd& u_size) const {
      return c.cwiseQuotient(c_sizes(x_size, u_size));
    }
  };

  explicit Hamiltonian(const ControlModel& problem)
      : problem_(problem),
        along_(with_jacobian(formula(problem)), problem.n + problem.controls + 1, problem.n + problem.parameters,
               problem.constants),
        plain_(formula(problem), problem.n + problem.controls + 1, problem.n + problem.parameters, problem.constants),
        curvature_(curvature_of(problem), problem.n + problem.controls + 1, problem.n + problem.parameters,
                   problem.constants),
        at_end_(with_jacobian(end_of(problem)), 2 * (problem.n + problem.controls) + 1, problem.parameters,
                problem.constants),
        tight_(tight_of(problem), problem.n + problem.controls + 1, problem.parameters, problem.constants,
               Backend::interpreter) {}

  [[nodiscard]] const ControlModel& problem() const { return problem_; }
  [[nodiscard]] const Bounds<double>& bounds() const { return bounds_; }

  // A variable that is zero but for its errors has no size of its own. A solver that finds one gives it a size here,
  // which all measures then respect. The other entries are 0.
  VariableSizes& resting_sizes() { return resting_sizes_; }

  void forget_resting_sizes() {
    resting_sizes_.x.setZero();
    resting_sizes_.u.setZero();
  }

  // Has the callables traced again, in case they have captured something that has changed since the last solve.
  void expire() {
    forget_resting_sizes();
    for (PointFunction* function : {&along_, &plain_, &curvature_, &at_end_, &tight_}) {
      function->expire();
    }
  }

  Evaluation operator()(const Point& at) {
    const Index n = problem_.n;
    const Index m = problem_.controls;
    const auto all = along_.linearize(stack(at.x, at.u, at.t), stack(at.w, at.p));
    const auto c = all.bottomRows(problem_.path_count);
    return {all(0, 0),
            all(1, 0),
            all.col(0).segment(2, n),
            c.col(0),
            all.row(0).segment(1, n),
            all.row(0).segment(1 + n, m),
            all(0, 1 + n + m),
            c.middleCols(1, n),
            c.middleCols(1 + n, m),
            all.block(2, 1 + n, n, m),
            all.block(2, 1, n, n).diagonal()};
  }

  // Returns H, L, f and c in one vector, with u in place of the control of the point. The result lasts until the next
  // call.
  const VectorXd& without_derivatives(const Point& at, const VectorXd& u) {
    place(at, u);
    return plain_(variables_, data_);
  }

  // Returns a number that differs between points at which the model takes other branches, and 0 if it has none.
  std::size_t branch_at(const Point& at) {
    place(at, at.u);
    return plain_.branch_at(variables_, data_);
  }

  // The control of the point, with each hidden entry as low as its constraints allow.
  VectorXd tight_control(const Point& at) {
    return problem_.tight_control ? tight_(stack(at.x, at.u, at.t), at.p) : at.u;
  }

  // The diagonal of H_uu.
  VectorXd curvature(const Point& at) {
    return curvature_(stack(at.x, at.u, at.t), stack(at.w, at.p)).reshaped(at.u.size(), at.u.size()).diagonal();
  }

  [[nodiscard]] VectorXd initial_state(const VectorXd& p) const {
    if (!problem_.initial) {
      return problem_.x0;
    }
    return PointFunction([&](const Reals& z, const Reals&) { return problem_.initial_state(z); }, p.size(), 0,
                         problem_.constants, Backend::interpreter)(p, {});
  }

  // Returns a row for the terminal cost and one for each terminal constraint. A row holds the value, and then the
  // derivatives in x, t and u at the end, and in x and u at the start of the next phase.
  MatrixXd at_junction(const Point& end, const Point& next) {
    return at_end_.linearize(stack(end.x, end.t, end.u, next.x, next.u), end.p);
  }

  // The same up to the derivative in t, for a caller that needs neither the control nor the next phase.
  MatrixXd at_end(const VectorXd& x, const VectorXd& p, double t) {
    const Point end{x, VectorXd::Zero(problem_.controls), {}, p, t};
    return at_junction(end, end).leftCols(problem_.n + 2);
  }

  // The terminal cost and constraints as a function of those variables.
  static Reals junction(const ControlModel& problem, Unstack& variables, const Reals& p) {
    Reals x = variables.take(problem.n);
    const Real t = variables.one();
    Arguments at = arguments_of(std::move(x), variables.take(problem.controls), p, t);
    at[next_state] = variables.take(problem.n);
    at[next_control] = variables.take(problem.controls);
    return join({problem.terminal_cost(at)}, problem.terminal_residuals(at));
  }

 private:
  void place(const Point& at, const VectorXd& u) {
    variables_ << at.x, u, at.t;
    data_ << at.w, at.p;
  }

  // H, L, f and c as a function of (x, u, t), with (w, p) as data.
  static PointFormula formula(const ControlModel& problem) {
    return [&problem](const Reals& z, const Reals& data) {
      Unstack point(z);
      Unstack given(data);
      Reals x = point.take(problem.n);
      Reals u = point.take(problem.controls);
      const Reals w = given.take(problem.n);
      const Arguments at = arguments_of(std::move(x), std::move(u), given.take(problem.parameters), point.one());
      const Reals rate = problem.rate(at);
      const Real cost = problem.running_cost(at);
      return join({inner(w, rate) + cost, cost}, rate, problem.path_residuals(at));
    };
  }

  static PointFormula curvature_of(const ControlModel& problem) {
    return [&problem](const Reals& z, const Reals& data) {
      const Reals u = slice(z, static_cast<std::size_t>(problem.n), static_cast<std::size_t>(problem.controls));
      return partials(partials({formula(problem)(z, data)[0]}, u), u);
    };
  }

  static PointFormula end_of(const ControlModel& problem) {
    return [&problem](const Reals& z, const Reals& p) {
      Unstack variables(z);
      return junction(problem, variables, p);
    };
  }

  static PointFormula tight_of(const ControlModel& problem) {
    return [&problem](const Reals& z, const Reals& p) {
      Unstack point(z);
      Reals x = point.take(problem.n);
      return problem.tight_control.run(arguments_of(std::move(x), point.take(problem.controls), p, z.back()));
    };
  }

  const ControlModel& problem_;
  PointFunction along_;
  PointFunction plain_;
  PointFunction curvature_;
  PointFunction at_end_;
  PointFunction tight_;
  Bounds<double> bounds_ = problem_.control_bounds();
  VariableSizes resting_sizes_{VectorXd::Zero(problem_.n), VectorXd::Zero(problem_.controls)};
  VectorXd variables_ = VectorXd(problem_.n + problem_.controls + 1);  // reused, because plain_ runs very often
  VectorXd data_ = VectorXd(problem_.n + problem_.parameters);
};

// The phases of a problem, in order. Most problems have one.
using Phases = std::span<Hamiltonian* const>;

}  // namespace costate::detail
