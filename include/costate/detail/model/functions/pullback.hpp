// A vector-Jacobian product of a graph, ready to run. It uses plain products, which are faster, and runs again with
// masked ones, in which zero times infinity is zero, only if the first result is not finite.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <tuple>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/base/pack.hpp"
#include "costate/detail/compile/kernel.hpp"
#include "costate/detail/derive/outer_products.hpp"
#include "costate/detail/derive/reverse_mode.hpp"
#include "costate/detail/derive/rounding.hpp"

namespace costate::detail {

// How a vector-Jacobian product is derived and compiled.
struct PullbackRecipe {
  List<Target> targets;
  Graph (*derive)(const Graph& graph, const List<Target>& targets, Products products) = pull_back;
  Arithmetics arithmetics = Arithmetics::as_written;
  bool factors_outer_products = false;  // in the last output; see outer_products.hpp
};

template <Precision Scalar>
class Pullback : public TakesArguments<Scalar, Pullback<Scalar>> {
 public:
  // `graph` must outlive this object.
  Pullback(const Graph& graph, PullbackRecipe recipe, Backend backend, LoopCompiler<Scalar> loop_compiler)
      : graph_(&graph),
        recipe_(std::move(recipe)),
        plain_(build(Products::plain), backend, recipe_.arithmetics, loop_compiler),
        is_polynomial_(products_for(graph) == Products::plain) {}

  [[nodiscard]] Graph graph() { return build(Products::plain); }

  // Plain products are then always enough.
  [[nodiscard]] bool is_polynomial() const { return is_polynomial_; }

  // Of the last output, if its outer products are factored.
  [[nodiscard]] const FactoredOutput& layout() const { return layout_; }

  [[gnu::always_inline]] void run(AddressTable<Scalar>& addresses) {
    plain_.run(addresses);
    if (!is_polynomial_) {
      mend(addresses);
    }
  }

  // Gives the rounding errors of the outputs; see rounding.hpp.
  Kernel<Scalar>& rounding() {
    if (!rounding_) {
      rounding_ =
          std::make_unique<Kernel<Scalar>>(estimate_rounding<Scalar>(build(Products::masked)), plain_.backend());
    }
    return *rounding_;
  }

 private:
  Graph build(Products products) {
    Graph graph = recipe_.derive(*graph_, recipe_.targets, products);
    if (recipe_.factors_outer_products) {
      layout_ = factor_outer_products(graph);
    }
    for (std::size_t k = 0; k < graph.outputs.size(); ++k) {
      sizes_[k] = graph.outputs[k].size();
    }
    return graph;
  }

  [[gnu::noinline]] void mend(AddressTable<Scalar>& addresses) {
    for (std::size_t k = 0; k < recipe_.targets.size(); ++k) {
      if (!all_finite(addresses.output(k), sizes_[k])) {
        if (!masked_) {
          masked_ = std::make_unique<Kernel<Scalar>>(build(Products::masked), plain_.backend());
        }
        masked_->run(addresses);
        return;
      }
    }
  }

  const Graph* graph_;
  PullbackRecipe recipe_;
  FactoredOutput layout_;
  std::array<std::size_t, std::tuple_size_v<Outputs<Scalar>>> sizes_{};
  Kernel<Scalar> plain_;
  bool is_polynomial_;
  std::unique_ptr<Kernel<Scalar>> masked_;
  std::unique_ptr<Kernel<Scalar>> rounding_;
};

}  // namespace costate::detail
