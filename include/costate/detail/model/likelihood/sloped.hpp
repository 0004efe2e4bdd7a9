// A number with its derivatives with respect to the location, the scale and the shape of a law. It serves the formulas
// that cannot be traced, because their loops are as long as their arguments demand.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <numbers>

#include "costate/detail/base/gamma.hpp"
#include "costate/detail/model/likelihood/law.hpp"

namespace costate::detail {

inline constexpr std::size_t law_arguments = 3;
using LawVector = std::array<double, law_arguments>;

struct Sloped {
  Sloped(double number = 0, const LawVector& derivatives = {}) : value(number), slopes(derivatives) {}

  double value;
  LawVector slopes;

  friend Sloped operator+(const Sloped& a, const Sloped& b) { return chain(a.value + b.value, a, 1, b, 1); }
  friend Sloped operator-(const Sloped& a, const Sloped& b) { return chain(a.value - b.value, a, 1, b, -1); }
  friend Sloped operator*(const Sloped& a, const Sloped& b) { return chain(a.value * b.value, a, b.value, b, a.value); }
  friend Sloped operator/(const Sloped& a, const Sloped& b) {
    return chain(a.value / b.value, a, 1 / b.value, b, -a.value / b.value / b.value);
  }
  friend Sloped operator-(const Sloped& a) { return chain(-a.value, a, -1); }
  friend bool operator<(const Sloped& a, const Sloped& b) { return a.value < b.value; }

  friend Sloped where(bool condition, const Sloped& a, const Sloped& b) { return condition ? a : b; }
  friend Sloped abs(const Sloped& a) { return a.value < 0 ? -a : a; }
  friend Sloped exp(const Sloped& a) { return chain(std::exp(a.value), a, std::exp(a.value)); }
  friend Sloped log(const Sloped& a) { return chain(std::log(a.value), a, 1 / a.value); }
  friend Sloped log1p(const Sloped& a) { return chain(std::log1p(a.value), a, 1 / (1 + a.value)); }
  friend Sloped lgamma(const Sloped& a) { return chain(log_gamma(a.value), a, digamma(a.value)); }
  friend Sloped erfc(const Sloped& a) {
    return chain(std::erfc(a.value), a, -2 * std::numbers::inv_sqrtpi * std::exp(-a.value * a.value));
  }

 private:
  // A slope of zero stays zero, even where a partial derivative is infinite.
  static Sloped chain(double value, const Sloped& a, double by_a, const Sloped& b = {}, double by_b = 0) {
    Sloped result(value);
    for (std::size_t k = 0; k < law_arguments; ++k) {
      result.slopes[k] = (a.slopes[k] == 0 ? 0 : by_a * a.slopes[k]) + (b.slopes[k] == 0 ? 0 : by_b * b.slopes[k]);
    }
    return result;
  }
};

// A law is passed to a call node as its three arguments and its family.
inline Law<Sloped> sloped_law(const double* numbers) {
  return {static_cast<Family>(static_cast<int>(numbers[law_arguments])),
          {numbers[0], {1, 0, 0}},
          {numbers[1], {0, 1, 0}},
          {numbers[2], {0, 0, 1}}};
}

}  // namespace costate::detail
