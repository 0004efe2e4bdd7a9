// Linear least squares by a complete orthogonal decomposition.
#pragma once

#include <Eigen/QR>

#include "costate/detail/control/nearest_solution.hpp"

namespace costate::detail {

COSTATE_INLINE Eigen::VectorXd nearest_solution(const Eigen::MatrixXd& matrix, const Eigen::VectorXd& vector) {
  if (matrix.cols() == 0) {
    return {};
  }
  return matrix.completeOrthogonalDecomposition().solve(vector);
}

}  // namespace costate::detail
