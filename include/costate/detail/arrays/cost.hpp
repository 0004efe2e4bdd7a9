// Estimates what one evaluation of a graph costs, in cycles of the processor, to choose between its two forms. The
// figures are rough ones for AVX2. A poor estimate costs time but no accuracy.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/detail/arrays/operations.hpp"
#include "costate/detail/derive/hoist.hpp"

namespace costate::detail {

// Entering a few loops costs this much already.
inline constexpr double least_cost_of_loops = 300;

// On one number.
inline double cost_of(Op op) {
  constexpr double arithmetic = 0.75;
  constexpr double division = 3;
  constexpr double library_call = 25;
  if (has_kind(op, OpKind::library)) {
    return library_call;
  }
  if (op == Op::divide || op == Op::sqrt) {
    return division;
  }
  return operand_count(op) > 0 ? arithmetic : 0;
}

inline std::size_t entries_of_matrices(const Graph& graph) {
  std::size_t entries = 0;
  for (const Call& call : graph.calls) {
    entries += call.rule->is_product() ? std::max(call.arguments[0].size(), call.arguments[1].size()) : 0;
  }
  return entries;
}

inline double estimate_cost(const Graph& graph) {
  // Code of more nodes than these outgrows the first and then the second cache, and each time it slows down.
  constexpr NodeId in_first_cache = 5000;
  constexpr NodeId in_second_cache = 100'000;
  double cost = 0;
  for (const Node& node : graph.nodes) {
    cost += cost_of(node.op);
  }
  // Only with arrays is a matrix aligned, and its gradient left as factors. So its entries count here alone.
  constexpr double per_entry = 3;
  cost += per_entry * static_cast<double>(entries_of_matrices(graph));
  return cost * (graph.size() > in_first_cache ? 2 : 1) * (graph.size() > in_second_cache ? 2 : 1);
}

inline double estimate_cost(const ArrayGraph& arrays) {
  constexpr double lanes = 4;
  constexpr double per_break = 4;  // in a run of entries that are moved
  constexpr double per_indexed_entry = 1.75;
  const Graph& graph = arrays.graph;
  const List<bool> varies = reads_any(graph, ~fixed_slots);
  const Indices lengths = lengths_of(arrays);
  double cost = least_cost_of_loops / 2;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* const rule = graph.nodes[id].op == Op::call ? rule_of<IndexRule>(graph, id) : nullptr;
    if (varies[id] && rule != nullptr) {
      const auto entries = static_cast<double>(rule->map().index.size());
      const double in_runs =
          (rule->is_scatter() ? 1 + entries / lanes : 0) + per_break * static_cast<double>(rule->map().breaks);
      cost += std::min(in_runs, per_indexed_entry * entries);
    } else if (varies[id]) {
      cost += cost_of(graph.nodes[id].op) * std::max(1.0, lengths[id] / lanes);
    }
  }
  return cost;
}

}  // namespace costate::detail
