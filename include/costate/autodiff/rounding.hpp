// A running estimate of rounding error, as a transformation of graphs (Higham, Accuracy and Stability of Numerical
// Algorithms, section 3.3). It keeps the largest contribution instead of their sum, which would grow with every term:
//
//   error(r) = max(epsilon |r|, |dr/da| error(a), |dr/db| error(b)).
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "costate/autodiff/chain_rule.hpp"
#include "costate/autodiff/replay.hpp"

namespace costate::detail {

class RoundingEstimate {
 public:
  RoundingEstimate(const Graph& graph, double epsilon)
      : graph_(graph), epsilon_(epsilon), slots_(dependence(graph)), replay_(graph), errors_(graph.size()) {
    replay_.run();
  }

  // The outputs are the errors of those of the graph. The errors of the state and of the seed are inputs.
  Graph run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      // What stays the same throughout a solve is no noise.
      if ((slots_[id] & set_of(Slot::state, Slot::time, Slot::seed)) != 0) {
        visit(id);
      }
    }
    for (const NodeIds& output : graph_.outputs) {
      replay_.output(gather(errors_, output));
    }
    return simplify(replay_.graph());
  }

 private:
  void visit(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (node.op == Op::input && node.slot() != Slot::time) {
      errors_[id] = replay_.input(node.slot() == Slot::state ? Slot::state_error : Slot::seed_error, node.index());
    } else if (node.op == Op::call) {
      visit_call(id);
    } else {
      errors_[id] = max(epsilon_ * abs(replay_[id]), errors_[id]);
    }
    const std::size_t count = node.op == Op::digamma ? 0 : operand_count(node.op);
    for (std::size_t k = 0; k < count; ++k) {
      if (!Recorder::is_constant(errors_[node.in[k]], 0)) {
        const Real b = count > 1 ? replay_.operand(id, 1) : Real();
        const Real term =
            chain(node.op, k, replay_.operand(id, 0), b, replay_[id], errors_[node.in[k]], Products::masked);
        errors_[id] = max(errors_[id], abs(term));
      }
    }
  }

  void visit_call(NodeId id) {
    std::vector<Reals> errors;
    for (const NodeIds& argument : graph_.call_of(id).arguments) {
      errors.push_back(gather(errors_, argument));
    }
    std::ranges::copy(graph_.call_of(id).rule->spread_errors(replay_.arguments(id), errors), errors_.begin() + id + 1);
  }

  const Graph& graph_;
  double epsilon_;
  std::vector<SlotSet> slots_;
  Replay replay_;
  Reals errors_;
};

inline Graph estimate_rounding(const Graph& graph, double epsilon) { return RoundingEstimate(graph, epsilon).run(); }

}  // namespace costate::detail
