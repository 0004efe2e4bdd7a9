// Arithmetic and comparisons on Real.
#pragma once

#include <concepts>
#include <limits>
#include <ostream>

#include "costate/detail/trace/recorder.hpp"

namespace costate {

inline Real operator+(const Real& a, const Real& b) { return detail::Recorder::record(detail::Op::add, a, b); }
inline Real operator-(const Real& a, const Real& b) { return detail::Recorder::record(detail::Op::subtract, a, b); }
inline Real operator*(const Real& a, const Real& b) { return detail::Recorder::record(detail::Op::multiply, a, b); }
inline Real operator/(const Real& a, const Real& b) { return detail::Recorder::record(detail::Op::divide, a, b); }
inline Real operator-(const Real& a) { return detail::Recorder::record(detail::Op::negate, a); }
inline Real operator+(const Real& a) { return a; }
inline Real& operator+=(Real& a, const Real& b) { return a = a + b; }
inline Real& operator-=(Real& a, const Real& b) { return a = a - b; }
inline Real& operator*=(Real& a, const Real& b) { return a = a * b; }
inline Real& operator/=(Real& a, const Real& b) { return a = a / b; }

// Explains what would otherwise be an obscure error.
template <Arithmetic T>
void operator+=(T& /*sum*/, const Real& /*term*/) {
  static_assert(!Arithmetic<T>,
                "costate: a plain number cannot hold a derivative; declare it as `costate::Real sum = 0;`");
}

// Prints the value at the point being traced.
inline std::ostream& operator<<(std::ostream& out, const Real& x) { return out << detail::Recorder::value(x); }

// The outcome of a comparison. Used as a bool it records a branch; given to where() it does not.
class Condition {
 public:
  explicit Condition(const Real& indicator) : indicator_(indicator) {}

  operator bool() const {
    using detail::Recorder;
    return Recorder::is_constant(indicator_) ? Recorder::value(indicator_) != 0 : Recorder::active().branch(indicator_);
  }

  // 1 where the condition holds, else 0.
  [[nodiscard]] const Real& indicator() const { return indicator_; }

  friend Condition operator!(const Condition& a) { return Condition(1 - a.indicator_); }
  friend Condition operator&&(const Condition& a, const Condition& b) { return Condition(a.indicator_ * b.indicator_); }
  friend Condition operator||(const Condition& a, const Condition& b) { return !(!a && !b); }

  template <std::convertible_to<Real> Factor>
  friend Real operator*(const Condition& a, const Factor& b) {
    return a.indicator_ * b;
  }
  template <std::convertible_to<Real> Factor>
  friend Real operator*(const Factor& a, const Condition& b) {
    return a * b.indicator_;
  }

 private:
  Real indicator_;
};

inline Condition operator==(const Real& a, const Real& b) {
  using detail::Op;
  using detail::Recorder;
  // x == x only asks whether x is a number.
  return Condition(Recorder::is_same(a, b) ? Recorder::record(Op::less_equal, a, detail::infinity)
                                           : Recorder::record(Op::equal, a, b));
}

inline Condition operator!=(const Real& a, const Real& b) { return !(a == b); }

inline Condition operator<(const Real& a, const Real& b) {
  return Condition(detail::Recorder::record(detail::Op::less, a, b));
}

inline Condition operator<=(const Real& a, const Real& b) {
  // Eigen's Householder reflections take their shortcut for an exact zero by comparing with the least normal number.
  if (detail::Recorder::is_constant(b, std::numeric_limits<double>::min())) {
    return a == 0 || a < 0;
  }
  return Condition(detail::Recorder::record(detail::Op::less_equal, a, b));
}

inline Condition operator>(const Real& a, const Real& b) { return b < a; }
inline Condition operator>=(const Real& a, const Real& b) { return b <= a; }

// `chosen` where the condition holds, else `otherwise`. The value that is not taken may be NaN.
inline Real where(const Condition& condition, const Real& chosen, const Real& otherwise) {
  return detail::Recorder::record(detail::Op::select, condition.indicator(), chosen, otherwise);
}

inline Real where(bool condition, const Real& chosen, const Real& otherwise) { return condition ? chosen : otherwise; }

}  // namespace costate

template <>
struct std::numeric_limits<costate::Real> : std::numeric_limits<double> {};
