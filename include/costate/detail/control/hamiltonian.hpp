// The model of a control problem at single points, with the derivatives that Pontryagin's principle needs.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <utility>

#include "costate/detail/control/control_definition.hpp"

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

  // H = w' f + L, and the path constraints c.
  struct Values {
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

    // Each path constraint, relative to how much it changes over these sizes of x and u.
    [[nodiscard]] VectorXd relative_c(const VectorXd& x_size, const VectorXd& u_size) const {
      return c.cwiseQuotient((c_x.cwiseAbs() * x_size + c_u.cwiseAbs() * u_size).cwiseMax(1e-300));
    }
  };

  explicit Hamiltonian(const ControlDefinition& problem)
      : problem_(problem),
        along_(with_jacobian(formula(problem)), problem.n + problem.controls + 1, problem.n + problem.parameters),
        plain_(formula(problem), problem.n + problem.controls + 1, problem.n + problem.parameters),
        curvature_(curvature_of(problem), problem.n + problem.controls + 1, problem.n + problem.parameters),
        at_end_(with_jacobian(end_of(problem)), problem.n + 1, problem.parameters) {}

  void expire() {
    for (PointFunction* function : {&along_, &plain_, &curvature_, &at_end_}) {
      function->expire();
    }
  }

  Values operator()(const Point& at) {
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
            all.block(2, 1 + n, n, m)};
  }

  // H, L, f and c in one vector, with the control u in place of that of the point. It lasts until the next call.
  const VectorXd& without_derivatives(const Point& at, const VectorXd& u) {
    variables_ << at.x, u, at.t;
    data_ << at.w, at.p;
    return plain_(variables_, data_);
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
                         Backend::interpreter)(p, {});
  }

  // A row for the terminal cost and one for each terminal constraint: the value, and the derivatives in x and t.
  MatrixXd at_end(const VectorXd& x, const VectorXd& p, double t) { return at_end_.linearize(stack(x, t), p); }

 private:
  static PointFormula formula(const ControlDefinition& problem) {
    return [&problem](const Reals& z, const Reals& data) {
      Unstack point(z);
      Unstack given(data);
      Reals x = point.take(problem.n);
      Reals u = point.take(problem.controls);
      const Reals w = given.take(problem.n);
      const Arguments at = arguments_of(std::move(x), std::move(u), given.take(problem.parameters), point.one());
      const Reals rate = problem.rate(at);
      const Real cost = problem.running_cost(at);
      return join({inner(w, rate) + cost, cost}, rate, problem.paths(at));
    };
  }

  static PointFormula curvature_of(const ControlDefinition& problem) {
    return [&problem](const Reals& z, const Reals& data) {
      const Reals u = slice(z, static_cast<std::size_t>(problem.n), static_cast<std::size_t>(problem.controls));
      return partials(partials({formula(problem)(z, data)[0]}, u), u);
    };
  }

  static PointFormula end_of(const ControlDefinition& problem) {
    return [&problem](const Reals& z, const Reals& p) {
      const Arguments at = arguments_of(Unstack(z).take(problem.n), {}, p, z.back());
      return join({problem.terminal_cost(at)}, problem.ends(at));
    };
  }

  const ControlDefinition& problem_;
  PointFunction along_;
  PointFunction plain_;
  PointFunction curvature_;
  PointFunction at_end_;
  VectorXd variables_ = VectorXd(problem_.n + problem_.controls + 1);  // kept, as plain_ is called very often
  VectorXd data_ = VectorXd(problem_.n + problem_.parameters);
};

}  // namespace costate::detail
