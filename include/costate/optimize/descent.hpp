// What the local searches share.
#pragma once

#include <Eigen/Core>

#include "costate/optimize/bounds.hpp"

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

enum class StepOutcome { moved, converged, stuck };

}  // namespace costate::detail
