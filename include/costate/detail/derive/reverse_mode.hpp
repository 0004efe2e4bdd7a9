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

// Marks the nodes that can have a derivative in one of these slots.
inline List<bool> depends_on(const Graph& graph, SlotSet slots) {
  const List<SlotSet> read = dependence(graph);
  List<bool> marked(graph.size(), false);
  std::transform(read.begin(), read.end(), marked.begin(), [&](SlotSet own) { return (own & slots) != 0; });
  return marked;
}

inline void add_term(Real& sum, const Real& term) { sum = is_zero(sum) ? term : sum + term; }

inline void pull_through_call(const Graph& graph, NodeId id, const List<bool>& active, const Reals& values,
                              Reals& bars) {
  const Call& call = graph.call_of(id);
  const Reals cotangent(&bars[id] + 1, &bars[id] + 1 + call.rule->result_size());
  if (std::all_of(cotangent.begin(), cotangent.end(), is_zero)) {
    return;
  }
  const List<Reals> arguments = gather(values, call);
  for (std::size_t k = 0; k < arguments.size(); ++k) {
    const NodeIds& operands = call.arguments[k];
    if (std::any_of(operands.begin(), operands.end(), [&](NodeId operand) { return active[operand]; })) {
      const Reals terms = call.rule->pull_back(k, arguments, cotangent);
      for (std::size_t i = 0; i < terms.size(); ++i) {
        if (active[operands[i]]) {
          add_term(bars[operands[i]], terms[i]);
        }
      }
    }
  }
}

// Records the cotangents of the nodes that are `active`, given the `values` of all and in `bars` the seeds.
inline void record_cotangents(const Graph& graph, const List<bool>& active, const Reals& values, Products products,
                              Reals& bars) {
  for (NodeId id = graph.size(); id-- > 0;) {
    const auto& [op, in] = graph.nodes[id];
    if (active[id] && op == Op::call) {
      pull_through_call(graph, id, active, values, bars);
    }
    if (!active[id] || is_zero(bars[id])) {
      continue;
    }
    if (op == Op::multiply && in[0] == in[1]) {
      add_term(bars[in[0]], chain(graph, values, id, 0, bars[id] + bars[id], products));
      continue;
    }
    for (std::size_t k = 0; k < operand_count(op); ++k) {
      if (active[in[k]]) {
        add_term(bars[in[k]], chain(graph, values, id, k, bars[id], products));
      }
    }
  }
}

class ReverseMode {
 public:
  // `graph` and `targets` must outlive this object.
  ReverseMode(const Graph& graph, const List<Target>& targets, Products products)
      : graph_(graph), targets_(targets), products_(products), replay_(graph), bars_(graph.size()) {
    SlotSet slots = 0;
    for (const Target& target : targets) {
      slots |= target.indices.empty() ? 0 : set_of(target.slot);
    }
    active_ = depends_on(graph, slots);
    replay_.run();
  }

  // An input of the new graph, from which to make a seed.
  Real input(Slot slot, std::size_t index) { return replay_.input(slot, index); }

  void seed(NodeId output, const Real& cotangent) {
    if (active_[output]) {
      add_term(bars_[output], cotangent);
    }
  }

  // The new graph has one output for each target. With `keeps_outputs`, those of the original follow.
  Graph run(bool keeps_outputs = false) && {
    record_cotangents(graph_, active_, replay_.values(), products_, bars_);
    for (const Target& target : targets_) {
      replay_.output(collect(target));
    }
    if (keeps_outputs) {
      replay_.copy_outputs();
    }
    return share_reciprocals(simplify(replay_.graph()));
  }

 private:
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
  Products products_;
  List<bool> active_;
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
