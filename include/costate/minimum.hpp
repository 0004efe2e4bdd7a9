#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iomanip>
#include <ostream>
#include <sstream>
#include <string>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/detail/base/vectors.hpp"

namespace costate {

// Why a search ended.
enum class Stop {
  converged,
  max_iterations,
  requested,   // by stop_if
  blocked,     // F falls towards points where the solve fails, or without bound
  infeasible,  // no point nearby meets the constraints
  stalled,     // at a point that is not the optimum asked for
};

// Where the search from one start ended.
template <Precision Scalar = double>
struct LocalMinimum {
  Eigen::VectorX<Scalar> parameters{};
  Scalar value = 0;
  bool converged = false;
  Stop stop = Stop::stalled;
  std::string reason{};  // in words
  int iterations = 0;
  bool feasible = true;  // it meets the constraints, if there are any
};

// The best of them.
template <Precision Scalar = double>
struct Minimum : LocalMinimum<Scalar> {
  int evaluations = 0;  // of F, from all starts
  std::string algorithm{};
  std::vector<LocalMinimum<Scalar>> starts{};  // best first, without those at which the solve failed
  std::vector<std::string> names{};
  std::vector<int> fixed{};
  std::vector<int> at_bound{};
  std::vector<int> undetermined{};  // by the data
  // NaN where a parameter is fixed or at a bound, or if F says nothing about uncertainty.
  Eigen::VectorX<Scalar> standard_errors{};
  Eigen::MatrixX<Scalar> covariance{};
  Eigen::MatrixX<Scalar> correlations{};
  double residual_sd = detail::not_a_number;  // of least squares, in units of sigma if that was given
};

template <Precision Scalar>
std::ostream& operator<<(std::ostream& out, const Minimum<Scalar>& minimum) {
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
                                    return std::abs(start.value - minimum.value) <= 1e-5 * std::abs(minimum.value);
                                  })
         << " of " << minimum.starts.size() << " starts";
  }
  std::size_t width = 0;
  for (const std::string& name : minimum.names) {
    width = std::max(width, name.size());
  }
  for (int i = 0; i < minimum.parameters.size(); ++i) {
    const auto is_in = [&](const std::vector<int>& list) { return std::ranges::binary_search(list, i); };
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
