// Forward-mode differentiation as a transformation of graphs:  dot(node) = sum d(node)/d(operand) dot(operand).
#pragma once

#include <array>
#include <cstddef>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/chain_rule.hpp"
#include "costate/detail/derive/last_bits.hpp"
#include "costate/detail/derive/replay.hpp"

namespace costate::detail {

// Records the tangents of the nodes that are `live`, given the `values` of all and in `dots` the tangents of the
// inputs.
inline void record_tangents(const Graph& graph, const List<bool>& live, const Reals& values, Products products,
                            Reals& dots) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.op == Op::call && live[id]) {
      push_through_call(graph.call_of(id), gather(values, graph.call_of(id)), dots, &dots[id] + 1);
    }
    for (std::size_t k = 0; k < operand_count(node.op) && live[id] && !graph.is_switch(id); ++k) {
      if (!is_zero(dots[node.in[k]])) {
        dots[id] += chain(graph, values, id, k, dots[node.in[k]], products);
      }
    }
  }
}

// The tangents of the outputs. Those of the state, the parameters, the time and the rate, as far as they are `active`,
// are read from the slots that are named after them.
inline Graph push_forward(const Graph& graph, SlotSet active, Products products) {
  constexpr std::array seeds{Slot::state_tangent, Slot::parameter_tangent, Slot::time_tangent, Slot{}, Slot{},
                             Slot::rate_tangent};
  Replay replay(graph);
  replay.run();
  Reals dots(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const Node& node = graph.nodes[id]; node.op == Op::input && (set_of(node.slot()) & active) != 0) {
      dots[id] = replay.input(seeds[index_of(node.slot())], node.index());
    }
  }
  record_tangents(graph, feeds_output(graph), replay.values(), products, dots);
  for (const NodeIds& output : graph.outputs) {
    replay.output(gather(dots, output));
  }
  return share_reciprocals(simplify(replay.graph()));
}

}  // namespace costate::detail
