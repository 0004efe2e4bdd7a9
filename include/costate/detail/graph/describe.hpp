// Writes a node as a short formula, for messages.
#pragma once

#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/graph/graph.hpp"

namespace costate::detail {

// What a message calls a vector that a traced graph reads.
constexpr const char* name_of(Slot slot) {
  switch (slot) {
    case Slot::state:
      return "x";
    case Slot::parameters:
      return "p";
    case Slot::time:
      return "t";
    case Slot::constants:
      return "c";
    case Slot::data:
      return "y";
    case Slot::rate:
      return "xdot";
    case Slot::control:
      return "u";
    case Slot::regions:
      return "switch";
    default:
      return "";
  }
}

// Writes the operation of a node, applied to operands that `operand` writes.
template <std::invocable<NodeId> Operand>
std::string formula(const Graph& graph, NodeId id, Operand operand) {  // NOLINT(misc-no-recursion): see describe()
  // A call may have thousands of operands, and a message should fit a line.
  constexpr std::size_t most_shown = 3;
  const Node& node = graph.nodes[id];
  const bool is_call = node.op == Op::result;
  const NodeId* const operands = is_call ? graph.call_of(id).arguments[0].data() : node.in.data();
  const std::size_t count = is_call ? graph.call_of(id).arguments[0].size() : operand_count(node.op);
  const std::string_view name = is_call ? graph.call_of(id).rule->name() : name_of(node.op);
  const bool is_infix = count == 2 && name.size() <= 2;
  const std::string separator = is_infix ? text(" ", name, " ") : ", ";
  std::string result = text(is_infix ? "" : name, "(");
  for (std::size_t k = 0; k < count && k < most_shown; ++k) {
    if (k > 0) {
      result += separator;
    }
    result += operand(operands[k]);
  }
  result += count > most_shown ? ", ...)" : ")";
  return result;
}

// The node of the user's formula around which derive/edges/ has built this one, or else this one.
inline NodeId as_written(const Graph& graph, NodeId id) {
  const auto operand = [&](NodeId of, std::size_t k) { return graph.nodes[of].in[k]; };
  const auto is = [&](NodeId node, Op op) { return graph.nodes[node].op == op; };
  for (std::size_t k = 0; k < 2 && is(id, Op::multiply); ++k) {
    if (const NodeId scale = operand(id, k);
        is(scale, Op::exp) && is(operand(scale, 0), Op::negate) && is(operand(operand(scale, 0), 0), Op::held)) {
      id = operand(id, 1 - k);
    }
  }
  if (is(id, Op::select) && is(operand(id, 1), Op::edge_size)) {
    id = operand(id, 1);
  }
  if (is(id, Op::edge_size)) {
    return is(operand(id, 0), Op::select) ? operand(operand(id, 0), 1) : operand(id, 0);
  }
  return is(id, Op::subtract) && is(operand(id, 1), Op::held) ? operand(id, 0) : id;
}

// Writes a node in terms of the inputs, with "..." for whatever lies more than `depth` operations below it.
// NOLINTBEGIN(misc-no-recursion): bounded by `depth`
inline std::string describe(const Graph& graph, NodeId id, int depth = 3) {
  id = as_written(graph, id);
  const Node& node = graph.nodes[id];
  if (node.op == Op::constant) {
    return text(node.value());
  }
  if (node.op == Op::input) {
    return node.slot() == Slot::time ? name_of(Slot::time) : text(name_of(node.slot()), "[", node.index(), "]");
  }
  // A path that can slide chooses between the user's formula and a constant by its flags.
  if (const Node& test = graph.nodes[node.in[0]]; node.op == Op::select && test.op == Op::less &&
                                                  graph.nodes[test.in[1]].op == Op::input &&
                                                  graph.nodes[test.in[1]].slot() == Slot::regions) {
    return describe(graph, node.in[graph.nodes[node.in[1]].op == Op::constant ? 2 : 1], depth);
  }
  return depth == 0 ? "..." : formula(graph, id, [&](NodeId operand) { return describe(graph, operand, depth - 1); });
}
// NOLINTEND(misc-no-recursion)

}  // namespace costate::detail
