// How a guard nears zero in one step. In a soft landing it arrives with no speed, as a tank does when it empties:
//
//   g = c (tau - t)^k  with  k > 1,    d(tau) = -dg / g'.
//
// No step crosses there, and dg and g' both vanish. At a time s before tau, the rounding of t leaves their ratio with a
// relative error of epsilon |t| / s, and a step over which they fall by a large factor magnifies that. So the steps at
// most halve s, and the event fires a little early.
#pragma once

#include <algorithm>
#include <cmath>

#include "costate/detail/base/span.hpp"
#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

// How early the event fires: far above the rounding of t, but never so early that the error of the time is the larger.
inline double landing_lead(const Span& span, double t) {
  // At this share of the time, rounding leaves the derivative of the time about seven digits.
  constexpr double share = 2e-9;
  const double elapsed = std::abs(t - span.start);
  const double size = std::max(std::abs(t), elapsed);
  return std::min(share * size, std::sqrt(epsilon<double> * size * elapsed) / 2);
}

// The distances of a guard from zero at the ends of a step. They are NaN where there is no step to judge.
struct GuardDistances {
  double first = not_a_number;
  double last = not_a_number;
  double duration = 0;

  // Whether it is falling and has nearly arrived. `peak` is the largest distance so far.
  [[nodiscard]] bool is_closing(double peak) const {
    constexpr double fall_since_peak = 1024;
    return last < first && fall_since_peak * last < peak;
  }

  // Whether it falls by more than a parabola does when the time that is left is halved.
  [[nodiscard]] bool is_steep() const {
    constexpr double fall_of_parabola = 4;
    return fall_of_parabola * last < first;
  }

  // From the distance halfway: whether it slows down, but unlike an exponential is still bound to arrive.
  [[nodiscard]] bool flattens(double middle) const {
    // Halfway, a straight line has half of its fall left, and an exponential is at the geometric mean of its ends.
    constexpr double clearly_less_than_half = 0.42;
    constexpr double clearly_above_exponential = 1.1;
    return middle - last < clearly_less_than_half * (first - last) &&
           middle * middle > clearly_above_exponential * first * last;
  }

  [[nodiscard]] double mean_speed() const { return (first - last) / duration; }

  // From the speed at the end: whether k lies between that of a plain crossing, 1, and that of an exponential,
  // infinity.
  [[nodiscard]] bool is_soft(double speed) const {
    constexpr double least_power = 1.02;
    constexpr double largest_power = 32;
    const auto first_for = [&](double k) { return last * std::pow(1 + duration * speed / (k * last), k); };
    return first_for(least_power) < first && first < first_for(largest_power);
  }
};

}  // namespace costate::detail
