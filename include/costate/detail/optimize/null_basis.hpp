#pragma once

#include <Eigen/Eigenvalues>
#include <concepts>

namespace costate::detail {

template <class T>
concept DoubleMatrix = std::same_as<T, Eigen::MatrixXd>;

// Orthonormal columns for the directions at right angles to all rows. Rows within 1e-6 of dependent count as such.
template <DoubleMatrix Square>
Square null_basis(Square rows) {
  if (rows.size() == 0) {
    return Square::Identity(rows.cols(), rows.cols());
  }
  for (Eigen::Index k = 0; k < rows.rows(); ++k) {
    rows.row(k).normalize();
  }
  const Eigen::SelfAdjointEigenSolver<Square> modes(Square(rows.transpose() * rows));
  return modes.eigenvectors().leftCols((modes.eigenvalues().array() <= 1e-12).count());
}

}  // namespace costate::detail
