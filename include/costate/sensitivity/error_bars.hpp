// Error bars by refinement. The problem is solved twice more, in double precision, at a thirtieth and a thousandth of
// the tolerance and with shorter steps. For the three results a, b and c, the error of a is taken to be
//
//   |a - c| + |b - c| + rounding.
//
// The first term is the error if c is exact. The second covers the error of c, and where all three are only rounding it
// keeps the first from being small by chance.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstdint>

#include "costate/sensitivity/results.hpp"

namespace costate {

// What gradient_within aims for in each entry:  error <= relative * |entry| + absolute.
struct Accuracy {
  double relative = 1e-8;
  double absolute = 0;
};

template <Precision Scalar = double>
struct GradientWithError : Gradient<Scalar> {
  double value_error = 0;
  Eigen::VectorXd gradient_error{};
  double rtol = 0;  // at which the result was computed
};

namespace detail {

// The library's own choice of method, `factor` times as accurate as `options` ask.
inline Options refined(const Options& options, double rtol, double factor, double span_length) {
  List<double> atol(options.atol.begin(), options.atol.end());
  for (double& tolerance : atol) {
    tolerance /= factor;
  }
  // Steps that are as long as allowed do not answer to the tolerance.
  const double longest = options.max_step > 0 ? options.max_step : span_length / 8;
  return {.rtol = (options.steps > 0 ? std::min(rtol, Options().rtol) : rtol) / factor,
          .atol = atol,
          .max_step = longest / std::pow(factor, 0.125),
          .max_steps = 10 * std::min<std::int64_t>(options.max_steps, std::int64_t{1} << 50),
          .backend = options.backend,
          .linear_solver = options.linear_solver,
          .preconditioner = options.preconditioner,
          .memory = options.memory};
}

inline double error_bar(double result, double finer, double finest, double rounding) {
  return std::abs(result - finest) + std::abs(finer - finest) + rounding * std::abs(finest);
}

}  // namespace detail
}  // namespace costate
