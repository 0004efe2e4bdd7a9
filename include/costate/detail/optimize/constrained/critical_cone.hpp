// The extremes of  d' H d  over the unit vectors of the cone  A d = 0, B d <= 0.  Each lies inside a face of the cone,
// and is there an eigenvector of H restricted to that face, so all faces are tried (Kaplan, A test for copositive
// matrices, Linear Algebra and its Applications 313, 2000).
#pragma once

#include <Eigen/Eigenvalues>

#include "costate/detail/base/vectors.hpp"
#include "costate/detail/optimize/null_basis.hpp"

namespace costate::detail {

// An empty range if the cone is only the origin.
struct CurvatureRange {
  double least = infinity;
  double greatest = -infinity;
  bool attained = true;               // otherwise these are only bounds
  Eigen::VectorXd least_direction{};  // each up to its sign
  Eigen::VectorXd greatest_direction{};

  void add(double curvature, const Eigen::VectorXd& direction) {
    if (curvature < least) {
      least = curvature;
      least_direction = direction;
    }
    if (curvature > greatest) {
      greatest = curvature;
      greatest_direction = direction;
    }
  }
};

// The rows of B have length 1. With too many of them to try all faces, B is left out.
template <DoubleMatrix Square>
CurvatureRange curvature_on_cone(const Square& hessian, const Square& a, const Square& b) {
  CurvatureRange range{.attained = b.rows() <= 10};
  const Eigen::Index sides = range.attained ? b.rows() : 0;
  for (unsigned face = 0; face < 1U << sides; ++face) {
    Square held = Square::Zero(a.rows() + sides, a.cols());
    held.topRows(a.rows()) = a;
    for (Eigen::Index k = 0; k < sides; ++k) {
      held.row(a.rows() + k) = (face >> k & 1U) * b.row(k);
    }
    const Square basis = null_basis(held);
    if (basis.cols() == 0) {
      continue;
    }
    const Eigen::SelfAdjointEigenSolver<Square> modes(Square(basis.transpose() * hessian * basis));
    const Square directions = basis * modes.eigenvectors();
    const Square slopes = b.topRows(sides) * directions;
    for (Eigen::Index j = 0; j < basis.cols(); ++j) {
      if ((slopes.col(j).array() <= 1e-6).all() || (slopes.col(j).array() >= -1e-6).all()) {
        range.add(modes.eigenvalues()[j], directions.col(j));
      }
    }
  }
  return range;
}

}  // namespace costate::detail
