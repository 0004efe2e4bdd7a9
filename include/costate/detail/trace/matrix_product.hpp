// A matrix product as one node:  C = A B,  with  bar(A) = bar(C) B'  and  bar(B) = A' bar(C),  which are products
// again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "costate/detail/graph/rule.hpp"
#include "costate/detail/trace/product_shape.hpp"
#include "costate/real.hpp"

namespace costate::detail {

// In a graph of arrays, each factor and the result are one node; see arrays/operations.hpp.
enum class Nodes { for_entries, for_arrays };

class ProductRule final : public Rule {
 public:
  ProductRule(const ProductShape& shape, Nodes nodes)
      : Rule({count(nodes, shape.rows * shape.depth), count(nodes, shape.depth * shape.columns)},
             count(nodes, shape.rows * shape.columns)),
        shape_(shape),
        nodes_(nodes) {}

  // Records a product, and returns its result.
  static Reals record(const ProductShape& shape, Reals left, Reals right, Nodes nodes = Nodes::for_entries) {
    return call(std::allocate_shared<ProductRule>(RecyclingAllocator<ProductRule>(), shape, nodes), std::move(left),
                std::move(right));
  }

  [[nodiscard]] const ProductShape& shape() const { return shape_; }
  [[nodiscard]] const char* name() const override { return "product"; }

  void evaluate(const double* const* arguments, double* results) const override {
    multiply_matrices(shape_, arguments[0], shape_.left_line(), arguments[1], results);
  }

  void evaluate(const float* const* arguments, float* results, Buffer<double>& /*scratch*/) const override {
    multiply_matrices(shape_, arguments[0], shape_.left_line(), arguments[1], results);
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
    for (std::size_t k = 0; k < shape_.depth; ++k) {
      const std::size_t left = shape_.left(result % shape_.rows, k);
      const std::size_t right = shape_.right(k, result / shape_.rows);
      visit(which == 0 ? left : right, which == 0 ? arguments[1][right] : arguments[0][left]);
    }
  }

  [[nodiscard]] bool is_product() const override { return true; }

  [[nodiscard]] bool same_as(const Rule& other) const override {
    const auto* rule = dynamic_cast<const ProductRule*>(&other);
    return rule != nullptr && rule->shape_ == shape_;
  }

 private:
  static std::uint32_t count(Nodes nodes, std::size_t entries) {
    return nodes == Nodes::for_arrays ? 1 : static_cast<std::uint32_t>(entries);
  }

  [[nodiscard]] Reals of(const ProductShape& shape, const Reals& left, const Reals& right) const {
    return record(shape, left, right, nodes_);
  }

  ProductShape shape_;
  Nodes nodes_;
};

}  // namespace costate::detail

#ifndef COSTATE_COMPILED
#include "costate/detail/trace/product_definitions.hpp"
#endif
