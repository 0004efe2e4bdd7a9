// Prints a Minimum.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iomanip>
#include <ostream>
#include <sstream>
#include <string>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/minimum.hpp"

namespace costate {

template <Precision Scalar>
std::ostream& operator<<(std::ostream& out, const Minimum<Scalar>& minimum) {
  // A start has reached the same minimum if its F is this close. The margin allows for the looser tolerance at which
  // all but the best start are followed.
  constexpr double same_minimum = 1e-5;
  const detail::MaskedTraps traps;
  std::ostringstream text;
  text << minimum.algorithm << (minimum.converged ? " converged" : " has NOT converged") << " after "
       << minimum.iterations << " iterations: " << minimum.reason << "\nF = " << std::setprecision(9) << minimum.value
       << std::setprecision(6);
  if (std::isfinite(minimum.residual_sd)) {
    text << ", residual standard deviation = " << minimum.residual_sd;
  }
  if (minimum.starts.size() > 1) {
    text << ", reached from "
         << std::ranges::count_if(minimum.starts,
                                  [&](const LocalMinimum<Scalar>& start) {
                                    return std::abs(start.value - minimum.value) <=
                                           same_minimum * std::abs(minimum.value);
                                  })
         << " of " << minimum.starts.size() << " starts";
  }
  std::size_t width = 0;
  for (const std::string& name : minimum.names) {
    width = std::max(width, name.size());
  }
  for (int i = 0; i < minimum.parameters.size(); ++i) {
    const auto is_in = [&](const std::vector<int>& list) { return std::binary_search(list.begin(), list.end(), i); };
    text << "\n  " << std::left << std::setw(static_cast<int>(width)) << minimum.names.data()[i] << " = " << std::right
         << std::setw(12) << minimum.parameters[i];
    if (is_in(minimum.fixed) || is_in(minimum.at_bound)) {
      text << (is_in(minimum.fixed) ? "  fixed" : "  at a bound");
    } else if (is_in(minimum.undetermined)) {
      text << "  NOT determined by the data";
    } else if (!std::isnan(minimum.standard_errors[i])) {
      text << " +- " << std::setprecision(3) << minimum.standard_errors[i] << std::setprecision(6);
    }
  }
  return out << text.str() << '\n';
}

}  // namespace costate
