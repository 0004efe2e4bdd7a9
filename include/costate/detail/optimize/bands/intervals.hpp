// The intervals for one output at one time. The estimate of the output has the standard error e. On the scale of the
// noise, or for counts on a log scale, it is taken as normal:
//
//   confidence:  location +- q e,      prediction:  P(Y <= y) = the integral of P(Y <= y | location + e z) phi(z) dz.
//
// q is the quantile of the normal law, or of Student's if the size of the noise was estimated from squares. For normal
// noise the prediction interval is  location +- q sqrt(e^2 + scale^2).
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <numbers>

#include "costate/detail/model/likelihood/quantile.hpp"

namespace costate::detail {

struct BandLimits {
  double lower;
  double upper;
};

class OutputIntervals {
 public:
  // The location of the law and its error are in the units of the data.
  OutputIntervals(const Law<Sloped>& law, NoiseScale scale, double error)
      : law_(law), is_logarithmic_(scale != NoiseScale::linear || is_count(law.family)), error_(error) {
    if (is_logarithmic_ && error != 0) {
      error_ = error / law.location.value;
    }
    if (scale == NoiseScale::log10) {
      law_.scale = law.scale * std::numbers::ln10;
    }
  }

  [[nodiscard]] BandLimits confidence(double quantile) const { return around(quantile * error_); }

  [[nodiscard]] BandLimits prediction(double quantile, double level) const {
    const double tail = (1 - level) / 2;
    if (law_.family == Family::normal || !std::isfinite(error_)) {
      return around(quantile * std::hypot(error_, law_.scale.value));
    }
    if (is_count(law_.family)) {
      return {least_count([&](double n) { return probability(n, Tail::lower) > tail; }),
              least_count([&](double n) { return probability(n + 1, Tail::upper) <= tail; })};
    }
    // The half width is found to this share of itself.
    constexpr double accuracy = 1e-6;
    const auto is_outside = [&](double y) { return probability(y, Tail::upper) <= tail; };
    return around(first_where(is_outside, std::hypot(error_, law_.scale.value), accuracy));
  }

 private:
  [[nodiscard]] BandLimits around(double half_width) const {
    const double location = law_.location.value;
    if (!is_logarithmic_) {
      return {location - half_width, location + half_width};
    }
    return std::isinf(half_width) ? BandLimits{0, infinity}
                                  : BandLimits{location * std::exp(-half_width), location * std::exp(half_width)};
  }

  // Bisection from 1 meets only whole numbers, as long as its bracket is wider than 1.
  template <std::predicate<double> Holds>
  [[nodiscard]] static double least_count(Holds holds) {
    return holds(0) ? 0 : first_where(holds, 1, 0, 1);
  }

  // Of a tail, by the trapezoidal rule in z. Its edge is a count, or else a distance from the location.
  [[nodiscard]] double probability(double edge, Tail tail) const {
    // The rule converges very fast once its step resolves both the normal law and the noise.
    constexpr double steps_per_width = 4;
    constexpr double widest_step = 0.75;
    constexpr double finest_step = 0.02;
    constexpr double reach = 6;
    const double mean = law_.location.value;
    const bool counts = is_count(law_.family);
    const double width = counts ? 1 / std::sqrt(std::max(edge, 1.0)) : law_.scale.value;
    const double step =
        error_ > 0 ? std::clamp(width / (steps_per_width * error_), finest_step, widest_step) : infinity;
    const int last = static_cast<int>(reach / step);
    double sum = 0;
    double weights = 0;
    for (int k = -last; k <= last; ++k) {
      const double z = k == 0 ? 0 : k * step;
      Law<Sloped> law = law_;
      law.location = counts ? std::min(mean * std::exp(error_ * z), largest_mean) : error_ * z;
      const double weight = std::exp(-z * z / 2);
      sum += weight * std::exp(-tail_cost(law, edge, tail).value);
      weights += weight;
    }
    return sum / weights;
  }

  // It keeps the mean of counts finite, however large its error.
  static constexpr double largest_mean = 1e100;

  Law<Sloped> law_;
  bool is_logarithmic_;
  double error_;  // on the scale of the noise
};

}  // namespace costate::detail
