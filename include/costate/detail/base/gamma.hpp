// log|Gamma| and its derivative psi, by reflection, recurrence up to x >= 12, and Stirling's series (Abramowitz and
// Stegun, sections 6.1 and 6.3). std::lgamma writes a global, and Boost.Math would add a second to every build.
#pragma once

#include <cmath>
#include <numbers>

namespace costate::detail {

inline double log_gamma(double x) {
  constexpr double pi = std::numbers::pi;
  if (std::abs(x) < 100) {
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
  while (z < 12) {
    value -= 1 / z;
    z += 1;
  }
  const double u = 1 / (z * z);
  const double series =
      1.0 / 12 - u * (1.0 / 120 - u * (1.0 / 252 - u * (1.0 / 240 - u * (1.0 / 132 - u * 691 / 32760))));
  return value + std::log(z) - 0.5 / z - u * series;
}

}  // namespace costate::detail
