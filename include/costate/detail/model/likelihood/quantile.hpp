// Quantiles, by bisection on the probabilities of tails.
#pragma once

#include <cmath>
#include <concepts>

#include "costate/detail/model/likelihood/tails.hpp"

namespace costate::detail {

// The least positive y from which on `holds`, to within `relative` * y + `absolute`. The search begins at `guess`.
template <std::predicate<double> Holds>
double first_where(Holds holds, double guess, double relative, double absolute = 0) {
  double low = 0;
  double high = guess;
  while (std::isfinite(high) && !holds(high)) {
    low = high;
    high *= 2;
  }
  while (high - low > relative * high + absolute && low < (low + high) / 2) {
    const double middle = (low + high) / 2;
    (holds(middle) ? high : low) = middle;
  }
  return high;
}

// The q with P(|Y| <= q) = level, for a law that is symmetric about zero.
inline double two_sided_quantile(const Law<Sloped>& law, double level) {
  constexpr double accuracy = 1e-14;
  const double cost = -std::log((1 - level) / 2);
  return first_where([&](double q) { return tail_cost(law, q, Tail::upper).value >= cost; }, 1, accuracy);
}

}  // namespace costate::detail
