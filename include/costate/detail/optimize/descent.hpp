// What the local searches share.
#pragma once

#include <Eigen/Core>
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
  Eigen::MatrixX<Working> curvature{};  // J' J, for least squares
};

// Gives nothing where the objective cannot be computed.
template <Precision Working>
using Evaluate = std::function<std::optional<Iterate<Working>>(const Eigen::VectorX<Working>&)>;

// The least fall of F that stands well clear of its relative error, `noise`.
inline double least_real_gain(double value, double noise) { return 1e3 * noise * std::abs(value); }

enum class StepOutcome { moved, converged, stuck };

}  // namespace costate::detail
