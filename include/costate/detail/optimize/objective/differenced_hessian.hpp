// The Hessian by central differences of the gradient: column k is  (g(p + h e_k) - g(p - h e_k)) / 2h,  with h about
// rtol^(1/3) of the size of p[k]. The difference is one-sided where the solve fails on the other side. Unlike the exact
// Hessian, this one works across events, and adds little to a build.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

#include "costate/detail/optimize/objective/term_solver.hpp"

namespace costate::detail {

// A term often reads only a few of its parameters. Where the matrix only steers a search, those without a slope are
// taken to be the others.
enum class Columns { all, with_slope };

template <Precision Working>
Eigen::MatrixX<Working> hessian_by_differences(TermSolver& solver, const Values& at, Columns columns = Columns::all) {
  using VectorX = Eigen::VectorX<Working>;
  // The cube root of rtol balances the error of the gradients against that of the formula. This is the share of it by
  // which a parameter moves to either side.
  constexpr double step_share = 0.25;
  // A smaller parameter is given this size, so that the square of its step cannot underflow.
  constexpr double least_size = 1e-40;
  // A parameter that only happens to be near zero needs a step that F can feel. While the curvature over its size is
  // below this share of F, the size grows by the factor, up to 1.
  constexpr double felt_share = 1e-6;
  constexpr double size_growth = 1e3;

  const VectorX p = to_eigen<Working>(at.begin(), at.size());
  VectorX gradient;
  const double value = solver.value_and_gradient(p, gradient);
  const double fraction = std::cbrt(solver.rtol()) * step_share;
  const auto column = [&](Eigen::Index k, double size) -> VectorX {
    VectorX difference = VectorX::Zero(p.size());
    double distance = 0;
    for (const double side : {-1.0, 1.0}) {
      VectorX moved = p;
      moved[k] += side * fraction * size;
      VectorX moved_gradient;
      if (succeeds([&] { solver.value_and_gradient(moved, moved_gradient); })) {
        difference += side * (moved_gradient - gradient);
        distance += std::abs(moved[k] - p[k]);
      }
    }
    return difference / distance;
  };
  Eigen::MatrixX<Working> matrix = Eigen::MatrixX<Working>::Zero(p.size(), p.size());
  for (Eigen::Index k = 0; k < p.size(); ++k) {
    if (columns == Columns::with_slope && gradient[k] == 0) {
      continue;
    }
    double size = p[k] == 0 ? 1 : std::max(std::abs(p[k]), least_size);
    matrix.col(k) = column(k, size);
    while (size < 1 && std::abs(matrix(k, k)) * size * size < felt_share * std::abs(value)) {
      size = std::min(size_growth * size, 1.0);
      matrix.col(k) = column(k, size);
    }
  }
  return (matrix + matrix.transpose()) / 2;
}

}  // namespace costate::detail
