// Indirect multiple shooting (Stoer and Bulirsch, Introduction to Numerical Analysis, section 7.3.5). The unknowns are
// y = (x, w) at the ends of some segments, the switch times, a free T, and the multipliers nu of the terminal
// constraints e. Newton's method makes y continuous, H continuous at each switch, and
//
//   x(t0) = x0,    e = 0,    w(T) = Phi_x + nu' e_x,    H(T) + Phi_t + nu' e_t = 0 for a free T.
//
// The guess fixes the order of the bang arcs, and which terminal inequalities are active.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "costate/control/grid_solver.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/control/canonical_system.hpp"
#include "costate/detail/control/extent.hpp"
#include "costate/detail/control/nearest_solution.hpp"
#include "costate/detail/control/pontryagin.hpp"
#include "costate/detail/control/violations.hpp"

namespace costate {
namespace detail {

inline void fill_in_guess(const ControlDefinition& problem, const Options& options, Candidate& guess) {
  problem.require_complete();
  guess.final_time = std::isnan(guess.final_time) || !problem.has_free_end() ? problem.end : guess.final_time;
  require_rising_times(problem, guess);
  guess.control = guess.control ? guess.control : [&problem](double t) { return problem.first_control(t); };
  if (!guess.state || !guess.costate) {
    const ControlGradient simulated =
        GridSolver(problem, options)
            .gradient(sample_control(problem, guess.control, guess.final_time, 100), {.final_time = guess.final_time});
    guess.state = guess.state ? guess.state : simulated.state;
    guess.costate = guess.costate ? guess.costate : simulated.costate;
  }
}

class Shooting {
 public:
  Shooting(const ControlDefinition& problem, Hamiltonian& hamiltonian, const Candidate& guess, const Options& options)
      : problem_(problem),
        hamiltonian_(hamiltonian),
        guess_(guess),
        options_(options),
        n_(problem.n),
        arcs_(std::ssize(guess.switch_times) + 1),
        terminal_(with_jacobian(terminal_conditions(problem)), 2 * n_ + 1 + problem.terminal_count(), 0) {}

  ControlSolution run() && {
    result_.method = "indirect shooting";
    if (const std::string obstacle = read_guess(); !obstacle.empty()) {
      result_.end_with(Stop::stalled, "shooting cannot handle " + obstacle + "; use optimal_control");
      return std::move(result_);
    }
    system_.emplace(problem_, curvature_, options_);
    if (std::string failure; !succeeds([&] { iterate(); }, &failure)) {
      result_.end_with(Stop::blocked,
                       "the equations of the extremal cannot be solved from this guess (" + failure + ")");
    }
    return std::move(result_);
  }

 private:
  static constexpr double slack = 100;  // the residual may be this many times the tolerance of the integrator

  struct Segment {
    Index arc;
    double from;  // as fractions of the arc
    double to;
    VectorXd u;  // a guess at its start
  };

  // The unknowns: y at each node, the times that bound the arcs, and nu. Those that are given get an equation of their
  // own.
  [[nodiscard]] Index node(std::size_t k) const { return 2 * n_ * static_cast<Index>(k); }
  [[nodiscard]] Index time(Index k) const { return node(segments_.size() + 1) + k; }
  [[nodiscard]] Index nu() const { return time(arcs_ + 1); }

  [[nodiscard]] double time_at(const VectorXd& z, Index arc, double fraction) const {
    return (1 - fraction) * z[time(arc)] + fraction * z[time(arc + 1)];
  }

  // Of (x, w, T, nu):  w - Phi_x - nu' e_x,  then  -(Phi_t + nu' e_t),  then e.
  static PointFormula terminal_conditions(const ControlDefinition& problem) {
    return [&problem](const Reals& z, const Reals&) {
      Unstack parts(z);
      const Reals x = parts.take(problem.n);
      Reals conditions = join(parts.take(problem.n), Reals(1));
      const Real t = parts.one();
      const Arguments at = arguments_of(x, {}, {}, t);
      const Reals ends = problem.ends(at);
      const Reals slopes =
          partials({problem.terminal_cost(at) + inner(ends, parts.take(problem.terminal_count()))}, join(x, Reals{t}));
      for (std::size_t i = 0; i < slopes.size(); ++i) {
        conditions[i] -= slopes[i];
      }
      return join(std::move(conditions), ends);
    };
  }

  [[nodiscard]] Hamiltonian::Point guess_at(double t) const {
    return {guess_.state(t), guess_.control(t), guess_.costate(t), {}, t};
  }

