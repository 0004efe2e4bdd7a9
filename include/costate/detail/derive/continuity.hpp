// Tells whether the outputs of a graph can jump. Every switch counts as a jump, unless it only chooses between formulas
// that agree where it flips, as  where(z > 0, z, expm1(z))  does. So does a quotient such as  z / abs(z).
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <map>

#include "costate/detail/graph/simplify.hpp"

namespace costate::detail {

// Whether the two choices of a `select` simplify to the same once both sides of its comparison are equal.
inline bool choices_meet(const Graph& graph, const Node& select) {
  // Only so many operations of the choices are looked at, which keeps the time linear. Any others count as unknowns.
  constexpr std::size_t most_operations = 64;
  const auto [a, b, unused] = graph.nodes[select.in[0]].in;
  const bool replaces_a = graph.nodes[b].op == Op::constant || (graph.nodes[a].op != Op::constant && a > b);
  const NodeId replaced = replaces_a ? a : b;
  const auto equal_side = [&, kept = replaces_a ? b : a](NodeId id) { return id == replaced ? kept : id; };

  std::map<NodeId, bool> is_opened;
  for (NodeIds waiting{select.in[1], select.in[2]}; !waiting.empty();) {
    const NodeId id = equal_side(waiting.back());
    waiting.pop_back();
    const Node& node = graph.nodes[id];
    const bool opens = id > replaced && operand_count(node.op) > 0 && is_opened.size() < most_operations;
    if (is_opened.emplace(id, opens).second && opens) {
      waiting.append(node.in.data(), node.in.data() + operand_count(node.op));
    }
  }
  Graph part;
  std::map<NodeId, NodeId> copies;
  for (const bool opened : {false, true}) {
    for (const auto& [id, opens] : is_opened) {
      Node node = opens || graph.nodes[id].op == Op::constant ? graph.nodes[id] : Node::input(Slot::data, id);
      if (opens == opened) {
        std::for_each_n(node.in.begin(), operand_count(node.op), [&](NodeId& in) { in = copies[equal_side(in)]; });
        copies[id] = part.append(node);
      }
    }
  }
  part = extract(part, {{copies[equal_side(select.in[1])], copies[equal_side(select.in[2])]}});
  const Node& first = part.nodes[part.outputs[0][0]];
  const Node& second = part.nodes[part.outputs[0][1]];
  return first == second || (first.op == Op::constant && second.op == Op::constant && first.value() == second.value());
}

// Marks the nodes that have a kink where they are zero, such as abs(z) and its multiples. A quotient by one may jump.
inline List<bool> vanishes_at_kink(const Graph& graph) {
  List<bool> marked(graph.size(), false);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto& [op, in] = graph.nodes[id];
    const auto is_zero_or_opposite = [&](NodeId one, NodeId other) {
      return graph.nodes[one] == Node::constant(0) || graph.nodes[one] == Node{Op::negate, {other, 0, 0}};
    };
    if (op == Op::min || op == Op::max) {
      marked[id] = is_zero_or_opposite(in[0], in[1]) || is_zero_or_opposite(in[1], in[0]);
    } else if (op == Op::sqrt || op == Op::pow) {
      const Node& base = graph.nodes[in[0]];
      marked[id] = marked[in[0]] || (base.op == Op::multiply && base.in[0] == base.in[1]);
    } else if (op == Op::multiply || op == Op::negate || op == Op::divide) {
      marked[id] = marked[in[0]] || (op == Op::multiply && marked[in[1]]);
    } else {
      marked[id] = op == Op::abs;
    }
  }
  return marked;
}

// Returns a node at which an output may jump, or `missing`. Only those count for which matters(the slots that it
// reads).
template <std::predicate<SlotSet> Matters>
NodeId find_jump(const Graph& graph, Matters matters) {
  const List<bool> live = feeds_output(graph);
  const List<bool> is_kinked = vanishes_at_kink(graph);
  List<SlotSet> reads(graph.size(), 0);
  NodeId found = missing;
  const auto note = [&](NodeId id) { found = graph.is_switch(id) && matters(reads[id]) ? id : found; };
  for (NodeId id = 0; id < graph.size() && found == missing; ++id) {
    const Node& node = graph.nodes[id];
    reads[id] = node.op == Op::input ? set_of(node.slot()) : 0;
    graph.for_each_operand(id, [&](NodeId operand) { reads[id] |= reads[operand]; });
    if (!live[id]) {
      continue;
    }
    if (node.op == Op::divide && is_kinked[node.in[1]] && matters(reads[node.in[1]])) {
      return id;
    }
    if (node.op == Op::select && has_kind(graph.nodes[node.in[0]].op, OpKind::comparison) &&
        choices_meet(graph, node)) {
      note(node.in[1]);
      note(node.in[2]);
    } else {
      graph.for_each_operand(id, note);
    }
  }
  for (const NodeIds& output : graph.outputs) {
    std::for_each(output.begin(), output.end(), note);
  }
  return found;
}

}  // namespace costate::detail
