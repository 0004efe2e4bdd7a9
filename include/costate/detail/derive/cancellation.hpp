// How many digits the derivative of a graph has left. Near a removable 0 / 0, such as u / (1 - exp(-u)) at a small u,
// the value is off by epsilon / u and the derivative by epsilon / u^2, whatever the tolerance of the steps. To measure
// that, the graph is differentiated along one generic direction, in which no derivative is zero by chance, and
// rounding.hpp estimates the rounding error of each output and of its derivative.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/forward_mode.hpp"
#include "costate/detail/derive/rounding.hpp"

namespace costate::detail {

// The divisors that depend on the state or the parameters. Only they can bring 0 / 0 about. The size of a rounded root
// cannot, because it stays above its width.
inline NodeIds variable_divisors(const Graph& graph) {
  const List<SlotSet> slots = dependence(graph);
  NodeIds divisors;
  for (const auto& [op, in] : graph.nodes) {
    const bool is_negative_power =
        op == Op::pow && graph.nodes[in[1]].op == Op::constant && graph.nodes[in[1]].value() < 0;
    const NodeId divisor = in[is_negative_power ? 0 : 1];
    if ((op == Op::divide || is_negative_power) && (slots[divisor] & set_of(Slot::state, Slot::parameters)) != 0 &&
        graph.nodes[divisor].op != Op::edge_size) {
      divisors.push_back(divisor);
    }
  }
  return divisors;
}

// The number of outputs of all kinds.
inline std::size_t count_rows(const Graph& graph) {
  std::size_t rows = 0;
  for (const NodeIds& output : graph.outputs) {
    rows += output.size();
  }
  return rows;
}

// The first output of the result has the rounding error of each row of `graph` plus that of its derivative, and the
// second their magnitudes. The direction changes each state by about the size that Slot::state_sizes gives, and each
// parameter by about its own size or by Slot::least_parameter, whichever is larger. Black boxes count as constant.
template <Precision Scalar>
Graph measure_cancellation(const Graph& graph) {
  Graph extended;
  {
    Replay replay(graph);
    replay.run();
    List<bool> differentiated = feeds_output(graph);
    Reals dots(graph.size());
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.nodes[id];
      if (node.op == Op::input && node.slot() == Slot::state) {
        dots[id] = generic_weight(2 * node.index()) * replay.input(Slot::state_sizes, node.index());
      } else if (node.op == Op::input && node.slot() == Slot::parameters) {
        dots[id] = generic_weight(2 * node.index() + 1) * max(abs(replay[id]), replay.input(Slot::least_parameter, 0));
      } else if (node.op == Op::call) {
        differentiated[id] = differentiated[id] && graph.call_of(id).rule->is_product();
      }
    }
    record_tangents(graph, differentiated, replay.values(), Products::masked, dots);
    NodeIds rows;
    for (const NodeIds& output : graph.outputs) {
      append(rows, output);
    }
    replay.output(replay[rows]);
    replay.output(gather(dots, rows));
    extended = simplify(replay.graph());
  }
  return RoundingEstimate(extended, epsilon<Scalar>, 0, Rounded::operations_alone).sum_with_magnitudes();
}

}  // namespace costate::detail
