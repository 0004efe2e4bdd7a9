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

#include "costate/detail/integrate/dense_output.hpp"

namespace costate::detail {

// How early: far above the rounding of t, but never so early that the error of the time is the larger one.
inline double landing_lead(const Span& span, double t) {
  const double elapsed = std::abs(t - span.start);
  const double size = std::max(std::abs(t), elapsed);
  return std::min(2e-9 * size, std::sqrt(epsilon<double> * size * elapsed) / 2);
}

// Distances from zero, which are NaN where there is no step to judge.
struct Approach {
  double first = not_a_number;
  double last = not_a_number;
  double duration = 0;

  // `peak` is the largest distance so far.
  [[nodiscard]] bool is_closing(double peak) const { return last < first && 1024 * last < peak; }

  [[nodiscard]] bool is_steep() const { return 4 * last < first; }

  // From the distance halfway: whether it slows down, but unlike an exponential is still bound to arrive.
  [[nodiscard]] bool flattens(double middle) const {
    return middle - last < 0.42 * (first - last) && middle * middle > 1.1 * first * last;
  }

  [[nodiscard]] double mean_speed() const { return (first - last) / duration; }

  // From the speed at the end: whether k lies between that of a plain crossing, 1, and that of an exponential,
  // infinity.
  [[nodiscard]] bool is_soft(double speed) const {
    const auto first_for = [&](double k) { return last * std::pow(1 + duration * speed / (k * last), k); };
    return first_for(1.02) < first && first < first_for(32);
  }
};

}  // namespace costate::detail
