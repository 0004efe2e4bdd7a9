// The sizes and the storage of a matrix product, and the function that computes one on plain numbers.
#pragma once

#include <Eigen/Core>
#include <cstddef>

#include "costate/detail/graph/rule.hpp"

namespace costate::detail {

// The result is stored by columns. A factor stored by rows is the transpose of one stored by columns.
struct ProductShape {
  Eigen::Index rows;
  Eigen::Index depth;
  Eigen::Index columns;
  bool left_by_rows;
  bool right_by_rows;

  // These give the position of entry (i, j) in each factor.
  [[nodiscard]] std::size_t left(Eigen::Index i, Eigen::Index j) const {
    return static_cast<std::size_t>(left_by_rows ? i * depth + j : j * rows + i);
  }
  [[nodiscard]] std::size_t right(Eigen::Index i, Eigen::Index j) const {
    return static_cast<std::size_t>(right_by_rows ? i * columns + j : j * depth + i);
  }

  bool operator==(const ProductShape&) const = default;
};

// If `copies` is not null, a matrix of parameters may be read from an aligned copy. product_definitions.hpp defines
// this.
template <Precision Scalar>
void multiply_matrices(const ProductShape& shape, const Scalar* left, const Scalar* right, Scalar* result,
                       AlignedMatrices<Scalar>* copies);

}  // namespace costate::detail