  // Returns what stands in the way, if anything.
  std::string read_guess() {
    if (problem_.parameters > 0) {
      return "design parameters";
    }
    VectorXd times =
        stack(problem_.start, to_eigen(guess_.switch_times.data(), guess_.switch_times.size()), guess_.final_time);
    const double length = guess_.final_time - problem_.start;
    curvature_.setZero(problem_.controls);
    for (Index arc = 0; arc < arcs_; ++arc) {
      if (!read_arc(times[arc], times[arc + 1])) {
        return "a singular arc or an active path constraint";
      }
      const auto count = static_cast<int>(std::ceil(12 * (times[arc + 1] - times[arc]) / length));
      for (int k = 0; k < count; ++k) {
        segments_.push_back({arc, 1.0 * k / count, (k + 1.0) / count, {}});
      }
    }
    curvature_ = (curvature_.array() > 0).select(curvature_, 1);
    z_.setZero(nu() + problem_.terminal_count());
    z_.segment(time(0), arcs_ + 1) = times;
    Extent states(n_);
    Extent costates(n_);
    for (std::size_t k = 0; k <= segments_.size(); ++k) {
      const Hamiltonian::Point at =
          guess_at(k < segments_.size() ? time_at(z_, segments_[k].arc, segments_[k].from) : guess_.final_time);
      z_.segment(node(k), 2 * n_) = stack(at.x, at.w);
      states.add(at.x);
      costates.add(at.w);
      if (k < segments_.size()) {
        segments_[k].u = at.u;
      }
    }
    const auto sizes = [](const Extent& extent, double finest) {
      const double largest = extent.magnitudes().maxCoeff();
      return extent.sizes(finest, 1e-8, largest > 0 ? largest : 1);
    };
    const VectorXd size = stack(sizes(states, 1 / slack), sizes(costates, 1));
    scale_ = stack(size.replicate(std::ssize(segments_) + 1, 1), VectorXd::Constant(arcs_ + 1, length), read_end(size));
    return "";
  }

  // A control at one bound throughout is held there if H is not convex in it.
  bool read_arc(double from, double to) {
    const Bounds<double> bounds = problem_.control_bounds();
    const VectorXd middle = guess_.control((from + to) / 2);
    const VectorXd nearest = (middle.array() - bounds.lower.array() < bounds.upper.array() - middle.array())
                                 .select(bounds.lower, bounds.upper);
    Eigen::ArrayX<bool> convex = Eigen::ArrayX<bool>::Constant(middle.size(), true);
    Eigen::ArrayX<bool> saturated = nearest.array().isFinite();
    for (int k = 1; k < 20; ++k) {
      const Hamiltonian::Point at = guess_at(from + (to - from) * k / 20);
      const VectorXd curvature = hamiltonian_.curvature(at);
      convex = convex && curvature.array() > 0;
      saturated = saturated && (at.u - nearest).array().abs() <=
                                   1e-3 * (bounds.upper - bounds.lower).array().min(1 + nearest.array().abs());
      curvature_ = curvature_.cwiseMax(curvature);
    }
    held_.emplace_back(convex.select(VectorXd::Constant(middle.size(), not_a_number), nearest));
    return (convex || saturated).all();
  }

  // Finds the active terminal constraints and a guess for nu, and returns the size of each.
  VectorXd read_end(const VectorXd& size) {
    const Hamiltonian::Point at = guess_at(guess_.final_time);
    const double length = guess_.final_time - problem_.start;
    const MatrixXd end = hamiltonian_.at_end(at.x, {}, at.t);
    const VectorXd scale = stack(size.head(n_), length);
    MatrixXd normals = (end.bottomRightCorner(problem_.terminal_count(), n_ + 1) * scale.asDiagonal()).transpose();
    const VectorXd reach = normals.cwiseAbs().colwise().sum().cwiseMax(1e-300);
    for (Index k = 0; k < reach.size(); ++k) {
      active_.push_back(problem_.is_equality[static_cast<std::size_t>(k)] || end(k + 1, 0) >= -1e-5 * reach[k]);
      normals.col(k) *= active_.back() ? 1 : 0;
    }
    free_end_ = at.t > problem_.earliest_end + 1e-6 * length && at.t < problem_.latest_end - 1e-6 * length;
    if (reach.size() > 0) {
      const Index rows = free_end_ ? n_ + 1 : n_;
      const VectorXd mismatch =
          (stack(at.w, -hamiltonian_(at).h) - end.row(0).tail(n_ + 1).transpose()).cwiseProduct(scale);
      z_.tail(reach.size()) = nearest_solution(normals.topRows(rows), mismatch.head(rows));
    }
    return size.head(n_).cwiseProduct(size.tail(n_)).maxCoeff() * reach.cwiseInverse();
  }

