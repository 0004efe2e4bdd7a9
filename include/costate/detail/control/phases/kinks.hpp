// The absolute values |g| in a running cost, where g depends on the state or the control. A minimum often lies just on
// such a kink, where Newton's method fails. So each is replaced by a hidden control e with  g <= e  and  -g <= e, which
// the minimum makes equal to |g| if the cost grows with it.
//
// The functions here work during a trace.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "costate/detail/control/control_model.hpp"
#include "costate/detail/derive/hoist.hpp"
#include "costate/detail/derive/replay.hpp"

namespace costate::detail {

// Returns the g of each kink of `cost`, which was computed from these arguments.
inline Reals kinks_of(const Real& cost, const Arguments& at) {
  const auto [graph, reals] = Recorder::active().so_far(Reals{cost});
  List<bool> moves(graph.size(), false);
  for (const Real& variable : join(at[Slot::state], at[Slot::control])) {
    moves[Recorder::node(variable)] = true;
  }
  moves = with_descendants(graph, std::move(moves));
  const List<bool> live = feeds_output(graph);
  NodeIds operands;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (live[id] && moves[id] && node.op == Op::abs && std::ranges::count(operands, node.in[0]) == 0) {
      operands.push_back(node.in[0]);
    }
  }
  return gather(reals, operands);
}

// Records `values` again, with each entry of `hidden` in place of the absolute value of that entry of `kinks`.
inline Reals without_kinks(const Reals& values, const Reals& kinks, const Reals& hidden) {
  auto [graph, reals] = Recorder::active().so_far(values);
  const List<bool> live = feeds_output(graph);
  List<bool> replaced(graph.size(), false);
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (std::size_t k = 0; k < std::min(kinks.size(), hidden.size()) && graph.nodes[id].op == Op::abs; ++k) {
      if (graph.nodes[id].in[0] == Recorder::node(kinks[k])) {
        replaced[id] = true;
        reals[id] = hidden[k];
      }
    }
  }
  const List<bool> changed = with_descendants(graph, replaced);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (live[id] && changed[id] && !replaced[id]) {
      compute(graph, id, reals);
    }
  }
  return gather(reals, graph.outputs[0]);
}

// Counts the kinks that the running cost has at the guess. This one is called outside a trace.
inline Index count_kinks(const ControlModel& phase, const VectorXd& x) {
  std::size_t count = 0;
  const auto formula = [&](const Reals& z, const Reals& p) {
    Unstack parts(z);
    Reals state = parts.take(phase.n);
    const Arguments at = arguments_of(std::move(state), parts.take(phase.controls), p, z.back());
    count = kinks_of(phase.running_cost(at), at).size();
    return Reals{0};
  };
  if (!phase.running_costs.empty()) {
    PointFunction(formula, phase.n + phase.controls + 1, phase.parameters, phase.constants, Backend::interpreter)(
        stack(x, phase.first_control(phase.start), phase.start), phase.parameter_guess);
  }
  return static_cast<Index>(count);
}

}  // namespace costate::detail
