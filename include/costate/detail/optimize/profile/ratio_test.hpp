// The test that a profile inverts. A value of a parameter belongs to its interval if the least F there passes it:
//
//   2 (F - F_min)       <= z^2   where F is a negative log-likelihood (Wilks' theorem),
//   2 (F - F_min) / s^2 <= t^2   where F is half a sum of squares whose noise s is estimated from them.
//
// z and t are the two-sided quantiles of the normal law and of Student's. Both tests are exact for a linear model.
#pragma once

#include <algorithm>
#include <cmath>

#include "costate/detail/model/likelihood/quantile.hpp"
#include "costate/detail/optimize/objective/curvature.hpp"
#include "costate/minimum.hpp"

namespace costate::detail {

struct RatioTest {
  double least_value;  // F_min
  double variance;     // s^2, or 1
  double quantile;     // z or t

  [[nodiscard]] double rise(double value) const { return 2 * (value - least_value) / variance; }
  // For a linear model this is proportional to the distance from the estimate.
  [[nodiscard]] double root(double value) const { return std::sqrt(std::max(rise(value), 0.0)); }
};

// `value` is F at the fit. `is_likelihood` is the user's word that F is one.
template <Precision Working>
RatioTest ratio_test(const Curvature<Working>& curvature, double value, double residual_sd, bool is_likelihood,
                     double level) {
  if (!(level > 0 && level < 1)) {
    misuse("the level of a profile is ", level, ", expected a number between 0 and 1");
  }
  if (curvature.is_averaged() && !is_likelihood) {
    misuse("profile was given the mean of several likelihoods, expected their sum");
  }
  if (is_likelihood || (curvature.knows_sigma() && (curvature.has_data() || curvature.has_jacobian()))) {
    return {value, 1, two_sided_quantile({Family::normal, 0, 1, 1}, level)};
  }
  if (curvature.sample_size() == 0) {
    misuse(
        "profile needs data, but F has neither least_squares nor a likelihood; if F is a negative log-likelihood, "
        "set MinimizeOptions::likelihood");
  }
  if (!curvature.is_one_sample()) {
    misuse(
        "profile cannot weigh data without a sigma against the other terms of F; give their sigma, or estimate it "
        "as a parameter with Problem::likelihood");
  }
  if (!(residual_sd > 0)) {
    misuse("profile cannot estimate the noise, because the fit has a residual_sd of ", residual_sd,
           "; give the sigma of the data");
  }
  const double variance = residual_sd * residual_sd;
  const double freedom = std::max(1.0, std::round(2 * value / variance));
  return {value, variance, two_sided_quantile({Family::student, 0, 1, freedom}, level)};
}

}  // namespace costate::detail
