// Reverse-mode differentiation as a transformation of graphs. For outputs y(u) and seeds s it builds  s' dy/du  by
// visiting the nodes backwards with  bar(operand) += bar(node) d(node)/d(operand)
// (Griewank and Walther, Evaluating Derivatives, chapter 3).
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/chain_rule.hpp"
#include "costate/detail/derive/last_bits.hpp"
#include "costate/detail/derive/replay.hpp"

namespace costate::detail {

// The entries of one slot whose cotangents make up one output.
struct Target {
  Slot slot;
  Indices indices;
};

class ReverseMode {
 public:
  // `graph` and `targets` must outlive this object.
  ReverseMode(const Graph& graph, const List<Target>& targets, Products products)
      : graph_(graph), targets_(targets), products_(products), slots_(dependence(graph)), replay_(graph) {
    for (const Target& target : targets) {
      active_ |= target.indices.empty() ? 0 : set_of(target.slot);
    }
    replay_.run();
    bars_.resize(graph.size());
  }

  // An input of the new graph, from which to make a seed.
  Real input(Slot slot, std::size_t index) { return replay_.input(slot, index); }

  void seed(NodeId output, const Real& cotangent) { accumulate(output, cotangent); }

  // The new graph has one output for each target. With `keeps_outputs`, those of the original follow.
  Graph run(bool keeps_outputs = false) && {
    for (NodeId id = graph_.size(); id-- > 0;) {
      if (is_active(id) && graph_.nodes[id].op == Op::call) {
        visit_call(id);
      } else if (!is_zero(bars_[id])) {
        visit_operation(id);
      }
    }
    for (const Target& target : targets_) {
      replay_.output(collect(target));
    }
    if (keeps_outputs) {
      replay_.copy_outputs();
    }
    return share_reciprocals(simplify(replay_.graph()));
  }

 private:
  [[nodiscard]] bool is_active(NodeId id) const { return (slots_[id] & active_) != 0; }

  void accumulate(NodeId id, const Real& term) {
    if (is_active(id)) {
      bars_[id] = is_zero(bars_[id]) ? term : bars_[id] + term;
    }
  }

  void visit_operation(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (node.op == Op::multiply && node.in[0] == node.in[1]) {
      accumulate(node.in[0], replay_.chain(id, 0, bars_[id] + bars_[id], products_));
      return;
    }
    const std::size_t count = operand_count(node.op);
    for (std::size_t k = 0; k < count; ++k) {
      if (is_active(node.in[k])) {
        accumulate(node.in[k], replay_.chain(id, k, bars_[id], products_));
      }
    }
  }

  void visit_call(NodeId id) {
    const Call& call = graph_.call_of(id);
    const Reals cotangent(&bars_[id] + 1, &bars_[id] + 1 + call.rule->result_size());
    if (std::all_of(cotangent.begin(), cotangent.end(), is_zero)) {
      return;
    }
    const List<Reals> arguments = replay_.arguments(id);
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      if (std::any_of(call.arguments[k].begin(), call.arguments[k].end(),
                      [&](NodeId operand) { return is_active(operand); })) {
        const Reals terms = call.rule->pull_back(k, arguments, cotangent);
        for (std::size_t i = 0; i < terms.size(); ++i) {
          accumulate(call.arguments[k][i], terms[i]);
        }
      }
    }
  }

  // The indices of a target are sorted.
  [[nodiscard]] Reals collect(const Target& target) const {
    Reals values(target.indices.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_.nodes[id];
      if (node.op == Op::input && node.slot() == target.slot) {
        const auto* const place = std::lower_bound(target.indices.begin(), target.indices.end(), node.index());
        if (place != target.indices.end() && *place == node.index()) {
          values[static_cast<std::size_t>(place - target.indices.begin())] = bars_[id];
        }
      }
    }
    return values;
  }

  const Graph& graph_;
  const List<Target>& targets_;
  SlotSet active_ = 0;
  Products products_;
  List<SlotSet> slots_;
  Replay replay_;
  Reals bars_;
};

// The first output of `graph` is seeded from Slot::seed, and the second from Slot::second_seed.
inline Graph pull_back(const Graph& graph, const List<Target>& targets, Products products = Products::plain) {
  ReverseMode reverse(graph, targets, products);
  for (std::size_t k = 0; k < graph.outputs.size(); ++k) {
    for (std::size_t i = 0; i < graph.outputs[k].size(); ++i) {
      reverse.seed(graph.outputs[k][i], reverse.input(k == 0 ? Slot::seed : Slot::second_seed, i));
    }
  }
  return std::move(reverse).run();
}

// The entries of a slot that the outputs are computed from, in order.
inline Indices used_inputs(const Graph& graph, Slot slot) {
  const List<bool> live = feeds_output(graph);
  Indices used;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const Node& node = graph.nodes[id]; live[id] && node.op == Op::input && node.slot() == slot) {
      used.push_back(static_cast<std::uint32_t>(node.index()));
    }
  }
  std::sort(used.begin(), used.end());
  used.resize(static_cast<std::size_t>(std::unique(used.begin(), used.end()) - used.begin()));
  return used;
}

}  // namespace costate::detail
