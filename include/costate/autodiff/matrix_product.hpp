// A matrix product as one node:  C = A B,  with  bar(A) = bar(C) B'  and  bar(B) = A' bar(C),  which are products
// again.
#pragma once

#include <Eigen/Core>
#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "costate/autodiff/real.hpp"

namespace costate::detail {

// The result is stored by columns. A factor stored by rows is the transpose of one stored by columns.
struct ProductShape {
  Eigen::Index rows;
  Eigen::Index depth;
  Eigen::Index columns;
  bool left_by_rows;
  bool right_by_rows;

  bool operator==(const ProductShape&) const = default;
};

// A template, so that only programs with such products compile Eigen's kernels for them.
template <std::same_as<Real> Scalar>
class ProductRule final : public Rule {
 public:
  explicit ProductRule(const ProductShape& shape)
      : Rule(
            {static_cast<std::size_t>(shape.rows * shape.depth), static_cast<std::size_t>(shape.depth * shape.columns)},
            static_cast<std::size_t>(shape.rows * shape.columns)),
        shape_(shape) {}

  static Reals of(const ProductShape& shape, Reals left, Reals right) {
    return call(std::make_shared<ProductRule>(shape), std::move(left), std::move(right));
  }

  void evaluate(const double* const* arguments, double* results) const override {
    multiply(arguments[0], arguments[1], results);
  }

  void evaluate(const float* const* arguments, float* results, std::vector<double>& /*scratch*/) const override {
    multiply(arguments[0], arguments[1], results);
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

  [[nodiscard]] bool same_as(const Rule& other) const override {
    const auto* rule = dynamic_cast<const ProductRule*>(&other);
    return rule != nullptr && rule->shape_ == shape_;
  }

 private:
  template <Precision T>
  void multiply(const T* left, const T* right, T* result) const {
    const auto [rows, depth, columns, left_by_rows, right_by_rows] = shape_;
    for (Eigen::Index j = 0; j < columns; ++j) {
      Eigen::Map<Eigen::VectorX<T>> out(result + j * rows, rows);
      const Eigen::Map<const Eigen::VectorX<T>, 0, Eigen::InnerStride<>> column(
          right + (right_by_rows ? j : j * depth), depth, Eigen::InnerStride<>(right_by_rows ? columns : 1));
      using Matrix = Eigen::Map<const Eigen::MatrixX<T>>;
      if (depth == 1) {
        out = column[0] * Eigen::Map<const Eigen::VectorX<T>>(left, rows);
      } else if (left_by_rows) {
        out.noalias() = Matrix(left, depth, rows).transpose() * column;
      } else {
        out.noalias() = Matrix(left, rows, depth) * column;
      }
    }
  }

  ProductShape shape_;
};

}  // namespace costate::detail
