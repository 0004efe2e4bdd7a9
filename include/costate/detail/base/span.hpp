// An interval of time that may run in either direction.
#pragma once

#include <cmath>
#include <limits>

#include "costate/concepts.hpp"

namespace costate::detail {

// "Before", "earlier" and "later" refer to the direction from `start` to `end`.
struct Span {
  double start = 0;
  double end = 0;

  bool operator==(const Span&) const = default;

  [[nodiscard]] double length() const { return std::abs(end - start); }
  [[nodiscard]] bool before(double a, double b) const { return end < start ? b < a : a < b; }
  [[nodiscard]] double earlier(double a, double b) const { return before(b, a) ? b : a; }
  [[nodiscard]] double later(double a, double b) const { return before(a, b) ? b : a; }
  [[nodiscard]] double clamp(double t) const { return earlier(later(t, start), end); }

  // The end of the first k of `parts` equal parts.
  [[nodiscard]] double node(double k, double parts) const {
    return k >= parts ? end : start + (end - start) * k / parts;
  }

  // A time that misses the span only by rounding, as 3 * 0.1 misses 0.3, counts as inside it.
  template <Precision Scalar>
  [[nodiscard]] bool contains(double t) const {
    constexpr double roundings = 4;  // a user's time is often the result of a few operations
    const double slack = roundings * std::numeric_limits<double>::epsilon() * std::abs(t) +
                         roundings * std::numeric_limits<Scalar>::epsilon() * length();
    return std::isfinite(t) && std::abs(t - clamp(t)) <= slack;
  }
};

}  // namespace costate::detail
