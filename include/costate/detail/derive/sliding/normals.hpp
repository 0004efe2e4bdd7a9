// The normals of the surfaces on which comparisons flip. Each is the gradient of one node, which reads few inputs, so
// it is taken by a reverse sweep over the ancestors of that node alone.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/replay.hpp"

namespace costate::detail {

// An entry of a sparse vector.
struct SparseEntry {
  std::uint32_t index;
  Real value;
};

// The columns of a normal are the n states, then the time, and then the parameters.
class Normals {
 public:
  // `values` are those of the nodes of `graph`, in the active recorder. A normal that is `only_compared` with others
  // includes the parameters, and leaves out black boxes that do not read the state, which may have no derivative.
  Normals(const Graph& graph, const Reals& values, std::size_t states, bool only_compared)
      : graph_(graph),
        values_(values),
        slots_(dependence(graph)),
        active_(set_of(Slot::state, Slot::time) | (only_compared ? set_of(Slot::parameters) : 0)),
        states_(static_cast<std::uint32_t>(states)),
        only_compared_(only_compared),
        bars_(graph.size()),
        is_pending_(graph.size(), false) {}

  // Records the gradient of a node, or of the difference of two.
  [[gnu::cold]] List<SparseEntry> of(NodeId first, std::optional<NodeId> second) {
    List<SparseEntry> normal;
    add(first, 1);
    if (second) {
      add(*second, -1);
    }
    for (NodeId id = std::max(first, second.value_or(0)); pending_ > 0; --id) {
      if (is_pending_[id]) {
        --pending_;
        is_pending_[id] = false;
        visit(id, bars_[id], normal);
      }
    }
    return normal;
  }

 private:
  void add(NodeId id, const Real& term) {
    if ((slots_[id] & active_) != 0 && !is_zero(term)) {
      bars_[id] = is_pending_[id] ? bars_[id] + term : term;
      pending_ += is_pending_[id] ? 0U : 1U;
      is_pending_[id] = true;
    }
  }

  [[gnu::cold]] void visit(NodeId id, const Real& bar, List<SparseEntry>& normal) {
    const Node& node = graph_.nodes[id];
    if (node.op == Op::input) {
      const std::uint32_t first = node.slot() == Slot::state ? 0 : states_ + (node.slot() == Slot::time ? 0 : 1);
      normal.push_back({first + node.in[1], bar});
    }
    const auto is_active = [&](NodeId operand) { return (slots_[operand] & active_) != 0; };
    for (std::size_t k = 0; k < operand_count(node.op); ++k) {
      if (is_active(node.in[k])) {
        add(node.in[k], chain(graph_, values_, id, k, bar, Products::masked));
      }
    }
    if (node.op != Op::result) {
      return;
    }
    const Call& call = graph_.call_of(id);
    const bool is_left_out = only_compared_ && call.rule->is_black_box() && (slots_[id] & set_of(Slot::state)) == 0;
    for (std::size_t k = 0; k < call.arguments.size() && !is_left_out; ++k) {
      if (std::any_of(call.arguments[k].begin(), call.arguments[k].end(), is_active)) {
        call.rule->for_each_partial(
            k, gather(values_, call), id - node.in[0] - 1,
            [&](std::size_t i, const Real& slope) { add(call.arguments[k][i], masked_product(bar, slope)); });
      }
    }
  }

  const Graph& graph_;
  const Reals& values_;
  List<SlotSet> slots_;
  SlotSet active_;
  std::uint32_t states_;
  bool only_compared_;
  Reals bars_;
  List<bool> is_pending_;
  std::size_t pending_ = 0;
};

// Orders surfaces, given the states that each reads, so that as many as possible read a state that no earlier one does.
// That state can meet its surface without disturbing the earlier ones. `readers` gets the first reader of each state.
[[gnu::cold]] inline Indices triangular_order(const List<Indices>& rows, std::size_t states, Indices& readers) {
  const auto unread = static_cast<std::uint32_t>(rows.size());
  readers.assign(states, unread);
  Indices order;
  List<bool> is_placed(rows.size(), false);
  for (bool takes_any = false; order.size() < rows.size();) {
    const std::size_t before = order.size();
    for (std::uint32_t row = 0; row < rows.size(); ++row) {
      const auto is_fresh = [&](std::uint32_t i) { return readers[i] == unread; };
      if (!is_placed[row] && (takes_any || std::count_if(rows[row].begin(), rows[row].end(), is_fresh) <= 1)) {
        for (const std::uint32_t i : rows[row]) {
          readers[i] = is_fresh(i) ? row : readers[i];
        }
        order.push_back(row);
        is_placed[row] = true;
        takes_any = false;
      }
    }
    takes_any = order.size() == before;
  }
  return order;
}

// The argument of a comparison, up to its sign. Comparisons with the same `name` flip on the same surface.
struct Root {
  std::uint64_t name;
  bool is_negated;
};

inline Root root_of(const Graph& watch, std::size_t k) {
  NodeId id = watch.outputs[0][k];
  const bool is_negated = watch.nodes[id].op == Op::negate;
  id = is_negated ? watch.nodes[id].in[0] : id;
  const auto& [op, in] = watch.nodes[id];
  if (op != Op::subtract) {
    return {id, is_negated};
  }
  return {std::uint64_t{std::max(in[0], in[1])} << 32U | std::min(in[0], in[1]), is_negated != (in[0] > in[1])};
}

}  // namespace costate::detail
