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
template <Precision Working>
std::optional<Eigen::VectorX<Working>> find_lower_point(
    const Iterate<Working>& at, const Coordinates<Working>& coordinates, double least_gain,
    const std::function<std::optional<double>(const Eigen::VectorX<Working>&)>& value) {
  const auto search_along = [&](const Eigen::VectorX<Working>& step) -> std::optional<Eigen::VectorX<Working>> {
    for (double length = 1; length > 1e-7; length /= 10) {
      Eigen::VectorX<Working> p = coordinates.bounds_of_p().project(at.p + length * step);
      if (at.gradient.dot(at.p - p) > least_gain && coordinates.admits(p) &&
          value(p).value_or(infinity) < at.value - least_gain) {
        return p;
      }
    }
    return std::nullopt;
  };
  const Eigen::VectorX<Working> free = coordinates.bounds_of_p().free_variables(at.p, at.gradient);
  const Eigen::VectorX<Working> unit = Eigen::VectorX<Working>::NullaryExpr(at.p.size(), [&](Eigen::Index i) {
    const double root = std::sqrt(std::abs(at.curvature(i, i)));
    return root > 0 ? free[i] / root : 0;
  });
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixX<Working>> modes(
      Eigen::MatrixX<Working>(unit.asDiagonal() * at.curvature * unit.asDiagonal()));
  const Eigen::VectorX<Working> slopes =
      modes.eigenvectors().transpose() * Eigen::VectorX<Working>(unit.cwiseProduct(at.gradient));
  const Eigen::VectorX<Working> lengths = slopes.cwiseQuotient(modes.eigenvalues().cwiseAbs().cwiseMax(1e-15));
  std::optional<Eigen::VectorX<Working>> lower = search_along(-unit.cwiseProduct(modes.eigenvectors() * lengths));
  for (Eigen::Index i = 0; !lower && i < at.p.size(); ++i) {
    // Without any curvature, the step is that over which the slope would use up F.
    const double step =
        unit[i] > 0 ? at.gradient[i] * unit[i] * unit[i] : free[i] * std::abs(at.value) / at.gradient[i];
    lower = search_along(-step * Eigen::VectorX<Working>::Unit(at.p.size(), i));
  }
  return lower;
}

}  // namespace costate::detail
