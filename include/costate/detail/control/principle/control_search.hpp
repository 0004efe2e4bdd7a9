// Looks for the least value of a function of the control, such as H, over all controls within the bounds. It samples
// the whole set and refines the best sample by a compass search (Kolda, Lewis and Torczon, Optimization by direct
// search, SIAM Review 45, 2003), which needs no derivatives and treats a control that is not admissible as infinitely
// bad.
//
// One call takes only a few dozen samples. But it is called for one time after another, each call draws new samples,
// and a find is tried at the neighbouring times too. So a valley that lasts is sought with thousands of samples.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <random>
#include <utility>

#include "costate/detail/control/stack.hpp"
#include "costate/detail/optimize/bounds.hpp"

namespace costate::detail {

class ControlSearch {
 public:
  // A cost gives infinity for a control that is not admissible.
  using Cost = std::function<double(const VectorXd&)>;

  struct Choice {
    VectorXd u;
    double cost;
  };

  // `sizes` are the magnitudes of the controls in use.
  ControlSearch(Bounds<double> bounds, const VectorXd& sizes)
      : bounds_(std::move(bounds)),
        widths_(bounds_.upper - bounds_.lower),
        centres_{sizes.cwiseMin(widths_), widths_.cwiseMin(1)} {}

  // Returns the best control that was found, which may be the present one.
  Choice least(const Cost& cost, const Choice& present) {
    const Index call = calls_++;
    Choice best = present;
    Choice start{present.u, infinity};
    double least_rank = infinity;
    for (Index k = 0; k < samples_per_call + samples_per_control * present.u.size(); ++k) {
      draw(k, centres_[call % 2], present.u);
      const double value = cost(trial_);
      if (value < best.cost) {
        best = {trial_, value};
      }
      // The sample that rises least for its distance hints at another valley. On a plateau any is as good.
      const double rank = call / refinement_period % 2 == 0
                              ? (value - present.cost) / (trial_ - present.u).squaredNorm()
                              : random_fraction(random_);
      if (value < infinity && rank < least_rank) {
        least_rank = rank;
        start = {trial_, value};
      }
    }
    if (best.cost < present.cost) {
      refine(cost, present.u, rough_polls, best);
    }
    // The slopes of a valley may all be higher than the present control, and only its floor lower.
    if (call % refinement_period == 0 && start.cost < infinity) {
      refine(cost, present.u, rough_polls, start);
      return start.cost < best.cost ? start : best;
    }
    return best;
  }

  // Replaces `best` if the valley around `hint`, which was found at a neighbouring time, is as low. So where several
  // valleys are equal, the control stays in one of them.
  void follow(const Cost& cost, const Choice& present, const VectorXd& hint, Choice& best) {
    Choice other{hint, cost(hint)};
    refine(cost, present.u, fine_polls, other);
    if (other.cost < best.cost + equal_share * (present.cost - best.cost)) {
      best = std::move(other);
    }
  }

 private:
  // A call draws this many samples, and some more for each control. It can afford few, since it runs on every cell.
  static constexpr Index samples_per_call = 16;
  static constexpr Index samples_per_control = 8;
  // Distances range this factor to either side of their centre, and are densest there.
  static constexpr double spread = 1e5;
  // Even samples reach this share of the width beyond each bound, so that faces and corners get their part of them.
  static constexpr double overhang = 0.15;
  // One call in so many refines a sample that is no better than the present control. It is odd, so that both centres
  // have their turns.
  static constexpr Index refinement_period = 5;
  // A refinement starts with steps of this share of the distance from the present control, and each poll that finds
  // nothing lower divides them by `step_reduction`. A rough refinement tells how deep a valley is. A fine one gives a
  // start from which Newton's method stays in a narrow valley.
  static constexpr double first_step = 1.0 / 8;
  static constexpr double step_reduction = 4;
  static constexpr int rough_polls = 10;
  static constexpr int fine_polls = 30;
  // Falls that differ by less than this share are equal, as far as a refinement can tell.
  static constexpr double equal_share = 1e-3;

  // Writes sample k to trial_. The samples take turns in moving one control or all of them, and in lying evenly between
  // the bounds or at a distance of any order of magnitude.
  void draw(Index k, const VectorXd& centre, const VectorXd& present) {
    const bool moves_all = k % 2 == 1;
    const bool is_even = k / 2 % 2 == 0;
    const Index own = k / 4 % present.size();
    const double first = random_fraction(random_);
    const double distance = std::pow(spread, first - random_fraction(random_));
    trial_ = present;
    for (Index j = moves_all ? 0 : own; j < (moves_all ? present.size() : own + 1); ++j) {
      const double share = random_fraction(random_);
      if (is_even && std::isfinite(widths_[j])) {
        trial_[j] = bounds_.lower[j] + ((1 + 2 * overhang) * share - overhang) * widths_[j];
      } else {
        trial_[j] += (2 * share - 1) * distance * centre[j];
      }
      trial_[j] = std::clamp(trial_[j], bounds_.lower[j], bounds_.upper[j]);
    }
  }

  // The compass search. A poll tries one step up and one down in each control.
  void refine(const Cost& cost, const VectorXd& present, int most_polls, Choice& best) {
    const VectorXd distances = (best.u - present).cwiseAbs().cwiseMax(first_step * centres_[0]);
    double step = first_step;
    for (int polls = 0; polls < most_polls; ++polls) {
      const double before = best.cost;
      for (Index k = 0; k < 2 * present.size(); ++k) {
        const Index j = k / 2;
        trial_ = best.u;
        trial_[j] =
            std::clamp(trial_[j] + (k % 2 == 0 ? step : -step) * distances[j], bounds_.lower[j], bounds_.upper[j]);
        if (const double value = trial_[j] == best.u[j] ? infinity : cost(trial_); value < best.cost) {
          best.u = trial_;
          best.cost = value;
        }
      }
      if (!(best.cost < before)) {
        step /= step_reduction;
      }
    }
  }

  Bounds<double> bounds_;
  VectorXd widths_;
  // The typical distances of a sample. The sizes of the controls in use say little about the others if they are nearly
  // zero, so every second call takes 1 instead.
  std::array<VectorXd, 2> centres_;
  std::mt19937_64 random_;  // with its default seed, so that results can be repeated
  Index calls_ = 0;
  VectorXd trial_;
};

}  // namespace costate::detail
