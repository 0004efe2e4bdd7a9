// Step control: the length of the first step, that of each later one, and how steps arrive at a stop.
//
// For an error estimate e = O(h^k) that should be 1, the next step has the length
//
//   h_next = safety * h * e^(-1/k) * min(steepest_trend, (h / h_last) * (e_last / e)^(1/k)).
//
// The last factor is Gustafsson's prediction, which spares rejections where steps must keep shrinking
// (Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.8).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/integrate/current_step.hpp"
#include "costate/detail/integrate/method.hpp"

namespace costate::detail {

class StepController {
 public:
  // Proposes this length, and forgets the earlier steps.
  void start(double step) {
    proposal_ = step;
    last_step_ = 0;
    rejected_ = false;
  }

  [[nodiscard]] double proposal() const { return proposal_; }

  // Proposes this length, and remembers the earlier steps.
  void amend(double step) { proposal_ = step; }

  // `error` is NaN if the step gave no estimate.
  void reject(double step, double error, int exponent, Pace pace) {
    // An error that a shorter step does not halve comes from instability or an unresolved transient. The step may then
    // be too long by many decades, so each such rejection in a row shrinks it by one more factor.
    const bool is_stubborn = rejected_ && !(error < std::min(rejected_error_ / 2, meaningless_error));
    stubborn_rejections_ = is_stubborn ? stubborn_rejections_ + 1 : 0;
    const double usual =
        std::isfinite(error) ? std::max(least_after_rejection, pace.safety * root(error, exponent)) : blind_shrink;
    proposal_ = step * std::min(usual, std::pow(blind_shrink, std::min(stubborn_rejections_, most_blind_shrinks)));
    rejected_error_ = error;
    rejected_ = true;
  }

  void accept(double step, double error, int exponent, Pace pace) {
    // A step that a stop has cut to less than half says little about the one proposed, unless it was hard even so.
    if (2 * step < proposal_ && error < easy_error) {
      last_step_ = 0;
      return;
    }
    const double room = root(std::max(error, least_error), exponent);
    if (step < full_step * proposal_ && pace.safety * room >= 1) {
      proposal_ = std::max(proposal_, step * std::min(pace.safety * room, max_growth));
      last_step_ = 0;
    } else {
      const double trend = last_step_ > 0 ? std::min(pace.steepest_trend, step * room / (last_step_ * last_room_)) : 1;
      proposal_ = step * std::clamp(pace.safety * room * trend, least_after_acceptance, rejected_ ? 1 : max_growth);
      last_step_ = step;
      last_room_ = std::min(room, most_remembered_room);
    }
    rejected_ = false;
  }

 private:
  // The estimate holds only near the length at which it was made, so these bound the factor from one step to the next.
  static constexpr double max_growth = 10;
  static constexpr double least_after_acceptance = 0.2;
  static constexpr double least_after_rejection = 0.1;
  // This factor serves where the estimate gives no guidance. One rejection applies it at most so many times.
  static constexpr double blind_shrink = 0.3;
  static constexpr int most_blind_shrinks = 3;
  // An error this large comes from an unstable step, even if it is smaller than the one before.
  static constexpr double meaningless_error = 1e12;
  // A shortened step with a smaller error than this leaves the proposal alone.
  static constexpr double easy_error = 0.25;
  // A step below this share of the proposal was shortened from outside, and must not lower the proposal if it was easy.
  static constexpr double full_step = 0.99;
  // An error that was tiny by chance must not make the next, ordinary one look like a steep rise.
  static constexpr double most_remembered_room = 2;
  // These keep the root finite for an exact step, and the error within the range of a float.
  static constexpr double least_error = 1e-12;
  static constexpr double largest_error = 1e30;

  // Returns error^(-1/exponent). Single precision is ample for it, and faster.
  static double root(double error, int exponent) {
    return std::pow(static_cast<float>(std::min(error, largest_error)), -1.0F / static_cast<float>(exponent));
  }

  double proposal_ = 0;
  double last_step_ = 0;  // zero if it says nothing about the trend
  double last_room_ = 1;  // the factor by which that step could have been longer
  bool rejected_ = false;
  int stubborn_rejections_ = 0;
  double rejected_error_ = 0;
};

// The length of a first step, from the shortest time in which one of the states changes by its own size.
template <Precision Scalar>
double first_step_length(const CurrentStep<Scalar>& step, const Scalar* rate, std::size_t states, double rtol,
                         int exponent) {
  // A state that happens to be near zero would suggest a needlessly short step.
  constexpr double least_share_of_span = 1e-6;
  // States that are all zero or at rest would suggest a step over the whole span.
  constexpr double fewest_steps = 64;
  double time_scale = infinity;
  for (std::size_t i = 0; i < states; ++i) {
    if (step.y[i] != 0 && rate[i] != 0) {
      time_scale = std::min<double>(time_scale, std::abs(step.y[i] / rate[i]));
    }
  }
  return std::clamp(time_scale * std::pow(rtol, 1.0 / exponent), least_share_of_span * step.span_length,
                    step.span_length / fewest_steps);
}

// Where a step of about the length `proposal` towards `stop` should end. See StepControl for `linear`.
template <Precision Scalar>
double end_of_step(const CurrentStep<Scalar>& step, double proposal, double stop, double longest, bool linear) {
  // A step is stretched by up to this factor to arrive, so that it leaves no sliver before the stop.
  constexpr double stretch = 1.01;
  // It may pass `longest` only by rounding, counted in smallest steps, since a pulse may lie beyond.
  constexpr double overshoot = 8;
  const double remaining = std::abs(stop - step.t);
  const double h = std::max(std::min(proposal, longest), step.smallest_step());
  if (remaining <= std::min(stretch * h, std::max(h, longest) + overshoot * step.smallest_step())) {
    return stop;
  }
  // A rest of less than two steps is shared evenly between them. But where a later pass nears the tiny first steps of
  // the forward one, `longest` always falls just short of the stop, and halving the rest would never get there.
  const bool falls_just_short = linear && remaining <= stretch * h;
  return step.t + std::copysign(falls_just_short ? h : std::min(h, remaining / 2), stop - step.t);
}

}  // namespace costate::detail
