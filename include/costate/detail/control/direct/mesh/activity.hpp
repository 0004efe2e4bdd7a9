// Reads from a solution which limits on the control are active at each node of one phase, and cleans that pattern of
// what the mesh has added to it.
//
// A constraint on the state alone counts only where H is linear in the control, and one control is clear of its limits.
// The control then jumps at the junction. Elsewhere the junction has no sharp time, and refinement.hpp closes in on it.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "costate/detail/control/direct/mesh/mesh_errors.hpp"

namespace costate::detail {

// A control can jump only if H has less than this relative curvature in it.
inline constexpr double flat_curvature = 1e-6;

class Activity {
 public:
  struct Node {
    double time;
    std::size_t interval;
    Seam seam;      // between this node and the one before
    double change;  // of the control from that one, in sizes
    // For each limit. That of a held one is what the control would take if it were released, and may be negative.
    Eigen::ArrayXd slacks;
    Eigen::ArrayXd gains;  // what the cost would gain by that, as a share of it
    Limits active;
  };

  // Without `reads_limits`, no limit counts as active.
  Activity(const Collocated& solution, const MeshErrors& errors, const ControlModel& problem, std::size_t phase,
           double tolerance, bool reads_limits)
      : solution_(solution),
        errors_(errors),
        reads_(solution.phases[phase].reads),
        of_state_(solution.phases[phase].of_state()) {
    Limits can_hold = Limits::Constant(reads_.rows(), reads_limits);
    for (Index k = 0; k < problem.path_count; ++k) {
      can_hold[2 * problem.controls + k] &= !problem.is_path_equality[k];
    }
    const std::vector<bool> vanished = vanished_intervals(solution.mesh);
    for (std::size_t k = 0; k < solution.mesh.size(); ++k) {
      if (solution.mesh[k].phase == phase && !vanished[k]) {
        add_nodes(k, can_hold);
      }
    }
    for (Index limit = 0; limit < reads_.rows(); ++limit) {
      if (of_state_[limit]) {
        keep_where_steered(limit);
      }
      fill_holes(limit);
      free_beside_corners(limit, tolerance);
    }
    for (Index control = 0; control < reads_.cols(); ++control) {
      close_smears(control);
    }
    drop_touches();
  }

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }

  // The least curvature of H in the controls that a limit reads.
  [[nodiscard]] double curvature(Index limit, std::size_t interval) const {
    return of_state_[limit] ? 0
                            : reads_.row(limit).transpose().select(errors_[interval].curvature, infinity).minCoeff();
  }

