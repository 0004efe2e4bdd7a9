// Finds the junctions of a solution: the times at which a limit on the control becomes active or inactive, or at which
// the control leaps. It jumps or turns a corner there, which no polynomial follows. So the next mesh gets a seam at
// each junction, and holds the limits that are active between them.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "costate/detail/control/direct/mesh/activity.hpp"
#include "costate/detail/control/direct/mesh/corners.hpp"

namespace costate::detail {

// The start of an arc of the next mesh.
struct Junction {
  double time;
  std::size_t phase;
  Seam seam;
  Limits held;
  bool is_new;                // whether the present mesh has no seam there
  bool has_changed = is_new;  // whether it has none of this kind, or one that is too far off
  bool lags = false;          // as in MeshInterval
};

// Adds a junction at each of these times, at which the model branches. One that is nearly there already moves to it.
inline void add_timed(std::vector<Junction>& junctions, const std::vector<double>& times, double final_time) {
  // Times within this share of the span are the same.
  constexpr double same_time = 1e-9;
  const double margin = same_time * (final_time - junctions[0].time);
  for (const double t : times) {
    const auto next = std::ranges::upper_bound(junctions, t + margin, {}, &Junction::time);
    Junction& before = next[-1];
    if (t - before.time > margin && final_time - t > margin) {
      junctions.insert(next, {t, before.phase, Seam::timed, before.held, true});
    } else if (t - before.time <= margin && before.seam != Seam::phase && before.seam != Seam::timed) {
      before.seam = Seam::timed;
      before.has_changed = true;
    }
  }
}

class JunctionFinder {
  using Node = Activity::Node;

 public:
  // Without `reads_limits`, it keeps the seams at which the control jumps, and holds nothing.
  JunctionFinder(Phases phases, const Collocated& solution, const MeshErrors& errors, double tolerance,
                 bool reads_limits)
      : solution_(solution), errors_(errors), tolerance_(tolerance), reads_limits_(reads_limits) {
    for (const MeshInterval& interval : solution.mesh) {
      gains_.emplace_back(Eigen::ArrayXd::Zero(interval.held.size()));
    }
    for (std::size_t phase = 0; phase < phases.size(); ++phase) {
      const Activity activity(solution, errors, phases[phase]->problem(), phase, tolerance, reads_limits);
      activity.add_gains(gains_);
      const double start = std::ranges::find(solution.mesh, phase, &MeshInterval::phase)->from;
      junctions_.push_back({start, phase, Seam::phase, activity.nodes()[0].active, false});
      for (std::size_t i = 1; i < activity.nodes().size(); ++i) {
        if (std::optional<Junction> junction = junction_before(activity, i)) {
          add(std::move(*junction));
        }
      }
    }
  }

  [[nodiscard]] const std::vector<Junction>& junctions() const { return junctions_; }

  // What the cost would gain if each held limit were released, as a share of it, interval by interval.
  [[nodiscard]] const std::vector<Eigen::ArrayXd>& gains() const { return gains_; }

 private:
  // A control changes by this share of its size at a seam that no limit explains, or else the seam goes.
  static constexpr double least_jump = 1e-2;
  // A new jump that no limit explains is at least this many sizes, and this many times the other changes within so
  // many nodes. Refinement must have failed on it so many times.
  static constexpr double least_stubborn_jump = 0.05;
  static constexpr double prominence = 4;
  static constexpr std::size_t jump_window = 3;
  static constexpr int least_misses = 2;
  // A corner is located from this many nodes. More would magnify their errors, above all before it has a seam.
  static constexpr std::size_t nodes_for_corner = 5;
  static constexpr std::size_t nodes_for_new_corner = 3;

  void add(Junction junction) {
    // Two corners may have moved past each other.
    if (Junction& last = junctions_.back(); junction.time <= last.time) {
      last.held = std::move(junction.held);
      last.has_changed = true;
    } else {
      junctions_.push_back(std::move(junction));
    }
  }

