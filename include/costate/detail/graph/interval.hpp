// Interval arithmetic for the operations of a graph: the range of each result, and of its partial derivatives, over
// ranges of the operands (Moore, Kearfott and Cloud, Introduction to Interval Analysis). The ends are rounded to
// nearest, because the bounds only say where to look. Boost.Interval would switch the processor's rounding mode, and
// lacks erf, hypot and real powers.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>

#include "costate/detail/graph/operation.hpp"

namespace costate::detail {

// A closed interval. A plain number converts to the interval that holds it alone.
struct Range {
  double low = 0;
  double high = 0;

  Range() = default;
  Range(double point) : low(point), high(point) {}
  Range(double from, double to) : low(from), high(to) {}

  static Range everything() { return {-infinity, infinity}; }
  static Range between(double a, double b) { return b < a ? Range(b, a) : Range(a, b); }
  static Range around_zero(double radius) { return {-radius, radius}; }

  [[nodiscard]] double width() const { return low == high ? 0 : high - low; }
  [[nodiscard]] double largest_magnitude() const { return std::max(-low, high); }
  [[nodiscard]] double least_magnitude() const { return std::max({low, -high, 0.0}); }
  [[nodiscard]] bool is_point() const { return low == high; }
  [[nodiscard]] bool is_zero() const { return low == 0 && high == 0; }
  [[nodiscard]] bool contains(const Range& other) const { return low <= other.low && other.high <= high; }
  [[nodiscard]] Range magnitudes() const { return {least_magnitude(), largest_magnitude()}; }
  [[nodiscard]] Range clamped(double from, double to) const {
    return {std::clamp(low, from, to), std::clamp(high, from, to)};
  }
};

inline Range hull(const Range& a, const Range& b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

inline Range operator-(const Range& a) { return {-a.high, -a.low}; }
inline Range operator+(const Range& a, const Range& b) { return {a.low + b.low, a.high + b.high}; }
inline Range operator-(const Range& a, const Range& b) { return a + -b; }

// An infinite end stands for a number that has overflowed, so zero times it is zero.
inline Range operator*(const Range& a, const Range& b) {
  const auto times = [](double u, double v) { return u == 0 || v == 0 ? 0 : u * v; };
  const Range first = Range::between(times(a.low, b.low), times(a.low, b.high));
  return a.is_point() ? first : hull(first, Range::between(times(a.high, b.low), times(a.high, b.high)));
}

inline Range reciprocal(const Range& a) {
  if (a.low < 0 && a.high >= 0) {
    return {-infinity, a.high == 0 ? 1 / a.low : infinity};
  }
  return {1 / a.high, a.low == 0 ? infinity : 1 / a.low};
}

inline Range operator/(const Range& a, const Range& b) { return a * reciprocal(b); }
inline Range square(const Range& a) { return a.magnitudes() * a.magnitudes(); }

// The range of a function that only rises or only falls over `a`.
inline Range monotone_range(Op op, const Range& a) {
  return Range::between(apply(op, a.low, 0.0, 0.0), apply(op, a.high, 0.0, 0.0));
}

// The same for a function that is defined only between `from` and `to`.
inline Range monotone_range(Op op, const Range& a, double from, double to) {
  return monotone_range(op, a.clamped(from, to));
}

// The range of a < b or a <= b.
inline Range ordering_range(Op op, const Range& a, const Range& b) {
  return {apply(op, a.high, b.low, 0.0), apply(op, a.low, b.high, 0.0)};
}

inline Range hypot_range(const Range& a, const Range& b) {
  return {std::hypot(a.least_magnitude(), b.least_magnitude()),
          std::hypot(a.largest_magnitude(), b.largest_magnitude())};
}

inline Range edge_size_range(const Range& a, const Range& b) {
  return a.low < -edge_reach * b.least_magnitude() ? hull(a, hypot_range(a, b)) : hypot_range(a, b);
}

// It has no bounds where the value may jump.
inline Range range_of_edge_size_partial(const Range& a, const Range& b) {
  return (a + edge_reach * b.magnitudes()).contains(0) ? Range::everything() : Range::around_zero(1);
}

// Whether `a` holds the angle plus a multiple of the period.
inline bool holds_angle(const Range& a, double angle, double period) {
  return angle + period * std::ceil((a.low - angle) / period) <= a.high;
}

// The range of sin or cos, which is 1 at the angle `crest`.
inline Range wave_range(Op op, const Range& a, double crest) {
  constexpr double pi = std::numbers::pi;
  const Range ends = monotone_range(op, a);
  return {holds_angle(a, crest + pi, 2 * pi) ? -1 : ends.low, holds_angle(a, crest, 2 * pi) ? 1 : ends.high};
}

inline Range tangent_range(const Range& a) {
  return holds_angle(a, std::numbers::pi / 2, std::numbers::pi) ? Range::everything() : monotone_range(Op::tan, a);
}

inline Range power_range(const Range& base, const Range& exponent) {
  const bool is_whole = exponent.is_point() && exponent.low == std::floor(exponent.low);
  const auto for_exponent = [](const Range& a, double b) {
    return Range::between(std::pow(a.low, b), std::pow(a.high, b));
  };
  if (is_whole) {
    const bool is_even = std::fmod(exponent.low, 2) == 0;
    const Range power = for_exponent(is_even ? base.magnitudes() : base, std::abs(exponent.low));
    return exponent.low < 0 ? reciprocal(power) : power;
  }
  const Range positive = base.clamped(0, infinity);
  return hull(for_exponent(positive, exponent.low), for_exponent(positive, exponent.high));
}

// The range of tgamma, lgamma or digamma. They have poles at 0, -1, -2 and so on, and between two poles digamma only
// rises and the others turn once, where digamma is zero.
inline Range gamma_range(Op op, const Range& a) {
  const bool has_pole = a.low <= 0 && std::ceil(a.low) <= a.high;
  const bool turns = op != Op::digamma && monotone_range(Op::digamma, a).contains(0);
  return has_pole || turns ? Range::everything() : monotone_range(op, a);
}

// The range of op(a, b). An operand that leaves the domain counts only as far as it lies inside.
inline Range range_of(Op op, const Range& a, const Range& b = {}) {
  switch (op) {
#define COSTATE_OPERATION(id, name, operands, kinds, value, derivative, range, ...) \
  case Op::id:                                                                      \
    return range;
#include "costate/detail/graph/operation_table.hpp"
  }
  return Range::everything();
}

// The range of the derivative of max(a, b) with respect to a.
inline Range range_of_share(const Range& a, const Range& b) {
  return {a.low > b.high ? 1.0 : 0.0, a.high < b.low ? 0.0 : 1.0};
}

inline Range inverse_root(const Range& a) { return reciprocal(range_of(Op::sqrt, a)); }

// The range of the derivative of erf.
inline Range bell_range(const Range& a) { return 2 * std::numbers::inv_sqrtpi * range_of(Op::exp, -square(a)); }

// The range of the derivative of r = pow(a, b), with respect to a if `first` is true and otherwise to b.
inline Range range_of_power_partial(bool first, const Range& a, const Range& b, const Range& r) {
  if (r.low == -infinity) {
    return Range::everything();
  }
  return first ? b * power_range(a, b - 1) : r * range_of(Op::log, a);
}

// The range of d r / d(operand `which`), for r = op(a, b). Across a pole it has no bounds.
// NOLINTNEXTLINE(readability-function-cognitive-complexity): it has one case for each entry of the table
inline Range range_of_partial(Op op, std::size_t which, const Range& a, const Range& b, const Range& r) {
  const bool first = which == 0;
  switch (op) {
#define COSTATE_OPERATION(id, name, operands, kinds, value, derivative, range, derivative_range) \
  case Op::id:                                                                                   \
    return derivative_range;
#include "costate/detail/graph/operation_table.hpp"
  }
  return Range::everything();
}

}  // namespace costate::detail