  // A row for each equation: its residual, and its derivatives if `with_jacobian`. Equation i belongs to unknown i.
  MatrixXd equations(const VectorXd& z, bool with_jacobian) {
    MatrixXd all = MatrixXd::Zero(z.size(), z.size() + 1);
    auto residual = all.col(0);
    auto jacobian = all.rightCols(z.size());
    const auto fix = [&](Index i, double value) {
      residual[i] = z[i] - value;
      jacobian(i, i) = 1;
    };
    // Adds sign * H, whose dependence on a free control vanishes where that minimises it.
    const auto add_h = [&](Index row, double sign, std::size_t k, Index arc_end, const VectorXd& u) {
      const auto values = hamiltonian_({z.segment(node(k), n_), u, z.segment(node(k) + n_, n_), {}, z[time(arc_end)]});
      residual[row] += sign * values.h;
      jacobian.row(row).segment(node(k), 2 * n_) += sign * stack(values.h_x, values.rate);
      jacobian(row, time(arc_end)) += sign * values.h_t;
    };
    const Index count = problem_.terminal_count();
    const auto terminal =
        terminal_.linearize(stack(z.segment(node(segments_.size()), 2 * n_), z[time(arcs_)], z.tail(count)), {});
    const auto add_terminal = [&](Index row, Index condition) {
      residual[row] = terminal(condition, 0);
      jacobian.row(row).segment(node(segments_.size()), 2 * n_) = terminal.row(condition).segment(1, 2 * n_);
      jacobian.row(row).tail(count + 1) = terminal.row(condition).tail(count + 1);
    };
    const VectorXd x0 = hamiltonian_.initial_state({});
    for (Index i = 0; i < n_; ++i) {
      fix(i, x0[i]);
      add_terminal(n_ + i, i);
    }
    fix(time(0), problem_.start);
    free_end_ ? add_terminal(time(arcs_), n_)
              : fix(time(arcs_), std::clamp(guess_.final_time, problem_.earliest_end, problem_.latest_end));
    for (Index k = 0; k < count; ++k) {
      active_[static_cast<std::size_t>(k)] ? add_terminal(nu() + k, n_ + 1 + k) : fix(nu() + k, 0);
    }
    pieces_.clear();
    for (std::size_t k = 0; k < segments_.size(); ++k) {
      const auto [arc, from, to, guess] = segments_[k];
      const auto [first, last] = add_continuity(z, k, with_jacobian, all);
      if (from == 0 && arc > 0) {
        add_h(time(arc), 1, k, arc, first);
      }
      if (to == 1 && (arc + 1 < arcs_ || free_end_)) {
        add_h(time(arc + 1), -1, k + 1, arc + 1, last);
      }
    }
    return all;
  }

  // Returns the controls at both ends of the segment.
  std::pair<VectorXd, VectorXd> add_continuity(const VectorXd& z, std::size_t k, bool with_jacobian, MatrixXd& all) {
    const auto& [arc, from, to, guess] = segments_[k];
    const double begin = time_at(z, arc, from);
    const double end = time_at(z, arc, to);
    if (!(begin < end)) {
      fail(ErrorKind::no_convergence, "an arc has lost its length at t = ", begin);
    }
    const Index size = 2 * n_;
    const Gradient<>& piece =
        pieces_.emplace_back(system_->run(z.segment(node(k), size), begin, end, held_[arc], guess, with_jacobian));
    const VectorXd last = piece.state(end);
    auto rows = all.middleRows(node(k + 1), size);
    rows.col(0) = last.head(size) - z.segment(node(k + 1), size);
    if (with_jacobian) {
      const MatrixXd by_start = piece.sensitivity(end).topRows(size);
      const auto values = hamiltonian_({last.head(n_), last.tail(guess.size()), last.segment(n_, n_), {}, end});
      const VectorXd by_end = stack(values.rate, -values.h_x);
      rows.middleCols(1 + node(k), size) = by_start.leftCols(size);
      rows.middleCols(1 + node(k + 1), size).diagonal().setConstant(-1);
      rows.col(1 + time(arc)) = (1 - from) * by_start.col(size) + (1 - to) * by_end;
      rows.col(2 + time(arc)) = from * by_start.col(size) + to * by_end;
    }
    return {piece.state(begin).tail(guess.size()), last.tail(guess.size())};
  }

