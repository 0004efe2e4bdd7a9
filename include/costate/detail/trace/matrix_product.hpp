// A matrix product as one node:  C = A B,  with  bar(A) = bar(C) B'  and  bar(B) = A' bar(C),  which are products
// again.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "costate/detail/trace/product_shape.hpp"
#include "costate/real.hpp"

namespace costate::detail {

// The functions that compute a product in each precision. A rule gets them from the template that traces the product,
// so that only a program with such products instantiates Eigen's kernels for them.
struct Multipliers {
  template <Precision Scalar>
  using Pointer = void (*)(const ProductShape&, const Scalar*, const Scalar*, Scalar*, AlignedMatrices<Scalar>*);

  Pointer<double> of_doubles;
  Pointer<float> of_floats;
};

class ProductRule final : public Rule {
 public:
  ProductRule(const ProductShape& shape, const Multipliers& multiply)
      : Rule({static_cast<std::uint32_t>(shape.rows * shape.depth),
              static_cast<std::uint32_t>(shape.depth * shape.columns)},
             static_cast<std::size_t>(shape.rows * shape.columns)),
        shape_(shape),
        multiply_(multiply) {}

  // Records a product, and returns its entries.
  static Reals record(const ProductShape& shape, const Multipliers& multiply, Reals left, Reals right) {
    return call(std::make_shared<ProductRule>(shape, multiply), std::move(left), std::move(right));
  }

  [[nodiscard]] const char* name() const override { return "product"; }

  void evaluate(const double* const* arguments, double* results) const override {
    multiply_.of_doubles(shape_, arguments[0], arguments[1], results, nullptr);
  }

  void evaluate(const float* const* arguments, float* results, Buffer<double>& /*scratch*/) const override {
    multiply_.of_floats(shape_, arguments[0], arguments[1], results, nullptr);
  }

  bool evaluate_aligned(const double* const* arguments, double* results,
                        AlignedMatrices<double>& copies) const override {
    multiply_.of_doubles(shape_, arguments[0], arguments[1], results, &copies);
    return true;
  }

  bool evaluate_aligned(const float* const* arguments, float* results, AlignedMatrices<float>& copies) const override {
    multiply_.of_floats(shape_, arguments[0], arguments[1], results, &copies);
    return true;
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
    return shape_.depth == 1 && shape_.rows >= shortest_outer_factor && shape_.columns >= shortest_outer_factor;
  }

  [[nodiscard]] bool same_as(const Rule& other) const override {
    const auto* rule = dynamic_cast<const ProductRule*>(&other);
    return rule != nullptr && rule->shape_ == shape_;
  }

 private:
  // Two factors and their stand-ins (see derive/outer_products.hpp) take 2 (m + n) numbers. From this length on, that
  // is at most half of the m n entries of their product.
  static constexpr Eigen::Index shortest_outer_factor = 8;

  [[nodiscard]] Reals of(const ProductShape& shape, const Reals& left, const Reals& right) const {
    return record(shape, multiply_, left, right);
  }

  ProductShape shape_;
  Multipliers multiply_;
};

}  // namespace costate::detail

#ifndef COSTATE_COMPILED
#include "costate/detail/trace/product_definitions.hpp"
#endif
