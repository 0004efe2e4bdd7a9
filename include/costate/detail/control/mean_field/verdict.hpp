// Decides from the surveys of successive meshes whether a characteristic is accurate enough, and says why if it is not.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "costate/detail/control/mean_field/survey.hpp"

namespace costate::detail::cloud {

class Verdict {
 public:
  // `size` is that of the cost.
  void judge(const Survey::Findings& found, bool has_leaps, double value, double size, double tolerance) {
    const double allowed = tolerance * size;
    const bool is_steady = std::abs(std::exchange(value_, value) - value) <= allowed;
    idle_rounds_ = is_steady && found.gap > gap_ / 2 ? idle_rounds_ + 1 : 0;
    gap_ = found.gap;
    has_leaps_ = has_leaps;
    // Where H is linear in the control, as on a singular arc, the gap is only about the root of the error of the cost.
    const double curved_gap = found.gap - found.linear_gap;
    has_value_ = found.gap <= allowed ||
                 (is_steady && !has_leaps && curved_gap <= allowed && found.linear_gap <= std::sqrt(tolerance) * size);
    // Most of the cost of a wide cloud may be beyond the reach of the control, and would hide its errors. So the gap
    // must also be small against the part of H that is quadratic in the control.
    const double stake = stake_factor * found.stake / size;
    strictness_ = std::clamp(stake, least_strictness, 1.0);
    goal_ = strictness_ * allowed;
    has_met_goal_ = has_value_ && curved_gap <= goal_;
    has_control_ = curved_gap <= std::max(slack * stake, slack_at_rounding * least_strictness) * allowed;
  }

  [[nodiscard]] bool wants_more() const { return !has_met_goal_ && idle_rounds_ <= most_idle_rounds; }

  // The gap that the next mesh should reach.
  [[nodiscard]] double goal() const { return goal_; }

  // The share of the tolerance to which the next descent should go.
  [[nodiscard]] double share_for_descent() const { return idle_rounds_ > 0 ? closer_descent : std::sqrt(strictness_); }

  // How the search ends, given how its latest descent has.
  [[nodiscard]] std::pair<Stop, std::string> ending(Stop descent) const {
    if (has_value_ && has_control_) {
      return {Stop::converged, "the control minimises the mean of H"};
    }
    if (descent == Stop::max_iterations) {
      return {descent, "max_iterations was reached; if the cost falls without bound, bound the control"};
    }
    if (descent == Stop::blocked) {
      return {descent, "the cost falls towards controls under which a particle cannot be followed; bound the control"};
    }
    if (has_leaps_) {
      return {Stop::stalled,
              "a distant control makes the mean of H lower, so the best control may chatter or be unbounded; bound the "
              "control, or make H convex in it"};
    }
    if (has_value_) {
      return {Stop::stalled,
              "V is accurate but the control is not, since it changes too small a part of the cost; lower the heaviest "
              "penalty, or shorten an unstable span"};
    }
    return {Stop::stalled,
            "the gap does not close; make the model smooth in the control, shorten an unstable span, or raise "
            "max_intervals or the tolerance"};
  }

 private:
  // If a finer mesh changes neither the cost nor the gap, the descent goes on to this share of the tolerance. If that
  // does not help either, the errors of the costate make the gap.
  static constexpr double closer_descent = 1e-3;
  static constexpr int most_idle_rounds = 1;
  // An ordinary problem has more than a tenth of its cost at stake, and so keeps the plain tolerance.
  static constexpr double stake_factor = 10;
  // A smaller share of the default tolerance would be lost in the rounding of H.
  static constexpr double least_strictness = 1e-5;
  // A control that has missed its goal by these factors still has two or three digits.
  static constexpr double slack = 1e3;
  static constexpr double slack_at_rounding = 10;

  double value_ = infinity;
  double gap_ = infinity;
  double goal_ = 0;
  double strictness_ = 1;
  int idle_rounds_ = 0;
  bool has_leaps_ = false;
  bool has_value_ = false;    // whether V is within the tolerance
  bool has_control_ = false;  // whether the control is accurate enough to be reported
  bool has_met_goal_ = false;
};

}  // namespace costate::detail::cloud
