#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "costate/detail/compile/kernel.hpp"
#include "costate/detail/derive/outer_products.hpp"
#include "costate/detail/derive/reverse_mode.hpp"
#include "costate/detail/derive/rounding.hpp"

namespace costate::detail {

enum class Purpose {
  plain,
  adjoint_equations,  // negated, and with the outer products among the parameters' cotangents left as factors
};

// The vector-Jacobian product of a graph, ready to run. It uses plain products, and masked ones only for a call in
// which those give NaN or infinity.
template <Precision Scalar>
class Pullback {
 public:
  // `graph` must outlive this object.
  Pullback(const Graph& graph, std::vector<Target> targets, Purpose purpose, Backend backend)
      : graph_(&graph),
        targets_(std::move(targets)),
        purpose_(purpose),
        plain_(build(Products::plain), backend,
               purpose == Purpose::plain ? Arithmetics::as_written : Arithmetics::fastest),
        polynomial_(products_for(graph) == Products::plain) {}

  [[nodiscard]] Graph graph() { return build(Products::plain); }
  [[nodiscard]] bool is_polynomial() const { return polynomial_; }

  // Of the last output, for the adjoint equations.
  [[nodiscard]] const FactoredOutput& layout() const { return layout_; }

  void operator()(Frame<Scalar>& frame) {
    plain_(frame);
    if (!polynomial_) {
      mend(frame);
    }
  }

  // Gives the rounding errors of the outputs; see rounding.hpp.
  Kernel<Scalar>& rounding() {
    return rounding_ ? *rounding_
                     : rounding_.emplace(estimate_rounding<Scalar>(build(Products::masked)), plain_.backend());
  }

 private:
  Graph build(Products products) {
    Graph graph = pull_back(*graph_, targets_, products, purpose_ == Purpose::plain ? 1 : -1);
    if (purpose_ == Purpose::adjoint_equations && targets_.back().slot == Slot::parameters) {
      layout_ = factor_outer_products(graph);
    }

    std::transform(graph.outputs.begin(), graph.outputs.end(), sizes_.begin(),
                   [](const NodeIds& ids) { return ids.size(); });
    return graph;
  }

  [[gnu::noinline]] void mend(Frame<Scalar>& frame) {
    for (std::size_t k = 0; k < targets_.size(); ++k) {
      if (!all_finite(frame.output(k), sizes_[k])) {
        if (!masked_) {
          masked_.emplace(build(Products::masked), plain_.backend());
        }
        (*masked_)(frame);
        return;
      }
    }
  }

  const Graph* graph_;
  std::vector<Target> targets_;
  Purpose purpose_;
  FactoredOutput layout_;
  std::array<std::size_t, output_count> sizes_{};
  Kernel<Scalar> plain_;
  bool polynomial_;
  std::optional<Kernel<Scalar>> masked_;
  std::optional<Kernel<Scalar>> rounding_;
};

}  // namespace costate::detail
