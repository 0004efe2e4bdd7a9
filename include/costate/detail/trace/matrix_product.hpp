// A matrix product as one node:  C = A B,  with  bar(A) = bar(C) B'  and  bar(B) = A' bar(C),  which are products
// again.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "costate/detail/trace/bilinear.hpp"
#include "costate/detail/trace/product_shape.hpp"

namespace costate::detail {

class ProductRule final : public BilinearRule {
 public:
  ProductRule(const ProductShape& shape, Nodes nodes)
      : BilinearRule({shape.rows * shape.depth, shape.depth * shape.columns, shape.rows * shape.columns}, nodes),
        shape_(shape) {}

  // Records a product, and returns its result.
  static Reals record(const ProductShape& shape, Reals left, Reals right, Nodes nodes = Nodes::for_entries) {
    return call(make(shape, nodes), std::move(left), std::move(right));
  }

  [[nodiscard]] const ProductShape& shape() const { return shape_; }
  [[nodiscard]] const char* name() const override { return "product"; }

  [[nodiscard]] std::shared_ptr<const Rule> on(Nodes nodes) const override { return make(shape_, nodes); }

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
      return left_by_rows ? record({depth, columns, rows, right_by_rows, true}, arguments[1], cotangent, nodes())
                          : record({rows, columns, depth, false, !right_by_rows}, cotangent, arguments[1], nodes());
    }
    return right_by_rows ? record({columns, rows, depth, true, left_by_rows}, cotangent, arguments[0], nodes())
                         : record({depth, rows, columns, !left_by_rows, false}, arguments[0], cotangent, nodes());
  }

  void for_each_term(std::size_t result, const VisitTerm& visit) const override {
    for (std::size_t k = 0; k < shape_.depth; ++k) {
      visit(shape_.left(result % shape_.rows, k), shape_.right(k, result / shape_.rows));
    }
  }

  [[nodiscard]] bool same_as(const Rule& other) const override {
    const auto* rule = dynamic_cast<const ProductRule*>(&other);
    return rule != nullptr && rule->shape_ == shape_;
  }

 private:
  static std::shared_ptr<const Rule> make(const ProductShape& shape, Nodes nodes) {
    return std::allocate_shared<ProductRule>(RecyclingAllocator<ProductRule>(), shape, nodes);
  }

  ProductShape shape_;
};

}  // namespace costate::detail

#ifndef COSTATE_COMPILED
#include "costate/detail/trace/product_definitions.hpp"
#endif
