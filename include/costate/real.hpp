// Real, the scalar that records what a model computes, with its arithmetic and its comparisons.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <ostream>

#include "costate/concepts.hpp"

namespace costate {

namespace detail {
class Recorder;
}

// The scalar with which every callable of a problem is called. It never converts to a plain number, since that would
// lose its derivative. All-zero bytes are the constant 0, which Eigen relies on.
class Real {
 public:
  constexpr Real() = default;

  template <Arithmetic T>
  constexpr Real(T value) : value_(static_cast<double>(value)) {}

 private:
  friend class detail::Recorder;

  constexpr Real(double value, std::uint32_t node, std::uint32_t trace) : value_(value), node_(node), trace_(trace) {}

  double value_ = 0;         // at the point being traced
  std::uint32_t node_ = 0;   // in the graph of its trace
  std::uint32_t trace_ = 0;  // 0 for a constant
};

inline Real operator+(const Real& a, const Real& b);
inline Real operator-(const Real& a, const Real& b);
inline Real operator*(const Real& a, const Real& b);
inline Real operator/(const Real& a, const Real& b);
inline Real operator-(const Real& a);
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
inline std::ostream& operator<<(std::ostream& out, const Real& x);

// The outcome of a comparison. Used as a bool it records a branch; given to where() it does not.
class Condition {
 public:
  explicit Condition(const Real& indicator) : indicator_(indicator) {}

  inline operator bool() const;

  // Returns 1 where the condition holds, and 0 elsewhere.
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

inline Condition operator==(const Real& a, const Real& b);
inline Condition operator<(const Real& a, const Real& b);
inline Condition operator<=(const Real& a, const Real& b);
inline Condition operator!=(const Real& a, const Real& b) { return !(a == b); }
inline Condition operator>(const Real& a, const Real& b) { return b < a; }
inline Condition operator>=(const Real& a, const Real& b) { return b <= a; }

// Returns `chosen` where the condition holds, and `otherwise` elsewhere. The value that is not taken may be NaN.
inline Real where(const Condition& condition, const Real& chosen, const Real& otherwise);
inline Real where(bool condition, const Real& chosen, const Real& otherwise) { return condition ? chosen : otherwise; }

}  // namespace costate

template <>
struct std::numeric_limits<costate::Real> : std::numeric_limits<double> {};

// A model is traced in the program that defines it, so the compiled form includes these definitions too.
#include "costate/detail/trace/recorder.hpp"  // NOLINT(misc-header-include-cycle)
