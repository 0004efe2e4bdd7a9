// Finds the operation at which a value or a derivative stops being finite, by evaluating a graph node by node.
#pragma once

#include <cmath>
#include <cstddef>
#include <string>

#include "costate/detail/base/list.hpp"
#include "costate/detail/compile/program.hpp"
#include "costate/detail/derive/replay.hpp"
#include "costate/detail/graph/describe.hpp"

namespace costate::detail {

// What a message says of the operation at fault. As a part of a message it is the clause alone.
struct Culprit {
  std::string clause{};  // It is empty if no operation is at fault.
  std::string remedy{};

  operator MessagePart() const { return clause; }
};

inline bool has_limited_domain(Op op) {
  return has_kind(op, OpKind::half_line_domain) || has_kind(op, OpKind::other_domain);
}

// For a failure that cannot be traced to one operation. The remedy names only operations that the graph has.
inline Culprit unknown_culprit(const Graph& graph) {
  std::string suspects;
  for (std::size_t k = 0; k < op_count; ++k) {
    const auto op = static_cast<Op>(k);
    if ((has_limited_domain(op) || op == Op::divide) && has_operation(graph, [op](Op one) { return one == op; })) {
      suspects += text(suspects.empty() ? "" : ", ", op == Op::divide ? "division" : name_of(op));
    }
  }
  return {.remedy = text(
              suspects.empty() ? "" : text("keep the arguments of ", suspects, " inside their domains. If they are, "),
              "the numbers overflow, so scale the model down or shorten the span")};
}

template <Precision Scalar>
class CulpritSearch {
 public:
  CulpritSearch(const Graph& graph, const Inputs<Scalar>& inputs) : graph_(graph), values_(graph.size()) {
    const List<bool> live = feeds_output(graph);
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (const Node& node = graph.nodes[id]; live[id] && node.op == Op::input) {
        values_[id] = inputs.value(node.slot(), node.index());
      } else if (live[id]) {
        compute(graph, id, values_);
        values_[id] = rounded(values_[id]);
      }
    }
  }

  [[nodiscard]] Culprit in_value(std::size_t output) const {
    for (NodeId id : graph_.outputs[output]) {
      if (!is_finite(values_[id])) {
        while (cause_of(id) != id) {
          id = cause_of(id);
        }
        return {text(", where ", with_arguments(id), " is ", Recorder::value(values_[id])), remedy_for(id)};
      }
    }
    return unknown_culprit(graph_);
  }

  // With respect to the `active` slots. An infinite slope that a zero factor hides is no culprit.
  [[nodiscard]] Culprit in_derivative(std::size_t output, SlotSet active) const {
    const List<SlotSet> slots = dependence(graph_);
    Reals bars(graph_.size());
    NodeIds origins(graph_.size());
    for (const NodeId id : graph_.outputs[output]) {
      bars[id] = 1;
    }
    for (NodeId id = graph_.size(); id-- > 0;) {
      const Node& node = graph_.nodes[id];
      if ((slots[id] & active) == 0 || is_zero(bars[id])) {
        continue;
      }
      if (node.op == Op::input && !is_finite(bars[id])) {
        return {text(", where ", with_arguments(origins[id]), " has no finite slope"), remedy_for(origins[id])};
      }
      const auto add = [&](NodeId operand, const Real& term) {
        if (is_finite(bars[operand])) {
          bars[operand] = rounded(bars[operand] + term);
          origins[operand] = is_finite(bars[id]) ? id : origins[id];
        }
      };
      for (std::size_t k = 0; k < operand_count(node.op); ++k) {
        add(node.in[k], chain(graph_, values_, id, k, bars[id], Products::masked));
      }
      for (std::size_t k = 0; node.op == Op::result && k < graph_.call_of(id).arguments.size(); ++k) {
        const Call& call = graph_.call_of(id);
        call.rule->for_each_partial(k, gather(values_, call), id - node.in[0] - 1,
                                    [&](std::size_t i, const Real& slope) {
                                      add(call.arguments[k][i], times(bars[id], slope, Products::masked));
                                    });
      }
    }
    return unknown_culprit(graph_);
  }

 private:
  static bool is_finite(const Real& x) { return std::isfinite(Recorder::value(x)); }
  static Real rounded(const Real& x) { return static_cast<Scalar>(Recorder::value(x)); }

  // An operand that counts and is not finite either, or else the node itself.
  [[nodiscard]] NodeId cause_of(NodeId id) const {
    const Node& node = graph_.nodes[id];
    if (node.op == Op::select) {
      return node.in[is_zero(values_[node.in[0]]) ? 2 : 1];
    }
    NodeId cause = id;
    graph_.for_each_operand(node.op == Op::result ? node.in[0] : id, [&](NodeId operand) {
      cause = is_finite(values_[operand]) || (cause != id && std::isinf(Recorder::value(values_[operand]))) ? cause
                                                                                                            : operand;
    });
    return cause;
  }

  [[nodiscard]] std::string remedy_for(NodeId id) const {
    const Node& node = graph_.nodes[id];
    if (has_kind(node.op, OpKind::leaf)) {
      return "give it a finite value";
    }
    if (node.op == Op::result && graph_.call_of(id).rule->is_black_box()) {
      return text("keep the arguments of ", graph_.call_of(id).rule->name(), " where it and its slope are finite");
    }
    if (node.op == Op::divide && !std::isnormal(Recorder::value(values_[node.in[1]]))) {
      return "keep the divisor away from zero, or bound p";
    }
    // A power of a positive number can fail only by its size.
    const bool overflows = node.op == Op::pow && Recorder::value(values_[node.in[0]]) > 0;
    return (has_limited_domain(node.op) || node.op == Op::cbrt) && !overflows
               ? text("keep the argument of ", name_of(node.op), " inside its domain, or bound p")
               : "the numbers overflow, so scale the model down, or bound p";
  }

  [[nodiscard]] std::string with_arguments(NodeId id) const {
    if (has_kind(graph_.nodes[id].op, OpKind::leaf)) {
      return graph_.nodes[id].op == Op::input ? describe(graph_, id) : "a constant";
    }
    return text(describe(graph_, id), " = ",
                formula(graph_, id, [&](NodeId operand) { return text(Recorder::value(values_[operand])); }));
  }

  const Graph& graph_;
  Reals values_;
};

}  // namespace costate::detail
