// Where a collocated solution is inaccurate, interval by interval (Betts, Practical Methods for Optimal Control and
// Estimation Using Nonlinear Programming, section 4.7). The defect r = h f - X' is zero at the Radau points. Between
// them it is sampled densely, with the control kept within its bounds, and integrated. That gives the error of the
// state, and with the costate that of the cost.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "costate/detail/control/direct/mesh/collocated.hpp"
#include "costate/detail/control/violations.hpp"

namespace costate::detail {

// All of these are relative.
struct IntervalError {
  double state = 0;               // the largest within the interval
  double drift = 0;               // what is left of that at its end
  double cost = 0;                // of the quadrature, and what the drift and an unresolved control cost
  double path = 0;                // the violation between the nodes
  double size = 0;                // the worst of these, where the drift and the cost count as their share of the sum
  double motion = 0;              // how far the state moves
  double place = 0.5;             // the share of the interval at which it is worst
  bool meets_wall = false;        // whether the state reaches or leaves a constraint on itself alone there
  Eigen::ArrayXXd slacks{};       // for each limit and each Radau point
  Eigen::ArrayXX<bool> active{};  // likewise
  Eigen::ArrayXd curvature{};     // of H in each control, times the span and the square of the control's size
};

class MeshErrors {
 public:
  MeshErrors(Phases phases, const Collocated& solution, VariableSizes sizes, double tolerance)
      : phases_(phases), solution_(solution), sizes_(std::move(sizes)), tolerance_(tolerance) {
    const std::vector<double> lengths = lengths_of_phases(solution.mesh);
    for (std::size_t k = 0; k < solution.mesh.size(); ++k) {
      const std::size_t phase = solution.mesh[k].phase;
      intervals_.push_back(measure(k, phases.size() > 1 && phases[phase]->problem().has_vanished(lengths[phase])));
    }
    for (double IntervalError::*const part : {&IntervalError::drift, &IntervalError::cost}) {
      double sum = 0;
      double most = least_divisor;
      for (const IntervalError& error : intervals_) {
        sum += error.*part;
        most = std::max(most, error.*part);
      }
      for (IntervalError& error : intervals_) {
        error.size = std::max({error.size, error.state, error.path, std::isfinite(sum) ? error.*part / most * sum : 0});
        largest_ = std::max(largest_, error.size);
      }
    }
  }

  [[nodiscard]] const IntervalError& operator[](std::size_t k) const { return intervals_[k]; }
  [[nodiscard]] const VariableSizes& sizes() const { return sizes_; }
  [[nodiscard]] double largest() const { return largest_; }

  // The largest violation of a path constraint, in its own units.
  [[nodiscard]] double violation() const { return violation_; }

 private:
  // The defect is sampled with a rule that has this many more points than the interval.
  static constexpr Index further_points = 3;
  // A limit counts as active within this relative distance, since an interior-point method stays slightly inside.
  static constexpr double active_margin = 1e-4;
  // Where H is linear in a control, its errors still cost something through the state. They count with this curvature.
  static constexpr double least_curvature = 1e-2;

  // Within an interval the polynomial of a state is less accurate than at its ends, but that error does not spread. It
  // may be this many times the tolerance, unless a constraint is active.
  static constexpr double inner_allowance = 10;

  // A node with less slack than the first touches its constraint. Pontryagin's check lets the costate jump within twice
  // the second.
  static constexpr double touching_slack = 1e-7;
  static constexpr double widest_ringing = 5e-4;

  // What the Radau points of an interval tell.
  struct AtNodes {
    double cost = 0;
    VectorXd c_sizes;
    VectorXd x_sizes;  // enlarged for a stiff state, which forgets its defect within the interval
  };

