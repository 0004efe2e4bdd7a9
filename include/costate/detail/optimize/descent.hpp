// What the local searches share: the point that they hold, how they evaluate F, and how a step can end.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>

#include "costate/detail/optimize/bounds.hpp"

namespace costate::detail {

template <Precision Working>
struct Iterate {
  Eigen::VectorX<Working> p;
  double value = 0;
  Eigen::VectorX<Working> gradient;
  Eigen::MatrixX<Working> curvature{};  // J' J, or the information of a likelihood
  // A likelihood is a sum of terms of either sign, each of a size near 1, so its error does not vanish with its value.
  double least_size = 0;

  // The size to which the error of F is relative.
  [[nodiscard]] double size() const { return std::max(std::abs(value), least_size); }
};

// Evaluates F and its derivatives. It returns nothing where they cannot be computed.
template <Precision Working>
using Evaluate = std::function<std::optional<Iterate<Working>>(const Eigen::VectorX<Working>&)>;

// A fall of F is taken as real only if it is this many times the error of F.
inline constexpr double noise_margin = 1e3;

// The least fall of F that is real. `noise` is the relative error of F.
inline double least_real_gain(double value, double noise) { return noise_margin * noise * std::abs(value); }

enum class StepOutcome {
  moved,
  converged,  // F no longer falls
  stuck,      // F would fall, but cannot be computed there
};

}  // namespace costate::detail
