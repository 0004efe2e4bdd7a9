// Rewrites that make a kernel faster at the price of the last bit of a value, and the test for where that bit matters.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/replay.hpp"

namespace costate::detail {

// Marks the nodes whose last bit may decide a switch, or on which side of a function's domain an argument falls.
inline List<bool> must_round_as_written(const Graph& graph) {
  List<bool> marked(graph.size(), false);
  List<bool> never_negative(graph.size(), false);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    const Op op = node.op;
    const bool keeps_sign = op == Op::add || op == Op::multiply || op == Op::divide;
    never_negative[id] = has_kind(op, OpKind::never_negative) || (op == Op::constant && node.value() >= 0) ||
                         (op == Op::multiply && node.in[0] == node.in[1]) ||
                         (keeps_sign && never_negative[node.in[0]] && never_negative[node.in[1]]);
    const bool may_leave_domain =
        has_kind(op, OpKind::other_domain) || (has_kind(op, OpKind::half_line_domain) && !never_negative[node.in[0]]);
    marked[id] = graph.is_switch(id) || may_leave_domain;
  }
  return with_ancestors(graph, std::move(marked));
}

// Puts a copy behind each product that must not be fused into a sum.
inline Graph bar_fusion(const Graph& graph) {
  const List<bool> exact = must_round_as_written(graph);
  if (std::find(exact.begin(), exact.end(), true) == exact.end()) {
    return graph;
  }
  Replay replay(graph);
  replay.run([&](NodeId id, const Real& copy) {
    return exact[id] && graph.nodes[id].op == Op::multiply ? Recorder::record(Op::copy, copy) : copy;
  });
  replay.copy_outputs();
  return simplify(replay.graph());
}

// Adds from the last term to the first. The groups do not wait for each other, so a processor overlaps them.
inline Real sum_in_groups(Reals terms) {
  constexpr std::size_t group_size = 8;
  Real total;
  for (Real group; !terms.empty(); terms.pop_back()) {
    group += terms.back();
    const bool ends_group = terms.size() % group_size == 1;
    total += ends_group ? std::exchange(group, 0) : 0;
  }
  return total;
}

// A long sum is taken in groups, so that few additions wait for the one before.
inline Graph regroup_sums(const Graph& graph) {
  // A sum of fewer additions than four groups hold is left as it is written.
  constexpr std::uint32_t shortest = 32;
  const List<bool> exact = must_round_as_written(graph);
  const Indices uses = count_uses(graph);
  Indices length(graph.size(), 0);
  // Of the two operands of an addition, this picks the one that continues the longer sum.
  const auto earlier = [&](NodeId id) -> std::size_t {
    const auto [a, b, c] = graph.nodes[id].in;
    return (uses[b] == 1 ? length[b] : 0) > (uses[a] == 1 ? length[a] : 0) ? 1 : 0;
  };
  List<bool> is_long(graph.size(), false);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph.nodes[id].op == Op::add && !exact[id]) {
      const NodeId start = graph.nodes[id].in[earlier(id)];
      length[id] = 1 + (uses[start] == 1 ? length[start] : 0);
      is_long[id] = length[id] >= shortest;
      is_long[start] = is_long[start] && length[id] == 1;
    }
  }
  if (std::find(is_long.begin(), is_long.end(), true) == is_long.end()) {
    return graph;
  }
  Replay replay(graph);
  replay.run([&](NodeId id, const Real& copy) {
    if (!is_long[id]) {
      return copy;
    }
    Reals terms;
    for (std::uint32_t left = length[id]; left > 0; --left, id = graph.nodes[id].in[earlier(id)]) {
      terms.push_back(replay.operand(id, 1 - earlier(id)));
    }
    terms.push_back(replay[id]);
    return sum_in_groups(std::move(terms));
  });
  replay.copy_outputs();
  return simplify(replay.graph());
}

// Several divisions by one number become products with its reciprocal, where the last bit is free to change.
inline Graph share_reciprocals(Graph graph) {
  if (!has_operation(graph, [](Op op) { return op == Op::divide; })) {
    return graph;
  }
  const List<bool> live = feeds_output(graph);
  const List<bool> exact = must_round_as_written(graph);
  const auto is_division = [&](NodeId id) { return graph.nodes[id].op == Op::divide && live[id] && !exact[id]; };
  Indices divisions(graph.size(), 0);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (is_division(id)) {
      ++divisions[graph.nodes[id].in[1]];
    }
  }
  if (std::none_of(divisions.begin(), divisions.end(), [](std::uint32_t count) { return count > 1; })) {
    return graph;
  }
  Replay replay(graph);
  replay.run([&](NodeId id, const Real& copy) {
    const bool shared = is_division(id) && divisions[graph.nodes[id].in[1]] > 1;
    return shared ? replay.operand(id, 0) * (1 / replay.operand(id, 1)) : copy;
  });
  replay.copy_outputs();
  return simplify(replay.graph());
}

}  // namespace costate::detail
