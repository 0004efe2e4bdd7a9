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

// Of a function that only rises or only falls over `a`.
inline Range monotone_range(Op op, const Range& a) {
  return Range::between(apply(op, a.low, 0.0, 0.0), apply(op, a.high, 0.0, 0.0));
}

// Whether `a` holds the angle plus a multiple of the period.
inline bool holds_angle(const Range& a, double angle, double period) {
  return angle + period * std::ceil((a.low - angle) / period) <= a.high;
}

// Of sin or cos, which is 1 at the angle `crest`.
inline Range wave_range(Op op, const Range& a, double crest) {
  constexpr double pi = std::numbers::pi;
  const Range ends = monotone_range(op, a);
  return {holds_angle(a, crest + pi, 2 * pi) ? -1 : ends.low, holds_angle(a, crest, 2 * pi) ? 1 : ends.high};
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

// Of tgamma, lgamma or digamma. They have poles at 0, -1, -2 and so on, and between two poles digamma only rises and
// the others turn once, where digamma is zero.
inline Range gamma_range(Op op, const Range& a) {
  const bool has_pole = a.low <= 0 && std::ceil(a.low) <= a.high;
  const bool turns = op != Op::digamma && monotone_range(Op::digamma, a).contains(0);
  return has_pole || turns ? Range::everything() : monotone_range(op, a);
}

// The range of op(a, b). An operand that leaves the domain counts only as far as it lies inside.
// clang-format off
inline Range range_of(Op op, const Range& a, const Range& b = {}) {
  constexpr double pi = std::numbers::pi;
  switch (op) {
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply:
    case Op::masked_multiply: return a * b;
    case Op::divide: return a / b;
    case Op::min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::less:
    case Op::less_at_kink:
    case Op::less_equal: return {apply(op, a.high, b.low, 0.0), apply(op, a.low, b.high, 0.0)};
    case Op::equal: return {0, 1};
    case Op::pow: return power_range(a, b);
    case Op::atan2: return Range::around_zero(pi);
    case Op::hypot: return {std::hypot(a.least_magnitude(), b.least_magnitude()),
                            std::hypot(a.largest_magnitude(), b.largest_magnitude())};
    case Op::abs: return a.magnitudes();
    case Op::cosh: return monotone_range(op, a.magnitudes());
    case Op::sqrt:
    case Op::log: return monotone_range(op, a.clamped(0, infinity));
    case Op::log1p: return monotone_range(op, a.clamped(-1, infinity));
    case Op::acosh: return monotone_range(op, a.clamped(1, infinity));
    case Op::asin:
    case Op::acos:
    case Op::atanh: return monotone_range(op, a.clamped(-1, 1));
    case Op::sin: return wave_range(op, a, pi / 2);
    case Op::cos: return wave_range(op, a, 0);
    case Op::tan: return holds_angle(a, pi / 2, pi) ? Range::everything() : monotone_range(op, a);
    case Op::tgamma:
    case Op::lgamma:
    case Op::digamma: return gamma_range(op, a);
    default: return monotone_range(op, a);
  }
}
// clang-format on

// The derivative of max(a, b) with respect to a.
inline Range range_of_share(const Range& a, const Range& b) {
  return {a.low > b.high ? 1.0 : 0.0, a.high < b.low ? 0.0 : 1.0};
}

// The range of d r / d(operand `which`), for r = op(a, b). Across a pole it has no bounds.
// clang-format off
inline Range range_of_partial(Op op, std::size_t which, const Range& a, const Range& b, const Range& r) {
  const bool first = which == 0;
  const Range& own = first ? a : b;
  const Range& other = first ? b : a;
  const auto inverse_root = [](const Range& u) { return reciprocal(range_of(Op::sqrt, u)); };
  const auto bell = [&] { return 2 * std::numbers::inv_sqrtpi * range_of(Op::exp, -square(a)); };
  switch (op) {
    case Op::add:
    case Op::copy: return 1;
    case Op::subtract: return first ? 1 : -1;
    case Op::multiply:
    case Op::masked_multiply: return other;
    case Op::divide: return first ? reciprocal(b) : -r / b;
    case Op::min: return range_of_share(other, own);
    case Op::max: return range_of_share(own, other);
    case Op::pow: return r.low == -infinity ? Range::everything()
                                            : first ? b * power_range(a, b - 1) : r * range_of(Op::log, a);
    case Op::atan2: return (first ? b : -a) / (square(a) + square(b));
    case Op::hypot: return (own / r).clamped(-1, 1);
    case Op::negate: return -1;
    case Op::abs: return 2 * range_of_share(a, 0) - 1;
    case Op::sqrt: return 0.5 / r;
    case Op::cbrt: return reciprocal(3 * square(r));
    case Op::exp: return r;
    case Op::expm1: return 1 + r;
    case Op::log: return reciprocal(a);
    case Op::log1p: return reciprocal(1 + a);
    case Op::sin: return range_of(Op::cos, a);
    case Op::cos: return -range_of(Op::sin, a);
    case Op::tan: return std::isfinite(r.high) ? 1 + square(r) : r;
    case Op::asin: return inverse_root(1 - square(a));
    case Op::acos: return -inverse_root(1 - square(a));
    case Op::atan: return reciprocal(1 + square(a));
    case Op::sinh: return range_of(Op::cosh, a);
    case Op::cosh: return range_of(Op::sinh, a);
    case Op::tanh: return 1 - square(r);
    case Op::asinh: return inverse_root(1 + square(a));
    case Op::acosh: return inverse_root(square(a) - 1);
    case Op::atanh: return reciprocal(1 - square(a));
    case Op::erf: return bell();
    case Op::erfc: return -bell();
    case Op::tgamma: return range_of(Op::digamma, a) * (r.contains(0) ? Range::everything() : r);
    case Op::lgamma: return range_of(Op::digamma, a);
    default: return Range::everything();  // digamma, and the step functions
  }
}
// clang-format on

}  // namespace costate::detail
