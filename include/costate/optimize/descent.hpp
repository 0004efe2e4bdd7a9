// What the local searches share. Here and in the other optimisers the vector type is a template parameter, so that only
// programs that minimise compile its Eigen expressions.
#pragma once

#include <Eigen/Core>
#include <concepts>

#include "costate/core/vectors.hpp"

namespace costate::detail {

template <class T>
concept DoubleVector = std::same_as<T, Eigen::VectorXd>;

template <DoubleVector Point>
using SquareFor = Eigen::MatrixX<typename Point::Scalar>;

template <DoubleVector Point>
struct Iterate {
  Point p;
  double value = 0;
  Point gradient;
  SquareFor<Point> curvature{};  // J' J, for least squares
};

template <DoubleVector Point>
struct Bounds {
  Point lower;
  Point upper;

  static Bounds none(Eigen::Index size) { return {Point::Constant(size, -infinity), Point::Constant(size, infinity)}; }

  [[nodiscard]] Point project(const Point& p) const { return p.cwiseMax(lower).cwiseMin(upper); }

  // 0 for a variable that the gradient presses against its bound, else 1.
  [[nodiscard]] Point free_variables(const Iterate<Point>& at) const {
    return Point::NullaryExpr(
        at.p.size(), [&](Eigen::Index i) { return at.p[i] == (at.gradient[i] > 0 ? lower[i] : upper[i]) ? 0.0 : 1.0; });
  }
};

enum class StepOutcome { moved, converged, stuck };

}  // namespace costate::detail
