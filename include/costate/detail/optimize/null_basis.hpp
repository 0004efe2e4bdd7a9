// The null space of a few rows, from the eigenvectors of A' A.
#pragma once

#include <Eigen/Eigenvalues>

#include "costate/concepts.hpp"

namespace costate::detail {

// Returns orthonormal columns for the directions that are at right angles to all rows.
template <Precision Working>
Eigen::MatrixX<Working> null_basis(Eigen::MatrixX<Working> rows) {
  using MatrixX = Eigen::MatrixX<Working>;
  // The eigenvalues are squares of singular values, so rows that are within 1e-6 of dependent count as dependent.
  constexpr double largest_zero_eigenvalue = 1e-12;
  if (rows.size() == 0) {
    return MatrixX::Identity(rows.cols(), rows.cols());
  }
  for (Eigen::Index k = 0; k < rows.rows(); ++k) {
    rows.row(k).normalize();
  }
  const Eigen::SelfAdjointEigenSolver<MatrixX> modes(MatrixX(rows.transpose() * rows));
  return modes.eigenvectors().leftCols((modes.eigenvalues().array() <= largest_zero_eigenvalue).count());
}

}  // namespace costate::detail
