// Error bars by refinement. The problem is solved twice more, in double precision, at a thirtieth and a thousandth of
// the tolerance and with shorter steps. For the three results a, b and c, the error of a is taken to be
//
//   |a - c| + 2 |b - c| + rounding.
//
// The first term is the error if c is exact. The second covers the error of c, and where all three are only rounding it
// keeps the first from being small by chance.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstdint>

#include "costate/results.hpp"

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

// The library's own choice of method, `factor` times as accurate as `options` ask. Near the least tolerance it still
// takes other steps, and so rounds differently.
inline Options refined(const Options& options, double rtol, double factor, double length) {
  Buffer<double> atol(options.atol.begin(), options.atol.end());
  for (double& tolerance : atol) {
    tolerance /= factor;
  }
  // Steps that are as long as allowed do not answer to the tolerance.
  const double longest = (options.max_step > 0 ? options.max_step : length / 8) / std::pow(factor, 0.125);
  return {.rtol = (options.steps > 0 ? std::min(rtol, Options().rtol) : rtol) / factor +
                  8 * epsilon<double> * (1 + 30 / factor),
          .atol = atol,
          .first_step = longest / (1e4 * factor),
          .max_step = longest,
          .max_steps = 10 * std::min<std::int64_t>(options.max_steps, std::int64_t{1} << 50),
          .backend = options.backend,
          .linear_solver = options.linear_solver,
          .preconditioner = options.preconditioner,
          .memory = options.memory};
}

// What all three solves share, relative to the result: rounding in each step, and in the time of each crossing.
template <Precision Scalar>
double shared_rounding(const Gradient<Scalar>& result, const Span& run) {
  const auto crossings = static_cast<double>(result.stats.switches + result.events.size());
  const double ticks =
      crossings == 0 || run.length() == 0 ? 0 : std::max(std::abs(run.start), std::abs(run.end)) / run.length();
  return 4 * epsilon<double> * (std::sqrt(result.stats.forward.steps + 1) + crossings * ticks);
}

inline double error_bar(double result, double finer, double finest, double rounding) {
  return std::abs(result - finest) + 2 * std::abs(finer - finest) + rounding * std::abs(finest);
}

}  // namespace detail
}  // namespace costate
