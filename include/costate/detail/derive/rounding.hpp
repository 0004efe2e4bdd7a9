// A running estimate of rounding error, as a transformation of graphs (Higham, Accuracy and Stability of Numerical
// Algorithms, section 3.3). It keeps the largest contribution instead of their sum, which would grow with every term:
//
//   error(r) = max(epsilon |r|, |dr/da| error(a), |dr/db| error(b)).
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/chain_rule.hpp"
#include "costate/detail/derive/replay.hpp"

namespace costate::detail {

enum class Rounded {
  // What changes from one evaluation to the next within a solve. The errors of the state and of the seed are inputs.
  what_varies,
  operations_alone,  // all of them, on exact inputs
};

class RoundingEstimate {
 public:
  RoundingEstimate(const Graph& graph, double epsilon, double underflow, Rounded rounded)
      : graph_(graph),
        epsilon_(epsilon),
        underflow_(underflow),
        slots_(dependence(graph)),
        replay_(graph),
        errors_(graph.size()),
        is_scattered_(graph.size(), false) {
    replay_.run();
    constexpr SlotSet varying = set_of(Slot::state, Slot::time, Slot::rate, Slot::seed, Slot::state_tangent,
                                       Slot::rate_tangent, Slot::box_noise);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (rounded == Rounded::what_varies ? (slots_[id] & varying) != 0
                                          : !has_kind(graph_.nodes[id].op, OpKind::leaf)) {
        visit(id);
      }
    }
  }

  // The outputs are the errors of those of the graph.
  Graph errors() && {
    for (const NodeIds& output : graph_.outputs) {
      replay_.output(gather(errors_, output));
    }
    return simplify(replay_.graph());
  }

  // For outputs of one length: their errors added up entry by entry, and then their magnitudes likewise.
  Graph sum_with_magnitudes() && {
    Reals errors(graph_.outputs[0].size());
    Reals magnitudes(errors.size());
    for (const NodeIds& output : graph_.outputs) {
      for (std::size_t i = 0; i < output.size(); ++i) {
        errors[i] += errors_[output[i]];
        magnitudes[i] += abs(replay_[output[i]]);
      }
    }
    replay_.output(errors);
    replay_.output(magnitudes);
    return simplify(replay_.graph());
  }

 private:
  void visit(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (node.op == Op::input && (set_of(node.slot()) & set_of(Slot::state, Slot::seed, Slot::state_tangent)) != 0) {
      errors_[id] = replay_.input(node.slot() == Slot::state ? Slot::state_error : Slot::seed_error, node.index());
    } else if (node.op == Op::input && node.slot() == Slot::box_noise) {
      errors_[id] = replay_.input(Slot::box_noise, node.index() + 1);
    } else if (node.op == Op::call) {
      visit_call(id);
    } else if (is_scattered(id)) {
      // The errors of the terms add up, so that no term has to be formed as a whole array.
      for (std::size_t k = 0; k < operand_count(node.op); ++k) {
        errors_[id] += errors_[node.in[k]];
      }
      return;
    } else {
      errors_[id] = max(
          epsilon_ * abs(replay_[id]) + (node.op == Op::multiply || node.op == Op::masked_multiply ? underflow_ : 0),
          errors_[id]);
    }
    const std::size_t count = node.op == Op::digamma ? 0 : operand_count(node.op);
    for (std::size_t k = 0; k < count; ++k) {
      if (!is_zero(errors_[node.in[k]])) {
        errors_[id] = max(errors_[id], abs(replay_.chain(id, k, errors_[node.in[k]], Products::masked)));
      }
    }
  }

  // Whether the node is a sum of arrays of which one is scattered.
  bool is_scattered(NodeId id) {
    const auto& [op, in] = graph_.nodes[id];
    const bool is_sum = op == Op::add || op == Op::subtract;
    is_scattered_[id] = (op == Op::result && graph_.call_of(id).rule->is_scatter()) ||
                        ((is_sum || op == Op::negate) && is_scattered_[in[0]]) || (is_sum && is_scattered_[in[1]]);
    return is_scattered_[id];
  }

  // Only the terms of a product are known.
  void visit_call(NodeId id) {
    if (graph_.call_of(id).rule->is_product()) {
      List<Reals> sizes = replay_.arguments(id);
      for (Reals& factor : sizes) {
        std::transform(factor.begin(), factor.end(), factor.begin(), [](const Real& entry) { return abs(entry); });
      }
      push_through_call(graph_.call_of(id), sizes, errors_, &errors_[id] + 1);
    }
  }

  const Graph& graph_;
  double epsilon_;
  double underflow_;  // of a product
  List<SlotSet> slots_;
  Replay replay_;
  Reals errors_;
  List<bool> is_scattered_;
};

template <Precision Scalar>
Graph estimate_rounding(const Graph& graph) {
  return RoundingEstimate(graph, epsilon<Scalar>, std::numeric_limits<Scalar>::min(), Rounded::what_varies).errors();
}

}  // namespace costate::detail
