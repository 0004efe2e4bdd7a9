// A search can stall far from a minimum: on a log scale where a parameter has collapsed, in a very narrow valley, or
// where F dwarfs what a modest step can gain. So before it ends, Newton's step  d = -|N|^-1 g  is tried in p itself, N
// being the matrix of objective/curvature.hpp, and then that of each parameter alone.
#pragma once

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <cmath>
#include <functional>
#include <optional>

#include "costate/detail/optimize/coordinates.hpp"
#include "costate/detail/optimize/descent.hpp"

namespace costate::detail {

// Looks for a point where F is more than `least_gain` lower than at the end of a search. `value` computes F. Both
// points are in p. `is_semidefinite` says that N is a J' J.
template <Precision Working>
std::optional<Eigen::VectorX<Working>> find_lower_point(
    const Iterate<Working>& at, const Coordinates<Working>& coordinates, double least_gain, bool is_semidefinite,
    const std::function<std::optional<double>(const Eigen::VectorX<Working>&)>& value) {
  using VectorX = Eigen::VectorX<Working>;
  using MatrixX = Eigen::MatrixX<Working>;
  // Far from a minimum Newton's step can be much too long, so it is divided by the ratio until it is this short.
  constexpr double shortest_length = 1e-7;
  constexpr double length_ratio = 10;
  // N is scaled to a unit diagonal, so a smaller eigenvalue is only rounding error. It is raised to keep the step
  // finite.
  constexpr double least_eigenvalue = 1e-15;
  const auto search_along = [&](const VectorX& step) -> std::optional<VectorX> {
    for (double length = 1; length > shortest_length; length /= length_ratio) {
      VectorX p = coordinates.bounds_of_p().project(at.p + length * step);
      if (at.gradient.dot(at.p - p) > least_gain && coordinates.admits(p) &&
          value(p).value_or(infinity) < at.value - least_gain) {
        return p;
      }
    }
    return std::nullopt;
  };
  const VectorX free = coordinates.bounds_of_p().free_variables(at.p, at.gradient);
  const VectorX unit = VectorX::NullaryExpr(at.p.size(), [&](Eigen::Index i) {
    const double root = std::sqrt(std::abs(at.curvature(i, i)));
    return root > 0 ? free[i] / root : 0;
  });
  MatrixX scaled = unit.asDiagonal() * at.curvature * unit.asDiagonal();
  VectorX newton = unit.cwiseProduct(at.gradient);
  if (is_semidefinite) {
    // A factorisation takes a twentieth of the time of the eigenvectors.
    scaled.diagonal().array() += least_eigenvalue;
    const VectorX slope = newton;
    newton = scaled.ldlt().solve(slope);
  } else {
    const Eigen::SelfAdjointEigenSolver<MatrixX> modes(scaled);
    const VectorX slopes = modes.eigenvectors().transpose() * newton;
    const VectorX lengths = slopes.cwiseQuotient(modes.eigenvalues().cwiseAbs().cwiseMax(least_eigenvalue));
    newton = modes.eigenvectors() * lengths;
  }
  std::optional<VectorX> lower = search_along(-unit.cwiseProduct(newton));
  for (Eigen::Index i = 0; !lower && i < at.p.size(); ++i) {
    // Without any curvature, the step is that over which the slope would use up F.
    const double step = unit[i] > 0 ? at.gradient[i] * unit[i] * unit[i] : free[i] * at.size() / at.gradient[i];
    lower = search_along(-step * VectorX::Unit(at.p.size(), i));
  }
  return lower;
}

}  // namespace costate::detail
