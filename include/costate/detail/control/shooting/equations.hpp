// The equations of indirect multiple shooting (Stoer and Bulirsch, Introduction to Numerical Analysis, section 7.3.5).
// The unknowns are y = (x, w) at the ends of some segments, the switch times, a free T, and the multipliers nu of the
// terminal constraints e. The equations make y continuous, H continuous at each switch, and
//
//   x(t0) = x0,    e = 0,    w(T) = Phi_x + nu' e_x,    H(T) + Phi_t + nu' e_t = 0 for a free T.
//
// The order of the arcs is given, and so is which terminal inequalities are active.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/control/hamiltonian.hpp"
#include "costate/detail/control/shooting/canonical_system.hpp"
#include "costate/detail/control/shooting/unknowns.hpp"

namespace costate::detail {

class ShootingEquations {
 public:
  // `fixed_end` is the final time if that is not free.
  ShootingEquations(const ControlModel& problem, Hamiltonian& hamiltonian, const ShootingUnknowns& unknowns,
                    double fixed_end, const Options& options)
      : problem_(problem),
        hamiltonian_(hamiltonian),
        unknowns_(unknowns),
        fixed_end_(fixed_end),
        n_(problem.n),
        terminal_(with_jacobian(terminal_conditions(problem)), 2 * n_ + 1 + problem.terminal_count(), 0,
                  problem.constants),
        system_(problem, unknowns.curvature, options) {}

  // The solution on each segment, from the last evaluation.
  [[nodiscard]] const std::vector<Gradient<>>& solutions() const { return solutions_; }

  // Returns a row for each equation, with its residual and then, if `with_jacobian`, its derivatives. Equation i
  // belongs to unknown i.
  MatrixXd evaluate(const VectorXd& z, bool with_jacobian) {
    MatrixXd all = MatrixXd::Zero(z.size(), z.size() + 1);
    auto residual = all.col(0);
    auto jacobian = all.rightCols(z.size());
    const auto fix = [&](Index i, double value) {
      residual[i] = z[i] - value;
      jacobian(i, i) = 1;
    };
    // Adds sign * H to a row. A free control minimises H, so its change adds nothing to the derivatives.
    const auto add_h = [&](Index row, double sign, std::size_t k, Index arc_end, const VectorXd& u) {
      const auto values = hamiltonian_(
          {z.segment(unknowns_.node(k), n_), u, z.segment(unknowns_.node(k) + n_, n_), {}, z[unknowns_.time(arc_end)]});
      residual[row] += sign * values.h;
      jacobian.row(row).segment(unknowns_.node(k), 2 * n_) += sign * stack(values.h_x, values.rate);
      jacobian(row, unknowns_.time(arc_end)) += sign * values.h_t;
    };
    const Index count = problem_.terminal_count();
    const auto terminal = terminal_.linearize(
        stack(z.segment(unknowns_.last_node(), 2 * n_), z[unknowns_.last_time()], z.tail(count)), {});
    const auto add_terminal = [&](Index row, Index condition) {
      residual[row] = terminal(condition, 0);
      jacobian.row(row).segment(unknowns_.last_node(), 2 * n_) = terminal.row(condition).segment(1, 2 * n_);
      jacobian.row(row).tail(count + 1) = terminal.row(condition).tail(count + 1);
    };
    const VectorXd x0 = hamiltonian_.initial_state({});
    for (Index i = 0; i < n_; ++i) {
      fix(i, x0[i]);
      add_terminal(n_ + i, i);
    }
    fix(unknowns_.time(0), problem_.start);
    if (unknowns_.free_end) {
      add_terminal(unknowns_.last_time(), n_);
    } else {
      fix(unknowns_.last_time(), fixed_end_);
    }
    for (Index k = 0; k < count; ++k) {
      if (unknowns_.active[k]) {
        add_terminal(unknowns_.nu() + k, n_ + 1 + k);
      } else {
        fix(unknowns_.nu() + k, 0);
      }
    }
    solutions_.clear();
    for (std::size_t k = 0; k < unknowns_.segments.size(); ++k) {
      const auto [arc, from, to, guess] = unknowns_.segments[k];
      const auto [first, last] = add_continuity(z, k, with_jacobian, all);
      if (from == 0 && arc > 0) {
        add_h(unknowns_.time(arc), 1, k, arc, first);
      }
      if (to == 1 && (arc + 1 < unknowns_.arcs || unknowns_.free_end)) {
        add_h(unknowns_.time(arc + 1), -1, k + 1, arc + 1, last);
      }
    }
    return all;
  }

 private:
  // A function of (x, w, T, nu) that gives   w - Phi_x - nu' e_x,  then  -(Phi_t + nu' e_t),  then e.
  static PointFormula terminal_conditions(const ControlModel& problem) {
    return [&problem](const Reals& z, const Reals&) {
      Unstack parts(z);
      const Reals x = parts.take(problem.n);
      Reals conditions = join(parts.take(problem.n), Reals(1));
      const Real t = parts.one();
      const Arguments at = arguments_of(x, {}, {}, t);
      const Reals ends = problem.terminal_residuals(at);
      const Reals slopes =
          partials({problem.terminal_cost(at) + inner(ends, parts.take(problem.terminal_count()))}, join(x, Reals{t}));
      for (std::size_t i = 0; i < slopes.size(); ++i) {
        conditions[i] -= slopes[i];
      }
      return join(std::move(conditions), ends);
    };
  }

  // Integrates segment k, and writes the equations that join its end to the start of the next. Returns the controls at
  // both of its ends.
  std::pair<VectorXd, VectorXd> add_continuity(const VectorXd& z, std::size_t k, bool with_jacobian, MatrixXd& all) {
    const auto& [arc, from, to, guess] = unknowns_.segments[k];
    const double begin = unknowns_.time_at(z, arc, from);
    const double end = unknowns_.time_at(z, arc, to);
    if (!(begin < end)) {
      fail(ErrorKind::no_convergence, "an arc has lost its length at t = ", begin);
    }
    const Index size = 2 * n_;
    const Gradient<>& solution = solutions_.emplace_back(
        system_.run(z.segment(unknowns_.node(k), size), begin, end, unknowns_.held[arc], guess, with_jacobian));
    const VectorXd last = solution.state(end);
    auto rows = all.middleRows(unknowns_.node(k + 1), size);
    rows.col(0) = last.head(size) - z.segment(unknowns_.node(k + 1), size);
    if (with_jacobian) {
      const MatrixXd by_start = solution.sensitivity(end).topRows(size);
      const auto values = hamiltonian_({last.head(n_), last.tail(guess.size()), last.segment(n_, n_), {}, end});
      const VectorXd by_end = stack(values.rate, -values.h_x);
      rows.middleCols(1 + unknowns_.node(k), size) = by_start.leftCols(size);
      rows.middleCols(1 + unknowns_.node(k + 1), size).diagonal().setConstant(-1);
      rows.col(1 + unknowns_.time(arc)) = (1 - from) * by_start.col(size) + (1 - to) * by_end;
      rows.col(2 + unknowns_.time(arc)) = from * by_start.col(size) + to * by_end;
    }
    return {solution.state(begin).tail(guess.size()), last.tail(guess.size())};
  }

  const ControlModel& problem_;
  Hamiltonian& hamiltonian_;
  const ShootingUnknowns& unknowns_;
  double fixed_end_;
  Index n_;
  PointFunction terminal_;
  CanonicalSystem system_;
  std::vector<Gradient<>> solutions_;
};

}  // namespace costate::detail
