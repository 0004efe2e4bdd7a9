// What the local searches share.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <functional>
#include <optional>

#include "costate/detail/optimize/bounds.hpp"

namespace costate::detail {

template <DoubleVector Point>
using SquareFor = Eigen::MatrixX<typename Point::Scalar>;

template <DoubleVector Point>
struct Iterate {
  Point p;
  double value = 0;
  Point gradient;
  SquareFor<Point> curvature{};  // J' J, for least squares
};

// Gives nothing where the objective cannot be computed.
template <DoubleVector Point>
using Evaluate = std::function<std::optional<Iterate<Point>>(const Point&)>;

// The least fall of F that stands well clear of its relative error, `noise`.
inline double least_real_gain(double value, double noise) { return 1e3 * noise * std::abs(value); }

enum class StepOutcome { moved, converged, stuck };

}  // namespace costate::detail
