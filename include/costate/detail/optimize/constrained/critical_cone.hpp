// The extremes of  d' H d  over the unit vectors of the cone  A d = 0, B d <= 0.  Each lies inside a face of the cone,
// and is there an eigenvector of H restricted to that face, so all faces are tried (Kaplan, A test for copositive
// matrices, Linear Algebra and its Applications 313, 2000).
#pragma once

#include <Eigen/Eigenvalues>

#include "costate/detail/base/vectors.hpp"
#include "costate/detail/optimize/null_basis.hpp"

namespace costate::detail {

// The range is empty, with least > greatest, if the cone is only the origin.
struct CurvatureRange {
  double least = infinity;
  double greatest = -infinity;
  bool attained = true;               // otherwise the two are only bounds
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

// The rows of B must have length 1.
inline CurvatureRange curvature_on_cone(const Eigen::MatrixXd& hessian, const Eigen::MatrixXd& a,
                                        const Eigen::MatrixXd& b) {
  // The number of faces doubles with each row of B. With more rows than this, B is left out.
  constexpr Eigen::Index most_sides = 10;
  // A direction that leaves a side of the cone by no more than this is on that side, up to the error of the gradients.
  constexpr double slack = 1e-6;
  CurvatureRange range{.attained = b.rows() <= most_sides};
  const Eigen::Index sides = range.attained ? b.rows() : 0;
  for (unsigned face = 0; face < 1U << sides; ++face) {
    Eigen::MatrixXd held = Eigen::MatrixXd::Zero(a.rows() + sides, a.cols());
    held.topRows(a.rows()) = a;
    for (Eigen::Index k = 0; k < sides; ++k) {
      held.row(a.rows() + k) = (face >> k & 1U) * b.row(k);
    }
    const Eigen::MatrixXd basis = null_basis(held);
    if (basis.cols() == 0) {
      continue;
    }
    const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> modes(Eigen::MatrixXd(basis.transpose() * hessian * basis));
    const Eigen::MatrixXd directions = basis * modes.eigenvectors();
    const Eigen::MatrixXd slopes = b.topRows(sides) * directions;
    for (Eigen::Index j = 0; j < basis.cols(); ++j) {
      if ((slopes.col(j).array() <= slack).all() || (slopes.col(j).array() >= -slack).all()) {
        range.add(modes.eigenvalues()[j], directions.col(j));
      }
    }
  }
  return range;
}

}  // namespace costate::detail
