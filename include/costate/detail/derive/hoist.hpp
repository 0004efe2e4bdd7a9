// Takes out of a graph all that stays the same while some of its inputs change, so that it is computed only once
// (loop-invariant code motion; Aho, Lam, Sethi and Ullman, Compilers, section 9.1.7).
#pragma once

#include <utility>

#include "costate/detail/graph/simplify.hpp"

namespace costate::detail {

// These slots stay the same throughout a solve.
inline constexpr SlotSet fixed_slots = set_of(Slot::parameters, Slot::constants);

// Also marks the nodes that are computed from marked ones.
inline List<bool> with_descendants(const Graph& graph, List<bool> marked) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    graph.for_each_operand(id, [&](NodeId operand) { marked[id] = marked[id] || marked[operand]; });
  }
  return marked;
}

// Marks the nodes that are computed from any of these slots.
inline List<bool> reads_any(const Graph& graph, SlotSet slots) {
  List<bool> marked(graph.size(), false);
  for (NodeId id = 0; id < graph.size(); ++id) {
    marked[id] = graph.nodes[id].op == Op::input && (set_of(graph.nodes[id].slot()) & slots) != 0;
  }
  return with_descendants(graph, std::move(marked));
}

// Returns the part of `graph` that reads none of the `changing` slots. Its one output is what the rest needs of it, and
// `graph` is left as that rest, which reads those values from `slot`.
inline Graph hoist(Graph& graph, SlotSet changing, Slot slot) {
  const List<bool> live = feeds_output(graph);
  const List<bool> changes = reads_any(graph, changing);
  List<bool> needed(graph.size(), false);
  for (const NodeIds& output : graph.outputs) {
    for (const NodeId id : output) {
      needed[id] = true;
    }
  }
  Graph rest = graph;
  NodeIds border;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (live[id] && changes[id]) {
      graph.for_each_operand(id, [&](NodeId operand) { needed[operand] = true; });
    }
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (needed[id] && !changes[id] && !has_kind(graph.nodes[id].op, OpKind::leaf)) {
      rest.nodes[id] = Node::input(slot, border.size());
      border.push_back(id);
    }
  }
  return extract(std::exchange(graph, simplify(rest)), {border});
}

}  // namespace costate::detail
