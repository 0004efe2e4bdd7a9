// Writes matrix products out as sums, since a kernel in lanes can make no calls.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/replay.hpp"

namespace costate::detail {

// Beyond this many operations the code and its data outgrow the caches, and lanes gain nothing.
inline constexpr std::size_t largest_lane_graph = 20'000;

// The two functions below take a mark for each call of the graph. Only products may be marked.

inline std::size_t size_when_unrolled(const Graph& graph, const List<bool>& is_unrolled) {
  std::size_t size = graph.size();
  for (std::size_t k = 0; k < graph.calls.size(); ++k) {
    const Call& call = graph.calls[k];
    size += is_unrolled[k] ? 2 * std::max(call.arguments[0].size(), call.arguments[1].size()) : 0;
  }
  return size;
}

inline Graph unroll_products(const Graph& graph, const List<bool>& is_unrolled) {
  Replay replay(graph);
  List<Reals> arguments;
  replay.run([&](NodeId id, const Real& copy) {
    const Node& node = graph.nodes[id];
    if (node.op == Op::call) {
      arguments = replay.arguments(id);
    }
    if (node.op != Op::result || !is_unrolled[graph.nodes[node.in[0]].in[0]]) {
      return copy;
    }
    Real sum;
    graph.call_of(id).rule->for_each_partial(
        1, arguments, id - node.in[0] - 1, [&](std::size_t i, const Real& factor) { sum += factor * arguments[1][i]; });
    return sum;
  });
  replay.copy_outputs();
  return simplify(replay.graph());
}

// The result is empty if the graph is too large, or calls anything but matrix products.
inline Graph without_calls(const Graph& graph) {
  const List<bool> all(graph.calls.size(), true);
  const bool fits = std::ranges::all_of(graph.calls, [](const Call& call) { return call.rule->is_product(); }) &&
                    size_when_unrolled(graph, all) <= largest_lane_graph;
  return fits ? unroll_products(graph, all) : Graph();
}

}  // namespace costate::detail
