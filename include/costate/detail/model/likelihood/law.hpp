// The families of noise, and the cost of a datum y under each: minus the logarithm of its density. With
// z = (y - location) / scale, the shape s, and  E(s, y) = log Gamma(s + y) - log Gamma(s) - y log s,  the costs are
//
//   normal              log scale + z^2 / 2 + log(2 pi) / 2
//   Laplace             log(2 scale) + |z|
//   Student             log scale + (s + 1) / 2 log(1 + z^2 / s) + log(2 pi) / 2 - E(s / 2, 1 / 2)
//   Poisson             log y! - y log location + location
//   negative binomial   log y! - y log location + (s + y) log(1 + location / s) - E(s, y).
//
// The formulas are templates, because they are both traced on Real and evaluated on Sloped.
#pragma once

#include <concepts>
#include <numbers>

#include "costate/functions.hpp"

namespace costate::detail {

enum class Family { normal, laplace, student, poisson, negative_binomial };

constexpr bool is_count(Family family) { return family == Family::poisson || family == Family::negative_binomial; }

template <class T>
concept LawNumber = requires(const T& x) {
  { where(x < x, log(x), lgamma(x)) } -> std::same_as<T>;
};

template <LawNumber T>
struct Law {
  Family family;
  T location;  // for counts, the mean
  T scale;     // 1 for counts
  T shape;     // the degrees of freedom, or the size of a negative binomial; otherwise 1
};

enum class NoiseScale { linear, log, log10 };

// What a Noise has been told. The location and the limits are in the units of the data, whatever the scale.
struct NoiseModel {
  Law<Real> law;
  NoiseScale scale = NoiseScale::linear;
  Real lower = -infinity;
  Real upper = infinity;
  bool has_lower = false;
  bool has_upper = false;
};

inline constexpr double log_root_two_pi = 0.91893853320467274178;

// E(s, y). It tends to zero as s grows, where the difference of two log Gamma would hold only their rounding errors.
template <LawNumber T>
T rising_excess(const T& s, const T& y) {
  // From here on, three terms of Stirling's series reach the rounding of a double.
  constexpr double series_from = 100;
  const auto series = [](const T& z) {
    const T u = 1 / (z * z);
    return (1.0 / 12 - u * (1.0 / 360 - u / 1260)) / z;
  };
  return where(s < series_from, lgamma(s + y) - lgamma(s) - y * log(s),
               (s + y - 0.5) * log1p(y / s) - y + (series(s + y) - series(s)));
}

// A count of zero is possible at a mean of zero. A negative mean or count has no cost, and the logarithm says so.
template <LawNumber T>
T cost_of_count(const T& mean, const T& y) {
  const T power = where(0 < y, y * log(mean), where(mean < 0, log(mean), T(0)));
  return where(y < 0, log(y), lgamma(y + 1)) - power;
}

template <LawNumber T>
T density_cost(const Law<T>& law, const T& y) {
  const T& s = law.shape;
  const T z = (y - law.location) / law.scale;
  switch (law.family) {
    case Family::normal:
      return log(law.scale) + z * z / 2 + log_root_two_pi;
    case Family::laplace:
      return log(law.scale) + abs(z) + std::numbers::ln2;
    case Family::student:
      return log(law.scale) + (s + 1) / 2 * log1p(z * z / s) + log_root_two_pi - rising_excess(s / 2, T(0.5));
    case Family::poisson:
      return cost_of_count(law.location, y) + law.location;
    case Family::negative_binomial:
      break;
  }
  return cost_of_count(law.location, y) + (s + y) * log1p(law.location / s) - rising_excess(s, y);
}

}  // namespace costate::detail
