// The sparse Jacobian of a graph, as a graph. Each row is one walk back over the nodes that its output is computed
// from, so the pattern is exact and the work is in proportion to it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/last_bits.hpp"
#include "costate/detail/derive/replay.hpp"
#include "costate/detail/linear/pivots.hpp"

namespace costate::detail {

// The Jacobians of a model's first output with respect to the state and to the rate. They share `pattern`, and their
// entries are the two outputs of `graph`.
struct JacobianGraph {
  Pattern pattern{};
  List<bool> has_rate{};  // for each entry
  bool rate_part_varies = false;
  Graph graph{};
};

class JacobianBuilder {
 public:
  // An explicit right-hand side f stands for  rate - f.
  JacobianBuilder(const Graph& graph, bool is_explicit, Products products)
      : graph_(graph),
        is_explicit_(is_explicit),
        products_(products),
        slots_(dependence(graph)),
        replay_(graph),
        bars_(graph.size()),
        queued_(graph.size(), false),
        entry_of_column_(graph.outputs[0].size(), 0) {
    replay_.run();
  }

  // Returns nothing if the Jacobian is too dense to be worth forming.
  std::optional<JacobianGraph> run() && {
    const std::size_t budget = base_budget + budget_per_node * std::size_t{graph_.size()};
    for (std::uint32_t i = 0; i < graph_.outputs[0].size(); ++i) {
      if (is_explicit_) {
        set_entry(i, true, 1);
      }
      accumulate(graph_.outputs[0][i], is_explicit_ ? -1 : 1);
      while (!queue_.empty()) {
        std::pop_heap(queue_.begin(), queue_.end());
        const NodeId id = queue_.back();
        queue_.pop_back();
        queued_[id] = false;
        visit(id, bars_[id]);
      }
      result_.pattern.end_row();
      if (work_ > budget) {
        return std::nullopt;
      }
    }
    replay_.output(by_state_);
    replay_.output(by_rate_);
    result_.graph = share_reciprocals(simplify(replay_.graph()));
    const List<SlotSet> slots = dependence(result_.graph);
    result_.rate_part_varies = std::any_of(result_.graph.outputs[1].begin(), result_.graph.outputs[1].end(),
                                           [&](NodeId id) { return slots[id] != 0; });
    return std::move(result_);
  }

 private:
  // The rows may record this many terms. The first part admits the dense Jacobian of a small model. The second admits
  // a sparse one of any size, whose terms grow in proportion to the graph.
  static constexpr std::size_t base_budget = 4'000'000;
  static constexpr std::size_t budget_per_node = 20;

  [[nodiscard]] bool is_active(NodeId id) const { return (slots_[id] & set_of(Slot::state, Slot::rate)) != 0; }

  void accumulate(NodeId id, const Real& term) {
    if (!is_active(id) || is_zero(term)) {
      return;
    }
    ++work_;
    bars_[id] = queued_[id] ? bars_[id] + term : term;
    if (!queued_[id]) {
      queued_[id] = true;
      queue_.push_back(id);
      std::push_heap(queue_.begin(), queue_.end());
    }
  }

  void visit(NodeId id, const Real& bar) {
    const Node& node = graph_.nodes[id];
    if (node.op == Op::input) {
      set_entry(node.in[1], node.slot() == Slot::rate, bar);
    } else if (node.op == Op::result) {
      visit_result(id, bar);
    }
    for (std::size_t k = 0; k < operand_count(node.op); ++k) {
      if (is_active(node.in[k])) {
        accumulate(node.in[k], replay_.chain(id, k, bar, products_));
      }
    }
  }

  void visit_result(NodeId id, const Real& bar) {
    const NodeId call_node = graph_.nodes[id].in[0];
    const Call& call = graph_.call_of(id);
    arguments_.resize(graph_.calls.size());
    List<Reals>& arguments = arguments_[graph_.nodes[call_node].in[0]];
    if (arguments.empty()) {
      arguments = replay_.arguments(id);
    }
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      if (std::any_of(call.arguments[k].begin(), call.arguments[k].end(),
                      [&](NodeId operand) { return is_active(operand); })) {
        call.rule->for_each_partial(k, arguments, id - call_node - 1, [&](std::size_t i, const Real& partial) {
          if (is_active(call.arguments[k][i]) && !is_zero(partial)) {
            accumulate(call.arguments[k][i], times(bar, partial, products_));
          }
        });
      }
    }
  }

  void set_entry(std::uint32_t column, bool of_rate, const Real& value) {
    Pattern& pattern = result_.pattern;
    std::uint32_t& entry = entry_of_column_[column];
    if (entry < pattern.starts.back() || entry >= pattern.entries() || pattern.columns[entry] != column) {
      entry = pattern.entries();
      pattern.columns.push_back(column);
      result_.has_rate.push_back(false);
      by_state_.push_back({});
      by_rate_.push_back({});
    }
    (of_rate ? by_rate_ : by_state_)[entry] = value;
    result_.has_rate[entry] = result_.has_rate[entry] || of_rate;
  }

  const Graph& graph_;
  bool is_explicit_;
  Products products_;
  List<SlotSet> slots_;
  Replay replay_;
  Reals bars_;
  List<bool> queued_;
  NodeIds queue_;
  List<List<Reals>> arguments_;  // of each call
  Indices entry_of_column_;
  Reals by_state_;
  Reals by_rate_;
  std::size_t work_ = 0;
  JacobianGraph result_;
};

}  // namespace costate::detail
