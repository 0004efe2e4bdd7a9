// The unknowns of multiple shooting, and the structure of the extremal that they describe. An arc lasts from one switch
// of the control to the next, and is cut into segments, each of which is integrated from its own start.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <vector>

#include "costate/detail/control/stack.hpp"

namespace costate::detail {

// The residual of the equations may be this many times the tolerance of the integrator, whose errors it contains.
inline constexpr double shooting_slack = 100;

struct ShootingUnknowns {
  struct Segment {
    Index arc;
    double from;  // as fractions of the arc
    double to;
    VectorXd u;  // a guess for the control at its start
  };

  Index states = 0;
  Index arcs = 0;
  std::vector<Segment> segments{};
  std::vector<VectorXd> held{};  // for each arc, the bound at which each control stays, or NaN
  VectorXd curvature{};          // the largest H_uu of each control, or 1 if that is not positive
  std::vector<bool> active{};    // for each terminal constraint
  bool free_end = false;         // the final time is free, and at neither of its limits

  // y = (x, w) at each end of a segment, then the times that bound the arcs, then nu. A value that is given, such as
  // the first time, is an unknown too, with an equation that fixes it.
  VectorXd z{};
  VectorXd scale{};  // the size of each entry of z

  // Where these parts start in z.
  [[nodiscard]] Index node(std::size_t k) const { return 2 * states * static_cast<Index>(k); }
  [[nodiscard]] Index time(Index k) const { return node(segments.size() + 1) + k; }
  [[nodiscard]] Index last_node() const { return node(segments.size()); }
  [[nodiscard]] Index last_time() const { return time(arcs); }
  [[nodiscard]] Index nu() const { return time(arcs + 1); }

  [[nodiscard]] double time_at(const VectorXd& values, Index arc, double fraction) const {
    return (1 - fraction) * values[time(arc)] + fraction * values[time(arc + 1)];
  }

  // The time at which segment k starts.
  [[nodiscard]] double start_of(std::size_t k) const { return time_at(z, segments[k].arc, segments[k].from); }
};

}  // namespace costate::detail
