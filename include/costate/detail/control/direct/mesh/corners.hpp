// Locates a corner: a junction at which the control runs into a limit or leaves it without a jump. The cost depends on
// the time of a corner only to third order, so minimising it would place the corner badly. Instead the slack of the
// limit is extrapolated from the arc on which it is free, and the next mesh has a fixed seam where that slack runs out.
//
// The seam stays a little inside the free arc, so that no polynomial passes the limit.
#pragma once

#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

namespace costate::detail {

class Corner {
 public:
  explicit Corner(double tolerance) : aim_(aim_per_root * std::sqrt(tolerance)) {}

  [[nodiscard]] std::size_t size() const { return nodes_.size(); }

  // These take the relative slack at some nodes, from the corner's free side on. A free node that the limit holds back
  // is useless.
  void add_held(double time, double slack) { nodes_.push_back({time, slack}); }

  void add_free(double time, double slack) {
    if (slack > aim_ / 2) {
      nodes_.push_back({time, slack});
    }
  }

  // Looks as far as a time at which the limit is surely active.
  [[nodiscard]] double locate(double held, double otherwise) const {
    if (nodes_.size() < 2) {
      return otherwise;
    }
    double free = nodes_[nodes_[0].slack > aim_ ? 0 : 1].time;
    const double step = (held - free) / scan_steps;
    for (int k = 0; k < scan_steps && slack_at(free + step) > aim_; ++k) {
      free += step;
    }
    held = free + step;
    if (slack_at(held) > aim_) {
      return otherwise;
    }
    for (int k = 0; k < bisections; ++k) {
      const double middle = std::midpoint(free, held);
      (slack_at(middle) > aim_ ? free : held) = middle;
    }
    return free;
  }

 private:
  // The slack that is aimed at, per root of the tolerance. A control that is off by that much, and only beside the
  // seam, costs far less than the tolerance.
  static constexpr double aim_per_root = 0.1;
  // The polynomial may turn round, so its first root is bracketed by a scan.
  static constexpr int scan_steps = 16;
  static constexpr int bisections = 30;

  struct Node {
    double time;
    double slack;
  };

  [[nodiscard]] double slack_at(double t) const {
    double sum = 0;
    for (const Node& node : nodes_) {
      double term = node.slack;
      for (const Node& other : nodes_) {
        term *= &other == &node ? 1 : (t - other.time) / (node.time - other.time);
      }
      sum += term;
    }
    return sum;
  }

  double aim_;
  std::vector<Node> nodes_;
};

}  // namespace costate::detail
