// Puts the switches back into a frozen graph, in a form that can be evaluated on their surfaces.
//
// On the surface u = 0, each side of  c u / |u|  is 0 / 0. So factors of u are cancelled between a numerator and its
// divisor, which leaves  c / where(u < 0, -1, 1).
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/replay.hpp"
#include "costate/detail/derive/switches.hpp"

namespace costate::detail {

// Writes nodes as  rest * u^order,  where u is something that the graph compares with zero.
class FactorCanceller {
 public:
  explicit FactorCanceller(const Graph& graph) : graph_(graph), replay_(graph), factored_(graph.size()) {
    const auto is_nought = [&](NodeId id) { return graph.nodes[id] == Node::constant(0); };
    for (const auto& [op, in] : graph.nodes) {
      if (has_kind(op, OpKind::comparison) && is_nought(in[0]) != is_nought(in[1])) {
        const NodeId u = in[is_nought(in[0]) ? 1 : 0];
        if (factored_[u].order == 0) {
          mark(u);
        }
      }
    }
  }

  [[gnu::cold]] Graph run() && {
    replay_.run([&](NodeId id, const Real& copy) { return visit(id, copy); });
    replay_.copy_outputs();
    return simplify(replay_.graph());
  }

 private:
  struct Factored {
    NodeId u = 0;
    int order = 0;
    Real rest{};
  };

  // The simplifier writes the negative of a - b as b - a. Whichever comes first is the u of both.
  void mark(NodeId u) {
    const auto& [op, in] = graph_.nodes[u];
    factored_[u] = {u, 1, 1};
    if (op == Op::subtract) {
      const Node* const mirror = std::find(graph_.nodes.begin(), graph_.nodes.end(), Node{op, {in[1], in[0], 0}});
      if (const auto other = static_cast<NodeId>(mirror - graph_.nodes.begin()); other < graph_.size()) {
        factored_[std::min(u, other)] = {std::min(u, other), 1, 1};
        factored_[std::max(u, other)] = {std::min(u, other), 1, -1};
      }
    } else if (op == Op::negate) {
      factored_[in[0]] = {in[0], 1, 1};
      factored_[u] = {in[0], 1, -1};
    }
  }

  // The node as a multiple of a power of this u.
  [[nodiscard]] Factored in_terms_of(NodeId u, NodeId id) const {
    return factored_[id].order != 0 && factored_[id].u == u ? factored_[id] : Factored{u, 0, replay_[id]};
  }

  // What remains when u^order is taken out.
  [[nodiscard]] Real without(const Factored& term, int order) const {
    Real rest = term.rest;
    for (; order < term.order; ++order) {
      rest *= replay_[term.u];
    }
    return rest;
  }

  [[gnu::cold]] Real visit(NodeId id, const Real& copy) {
    const auto& [op, in] = graph_.nodes[id];
    const bool is_product = op == Op::multiply || op == Op::divide;
    const bool is_sum = op == Op::add || op == Op::subtract || op == Op::select;
    Factored& result = factored_[id];
    if (result.order != 0 || !(is_product || is_sum || op == Op::negate)) {
      return copy;
    }
    const NodeId left = in[op == Op::select ? 1 : 0];
    const NodeId right = in[operand_count(op) - 1];
    const bool follows_right =
        factored_[left].order == 0 || (op == Op::divide && factored_[right].order != 0) || factored_[right].order < 0;
    const NodeId u = factored_[follows_right ? right : left].u;
    const Factored a = in_terms_of(u, left);
    const Factored b = in_terms_of(u, right);
    const int b_order = op == Op::divide ? -b.order : b.order;
    if (a.order == 0 && b.order == 0) {
      return copy;
    }
    if (is_product) {
      result = {u, a.order + b_order, Recorder::record(op, a.rest, b.rest)};
      return a.order * b_order < 0 && result.order >= 0 ? without(result, 0) : copy;
    }
    const int order = std::min(a.order, b.order);
    const Real first = without(a, order);
    const Real second = without(b, order);
    result = {
        u, order,
        op == Op::select ? Recorder::record(op, replay_[in[0]], first, second) : Recorder::record(op, first, second)};
    return copy;
  }

  const Graph& graph_;
  Replay replay_;
  List<Factored> factored_;
};

// The outputs are the rate, the running cost, and the node of each switch.
[[gnu::cold]] inline Graph thaw(const FrozenGraph& frozen) {
  Graph whole;
  {
    Recorder recorder(whole);
    recorder.skip_values();
    Reals switches;
    for (const Graph* graph : {&frozen.probe, &frozen.smooth}) {
      Reals values(graph->size());
      for (NodeId id = 0; id < graph->size(); ++id) {
        const Node& node = graph->nodes[id];
        if (node.op != Op::input) {
          compute(*graph, id, values);
        } else if (node.slot() != Slot::box_noise) {
          values[id] =
              node.slot() == Slot::regions ? switches[node.index()] : recorder.input(node.slot(), node.index());
        }
      }
      if (graph == &frozen.probe) {
        switches = gather(values, graph->outputs[0]);
      } else {
        recorder.output(gather(values, graph->outputs[0]));
        recorder.output(gather(values, graph->outputs[1]));
      }
    }
    recorder.output(switches);
  }
  whole = simplify(whole);
  return FactorCanceller(whole).run();
}

}  // namespace costate::detail
