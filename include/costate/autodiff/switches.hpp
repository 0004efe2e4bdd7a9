// Freezing the switches of a graph. Each step function (a comparison, a floor, the interval of a table) is replaced by
// an input, its region. What remains is smooth, and the argument of each switch says where its region would change.
#pragma once

#include <cstddef>
#include <vector>

#include "costate/autodiff/replay.hpp"

namespace costate::detail {

enum class SwitchKind {
  sign,      // the region changes where the argument crosses zero
  equality,  // the region is 1 only where the argument is zero
  interval,  // the region changes at many levels of the argument
};

struct Switch {
  SwitchKind kind;
  SlotSet slots;  // on which the argument depends smoothly

  [[nodiscard]] bool depends_on(SlotSet set) const { return (slots & set) != 0; }
  [[nodiscard]] bool moves_with_p() const { return depends_on(set_of(Slot::state, Slot::parameters)); }
};

struct FrozenGraph {
  std::vector<Switch> switches;
  Graph smooth;  // the outputs of the original
  Graph watch;   // outputs: the argument of each switch, and its region given the frozen ones that feed it
  Graph probe;   // outputs: the true region of each switch, and the guards
};

// Writes abs, min and max as comparisons where a step could pass over the kink unseen: in a function of time alone,
// and in the argument of another switch. Other kinks stay nodes, since rounding could flip them without end.
inline Graph expose_kinks(const Graph& graph) {
  const std::vector<SlotSet> slots = dependence(graph);
  const std::vector<bool> in_switch = feeds_switch(graph);
  Replay replay(graph);
  replay.run([&](NodeId id, const Real& copy) {
    const Op op = graph.nodes[id].op;
    const SlotSet moving = slots[id] & set_of(Slot::state, Slot::time);
    if (!is_kink(op) || moving == 0 || (moving != set_of(Slot::time) && !in_switch[id])) {
      return copy;
    }
    const Real& a = replay.operand(id, 0);
    if (op == Op::abs) {
      return where(a < 0, -a, a);
    }
    const Real& b = replay.operand(id, 1);
    return where(op == Op::min ? b < a : a < b, b, a);
  });
  replay.copy_outputs();
  return simplify(replay.graph());
}

// The last output of `graph` holds its guards.
inline FrozenGraph freeze(const Graph& graph) {
  NodeIds nodes;
  Reals arguments;
  Reals regions;
  Replay replay(graph);
  replay.run([&](NodeId id, const Real& copy) {
    if (!graph.is_switch(id)) {
      return copy;
    }
    const Op op = graph.nodes[id].op;
    const Real first = op == Op::result ? replay.arguments(id)[0][0] : replay.operand(id, 0);
    arguments.push_back(is_comparison(op) ? first - replay.operand(id, 1) : first);
    regions.push_back(copy);
    nodes.push_back(id);
    return replay.input(Slot::regions, nodes.size() - 1);
  });
  replay.copy_outputs();
  replay.output(arguments);
  replay.output(regions);

  const std::vector<NodeIds>& outputs = replay.graph().outputs;
  FrozenGraph frozen{.switches = {},
                     .smooth = extract(replay.graph(), {outputs.begin(), outputs.end() - 3}),
                     .watch = extract(replay.graph(), {outputs.end() - 2, outputs.end()}),
                     .probe = extract(graph, {nodes, graph.outputs.back()})};
  const std::vector<SlotSet> slots = dependence(frozen.watch);
  for (std::size_t k = 0; k < nodes.size(); ++k) {
    const Op op = graph.nodes[nodes[k]].op;
    const SwitchKind kind = is_comparison(op) ? SwitchKind::sign : SwitchKind::interval;
    frozen.switches.push_back({op == Op::equal ? SwitchKind::equality : kind, slots[frozen.watch.outputs[0][k]]});
  }
  return frozen;
}

}  // namespace costate::detail
