// Forward-mode differentiation as a transformation of graphs:  dot(node) = sum d(node)/d(operand) dot(operand).
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/autodiff/chain_rule.hpp"
#include "costate/autodiff/replay.hpp"
#include "costate/core/compact_code.hpp"

COSTATE_COMPACT_BEGIN
namespace costate::detail {

// The tangents of the outputs. Those of the state, the parameters and the rate, as far as they are `active`, are read
// from Slot::seed, Slot::second_seed and Slot::rate_seed.
inline Graph push_forward(const Graph& graph, SlotSet active, Products products) {
  Replay replay(graph);
  replay.run();
  const std::vector<bool> live = feeds_output(graph);
  Reals dots(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.op == Op::input && (set_of(node.slot()) & active) != 0) {
      const Slot of_state = node.slot() == Slot::state ? Slot::seed : Slot::rate_seed;
      dots[id] = replay.input(node.slot() == Slot::parameters ? Slot::second_seed : of_state, node.index());
    } else if (node.op == Op::call && live[id]) {
      push_through_call(graph.call_of(id), replay.arguments(id), dots, &dots[id] + 1);
    }
    for (std::size_t k = 0; k < operand_count(node.op) && live[id] && !graph.is_switch(id); ++k) {
      if (!is_zero(dots[node.in[k]])) {
        dots[id] += replay.chain(id, k, dots[node.in[k]], products);
      }
    }
  }
  for (const NodeIds& output : graph.outputs) {
    replay.output(gather(dots, output));
  }
  return share_reciprocals(simplify(replay.graph()));
}

}  // namespace costate::detail
COSTATE_COMPACT_END
