// A node as a short formula, for messages.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "costate/autodiff/graph.hpp"
#include "costate/core/compact_code.hpp"
#include "costate/core/error.hpp"

COSTATE_COMPACT_BEGIN
namespace costate::detail {

// NOLINTNEXTLINE(misc-no-recursion): bounded by `depth`
inline std::string describe(const Graph& graph, NodeId id, int depth = 3) {
  static constexpr std::array<std::string_view, op_count> operations{
      "",     "",     "",      "",      "where", "+",     "-",     "*",      "*",      "/",      "min",  "max",
      "<",    "<",    "<=",    "==",    "pow",   "atan2", "hypot", "",       "-",      "abs",    "sqrt", "floor",
      "cbrt", "exp",  "expm1", "log",   "log1p", "sin",   "cos",   "tan",    "asin",   "acos",   "atan", "sinh",
      "cosh", "tanh", "asinh", "acosh", "atanh", "erf",   "erfc",  "tgamma", "lgamma", "digamma"};
  static constexpr std::array<std::string_view, slot_count> slots{"x", "p", "t", "c", "y", "xdot"};

  const Node& node = graph.nodes[id];
  if (node.op == Op::constant) {
    return text(node.value());
  }
  if (node.op == Op::input) {
    return node.slot() == Slot::time ? "t" : text(slots[index_of(node.slot())], "[", node.index(), "]");
  }
  const std::size_t count = operand_count(node.op);
  if (depth == 0 || count == 0) {
    return "...";
  }
  const std::string_view name = operations[static_cast<std::size_t>(node.op)];
  const bool infix = count == 2 && name.size() <= 2;
  std::string formula = infix ? "(" : text(name, "(");
  for (std::size_t k = 0; k < count; ++k) {
    if (k > 0) {
      formula += infix ? text(" ", name, " ") : ", ";
    }
    formula += describe(graph, node.in[k], depth - 1);
  }
  return formula + ")";
}

}  // namespace costate::detail
COSTATE_COMPACT_END