  // Adds to each interval what the cost would gain by releasing each limit that is held there and stays so.
  void add_gains(std::vector<Eigen::ArrayXd>& gains) const {
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      // At a junction that has moved freely, the pull is zero but for the errors of the mesh.
      if (i + 1 == nodes_.size() || nodes_[i + 1].seam != Seam::movable) {
        gains[nodes_[i].interval] += nodes_[i].gains;
      }
    }
  }

 private:
  // A limit is active within this slack. The barrier of a first solve is stronger, and leaves more.
  static constexpr double fine_margin = 1e-6;
  static constexpr double rough_margin = 1e-4;
  // A mesh smears a jump from one limit to another over up to this many nodes.
  static constexpr Index widest_smear = 6;
  // A polynomial that must turn a corner rings, and leaves the limit at up to this many nodes by up to this slack.
  static constexpr Index widest_hole = 2;
  static constexpr double deepest_hole = 0.02;
  // A limit beside a corner was held for too long at a node that would gain this share of the tolerance.
  static constexpr double least_gain = 0.1;

  [[nodiscard]] Index count() const { return std::ssize(nodes_); }

  void add_nodes(std::size_t k, const Limits& can_hold) {
    const MeshInterval& interval = solution_.mesh[k];
    const Collocated::Piece& piece = solution_.pieces[k];
    const RadauRule& rule = RadauRule::of(interval.order);
    const double margin = is_smoothed(solution_.start) ? rough_margin : fine_margin;
    for (Index j = 0; j < interval.order; ++j) {
      const VectorXd u = piece.u.col(j).cwiseQuotient(errors_.sizes().u);
      Node node{interval.at(rule.node(j + 1)),
                k,
                j == 0 ? interval.seam : Seam::none,
                nodes_.empty() ? 0 : (u - last_control_).lpNorm<Eigen::Infinity>(),
                errors_[k].slacks.col(j),
                Eigen::ArrayXd::Zero(can_hold.size()),
                can_hold && (interval.held || errors_[k].slacks.col(j) < margin)};
      for (Index limit = 0; limit < can_hold.size(); ++limit) {
        if (interval.held[limit]) {
          // The control would move by one size, or until the curvature of H has used up the pull.
          const double stiffness = std::max(curvature(limit, k), flat_curvature) * rule.weight(j + 1) *
                                   interval.length() / solution_.length();
          node.slacks[limit] = piece.pulls(limit, j) / stiffness;
          node.gains[limit] = piece.pulls(limit, j) * std::clamp(node.slacks[limit] / 2, 0.0, 1.0);
        }
      }
      nodes_.push_back(std::move(node));
      last_control_ = u;
    }
  }

  // A limit on the state stays active where a free control steers along it, if that is so on most of its arc. The
  // state may also lie on the limit only because the controls lie on theirs.
  void keep_where_steered(Index limit) {
    const auto is_steered = [&](const Node& node) {
      const bool is_at_limits = (reads_ && node.active.replicate(1, reads_.cols())).colwise().any().all();
      return !is_at_limits && errors_[node.interval].curvature.maxCoeff() <= flat_curvature;
    };
    const auto is_active = [&](const Node& node) { return node.active[limit]; };
    for (auto first = nodes_.begin(); first != nodes_.end();) {
      const auto end = std::find_if_not(first, nodes_.end(), is_active);
      const bool is_mostly_steered = 2 * std::count_if(first, end, is_steered) > end - first;
      for (; first != end; ++first) {
        first->active[limit] = solution_.mesh[first->interval].held[limit] || (is_mostly_steered && is_steered(*first));
      }
      first = std::find_if(end, nodes_.end(), is_active);
    }
  }

  void fill_holes(Index limit) {
    for (Index first = 1; first < count(); ++first) {
      Index end = first;
      while (end < count() && !nodes_[end].active[limit] && nodes_[end].slacks[limit] < deepest_hole) {
        ++end;
      }
      const bool is_hole =
          nodes_[first - 1].active[limit] && end < count() && nodes_[end].active[limit] && end - first <= widest_hole;
      for (; first < end; ++first) {
        nodes_[first].active[limit] = is_hole;
      }
    }
  }

  void free_beside_corners(Index limit, double tolerance) {
    for (Index i = 1; i < count(); ++i) {
      for (const Index away : {-1, 1}) {
        for (Index k = away < 0 ? i - 1 : i; nodes_[i].seam == Seam::corner && k >= 0 && k < count(); k += away) {
          Node& node = nodes_[k];
          if (!solution_.mesh[node.interval].held[limit] || curvature(limit, node.interval) <= flat_curvature ||
              !(node.gains[limit] > least_gain * tolerance)) {
            break;
          }
          node.active[limit] = false;
          node.gains[limit] = 0;
        }
      }
    }
  }

  // The limits that read this control, or share another with one that does, and so on. Those on the state alone are
  // added.
  [[nodiscard]] Limits group_of(Index control) const {
    Limits group = reads_.col(control);
    for (Index before = 0; before < group.count();) {
      before = group.count();
      for (Index j = 0; j < reads_.cols(); ++j) {
        if ((group && reads_.col(j)).any()) {
          group = group || reads_.col(j);
        }
      }
    }
    return group || of_state_;
  }

  // A few nodes between the end of one limit and the start of another are a jump, and not an arc of their own.
  void close_smears(Index control) {
    const Limits group = group_of(control);
    for (Index first = 1; first < count(); ++first) {
      const Limits before = nodes_[first - 1].active && group;
      if (!(before && !nodes_[first].active).any() ||
          errors_[nodes_[first].interval].curvature[control] > flat_curvature) {
        continue;
      }
      for (Index end = first; end <= first + widest_smear && end < count(); ++end) {
        const Limits after = nodes_[end].active && group;
        if ((after && !nodes_[end - 1].active).any()) {
          close_smear(first, end, group, before, after);
          break;
        }
      }
    }
  }

  void close_smear(Index first, Index end, const Limits& group, const Limits& before, const Limits& after) {
    if ((before && !after).any() && (after && !before).any()) {
      Index middle = (first + end) / 2;
      for (Index i = first; i <= end; ++i) {
        middle = nodes_[i].seam == Seam::none ? middle : i;
      }
      for (Index i = first; i < end; ++i) {
        nodes_[i].active = group.select(i < middle ? before : after, nodes_[i].active);
      }
    }
  }

  // A limit that is active at one node of an arc alone makes no arc of its own. The node beside a seam lies on the
  // junction, and so often meets the limit of the other side.
  void drop_touches() {
    const Limits none = Limits::Constant(reads_.rows(), false);
    Limits left = none;
    for (Index i = 0; i < count(); ++i) {
      const bool has_right = i + 1 < count() && nodes_[i + 1].seam == Seam::none;
      const Limits was = nodes_[i].active;
      nodes_[i].active = was && (left || (has_right ? nodes_[i + 1].active : none));
      left = has_right ? was : none;
    }
  }

  const Collocated& solution_;
  const MeshErrors& errors_;
  const Eigen::ArrayXX<bool>& reads_;
  Limits of_state_;
  std::vector<Node> nodes_;
  VectorXd last_control_;  // of the latest node, in sizes
};

}  // namespace costate::detail
