// Computes log|Gamma| and its derivative psi, by reflection, recurrence and Stirling's series (Abramowitz and
// Stegun, sections 6.1 and 6.3). std::lgamma will not do, because it writes a global on which threads would race.
#pragma once

#include <cmath>
#include <numbers>

namespace costate::detail {

inline double log_gamma(double x) {
  constexpr double pi = std::numbers::pi;
  // Below this, Gamma is far from overflow. Above it, three terms of the series reach the rounding of a double.
  constexpr double series_from = 100;
  if (std::abs(x) < series_from) {
    return std::log(std::abs(std::tgamma(x)));
  }
  const double z = x < 0 ? 1 - x : x;
  const double u = 1 / (z * z);
  const double value = (z - 0.5) * std::log(z) - z + std::log(2 * pi) / 2 + (1.0 / 12 - u * (1.0 / 360 - u / 1260)) / z;
  return x < 0 ? std::log(pi / std::abs(std::sin(pi * std::remainder(x, 1.0)))) - value : value;
}

inline double digamma(double x) {
  double value = x < 0 ? -std::numbers::pi / std::tan(std::numbers::pi * std::remainder(x, 1.0)) : 0;
  double z = x < 0 ? 1 - x : x;
  // From here on, the six terms of the series below are accurate to about the rounding of a double.
  constexpr double series_from = 12;
  while (z < series_from) {
    value -= 1 / z;
    z += 1;
  }
  const double u = 1 / (z * z);
  const double series =
      1.0 / 12 - u * (1.0 / 120 - u * (1.0 / 252 - u * (1.0 / 240 - u * (1.0 / 132 - u * 691 / 32760))));
  return value + std::log(z) - 0.5 / z - u * series;
}

}  // namespace costate::detail
