// Freezes the switches of a graph. Each step function (a comparison, a floor, the interval of a table) is replaced by
// an input, its region. What remains is smooth, and the argument of each switch says where its region would change.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/edges/roots.hpp"
#include "costate/detail/derive/pulses.hpp"
#include "costate/detail/derive/replay.hpp"

namespace costate::detail {

enum class SwitchKind {
  sign,      // the region changes where the argument crosses zero
  kink,      // likewise, between the sides of abs, min or max
  equality,  // the region is 1 only where the argument is zero
  interval,  // the region changes at many levels of the argument
  edge,      // the region is 0 only where a root is at the edge of its domain; see edges/rounded_roots.hpp
};

struct Switch {
  SwitchKind kind;
  SlotSet slots;            // the slots on which the argument depends smoothly
  bool may_jump;            // whether the outputs can be discontinuous there
  bool is_steady;           // the argument is linear in t and reads no state, so it never turns back
  bool meets_root = false;  // the argument of a root is zero where it flips

  [[nodiscard]] bool depends_on(SlotSet set) const { return (slots & set) != 0; }

  [[nodiscard]] bool moves_with_p() const { return depends_on(set_of(Slot::state, Slot::parameters)); }
};

// A result of a black box that depends on time and not on the state.
struct TimedBox {
  const Rule* rule;
  std::size_t result;
  bool is_shifted_by_p;  // its only argument depends on p
};

struct FrozenGraph {
  List<Switch> switches;
  Graph smooth;       // the outputs of the original
  Graph watch;        // outputs: the argument of each switch, and its region given the frozen ones that feed it
  Graph probe;        // outputs: the true region of each switch, and the conditions of the branches
  Graph black_boxes;  // outputs: the results of those that depend on time alone, and the first argument of each
  Graph unscaled{};   // `smooth` as it was before widen_range(), if that has been applied
};

// Writes abs, min and max as comparisons, so that no step passes over a kink unseen. Unless `all`, kinks in the state
// stay nodes if they can cause no jump, as they can in u / abs(u) or in the argument of a switch.
inline Graph expose_kinks(Graph graph, bool all) {
  if (!has_operation(graph, [](Op op) { return has_kind(op, OpKind::kink); })) {
    return graph;
  }
  const List<SlotSet> slots = dependence(graph);
  const List<bool> in_switch = feeds_switch(graph);
  const List<bool> in_divisor = divides(graph);
  Replay replay(graph);
  replay.run([&](NodeId id, const Real& copy) {
    const Op op = graph.nodes[id].op;
    const SlotSet moving = slots[id] & set_of(Slot::state, Slot::time, Slot::rate);
    const bool wanted = all || moving == set_of(Slot::time) || in_switch[id] || in_divisor[id];
    if (!has_kind(op, OpKind::kink) || moving == 0 || (moving & set_of(Slot::rate)) != 0 || !wanted) {
      return copy;
    }
    const Real& a = replay.operand(id, 0);
    const Real b = op == Op::abs ? Real() : replay.operand(id, 1);
    const Op less = Op::less_at_kink;
    const Condition takes_other(op == Op::min ? Recorder::record(less, b, a) : Recorder::record(less, a, b));
    return where(takes_other, op == Op::abs ? -a : b, a);
  });
  replay.copy_outputs();
  return simplify(replay.graph());
}

// Marks the results of the black boxes that depend on time and not on the state.
inline List<bool> find_timed_boxes(const Graph& graph) {
  const List<SlotSet> slots = graph.calls.empty() ? List<SlotSet>() : dependence(graph);
  List<bool> marked(graph.size(), false);
  for (NodeId id = 0; id < slots.size(); ++id) {
    const SlotSet moving = slots[id] & set_of(Slot::state, Slot::time, Slot::rate);
    marked[id] =
        graph.nodes[id].op == Op::result && graph.call_of(id).rule->is_black_box() && moving == set_of(Slot::time);
  }
  return marked;
}

inline List<TimedBox> list_timed_boxes(const Graph& black_boxes) {
  const List<SlotSet> slots = dependence(black_boxes);
  List<TimedBox> boxes;
  for (const NodeId id : black_boxes.outputs[0]) {
    const Call& call = black_boxes.call_of(id);
    const bool has_one_argument = call.arguments.size() == 1 && call.arguments[0].size() == 1;
    boxes.push_back({call.rule.get(), id - black_boxes.nodes[id].in[0] - 1,
                     has_one_argument && (slots[id] & set_of(Slot::parameters)) != 0});
  }
  return boxes;
}

// The last output of `graph` holds the conditions of its branches. The outputs after the first `count` are there only
// for their switches.
inline FrozenGraph freeze(Graph graph, std::size_t count) {
  const auto is_product = [](const Call& call) { return call.rule->is_product(); };
  if (!has_operation(graph, [](Op op) { return has_kind(op, OpKind::step); }) &&
      std::all_of(graph.calls.begin(), graph.calls.end(), is_product) &&
      std::all_of(graph.outputs.begin() + count, graph.outputs.end(), [](const NodeIds& ids) { return ids.empty(); })) {
    const Graph nothing{{}, {}, List<NodeIds>(2)};
    graph.outputs.resize(count);
    return {{}, std::move(graph), nothing, nothing, nothing};
  }
  NodeIds nodes;
  Reals arguments;
  Reals regions;
  Reals boxes;
  Reals box_arguments;
  // Black boxes are scanned only in the dynamics, which alone have two outputs.
  const List<bool> is_timed_box = count == 2 ? find_timed_boxes(graph) : List<bool>(graph.size(), false);
  Replay replay(graph);
  replay.run([&](NodeId id, const Real& copy) {
    if (is_timed_box[id]) {
      boxes.push_back(copy);
      box_arguments.push_back(replay.arguments(id)[0][0]);
      return copy + replay.input(Slot::box_noise, 2 * boxes.size() - 2);
    }
    if (!graph.is_switch(id)) {
      return copy;
    }
    const Op op = graph.nodes[id].op;
    const Real first = op == Op::result ? replay.arguments(id)[0][0] : replay.operand(id, 0);
    arguments.push_back(has_kind(op, OpKind::comparison) ? first - replay.operand(id, 1) : first);
    regions.push_back(copy);
    nodes.push_back(id);
    return replay.input(Slot::regions, nodes.size() - 1);
  });
  replay.copy_outputs();
  replay.output(boxes);
  replay.output(box_arguments);
  replay.output(arguments);
  replay.output(regions);

  const List<NodeIds>& outputs = replay.graph().outputs;
  FrozenGraph frozen{.switches = {},
                     .smooth = extract(replay.graph(), {outputs.begin(), outputs.begin() + count}),
                     .watch = extract(replay.graph(), {outputs.end() - 2, outputs.end()}),
                     .probe = extract(graph, {nodes, graph.outputs.back()}),
                     .black_boxes = boxes.empty() ? Graph{{}, {}, List<NodeIds>(2)}
                                                  : extract(replay.graph(), {outputs.end() - 4, outputs.end() - 2})};
  const List<Formula> kinds = formulas(frozen.watch);
  const List<SlotSet> slots = dependence(frozen.watch);
  const List<bool> in_divisor = divides(graph);
  const List<bool> at_root = meets_root(graph);
  for (std::size_t k = 0; k < nodes.size(); ++k) {
    const Op op = graph.nodes[nodes[k]].op;
    const SwitchKind comparison = op == Op::less_at_kink ? SwitchKind::kink : SwitchKind::sign;
    const SwitchKind kind = has_kind(op, OpKind::comparison) ? comparison : SwitchKind::interval;
    const Formula& argument = kinds[frozen.watch.outputs[0][k]];
    frozen.switches.push_back({op == Op::equal ? SwitchKind::equality : kind, slots[frozen.watch.outputs[0][k]],
                               op == Op::less_at_kink ? in_divisor[nodes[k]] : op != Op::equal,
                               argument.is_linear && argument.variables == Formula::time, at_root[nodes[k]]});
    if (op == Op::less && graph.nodes[graph.nodes[nodes[k]].in[1]].op == Op::copy) {
      frozen.switches.back().kind = SwitchKind::edge;
    }
  }
  return frozen;
}

}  // namespace costate::detail
