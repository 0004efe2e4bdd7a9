#pragma once

#include <Eigen/QR>

namespace costate::detail {

// The shortest x that makes |matrix x - vector| least.
inline Eigen::VectorXd nearest_solution(const Eigen::MatrixXd& matrix, const Eigen::VectorXd& vector) {
  if (matrix.cols() == 0) {
    return {};
  }
  return matrix.completeOrthogonalDecomposition().solve(vector);
}

}  // namespace costate::detail
