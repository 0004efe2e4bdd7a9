// Splits a function and its vector-Jacobian product into two graphs, so that the second need not repeat the first. The
// first leaves on a tape the state, and the costly values that the second reads: those of products, of long sums and of
// library functions. The second computes the rest again, which is cheaper than to store it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "costate/detail/arrays/operations.hpp"
#include "costate/detail/derive/hoist.hpp"
#include "costate/detail/derive/reverse_mode.hpp"

namespace costate::detail {

struct TapedGraphs {
  ArrayGraph forward;  // Its outputs are the value and the tape, which starts with the state.
  ArrayGraph reverse;  // It reads the seed and the tape. Its outputs are the cotangents of the state and of p.
};

// Returns the cotangents of the state and of p, followed by the one output of `function`.
inline ArrayGraph value_and_pullback(const ArrayGraph& function, std::uint32_t states, std::uint32_t parameters,
                                     Slot seed) {
  const List<Target> targets{{Slot::state, {0}}, {Slot::parameters, {0}}};
  ReverseMode reverse(function.graph, targets, products_for(function.graph));
  reverse.seed(function.graph.outputs[0][0], reverse.input(seed, 0));
  return {std::move(reverse).run(true), {states, parameters, function.lengths[0]}};
}

inline TapedGraphs split_at_tape(const ArrayGraph& function, std::uint32_t states, std::uint32_t parameters) {
  const ArrayGraph both = value_and_pullback(function, states, parameters, Slot::seed);
  const Graph& graph = both.graph;
  const List<bool> is_reverse = reads_any(graph, set_of(Slot::seed));
  const List<bool> reads_state = reads_any(graph, set_of(Slot::state));
  const Indices lengths = lengths_of(both);

  // A sum of scatters is stored as a whole. Each of its terms would take as much room.
  List<bool> is_scattered(graph.size(), false);
  for (NodeId id = 0; id < graph.size(); ++id) {
    is_scattered[id] = scatter_map(graph, id) != nullptr;
    if (is_signed_sum(graph.nodes[id].op)) {
      graph.for_each_operand(id, [&](NodeId operand) { is_scattered[id] = is_scattered[id] || is_scattered[operand]; });
    }
  }

  List<bool> is_needed(graph.size(), false);
  is_needed[graph.outputs[0][0]] = true;
  is_needed[graph.outputs[1][0]] = true;
  List<Indices> places(graph.size());
  std::uint32_t size = states;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Op op = graph.nodes[id].op;
    const bool is_costly =
        has_kind(op, OpKind::library) || is_scattered[id] || (op == Op::result && gather_map(graph, id) == nullptr);
    if (op == Op::input && reads_state[id]) {
      places[id] = consecutive(0, states);
    } else if (is_needed[id] && reads_state[id] && !is_reverse[id] && is_costly) {
      places[id] = consecutive(std::exchange(size, size + lengths[id]), lengths[id]);
    } else if (is_needed[id]) {
      graph.for_each_operand(id, [&](NodeId operand) { is_needed[operand] = true; });
    }
  }

  TapedGraphs result;
  {
    Replay replay(graph);
    replay.run();
    Real tape;
    for (NodeId id = 0; id < graph.size(); ++id) {
      tape += places[id].empty() ? 0 : scatter_add(replay[id], places[id], size);
    }
    replay.output(replay[graph.outputs[2]]);
    replay.output({tape});
    result.forward = {simplify(replay.graph()), {function.lengths[0], size}};
  }
  Replay replay(graph);
  const Real tape = replay.input(Slot::tape, 0);
  replay.run([&](NodeId id, const Real& copy) { return places[id].empty() ? copy : gather(tape, size, places[id]); });
  replay.output(replay[graph.outputs[0]]);
  replay.output(replay[graph.outputs[1]]);
  result.reverse = {simplify(replay.graph()), {states, parameters}};
  return result;
}

}  // namespace costate::detail