  [[nodiscard]] std::optional<Junction> junction_before(const Activity& activity, std::size_t i) const {
    const Node& before = activity.nodes()[i - 1];
    const Node& node = activity.nodes()[i];
    const MeshInterval& interval = solution_.mesh[node.interval];
    const bool is_new = node.seam == Seam::none;
    const bool changes = (node.active != before.active).any();
    const bool jumps = is_new ? is_stubborn_jump(activity.nodes(), i)
                              : node.seam != Seam::corner && control_jumps(before.interval, node.interval);
    const double time = is_new ? std::midpoint(before.time, node.time) : interval.from;
    if (node.seam == Seam::timed) {
      return Junction{time, interval.phase, Seam::timed, node.active, false};
    }
    if (!changes && !jumps) {
      return std::nullopt;
    }
    if (changes && (!jumps || node.seam == Seam::parked) && is_corner(activity, before, node)) {
      // A corner without a seam shows in the errors. One that is held for too long does not.
      const bool frees =
          (interval.held && !node.active).any() || (solution_.mesh[before.interval].held && !before.active).any();
      return Junction{
          locate_corner(activity.nodes(), i, time), interval.phase, Seam::corner, node.active, is_new, frees};
    }
    const Seam seam = reads_limits_ ? Seam::movable : Seam::parked;
    return Junction{time,
                    interval.phase,
                    seam,
                    node.active,
                    is_new,
                    reads_limits_ && (interval.lags || node.seam != seam),
                    !is_new && interval.lags};
  }

  [[nodiscard]] bool control_jumps(std::size_t before, std::size_t after) const {
    const VectorXd first =
        solution_.pieces[after].u.lazyProduct(RadauRule::of(solution_.mesh[after].order).control_at(0));
    return ((first - solution_.pieces[before].u.rightCols(1)).array().abs() > least_jump * errors_.sizes().u.array())
        .any();
  }

  // The control may have changed valleys of H at node i, or have met a constraint on the state.
  [[nodiscard]] bool is_stubborn_jump(const std::vector<Node>& nodes, std::size_t i) const {
    const std::size_t k = nodes[i].interval;
    bool stands_out = reads_limits_ && solution_.mesh[k].misses >= least_misses && errors_[k].size > tolerance_ &&
                      i > jump_window && i + jump_window < nodes.size() && nodes[i].change > least_stubborn_jump;
    for (std::size_t other = i - jump_window; stands_out && other <= i + jump_window; ++other) {
      const bool is_adjacent = other + 1 >= i && other <= i + 1;
      stands_out = other == i || (nodes[other].seam == Seam::none &&
                                  (is_adjacent ? 1 : prominence) * nodes[other].change < nodes[i].change);
    }
    return stands_out;
  }

  // Where H is strictly convex, the control is continuous. Limits then come or go, but not both at once.
  static bool is_corner(const Activity& activity, const Node& before, const Node& node) {
    for (Index limit = 0; limit < node.active.size(); ++limit) {
      if (node.active[limit] != before.active[limit] &&
          !(activity.curvature(limit, (node.active[limit] ? before : node).interval) > flat_curvature)) {
        return false;
      }
    }
    return (node.active && !before.active).any() != (before.active && !node.active).any();
  }

  [[nodiscard]] double locate_corner(const std::vector<Node>& nodes, std::size_t i, double otherwise) const {
    Index limit = 0;
    (nodes[i].active != nodes[i - 1].active).maxCoeff(&limit);
    const Index away = nodes[i].active[limit] ? -1 : 1;  // from the corner into the arc on which the limit is free
    const Index first = static_cast<Index>(i) - (away < 0 ? 1 : 0);
    const Index last = std::ssize(nodes) - 1;
    Corner corner(tolerance_);
    if (solution_.mesh[nodes[first].interval].held[limit]) {
      corner.add_held(nodes[first].time, nodes[first].slacks[limit]);
      corner.add_held(nodes[first - away].time, nodes[first - away].slacks[limit]);
      return corner.locate(nodes[first - away].time, otherwise);
    }
    const std::size_t wanted = nodes[i].seam == Seam::none ? nodes_for_new_corner : nodes_for_corner;
    for (Index k = first; k >= 0 && k <= last && !nodes[k].active[limit] && corner.size() < wanted; k += away) {
      corner.add_free(nodes[k].time, nodes[k].slacks[limit]);
      if (const Index gap = away < 0 ? k : k + 1; gap <= last && nodes[gap].seam != Seam::none) {
        break;
      }
    }
    return corner.locate(nodes[std::clamp<Index>(first - 2 * away, 0, last)].time, otherwise);
  }

  const Collocated& solution_;
  const MeshErrors& errors_;
  double tolerance_;
  bool reads_limits_;
  std::vector<Junction> junctions_;
  std::vector<Eigen::ArrayXd> gains_;
};

}  // namespace costate::detail