  IntervalError measure(std::size_t k, bool has_vanished) {
    IntervalError error;
    const AtNodes nodes = measure_nodes(k, error);
    const MeshInterval& interval = solution_.mesh[k];
    if (has_vanished || interval.length() == 0) {
      error.slacks.setOnes();
      error.active.setConstant(false);
      return error;
    }
    sample(k, nodes, error);
    const RadauRule& rule = RadauRule::of(interval.order);
    const MatrixXd& u = solution_.pieces[k].u;
    Eigen::ArrayXd unresolved = u.lazyProduct(rule.last_mode()).cwiseAbs();
    if (interval.seam == Seam::none) {
      const VectorXd jump = u.lazyProduct(rule.control_at(0)) - solution_.pieces[k - 1].u.rightCols(1);
      unresolved = unresolved.max(jump.array().abs() *
                                  std::sqrt(std::min(1.0, solution_.mesh[k - 1].length() / interval.length())));
    }
    // The mean square of a Legendre polynomial of degree s is 1 / (2 s + 1).
    error.cost += interval.length() / solution_.length() / static_cast<double>(4 * interval.order + 2) *
                  (error.curvature.max(least_curvature) * (unresolved / sizes_.u.array()).square()).sum();
    note_walls(k, error);
    if (!std::isfinite(error.state + error.cost + error.path)) {
      error.state = 1;
      error.drift = error.cost = error.path = 0;
    }
    return error;
  }

  // Where the state meets a constraint on itself alone, the costate may jump. Its polynomial then rings over the whole
  // interval, so that must not reach far from the constraint. A jump just at the end does no harm.
  void note_walls(std::size_t k, IntervalError& error) const {
    const MeshInterval& interval = solution_.mesh[k];
    for (Index limit = 0; limit < error.slacks.rows() && error.path <= tolerance_; ++limit) {
      const Eigen::ArrayXd slacks = error.slacks.row(limit);
      Index touch = 0;
      if (!solution_.phases[interval.phase].reads.row(limit).any() && slacks.maxCoeff() > widest_ringing &&
          slacks.head(interval.order - 1).minCoeff(&touch) < touching_slack) {
        error.size = 2 * tolerance_;
        error.place = RadauRule::of(interval.order).node(touch + 1);
        error.meets_wall = true;
      }
    }
  }

  AtNodes measure_nodes(std::size_t k, IntervalError& error) {
    const MeshInterval& interval = solution_.mesh[k];
    Hamiltonian& phase = *phases_[interval.phase];
    AtNodes nodes{0, VectorXd::Zero(phase.problem().path_count), VectorXd::Constant(sizes_.x.size(), infinity)};
    error.slacks.resize(interval.held.size(), interval.order);
    for (Index j = 1; j <= interval.order; ++j) {
      const Hamiltonian::Point at = solution_.node(k, j);
      const Hamiltonian::Evaluation values = phase(at);
      const double weight = RadauRule::of(interval.order).weight(j) * interval.length();
      const VectorXd c_sizes = values.c_sizes(sizes_.x, sizes_.u);
      nodes.cost += weight * values.cost;
      nodes.c_sizes = nodes.c_sizes.cwiseMax(c_sizes);
      nodes.x_sizes = nodes.x_sizes.cwiseMin((1 - interval.length() * values.own_rates.array().min(0)).matrix());
      error.motion += weight * values.rate.cwiseQuotient(sizes_.x).lpNorm<Eigen::Infinity>();
      const VectorXd u_sizes = sizes_.u.cwiseMin(phase.bounds().upper - phase.bounds().lower);
      error.slacks.col(j - 1) << (at.u - phase.bounds().lower).cwiseQuotient(u_sizes),
          (phase.bounds().upper - at.u).cwiseQuotient(u_sizes), -values.c.cwiseQuotient(c_sizes);
      if (j == (interval.order + 1) / 2) {
        error.curvature =
            phase.curvature(at).array() * sizes_.u.array().square() * solution_.length() / solution_.size_of_value;
      }
    }
    error.active = error.slacks < active_margin;
    nodes.x_sizes.array() *= sizes_.x.array();
    return nodes;
  }

