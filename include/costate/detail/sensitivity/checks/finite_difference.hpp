// The slope of a noisy function of one number at 0. Differences at steps h, h/2, h/4, ... are extrapolated to h = 0 by
// Neville's scheme, whose last two orders give the error (Ridders, Advances in Engineering Software 4, 1982). The first
// step grows until the change stands clear of the noise, and the halving stops when the noise takes over.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <utility>

#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

struct Slope {
  double value = not_a_number;
  double error = infinity;
  double terms = 0;  // the size of the slopes nearby, against which a slope near zero is judged
  bool converged = false;
};

class FiniteDifference {
 public:
  // Returns NaN where the function is undefined.
  using Function = std::function<double(double)>;

  // `noise` is the least error of each value. More is found by looking (More and Wild, Estimating computational noise,
  // SIAM Journal on Scientific Computing 33, 2011).
  FiniteDifference(Function function, double at_zero, double noise)
      : function_(std::move(function)), at_zero_(at_zero), noise_(noise) {}

  // Steps start at `step` and grow to at most `longest`. One-sided at the edge of the function's domain.
  [[nodiscard]] Slope slope(double step, double longest) {
    measure_noise(step);
    Slope best;
    for (const int side : {0, 1, -1}) {
      best = extrapolate(side, first_difference(side, step, longest));
      if (!std::isnan(best.value)) {
        break;
      }
    }
    return best;
  }

 private:
  static constexpr std::size_t max_order = 5;
  // Any further, and the steps would be lost in the rounding of the argument.
  static constexpr int max_halvings = 26;
  // Noise is sampled this share of a step apart. The number is not round, so that the samples round differently.
  static constexpr double noise_spacing = 1.2345e-6;
  // A value that shows no noise is still uncertain by this many units in the last place.
  static constexpr double rounding_ulps = 16;
  // The first step grows until the function changes by this multiple of its noise, which leaves room for halving.
  static constexpr double clear_of_noise = 1e9;
  // Halving the step at least halves the bend of a function that the step resolves. This adds a margin.
  static constexpr double bend_shrink = 0.6;
  // Extrapolation magnifies the noise of the values by about these factors.
  static constexpr double central_noise = 4;
  static constexpr double one_sided_noise = 40;
  // A slope may be the remainder of larger terms that cancel. Their size is guessed from the bend and from the noise.
  static constexpr double terms_per_bend = 100;
  static constexpr double terms_per_noise = 1e10;
  // The slope has converged when a halving changes it by less than this share.
  static constexpr double target_accuracy = 1e-8;
  // This term keeps the score of a constant function from being 0 / 0.
  static constexpr double tiny = 1e-300;

  struct Difference {
    double h;
    double slope;
    double bend;   // the second difference, or the first on one side
    double noise;  // of the values
  };

  // Over so short a stretch, fourth differences are all noise.
  void measure_noise(double step) {
    std::array<double, 7> values{at_zero_};
    for (std::size_t k = 1; k < values.size(); ++k) {
      values[k] = function_(static_cast<double>(k) * noise_spacing * step);
      if (k >= 4) {
        noise_ = std::fmax(
            noise_, std::abs(values[k] - 4 * values[k - 1] + 6 * values[k - 2] - 4 * values[k - 3] + values[k - 4]));
      }
    }
  }

  [[nodiscard]] Difference difference(int side, double h) const {
    const double right = side < 0 ? at_zero_ : function_(h);
    const double left = side > 0 ? at_zero_ : function_(-h);
    return {h, (right - left) / (side == 0 ? 2 * h : h), std::abs(right + left - 2 * at_zero_),
            noise_ + rounding_ulps * epsilon<double> * std::max({std::abs(right), std::abs(left), std::abs(at_zero_)})};
  }

  [[nodiscard]] Difference first_difference(int side, double h, double longest) const {
    Difference now = difference(side, h);
    while (now.h < longest && std::abs(now.slope) * now.h + now.bend <= clear_of_noise * now.noise) {
      const Difference longer = difference(side, 10 * now.h);
      if (std::isnan(longer.slope)) {
        break;
      }
      now = longer;
    }
    return now;
  }

  [[nodiscard]] Slope extrapolate(int side, const Difference& first) const {
    double h = first.h;
    Slope best;
    double best_score = infinity;
    std::array<double, max_order + 1> row{};
    std::size_t depth = 0;
    double last_bend = 0;
    for (int level = 0; level < max_halvings && !best.converged; ++level, h /= 2) {
      const Difference now = level == 0 ? first : difference(side, h);
      if (std::isnan(now.slope)) {
        depth = 0;
        h /= 4;
        level += 2;
        continue;
      }
      const double previous = depth == 0 ? not_a_number : row[std::min(depth - 1, max_order)];
      best.value = std::isinf(best_score) ? now.slope : best.value;
      double value = now.slope;
      const std::size_t order = std::min(depth++, max_order);
      for (std::size_t k = 0; k < order; ++k) {
        const double coarser = std::exchange(row[k], value);
        value += (value - coarser) / (std::ldexp(1.0, static_cast<int>(side == 0 ? 2 * k + 2 : k + 1)) - 1);
      }
      row[order] = value;
      // A step far too long for the function can give equal values on both sides, but then its bend does not shrink.
      const bool local = now.bend <= bend_shrink * std::exchange(last_bend, now.bend) + central_noise * now.noise;
      const double floor = (side == 0 ? central_noise : one_sided_noise) * now.noise / h;
      const double change = std::abs(value - previous);
      const double terms = (terms_per_bend * now.bend + terms_per_noise * noise_) / h;
      if (const double score = change / (target_accuracy * std::abs(value) + floor + tiny);
          local && order > 1 && score < best_score) {
        best_score = score;
        best = {value, change + floor, terms, score <= 1};
      }
    }
    return best;
  }

  Function function_;
  double at_zero_;
  double noise_;
};

}  // namespace costate::detail
