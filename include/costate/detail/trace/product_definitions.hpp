// The matrix product on plain numbers, which a ProductRule calls.
#pragma once

#include <cstddef>

#include "costate/detail/linear/matrix_product.hpp"
#include "costate/detail/trace/product_shape.hpp"

namespace costate::detail {

template <Precision Scalar>
void multiply_matrices(const ProductShape& shape, const Scalar* left, std::size_t stride, const Scalar* right,
                       Scalar* result, bool adds) {
  using Factor = MatrixView<const Scalar>;
  const Factor a = shape.left_by_rows ? Factor{left, stride, 1} : Factor{left, 1, stride};
  const Factor b{right, shape.right(1, 0), shape.right(0, 1)};
  if (shape.rows == 1 || shape.is_transposed_dots()) {
    // This computes the transpose B' A', whose columns can fill a register.
    MatrixProduct<Scalar>{
        shape.columns,           shape.depth, shape.rows, {right, b.across, b.down}, {left, a.across, a.down},
        {result, shape.rows, 1}, adds}
        .run();
  } else {
    MatrixProduct<Scalar>{shape.rows, shape.depth, shape.columns, a, b, {result, 1, shape.rows}, adds}.run();
  }
}

}  // namespace costate::detail
