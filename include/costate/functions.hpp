// The functions of <cmath> on Real. Call them unqualified, so that argument-dependent lookup finds them.
#pragma once

#include <cmath>
#include <numbers>

#include "costate/real.hpp"

namespace costate {

inline Real abs(const Real& x) { return detail::Recorder::record(detail::Op::abs, x); }
inline Real sqrt(const Real& x) { return detail::Recorder::record(detail::Op::sqrt, x); }
inline Real floor(const Real& x) { return detail::Recorder::record(detail::Op::floor, x); }
inline Real cbrt(const Real& x) { return detail::Recorder::record(detail::Op::cbrt, x); }
inline Real exp(const Real& x) { return detail::Recorder::record(detail::Op::exp, x); }
inline Real expm1(const Real& x) { return detail::Recorder::record(detail::Op::expm1, x); }
inline Real log(const Real& x) { return detail::Recorder::record(detail::Op::log, x); }
inline Real log1p(const Real& x) { return detail::Recorder::record(detail::Op::log1p, x); }
inline Real sin(const Real& x) { return detail::Recorder::record(detail::Op::sin, x); }
inline Real cos(const Real& x) { return detail::Recorder::record(detail::Op::cos, x); }
inline Real tan(const Real& x) { return detail::Recorder::record(detail::Op::tan, x); }
inline Real asin(const Real& x) { return detail::Recorder::record(detail::Op::asin, x); }
inline Real acos(const Real& x) { return detail::Recorder::record(detail::Op::acos, x); }
inline Real atan(const Real& x) { return detail::Recorder::record(detail::Op::atan, x); }
inline Real sinh(const Real& x) { return detail::Recorder::record(detail::Op::sinh, x); }
inline Real cosh(const Real& x) { return detail::Recorder::record(detail::Op::cosh, x); }
inline Real tanh(const Real& x) { return detail::Recorder::record(detail::Op::tanh, x); }
inline Real asinh(const Real& x) { return detail::Recorder::record(detail::Op::asinh, x); }
inline Real acosh(const Real& x) { return detail::Recorder::record(detail::Op::acosh, x); }
inline Real atanh(const Real& x) { return detail::Recorder::record(detail::Op::atanh, x); }
inline Real erf(const Real& x) { return detail::Recorder::record(detail::Op::erf, x); }
inline Real erfc(const Real& x) { return detail::Recorder::record(detail::Op::erfc, x); }
inline Real tgamma(const Real& x) { return detail::Recorder::record(detail::Op::tgamma, x); }
inline Real lgamma(const Real& x) { return detail::Recorder::record(detail::Op::lgamma, x); }
inline Real min(const Real& a, const Real& b) { return detail::Recorder::record(detail::Op::min, a, b); }
inline Real max(const Real& a, const Real& b) { return detail::Recorder::record(detail::Op::max, a, b); }
inline Real hypot(const Real& a, const Real& b) { return detail::Recorder::record(detail::Op::hypot, a, b); }

inline Real fabs(const Real& x) { return abs(x); }
inline Real fmin(const Real& a, const Real& b) { return min(a, b); }
inline Real fmax(const Real& a, const Real& b) { return max(a, b); }
inline Real fdim(const Real& a, const Real& b) { return max(a - b, 0); }
inline Real fma(const Real& a, const Real& b, const Real& c) { return a * b + c; }
inline Real clamp(const Real& x, const Real& low, const Real& high) { return min(max(x, low), high); }
inline Real lerp(const Real& a, const Real& b, const Real& t) { return a + t * (b - a); }
inline Real hypot(const Real& a, const Real& b, const Real& c) { return hypot(hypot(a, b), c); }
inline Real log2(const Real& x) { return log(x) * std::numbers::log2e; }
inline Real log10(const Real& x) { return log(x) * std::numbers::log10e; }

inline Real sign(const Real& x) { return where(x > 0, 1, 0) - where(x < 0, 1, 0); }
inline Real copysign(const Real& x, const Real& y) { return where(y < 0, -abs(x), abs(x)); }
inline Real ceil(const Real& x) { return -floor(-x); }
inline Real trunc(const Real& x) { return where(x < 0, ceil(x), floor(x)); }
inline Real round(const Real& x) { return where(x < 0, ceil(x - 0.5), floor(x + 0.5)); }
inline Real fmod(const Real& x, const Real& y) { return x - y * trunc(x / y); }

inline Real remainder(const Real& x, const Real& y) { return x - y * round(x / y); }

inline Condition isnan(const Real& x) { return !(x <= detail::infinity); }
inline Condition isfinite(const Real& x) { return x < detail::infinity && x > -detail::infinity; }
inline Condition isinf(const Real& x) { return !isfinite(x) && !isnan(x); }

[[gnu::noinline]] inline Real pow(const Real& base, const Real& exponent) {
  // Small whole and half powers become products and a square root, which are many times as fast as pow.
  constexpr double largest_small_power = 8;
  const double halves = 2 * std::abs(detail::Recorder::value(exponent));
  if (!detail::Recorder::is_constant(exponent) || halves > 2 * largest_small_power || halves != std::floor(halves)) {
    return detail::Recorder::record(detail::Op::pow, base, exponent);
  }
  const auto count = static_cast<unsigned>(halves);
  Real power = count % 2 == 0 ? Real(1) : sqrt(base);
  Real square = base;
  for (unsigned whole = count / 2; whole > 0; whole /= 2) {
    power = whole % 2 == 0 ? power : power * square;
    square = whole == 1 ? square : square * square;
  }
  return detail::Recorder::value(exponent) < 0 ? 1 / power : power;
}

inline Real exp2(const Real& x) { return pow(2, x); }

// The left half-plane is turned onto the right one, so that the jump across the negative axis is a visible switch.
inline Real atan2(const Real& y, const Real& x) {
  const Condition left = x < 0;
  const Real turn = where(left, -1, 1);
  return detail::Recorder::record(detail::Op::atan2, turn * y, turn * x) +
         where(left, where(y < 0, -std::numbers::pi, std::numbers::pi), 0);
}

}  // namespace costate
