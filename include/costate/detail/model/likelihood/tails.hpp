// The cost of a censored datum: minus the logarithm of the probability of a tail. A far tail is written as the density
// at its edge times a factor of modest size, so the cost stays finite where the probability itself would underflow.
//
// That factor is Mills' ratio for the normal law, a sum of ratios of neighbouring terms for Poisson's, and for the
// other two the continued fraction K of the incomplete beta function,  I_x(a, b) = x^a (1 - x)^b K(a, b, x) / (a B(a,
// b)).
#pragma once

#include <cmath>
#include <cstddef>
#include <numbers>

#include "costate/detail/model/likelihood/sloped.hpp"

namespace costate::detail {

// The tail holds the values at or below its edge, or those at or above it.
enum class Tail { lower, upper };

// -log P(Z <= z) for a standard normal Z.
template <LawNumber T>
T normal_tail_cost(const T& z) {
  // erfc is still far from underflow here, even in float, and the fraction of this depth is exact to rounding.
  constexpr double fraction_from = 8;
  constexpr int depth = 18;
  T fraction = -z;
  for (int k = depth; k > 0; --k) {
    fraction = k / fraction - z;
  }
  return where(z < -fraction_from, z * z / 2 + log_root_two_pi + log(fraction),
               -log(erfc(-z / std::numbers::sqrt2) / 2));
}

// Whether tail_cost_in_closed_form applies.
constexpr bool has_closed_tail(Family family) { return family == Family::normal || family == Family::laplace; }

template <LawNumber T>
T tail_cost_in_closed_form(const Law<T>& law, const T& edge, Tail tail) {
  const T z = (tail == Tail::lower ? edge - law.location : law.location - edge) / law.scale;
  // A scale that is not positive has no cost, and the logarithm says so.
  return where(
      0 < law.scale,
      law.family == Family::normal ? normal_tail_cost(z) : where(z < 0, std::numbers::ln2 - z, -log1p(-exp(-z) / 2)),
      log(law.scale));
}

// K = 1 / (1 + d_1 / (1 + d_2 / ...)). It converges fast for x < (a + 1) / (a + b + 2).
inline Sloped beta_fraction(const Sloped& a, const Sloped& b, const Sloped& x) {
  // The depth needed grows as the square root of a and b, so the last one serves for counts up to about 1e10.
  constexpr int first_depth = 8;
  constexpr int last_depth = 1 << 17;
  // The error at twice the depth is about the square of this.
  constexpr double settled = 1e-10;
  Sloped before;
  for (int depth = first_depth; depth <= last_depth; depth *= 2) {
    Sloped rest = 1;
    for (int m = depth; m >= 0; --m) {
      rest = 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + (2 * m + 1)) * rest);
      rest = m == 0 ? rest : 1 + m * (b - m) * x / ((a + (2 * m - 1)) * (a + 2 * m) * rest);
    }
    if (!(std::abs(rest.value - before.value) > settled * std::abs(rest.value))) {
      return 1 / rest;
    }
    before = rest;
  }
  return not_a_number;
}

inline Sloped cost_of_complement(const Sloped& cost) { return -log1p(-exp(-cost)); }

// -log P(T <= z) for Student's T.
inline Sloped student_tail_cost(const Sloped& z, const Sloped& freedom) {
  // Here the fraction would lose its digits to cancellation, and the law is as good as normal in a stretched z.
  constexpr double many_degrees = 1e4;
  constexpr double small_ratio = 1e-3;
  const Sloped square = z * z;
  if (const Sloped u = square / freedom; many_degrees < freedom && u < small_ratio) {
    // The first two terms of Hill's expansion, in w^2 = (freedom - 1 / 2) log(1 + u).
    const Sloped a = freedom - 0.5;
    const Sloped logarithm_over_u = 1 - u * (1.0 / 2 - u * (1.0 / 3 - u * (1.0 / 4 - u / 5)));
    const Sloped w = z * exp((log1p(-0.5 / freedom) + log(logarithm_over_u)) / 2);
    return normal_tail_cost(w + w * (w * w + 3) / (48 * a) / a);
  }
  const auto density = density_cost<Sloped>({Family::student, 0, 1, freedom}, z);
  if (square < 3 * freedom / (freedom + 2)) {
    return -log(0.5 + z * exp(-density) * beta_fraction(0.5, freedom / 2, square / (freedom + square)));
  }
  const Sloped far = density - log(abs(z) * beta_fraction(freedom / 2, 0.5, freedom / (freedom + square)) / freedom);
  return z < 0 ? far : cost_of_complement(far);
}

// For a tail of counts that begins at n and leads away from the mean.
inline Sloped far_count_tail_cost(const Law<Sloped>& law, double n, Tail tail) {
  const Sloped& mean = law.location;
  const Sloped& size = law.shape;
  Sloped factor = 1;
  // A negative binomial that is near Poisson's law is summed like it, since its fraction would suffer cancellation.
  if (law.family == Family::poisson || mean < size) {
    constexpr double negligible = 1e-18;
    const Sloped spread = law.family == Family::poisson ? 0 : 1 / size;
    const auto next_over = [&](double k) { return mean / (k + 1) * (1 + k * spread) / (1 + mean * spread); };
    Sloped term = 1;
    for (double k = n; term.value > negligible * factor.value && (tail == Tail::upper || k > 0);
         k += tail == Tail::lower ? -1 : 1) {
      term = tail == Tail::lower ? term / next_over(k - 1) : term * next_over(k);
      factor = factor + term;
    }
  } else if (tail == Tail::lower) {
    factor = mean / (size + mean) * (size + n) / size * beta_fraction(size, n + 1, size / (size + mean));
  } else {
    factor = beta_fraction(n, size, mean / (size + mean));
  }
  return density_cost<Sloped>(law, n) - log(factor);
}

inline Sloped count_tail_cost(Law<Sloped> law, double edge, Tail tail) {
  // Beyond this a step of one count is lost in rounding.
  constexpr double largest_count = 1e15;
  // At a mean of exactly zero the slope of a tail would be zero times infinity.
  constexpr double least_mean = 1e-100;
  // The two tails meet between n and n + 1.
  const double n = tail == Tail::lower ? std::floor(edge) : std::ceil(edge) - 1;
  if (n < 0 || !(n < largest_count)) {
    return (n < 0) == (tail == Tail::lower) ? infinity : 0;
  }
  law.location = law.location + least_mean;
  const double mean = law.location.value;
  const double size = law.shape.value;
  const bool is_left = law.family == Family::poisson ? n + 1 < mean : size * (n + 2) < mean * (size + 1);
  const Sloped far = is_left ? far_count_tail_cost(law, n, Tail::lower) : far_count_tail_cost(law, n + 1, Tail::upper);
  return is_left == (tail == Tail::lower) ? far : cost_of_complement(far);
}

inline Sloped tail_cost(const Law<Sloped>& law, double edge, Tail tail) {
  if (has_closed_tail(law.family)) {
    return tail_cost_in_closed_form<Sloped>(law, edge, tail);
  }
  if (!(law.scale.value > 0 && law.shape.value > 0)) {
    return not_a_number;
  }
  if (is_count(law.family)) {
    return count_tail_cost(law, edge, tail);
  }
  return student_tail_cost((tail == Tail::lower ? edge - law.location : law.location - edge) / law.scale, law.shape);
}

}  // namespace costate::detail