  void sample(std::size_t k, const AtNodes& nodes, IntervalError& error) {
    const MeshInterval& interval = solution_.mesh[k];
    const Collocated::Piece& piece = solution_.pieces[k];
    Hamiltonian& phase = *phases_[interval.phase];
    const Index n = piece.x.rows();
    const RadauRule& rule = RadauRule::of(interval.order);
    const Index points = interval.order + further_points;
    const RadauRule& finer = RadauRule::of(points);
    const double parts =
        std::max(1.0, std::ceil(path_samples * interval.length() / solution_.length() / static_cast<double>(points)));
    const MatrixXd moves = piece.x.colwise() - piece.x.col(0);
    Hamiltonian::Point at = solution_.node(k, 1);
    VectorXd defect(n);
    VectorXd sum = VectorXd::Zero(n);
    double cost = -nodes.cost;
    double largest_defect = 0;
    IntervalError path;
    for (Index i = 0; i <= static_cast<Index>(parts) * points; ++i) {
      // Sample 0 is the start, which has no weight.
      const Index j = i == 0 ? 0 : (i - 1) % points + 1;
      const Index part = (i - j) / points;
      const double share = (static_cast<double>(part) + finer.node(j)) / parts;
      const auto [of_value, of_slope] = rule.state_at(share);
      at.x.noalias() = piece.x.col(0) + moves.lazyProduct(of_value);
      at.u.noalias() = piece.u.lazyProduct(rule.control_at(share));
      at.u = at.u.cwiseMax(phase.bounds().lower).cwiseMin(phase.bounds().upper);
      at.t = interval.at(share);
      const VectorXd& values = phase.without_derivatives(at, at.u);
      note_paths(k, values.tail(nodes.c_sizes.size()), nodes, share, error, path);
      if (i > 0) {
        defect.noalias() = interval.length() * values.segment(2, n) - moves.lazyProduct(of_slope);
        sum += finer.weight(j) / parts * defect;
        cost += finer.weight(j) / parts * interval.length() * values[1];
        error.state = std::max(error.state, sum.cwiseQuotient(nodes.x_sizes).lpNorm<Eigen::Infinity>());
        // The defect of a smooth solution is largest at the start too, so the weight keeps that from being chosen.
        const double size = defect.cwiseQuotient(nodes.x_sizes).lpNorm<Eigen::Infinity>() * std::sqrt(share);
        error.place = size > largest_defect ? share : error.place;
        largest_defect = std::max(largest_defect, size);
      }
    }
    error.drift = sum.cwiseQuotient(nodes.x_sizes).lpNorm<Eigen::Infinity>();
    error.cost =
        std::abs(cost + piece.w.rightCols(1).col(0).dot(sum.cwiseProduct(sizes_.x).cwiseQuotient(nodes.x_sizes))) /
        solution_.size_of_value;
    error.path = path.path;
    error.state /= error.active.bottomRows(nodes.c_sizes.size()).any() ? 1 : inner_allowance;
    if (path.path > error.state) {
      error.place = path.place;
      error.meets_wall = path.meets_wall;
    }
  }

  // Keeps the worst violation in `worst`.
  void note_paths(std::size_t k, const Eigen::Ref<const VectorXd>& c, const AtNodes& nodes, double share,
                  const IntervalError& error, IntervalError& worst) {
    const std::size_t phase = solution_.mesh[k].phase;
    for (Index i = 0; i < c.size(); ++i) {
      const bool is_equality = phases_[phase]->problem().is_path_equality[i];
      const double excess = is_equality ? std::abs(c[i]) : c[i];
      violation_ = std::max(violation_, excess);
      if (const double relative = std::min(excess / nodes.c_sizes[i], 1.0); relative > worst.path) {
        const Index limit = error.active.rows() - c.size() + i;
        worst.path = relative;
        worst.place = share;
        worst.meets_wall =
            !is_equality && !solution_.phases[phase].reads.row(limit).any() && !error.active.row(limit).all();
      }
    }
  }

  Phases phases_;
  const Collocated& solution_;
  VariableSizes sizes_;
  double tolerance_;
  std::vector<IntervalError> intervals_;
  double largest_ = 0;
  double violation_ = 0;
};

}  // namespace costate::detail
