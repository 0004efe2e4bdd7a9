// A search can stall far from a minimum: on a log scale where a parameter has collapsed, in a very narrow valley, or
// where F dwarfs what a modest step can gain. So before it ends, Newton's step  d = -|N|^-1 g  is tried in p itself, N
// being the matrix of information.hpp, and then that of each parameter alone.
#pragma once

#include <Eigen/Eigenvalues>
#include <cmath>
#include <functional>
#include <optional>

#include "costate/detail/optimize/coordinates.hpp"
#include "costate/detail/optimize/descent.hpp"

namespace costate::detail {

// A point where `value` is more than `least_gain` below that `at` the end of a search. Both points are in p.
template <DoubleVector Point>
std::optional<Point> find_lower_point(const Iterate<Point>& at, const Coordinates<Point>& coordinates,
                                      double least_gain,
                                      const std::function<std::optional<double>(const Point&)>& value) {
  const auto search_along = [&](const Point& step) -> std::optional<Point> {
    for (double length = 1; length > 1e-7; length /= 10) {
      Point p = coordinates.bounds_of_p().project(at.p + length * step);
      if (at.gradient.dot(at.p - p) > least_gain && coordinates.admits(p) &&
          value(p).value_or(infinity) < at.value - least_gain) {
        return p;
      }
    }
    return std::nullopt;
  };
  const Point free = coordinates.bounds_of_p().free_variables(at.p, at.gradient);
  const Point unit = Point::NullaryExpr(at.p.size(), [&](Eigen::Index i) {
    const double root = std::sqrt(std::abs(at.curvature(i, i)));
    return root > 0 ? free[i] / root : 0;
  });
  const Eigen::SelfAdjointEigenSolver<SquareFor<Point>> modes(
      SquareFor<Point>(unit.asDiagonal() * at.curvature * unit.asDiagonal()));
  const Point slopes = modes.eigenvectors().transpose() * Point(unit.cwiseProduct(at.gradient));
  const Point lengths = slopes.cwiseQuotient(modes.eigenvalues().cwiseAbs().cwiseMax(1e-15));
  std::optional<Point> lower = search_along(-unit.cwiseProduct(modes.eigenvectors() * lengths));
  for (Eigen::Index i = 0; !lower && i < at.p.size(); ++i) {
    // Without any curvature, the step is that over which the slope would use up F.
    const double step =
        unit[i] > 0 ? at.gradient[i] * unit[i] * unit[i] : free[i] * std::abs(at.value) / at.gradient[i];
    lower = search_along(-step * Point::Unit(at.p.size(), i));
  }
  return lower;
}

}  // namespace costate::detail
