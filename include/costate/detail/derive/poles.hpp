// Finds the terms of the dynamics that may have a pole in time. Error control cannot be relied on to see one: a weak
// pole changes no stage of a step by more than the tolerance, and yet there is no solution beyond it.
//
// A formula counts as one in time if it reads only t and clocks, which are states with a constant rate. The suspects
// are the reciprocals and powers of such formulas, and their functions with poles, such as tan. In implicit dynamics
// an unknown is in effect divided by its coefficient, so the reciprocal of that is a suspect too.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/replay.hpp"
#include "costate/detail/derive/reverse_mode.hpp"
#include "costate/detail/graph/enclosure.hpp"

namespace costate::detail {

class Poles {
 public:
  Poles(const Graph& model, bool is_implicit) {
    List<Reads> reads = classify(model);
    list_states(model, reads, is_implicit);
    if (!clocks_.empty() || !algebraic_.empty()) {
      reads = classify(model);
    }
    if (const List<Suspect> suspects = list_suspects(model, reads, is_implicit); !suspects.empty()) {
      graph_ = record(model, suspects);
      bounds_.emplace(graph_);
    }
  }
  Poles(const Poles&) = delete;
  Poles& operator=(const Poles&) = delete;
  ~Poles() = default;

  [[nodiscard]] bool empty() const { return !bounds_; }
  [[nodiscard]] const Indices& clocks() const { return clocks_; }

  // The states of implicit dynamics whose rates no equation reads.
  [[nodiscard]] const Indices& algebraic() const { return algebraic_; }

  // Whether a suspect has no bound along this motion. One that does not move belongs to a branch that is not taken.
  bool may_lie_in(const Motion& motion) {
    GraphBounds& bounds = *bounds_;
    // Only a call needs the samples inside. Slopes that are estimated from them could hide a double zero in rounding.
    bounds.enclose(motion, graph_.calls.empty() ? Sampling::ends : Sampling::inside);
    return std::any_of(graph_.outputs[0].begin(), graph_.outputs[0].end(), [&](NodeId id) {
      const Enclosure& term = bounds[id];
      const bool is_undefined = std::isnan(term.first()) && std::isnan(term.last());
      return std::isinf(term.value.largest_magnitude()) && !term.is_fixed() && !is_undefined;
    });
  }

 private:
  // A node reads the last of these that any of its operands reads. An unknown is a rate or an algebraic state.
  enum class Reads : std::uint8_t { nothing, time, others, unknown };

  struct Suspect {
    NodeId node;
    bool is_divisor;  // It is then the reciprocal of the node that may have a pole.
  };

  [[nodiscard]] Reads reads_of_input(const Node& node) const {
    if (node.slot() == Slot::state) {
      const auto is_in = [&](const Indices& states) { return std::ranges::binary_search(states, node.index()); };
      return is_in(clocks_) ? Reads::time : is_in(algebraic_) ? Reads::unknown : Reads::others;
    }
    return node.slot() == Slot::time ? Reads::time : node.slot() == Slot::rate ? Reads::unknown : Reads::nothing;
  }

  // A black box can only be sampled, and may be undefined where the bounds would look.
  [[nodiscard]] List<Reads> classify(const Graph& graph) const {
    List<Reads> reads(graph.size(), Reads::nothing);
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.nodes[id];
      reads[id] = node.op == Op::input ? reads_of_input(node) : Reads::nothing;
      graph.for_each_operand(id, [&](NodeId operand) { reads[id] = std::max(reads[id], reads[operand]); });
      if (node.op == Op::call && reads[id] == Reads::time && graph.call_of(id).rule->is_black_box()) {
        reads[id] = Reads::others;
      }
    }
    return reads;
  }

  void list_states(const Graph& model, const List<Reads>& reads, bool is_implicit) {
    const Indices with_rate = is_implicit ? used_inputs(model, Slot::rate) : Indices();
    for (std::uint32_t i = 0; i < model.outputs[0].size(); ++i) {
      if (is_implicit ? !std::ranges::binary_search(with_rate, i) : reads[model.outputs[0][i]] == Reads::nothing) {
        (is_implicit ? algebraic_ : clocks_).push_back(i);
      }
    }
  }

  // Goes backwards, so that a divisor that also reads the state can hand its doubt on to its factors.
  static List<Suspect> list_suspects(const Graph& graph, const List<Reads>& reads, bool is_implicit) {
    List<Suspect> suspects;
    List<bool> divides(graph.size(), false);
    for (NodeId id = graph.size(); id-- > 0;) {
      const auto& [op, in] = graph.nodes[id];
      if (divides[id] && reads[id] == Reads::time) {
        suspects.push_back({id, true});
      } else if (divides[id] && reads[id] != Reads::nothing) {
        mark_factors(graph.nodes[id], divides);
      }
      if (op == Op::divide) {
        divides[in[1]] = true;
      } else if (reads[id] == Reads::time && may_have_own_pole(graph, graph.nodes[id])) {
        suspects.push_back({id, false});
      } else if (is_implicit && op == Op::multiply) {
        divides[in[0]] = divides[in[0]] || reads[in[1]] == Reads::unknown;
        divides[in[1]] = divides[in[1]] || reads[in[0]] == Reads::unknown;
      }
    }
    return suspects;
  }

  static bool may_have_own_pole(const Graph& graph, const Node& node) {
    if (node.op == Op::pow) {
      const Node& exponent = graph.nodes[node.in[1]];
      return exponent.op != Op::constant || exponent.value() < 0;
    }
    return node.op == Op::tan || node.op == Op::tgamma || node.op == Op::digamma;
  }

  // Marks the operands whose zeros are zeros of the node.
  static void mark_factors(const Node& node, List<bool>& marked) {
    const auto& [op, in] = node;
    if (op == Op::select) {
      marked[in[1]] = marked[in[2]] = true;
    } else if (op == Op::multiply) {
      marked[in[0]] = marked[in[1]] = true;
    } else if (op == Op::negate || op == Op::abs || op == Op::sqrt || op == Op::pow || op == Op::divide) {
      marked[in[0]] = true;
    }
  }

  static Graph record(const Graph& model, const List<Suspect>& suspects) {
    NodeIds nodes;
    for (const Suspect& suspect : suspects) {
      nodes.push_back(suspect.node);
    }
    const Graph parts = extract(model, {nodes});
    Replay replay(parts);
    replay.run();
    Reals terms = replay[parts.outputs[0]];
    for (std::size_t k = 0; k < terms.size(); ++k) {
      terms[k] = suspects[k].is_divisor ? 1 / terms[k] : terms[k];
    }
    replay.output(terms);
    return simplify(replay.graph());
  }

  Indices clocks_;
  Indices algebraic_;
  Graph graph_;  // Its output holds the suspects.
  std::optional<GraphBounds> bounds_;
};

}  // namespace costate::detail
