// A matrix product as one node:  C = A B,  with  bar(A) = bar(C) B'  and  bar(B) = A' bar(C),  which are products
// again.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "costate/detail/linear/matrix_vector.hpp"
#include "costate/real.hpp"

namespace costate::detail {

// The result is stored by columns. A factor stored by rows is the transpose of one stored by columns.
struct ProductShape {
  Eigen::Index rows;
  Eigen::Index depth;
  Eigen::Index columns;
  bool left_by_rows;
  bool right_by_rows;

  // Where entry (i, j) of each factor is.
  [[nodiscard]] std::size_t left(Eigen::Index i, Eigen::Index j) const {
    return static_cast<std::size_t>(left_by_rows ? i * depth + j : j * rows + i);
  }
  [[nodiscard]] std::size_t right(Eigen::Index i, Eigen::Index j) const {
    return static_cast<std::size_t>(right_by_rows ? i * columns + j : j * depth + i);
  }

  bool operator==(const ProductShape&) const = default;
};

// A template, so that only programs with such products compile Eigen's kernels for them.
template <std::same_as<Real> Scalar>
class ProductRule final : public Rule {
 public:
  explicit ProductRule(const ProductShape& shape)
      : Rule({static_cast<std::uint32_t>(shape.rows * shape.depth),
              static_cast<std::uint32_t>(shape.depth * shape.columns)},
             static_cast<std::size_t>(shape.rows * shape.columns)),
        shape_(shape) {}

  static Reals of(const ProductShape& shape, Reals left, Reals right) {
    return call(std::make_shared<ProductRule>(shape), std::move(left), std::move(right));
  }

  [[nodiscard]] const char* name() const override { return "product"; }

  void evaluate(const double* const* arguments, double* results) const override {
    multiply(arguments[0], arguments[1], results);
  }

  void evaluate(const float* const* arguments, float* results, Buffer<double>& /*scratch*/) const override {
    multiply(arguments[0], arguments[1], results);
  }

  bool evaluate_aligned(const double* const* arguments, double* results,
                        AlignedMatrices<double>& copies) const override {
    return multiply_aligned(arguments, results, copies);
  }
  bool evaluate_aligned(const float* const* arguments, float* results, AlignedMatrices<float>& copies) const override {
    return multiply_aligned(arguments, results, copies);
  }

  [[nodiscard]] Reals pull_back(std::size_t which, std::span<const Reals> arguments,
                                const Reals& cotangent) const override {
    const auto [rows, depth, columns, left_by_rows, right_by_rows] = shape_;
    if (which == 0) {
      return left_by_rows ? of({depth, columns, rows, right_by_rows, true}, arguments[1], cotangent)
                          : of({rows, columns, depth, false, !right_by_rows}, cotangent, arguments[1]);
    }
    return right_by_rows ? of({columns, rows, depth, true, left_by_rows}, cotangent, arguments[0])
                         : of({depth, rows, columns, !left_by_rows, false}, arguments[0], cotangent);
  }

  [[nodiscard]] Reals push_forward(std::size_t which, std::span<const Reals> arguments,
                                   const Reals& tangent) const override {
    return which == 0 ? of(shape_, tangent, arguments[1]) : of(shape_, arguments[0], tangent);
  }

  void for_each_partial(std::size_t which, std::span<const Reals> arguments, std::size_t result,
                        const Visit& visit) const override {
    const auto entry = static_cast<Eigen::Index>(result);
    for (Eigen::Index k = 0; k < shape_.depth; ++k) {
      const std::size_t left = shape_.left(entry % shape_.rows, k);
      const std::size_t right = shape_.right(k, entry / shape_.rows);
      visit(which == 0 ? left : right, which == 0 ? arguments[1][right] : arguments[0][left]);
    }
  }

  [[nodiscard]] bool is_product() const override { return true; }

  [[nodiscard]] bool is_outer_product() const override {
    return shape_.depth == 1 && shape_.rows >= 8 && shape_.columns >= 8;
  }

  [[nodiscard]] bool same_as(const Rule& other) const override {
    const auto* rule = dynamic_cast<const ProductRule*>(&other);
    return rule != nullptr && rule->shape_ == shape_;
  }

 private:
  template <Precision T>
  bool multiply_aligned(const T* const* arguments, T* result, AlignedMatrices<T>& copies) const {
    const auto rows = static_cast<std::size_t>(shape_.rows);
    const auto depth = static_cast<std::size_t>(shape_.depth);
    const auto [height, width] = shape_.left_by_rows ? std::pair(depth, rows) : std::pair(rows, depth);
    const bool suits = shape_.columns == 1 && std::min(rows, depth) >= AlignedMatrix<T>::fewest;
    const AlignedMatrix<T>* const matrix = suits ? copies.find(arguments[0], height, width) : nullptr;
    if (matrix != nullptr) {
      shape_.left_by_rows ? matrix->multiply_transposed(arguments[1], result) : matrix->multiply(arguments[1], result);
    }
    return matrix != nullptr;
  }

  template <Precision T>
  void multiply(const T* left, const T* right, T* result) const {
    using Strided = Eigen::Map<const Eigen::VectorX<T>, 0, Eigen::InnerStride<>>;
    const auto [rows, depth, columns, left_by_rows, right_by_rows] = shape_;
    const Eigen::InnerStride<> stride(right_by_rows ? columns : 1);
    for (Eigen::Index j = 0; j < columns; ++j) {
      const T* const column = right + (right_by_rows ? j : j * depth);
      auto out = Eigen::VectorX<T>::Map(result + j * rows, rows);
      if (depth == 1) {
        out = *column * Eigen::VectorX<T>::Map(left, rows);
      } else if (!left_by_rows) {
        out.noalias() = Eigen::MatrixX<T>::Map(left, rows, depth) * Strided(column, depth, stride);
      } else {
        out.noalias() = Eigen::MatrixX<T>::Map(left, depth, rows).transpose() * Strided(column, depth, stride);
      }
    }
  }

  ProductShape shape_;
};

}  // namespace costate::detail
