// Takes the kinks in the control out of a running cost, because Newton's method cannot settle on one. With w > 0,
//
//   w |g| = -w g + 2 w max(g, 0),    w max(a, b) = w b + w max(a - b, 0),
//
// and each last term is a soft constraint. That is exact if the argument is constant over an interval, as u is.
#pragma once

#include <cstddef>
#include <utility>

#include "costate/detail/control/mpc/stage_function.hpp"
#include "costate/detail/derive/hoist.hpp"

namespace costate::detail::mpc {

// The term  weight max(argument, 0)  of a cost.
struct Hinge {
  Real argument;
  double weight;
};

// Marks the nodes that are computed from an input for which the test holds.
template <std::predicate<const Node&> Test>
List<bool> reads_input(const Graph& graph, Test test) {
  List<bool> marked(graph.size(), false);
  for (NodeId id = 0; id < graph.size(); ++id) {
    marked[id] = graph.nodes[id].op == Op::input && test(graph.nodes[id]);
  }
  return with_descendants(graph, std::move(marked));
}

// Records the last output of a graph, given the `values` of its nodes, without the terms that it appends to `hinges`.
// The first `states` entries of Slot::state are x.
inline Real without_hinges(const Graph& graph, const Reals& values, std::size_t states, List<Hinge>& hinges) {
  const List<bool> varies = reads_input(graph, [&](const Node& input) {
    return input.slot() == Slot::time || (input.slot() == Slot::state && input.index() < states);
  });
  const List<bool> reads_z = reads_any(graph, set_of(Slot::state));
  // The cost is a weighted sum of nodes. Sums and constant factors hand their weights down to their operands.
  Buffer<double> weights(graph.size(), 0.0);
  weights[graph.outputs[0].back()] = 1;
  const std::size_t known = hinges.size();
  Real rest;
  for (NodeId id = graph.size(); id-- > 0;) {
    const auto [op, in] = graph.nodes[id];
    const double w = weights[id];
    if (w == 0) {
      continue;
    }
    const bool has_factor = (op == Op::multiply || op == Op::divide) && graph.nodes[in[1]].op == Op::constant;
    const bool may_go = w > 0 && reads_z[id] && !varies[id];
    if (op == Op::add || op == Op::subtract) {
      weights[in[0]] += w;
      weights[in[1]] += op == Op::add ? w : -w;
    } else if (has_factor) {
      weights[in[0]] += op == Op::multiply ? w * graph.nodes[in[1]].value() : w / graph.nodes[in[1]].value();
    } else if (op == Op::abs && may_go) {
      hinges.push_back({values[in[0]], 2 * w});
      weights[in[0]] -= w;
    } else if (op == Op::max && may_go) {
      hinges.push_back({values[in[0]] - values[in[1]], w});
      weights[in[1]] += w;
    } else {
      rest += w * values[id];
    }
  }
  return hinges.size() > known ? rest : values[graph.outputs[0].back()];
}

}  // namespace costate::detail::mpc