  // Damped Newton, with each unknown in its own size and each equation scaled to a largest derivative of 1.
  void iterate() {
    const double goal = slack * effective_rtol<double>(options_);
    double error = infinity;
    for (bool moved = true; moved && result_.iterations < 40; ++result_.iterations) {
      const MatrixXd all = equations(z_, true);
      const MatrixXd jacobian = all.rightCols(z_.size()) * scale_.asDiagonal();
      const VectorXd weights = jacobian.cwiseAbs().rowwise().maxCoeff().cwiseMax(1e-300).cwiseInverse();
      const VectorXd residual = weights.cwiseProduct(all.col(0));
      const VectorXd step = scale_.cwiseProduct(nearest_solution(weights.asDiagonal() * jacobian, residual));
      error = residual.norm();
      moved = false;
      for (double damping = 1; !moved && damping > (error <= goal ? 0.9 : 1e-4); damping /= 3) {
        succeeds([&] {
          moved = weights.cwiseProduct(equations(z_ - damping * step, false).col(0)).norm() < (1 - damping / 4) * error;
        });
        z_ -= moved ? damping * step : 0 * step;
      }
      moved = moved && error > goal;
    }
    collect();
    // An inequality that the guess left inactive has no equation, and the check forgives more than the integrator.
    const Violation violation = largest_violation(problem_, hamiltonian_, result_, scale_.head(n_));
    result_.constraint_error = violation.absolute;
    if (error > goal) {
      result_.end_with(Stop::stalled,
                       "Newton's method found no extremal near this guess; give a closer one, or use optimal_control");
    } else if (result_.pontryagin.leap > pontryagin_tolerance) {
      result_.end_with(Stop::stalled,
                       "this extremal makes H stationary, but a distant control makes it lower; use optimal_control");
    } else if (!result_.pontryagin.passed || violation.relative > 10 * goal || !has_signs_of_minimum()) {
      result_.end_with(
          Stop::stalled,
          "this extremal has the wrong order of arcs or the wrong active constraints; use optimal_control");
    } else {
      result_.end_with(Stop::converged, "the boundary conditions of the extremal hold");
    }
  }

  [[nodiscard]] bool has_signs_of_minimum() const {
    bool right = result_.final_time >= problem_.earliest_end - 1e-9 * scale_[time(0)] &&
                 result_.final_time <= problem_.latest_end + 1e-9 * scale_[time(0)];
    for (Index k = 0; k < problem_.terminal_count(); ++k) {
      right = right && (problem_.is_equality[static_cast<std::size_t>(k)] || z_[nu() + k] >= -1e-8 * scale_[nu() + k]);
    }
    return right;
  }

  void collect() {
    z_[time(0)] = problem_.start;
    z_[time(arcs_)] =
        free_end_ ? z_[time(arcs_)] : std::clamp(guess_.final_time, problem_.earliest_end, problem_.latest_end);
    equations(z_, false);
    std::vector<double> starts;
    result_.value = 0;
    for (std::size_t k = 0; k < segments_.size(); ++k) {
      starts.push_back(time_at(z_, segments_[k].arc, segments_[k].from));
      result_.value += pieces_[k].value;
    }
    const auto part = [starts, pieces = std::make_shared<const std::vector<Gradient<>>>(pieces_)](
                          Index first, Index count) -> Curve {
      return [=](double t) -> VectorXd {
        return (*pieces)[std::upper_bound(starts.begin() + 1, starts.end(), t) - starts.begin() - 1].state(t).segment(
            first, count);
      };
    };
    result_.state = part(0, n_);
    result_.costate = part(n_, n_);
    result_.control = [all = part(2 * n_, problem_.controls), bounds = problem_.control_bounds()](double t) {
      return bounds.project(all(t));
    };
    result_.final_time = z_[time(arcs_)];
    result_.switch_times.assign(z_.data() + time(1), z_.data() + time(arcs_));
    result_.multipliers = z_.tail(problem_.terminal_count());
    result_.value += hamiltonian_.at_end(result_.state(result_.final_time), {}, result_.final_time)(0, 0);
    result_.pontryagin = PontryaginCheck(problem_, hamiltonian_, result_).run(pontryagin_tolerance);
  }

  const ControlDefinition& problem_;
  Hamiltonian& hamiltonian_;
  const Candidate& guess_;
  const Options& options_;
  Index n_;
  Index arcs_;
  PointFunction terminal_;
  std::optional<CanonicalSystem> system_;
  std::vector<Segment> segments_;
  std::vector<VectorXd> held_;  // for each arc
  VectorXd curvature_;
  std::vector<bool> active_;
  bool free_end_ = false;
  VectorXd z_;
  VectorXd scale_;
  std::vector<Gradient<>> pieces_;  // of the last evaluation
  ControlSolution result_;
};

}  // namespace detail

// Solves Pontryagin's boundary value problem from a guess. What the guess leaves out is filled in: the problem's own
// guess for the control and the final time, and the state and the costate that follow from them.
template <int N, int U, int M>
ControlSolution indirect_shooting(const ControlProblem<N, U, M>& problem, Candidate guess = {},
                                  const Options& options = {}) {
  const detail::MaskedTraps traps;
  const detail::ControlDefinition& definition = detail::Access::inside(problem);
  detail::fill_in_guess(definition, options, guess);
  detail::Hamiltonian hamiltonian(definition);
  return detail::Shooting(definition, hamiltonian, guess, options).run();
}

}  // namespace costate
