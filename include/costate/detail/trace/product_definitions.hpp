// The matrix product on plain numbers, which a ProductRule calls.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>

#include "costate/detail/linear/matrix_vector.hpp"
#include "costate/detail/trace/product_shape.hpp"

namespace costate::detail {

// Multiplies a matrix of parameters by a vector, through an aligned copy. Returns false if the product is of another
// kind, or too small.
template <Precision Scalar>
bool multiply_aligned(const ProductShape& shape, const Scalar* left, const Scalar* right, Scalar* result,
                      AlignedMatrices<Scalar>& copies) {
  const auto rows = static_cast<std::size_t>(shape.rows);
  const auto depth = static_cast<std::size_t>(shape.depth);
  if (shape.columns != 1 || std::min(rows, depth) < AlignedMatrix<Scalar>::fewest) {
    return false;
  }
  const AlignedMatrix<Scalar>* const matrix =
      copies.find(left, shape.left_by_rows ? depth : rows, shape.left_by_rows ? rows : depth);
  if (matrix == nullptr) {
    return false;
  }
  if (shape.left_by_rows) {
    matrix->multiply_transposed(right, result);
  } else {
    matrix->multiply(right, result);
  }
  return true;
}

template <Precision Scalar>
void multiply_matrices(const ProductShape& shape, const Scalar* left, const Scalar* right, Scalar* result,
                       AlignedMatrices<Scalar>* copies) {
  if (copies != nullptr && multiply_aligned(shape, left, right, result, *copies)) {
    return;
  }
  using Strided = Eigen::Map<const Eigen::VectorX<Scalar>, 0, Eigen::InnerStride<>>;
  const auto [rows, depth, columns, left_by_rows, right_by_rows] = shape;
  const Eigen::InnerStride<> stride(right_by_rows ? columns : 1);
  for (Eigen::Index j = 0; j < columns; ++j) {
    const Scalar* const column = right + (right_by_rows ? j : j * depth);
    auto out = Eigen::VectorX<Scalar>::Map(result + j * rows, rows);
    if (depth == 1) {
      out = *column * Eigen::VectorX<Scalar>::Map(left, rows);
    } else if (!left_by_rows) {
      out.noalias() = Eigen::MatrixX<Scalar>::Map(left, rows, depth) * Strided(column, depth, stride);
    } else {
      out.noalias() = Eigen::MatrixX<Scalar>::Map(left, depth, rows).transpose() * Strided(column, depth, stride);
    }
  }
}

}  // namespace costate::detail
