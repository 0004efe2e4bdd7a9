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
#include <memory>

#include "costate/detail/sensitivity/gradient.hpp"
#include "costate/detail/sensitivity/optional_parts.hpp"

namespace costate::detail {

// The two further solves are this many times as accurate.
inline constexpr double finer_factor = 30;
inline constexpr double finest_factor = 1000;

// The library's own choice of method, `factor` times as accurate as `options` ask. Near the least tolerance it still
// takes other steps, and so rounds differently.
inline Options refined(const Options& options, double rtol, double factor, double length) {
  // The estimate of the first step would be the same in each solve, and so would its error.
  constexpr double short_first_step = 1e4;
  // A thousandth of the tolerance takes fewer than this many times the steps.
  constexpr std::int64_t more_steps = 10;
  constexpr std::int64_t no_overflow = std::int64_t{1} << 50;
  Buffer<double> atol(options.atol.begin(), options.atol.end());
  for (double& tolerance : atol) {
    tolerance /= factor;
  }
  // Steps that are as long as allowed do not answer to the tolerance.
  const double longest =
      (options.max_step > 0 ? options.max_step : length / fewest_steps) / std::pow(factor, step_exponent);
  return {.rtol = (options.steps > 0 ? std::min(rtol, Options().rtol) : rtol) / factor +
                  least_rtol<double> * (1 + finer_factor / factor),
          .atol = atol,
          .first_step = longest / (short_first_step * factor),
          .max_step = longest,
          .max_steps = more_steps * std::min(options.max_steps, no_overflow),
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

// The same problem, constants and data, under other options and perhaps in another precision.
template <Precision Other, Precision Scalar>
std::unique_ptr<Engine<Other>> twin_of(const Engine<Scalar>& engine, const Options& options) {
  auto twin = std::make_unique<Engine<Other>>(in_precision<Other, Scalar>(engine.definition()), options);
  twin->take_constants(engine.constants());
  return twin;
}

template <Precision Scalar>
GradientWithError<Scalar> gradient_with_error_bars(Engine<Scalar>& engine, const Values& p) {
  GradientWithError<Scalar> result{compute_gradient(engine, p, Doubt::accept)};
  result.rtol = engine.settings().rtol;
  const Span run{engine.solution().span().start, result.final_time};
  const auto solve = [&](double factor) {
    return compute_gradient(*twin_of<double>(engine, refined(engine.options(), result.rtol, factor, run.length())), p,
                            Doubt::accept);
  };
  const Gradient<double> finer = solve(finer_factor);
  const Gradient<double> finest = solve(finest_factor);
  const double rounding = shared_rounding(finest, run);
  result.value_error = error_bar(result.value, finer.value, finest.value, rounding);
  result.gradient_error.resize(result.gradient.size());
  for (Eigen::Index i = 0; i < result.gradient.size(); ++i) {
    result.gradient_error[i] = error_bar(result.gradient[i], finer.gradient[i], finest.gradient[i], rounding);
  }
  return result;
}

// Tightens the tolerance until the error bars are short enough.
template <Precision Scalar>
GradientWithError<Scalar> gradient_to_accuracy(const Engine<Scalar>& engine, const Values& p,
                                               const Accuracy& accuracy) {
  // The error of a gradient is usually some times the tolerance, so the first try is this much tighter than the aim.
  constexpr double first_margin = 10;
  // Above this tolerance the error does not yet follow it.
  constexpr double loosest_rtol = 1e-4;
  // Each further try aims this much below the accuracy, but tightens by no more than the second number at once.
  constexpr double margin = 5;
  constexpr double most_tightening = 1e4;

  Options trial = engine.options();
  if (!(accuracy.relative >= 0 && accuracy.absolute >= 0 && accuracy.relative + accuracy.absolute > 0) ||
      trial.steps > 0) {
    misuse("the accuracy is ", accuracy.relative, " and ", accuracy.absolute, " with steps = ", trial.steps,
           ", expected a positive accuracy and adaptive steps");
  }
  trial.atol = {};
  trial.rtol = std::min(accuracy.relative > 0 ? accuracy.relative / first_margin : trial.rtol, loosest_rtol);
  for (;;) {
    GradientWithError<Scalar> result = gradient_with_error_bars(*twin_of<Scalar>(engine, trial), p);
    const bool at_limit = result.rtol <= least_rtol<Scalar>;
    const double largest = result.gradient.template lpNorm<Eigen::Infinity>();
    double excess = 0;
    for (Eigen::Index i = 0; i < result.gradient.size(); ++i) {
      const double size = at_limit ? largest : std::abs(result.gradient[i]);
      excess = std::fmax(excess, result.gradient_error[i] / (accuracy.relative * size + accuracy.absolute));
    }
    if (excess <= 1) {
      return result;
    }
    if (at_limit) {
      fail(ErrorKind::limit, "the error of the gradient is ", excess,
           " times that asked for even at rtol = ", result.rtol,
           "; ask for less, or give an absolute accuracy if the gradient is near zero");
    }
    trial.rtol = result.rtol / std::min(margin * excess, most_tightening);
  }
}

}  // namespace costate::detail
