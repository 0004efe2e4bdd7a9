// The Hessian by central differences of the gradient: column k is  (g(p + h e_k) - g(p - h e_k)) / 2h,  with h about
// rtol^(1/3) of the size of p[k]. It is one-sided where the solve fails on the other side. Unlike the exact Hessian it
// works across events, and adds little to a build.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <type_traits>

#include "costate/batch_solver.hpp"

namespace costate::detail {

template <Precision Scalar, class Point = Eigen::VectorX<std::common_type_t<Scalar, double>>>
auto hessian_by_differences(BatchSolver<Scalar>& solver, const Values& own) {
  const Point p = to_eigen(own.begin(), own.size());
  const BatchGradient middle = solver.gradient(p);
  const double fraction = std::cbrt(effective_rtol<Scalar>(solver.options())) / 4;
  const auto column = [&](Eigen::Index k, double size) -> Point {
    Point difference = Point::Zero(p.size());
    double distance = 0;
    for (const double side : {-1.0, 1.0}) {
      Point moved = p;
      moved[k] += side * fraction * size;
      if (succeeds([&] { difference += side * (Point(solver.gradient(moved).gradient) - middle.gradient); })) {
        distance += std::abs(moved[k] - p[k]);
      }
    }
    return difference / distance;
  };
  Eigen::MatrixX<typename Point::Scalar> matrix(p.size(), p.size());
  for (Eigen::Index k = 0; k < p.size(); ++k) {
    // A parameter that only happens to be near zero needs a step that F can feel.
    double size = p[k] == 0 ? 1 : std::max(std::abs(p[k]), 1e-40);
    matrix.col(k) = column(k, size);
    while (size < 1 && std::abs(matrix(k, k)) * size * size < 1e-6 * std::abs(middle.value)) {
      size = std::min(1e3 * size, 1.0);
      matrix.col(k) = column(k, size);
    }
  }
  return ((matrix + matrix.transpose()) / 2).eval();
}

}  // namespace costate::detail
