// The cotangent of a matrix that multiplies a vector is an outer product u v'. Writing it out at every evaluation costs
// more than everything else, so a graph can give the factors instead, for the caller to multiply many pairs at once.
// Beside them it gives (u v') r and (u v')' r for a fixed r without pattern, which stand in for the product wherever
// only its accuracy is in question.
#pragma once

#include <cmath>
#include <cstddef>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/replay.hpp"

namespace costate::detail {

// This product fills the original output from entry `first` onwards, by columns.
struct OuterProduct {
  std::size_t first;
  std::size_t rows;
  std::size_t columns;
  std::size_t factors;  // where u, v and then the stand-ins start in the new output
};

struct FactoredOutput {
  Indices plain;  // the entries of the original with which the new output starts
  List<OuterProduct> products;
  std::size_t size = 0;
};

// Appends  factor (other' r),  where r_i = cos(i^2) is the fixed vector without pattern.
inline void append_stand_in(Reals& output, const Reals& factor, const Reals& other) {
  Real projection;
  for (std::size_t i = 0; i < other.size(); ++i) {
    projection += std::cos(static_cast<double>(i * i)) * other[i];
  }
  for (const Real& entry : factor) {
    output.push_back(entry * projection);
  }
}

// Replaces the outer products in the last output of `graph`.
inline FactoredOutput factor_outer_products(Graph& graph) {
  FactoredOutput layout;
  const NodeIds ids = graph.outputs.back();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (graph.starts_whole_call(ids, i) && graph.call_of(ids[i]).rule->is_outer_product()) {
      const List<NodeIds>& factors = graph.call_of(ids[i]).arguments;
      layout.products.push_back({i, factors[0].size(), factors[1].size(), 0});
      i += factors[0].size() * factors[1].size() - 1;
    } else {
      layout.plain.push_back(static_cast<std::uint32_t>(i));
    }
  }
  layout.size = ids.size();
  if (layout.products.empty()) {
    return layout;
  }

  Replay replay(graph);
  replay.run();
  for (std::size_t k = 0; k + 1 < graph.outputs.size(); ++k) {
    replay.output(replay[graph.outputs[k]]);
  }
  Reals output;
  for (const std::size_t i : layout.plain) {
    output.push_back(replay[ids[i]]);
  }
  for (OuterProduct& product : layout.products) {
    const List<Reals> factors = replay.arguments(ids[product.first]);
    product.factors = output.size();
    append(output, factors[0]);
    append(output, factors[1]);
    append_stand_in(output, factors[0], factors[1]);
    append_stand_in(output, factors[1], factors[0]);
  }
  replay.output(output);
  layout.size = output.size();
  graph = simplify(replay.graph());
  return layout;
}

}  // namespace costate::detail
