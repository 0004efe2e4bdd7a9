// A node as a short formula, for messages.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/graph/graph.hpp"

namespace costate::detail {

// The operation of a node, applied to operands that are written already.
template <std::invocable<NodeId> Operand>
std::string formula(const Graph& graph, NodeId id, Operand operand) {  // NOLINT(misc-no-recursion): see describe()
  static constexpr std::array<std::string_view, op_count> operations{
      "",     "",      "",     "",     "where", "+",     "-",     "*",     "*",    "/",      "min",    "max",
      "<",    "<",     "<=",   "==",   "",      "pow",   "atan2", "hypot", "",     "-",      "abs",    "sqrt",
      "",     "floor", "cbrt", "exp",  "expm1", "log",   "log1p", "sin",   "cos",  "tan",    "asin",   "acos",
      "atan", "sinh",  "cosh", "tanh", "asinh", "acosh", "atanh", "erf",   "erfc", "tgamma", "lgamma", "digamma"};
  const bool is_call = graph.nodes[id].op == Op::result;
  const Node& node = graph.nodes[id];
  const std::uint32_t* const operands = is_call ? graph.call_of(id).arguments[0].data() : node.in.data();
  const std::size_t count = is_call ? graph.call_of(id).arguments[0].size() : operand_count(node.op);
  const std::string_view name =
      is_call ? graph.call_of(id).rule->name() : operations[static_cast<std::size_t>(node.op)];
  const bool infix = count == 2 && name.size() <= 2;
  std::string result = text(infix ? "" : name, "(");
  for (std::size_t k = 0; k < count && k < 4; ++k) {
    result += text(k == 0 ? "" : (infix ? text(" ", name, " ") : ", "), k < 3 ? operand(operands[k]) : "...");
  }
  return result += ")";
}

// NOLINTBEGIN(misc-no-recursion): bounded by `depth`
inline std::string describe(const Graph& graph, NodeId id, int depth = 3) {
  static constexpr std::array<std::string_view, slot_count> slots{"x", "p", "t", "c", "y", "xdot", "switch"};
  const Node& node = graph.nodes[id];
  if (node.op == Op::constant) {
    return text(node.value());
  }
  if (node.op == Op::input) {
    return node.slot() == Slot::time ? "t" : text(slots[index_of(node.slot())], "[", node.index(), "]");
  }
  return depth == 0 ? "..." : formula(graph, id, [&](NodeId operand) { return describe(graph, operand, depth - 1); });
}
// NOLINTEND(misc-no-recursion)

}  // namespace costate::detail
