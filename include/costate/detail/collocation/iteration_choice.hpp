// Chooses between fixed-point iteration and Newton's method from how the latest steps went. Fixed-point iteration slows
// down as h times the fastest rate nears 4, and then fails. Each slow or failed one earns strikes, and enough of them
// bring Newton's method, which hands back once the stiffness has gone.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/collocation/stage_solver.hpp"

namespace costate::detail {

class IterationChoice {
 public:
  IterationChoice() = default;
  explicit IterationChoice(bool newton_only)
      : iteration_(newton_only ? Iteration::newton : Iteration::fixed_point), newton_only_(newton_only) {}

  [[nodiscard]] Iteration iteration() const { return iteration_; }

  // Returns whether Newton's method takes over. A pass begins with a cautious step, so a failure there is enough.
  bool after_failure(bool is_first_step) { return count(is_first_step ? most_strikes : strikes_for_failure); }

  // After a step that took so many sweeps. Returns the length for the next, given the one that error control proposes.
  double after_step(const StepPoint& point, Iteration used, std::size_t sweeps, double proposal) {
    const double h = std::abs(point.h());
    if (used == Iteration::fixed_point) {
      const bool was_slow = sweeps > slow_sweeps;
      const bool turns_to_newton = count(was_slow ? strikes_when_slow : -1);
      return was_slow && !turns_to_newton ? std::min(proposal, h) : proposal;
    }
    if (!newton_only_ && ++newton_steps_ >= least_newton_steps_ && point.fastest_rate() * proposal < mild_stiffness) {
      iteration_ = Iteration::fixed_point;
    }
    return sweeps > slow_newton_sweeps ? std::min(proposal, cautious_growth * h) : proposal;
  }

 private:
  // A quick iteration takes one strike away.
  static constexpr int most_strikes = 6;
  static constexpr int strikes_for_failure = 4;
  static constexpr int strikes_when_slow = 2;
  static constexpr std::size_t slow_sweeps = 13;
  // Newton's method hands back when h times the fastest rate is below this.
  static constexpr double mild_stiffness = 0.5;
  // After a slow Newton iteration the step grows by at most this factor, since a longer one might fail.
  static constexpr std::size_t slow_newton_sweeps = 10;
  static constexpr double cautious_growth = 1.5;

  bool count(int strikes) {
    strikes_ = std::max(strikes_ + strikes, 0);
    if (iteration_ == Iteration::newton || strikes_ < most_strikes) {
      return false;
    }
    iteration_ = Iteration::newton;
    strikes_ = 0;
    newton_steps_ = 0;
    least_newton_steps_ *= 2;
    return true;
  }

  Iteration iteration_ = Iteration::fixed_point;
  bool newton_only_ = false;
  int strikes_ = 0;
  double newton_steps_ = 0;
  double least_newton_steps_ = 4;  // each time that it is needed again, it stays for twice as long
};

}  // namespace costate::detail
