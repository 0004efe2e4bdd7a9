// The sizes and the storage of a matrix product, and the function that computes one on plain numbers.
#pragma once

#include <cstddef>

#include "costate/concepts.hpp"

namespace costate::detail {

// The result is stored by columns. A factor stored by rows is the transpose of one stored by columns.
struct ProductShape {
  std::size_t rows;
  std::size_t depth;
  std::size_t columns;
  bool left_by_rows;
  bool right_by_rows;

  // These give the position of entry (i, j) in each factor.
  [[nodiscard]] std::size_t left(std::size_t i, std::size_t j) const {
    return left_by_rows ? i * depth + j : j * rows + i;
  }
  [[nodiscard]] std::size_t right(std::size_t i, std::size_t j) const {
    return right_by_rows ? i * columns + j : j * depth + i;
  }

  // The length of the rows or the columns in which the left factor is stored.
  [[nodiscard]] std::size_t left_line() const { return left_by_rows ? depth : rows; }

  // Whether the product is a few long rows of dot products. Only their transpose B' A' can fill a register.
  [[nodiscard]] bool is_transposed_dots() const {
    constexpr std::size_t few_rows = 3;
    return depth > 1 && !right_by_rows && (rows == 1 || (left_by_rows && rows <= few_rows && rows < columns));
  }

  bool operator==(const ProductShape&) const = default;
};

// The lines of the left factor start `stride` apart. For `adds`, see linear/matrix_product.hpp. product_definitions.hpp
// defines this.
template <Precision Scalar>
void multiply_matrices(const ProductShape& shape, const Scalar* left, std::size_t stride, const Scalar* right,
                       Scalar* result, bool adds = false);

}  // namespace costate::detail
