// Records a merged graph as an ordinary one, with a select for each choice.
//
// Both sides of a select are computed, whereas an `if` runs only one. So in a side that is not taken, each operation
// but a sum or a product gets harmless constants as its operands. It then gives no NaN, flips no switch and hides no
// pulse.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "costate/detail/derive/merge/merged_graph.hpp"

namespace costate::detail {

class SelectRecorder {
 public:
  SelectRecorder(const MergedGraph& merged, Recorder& recorder)
      : merged_(merged), recorder_(recorder), side_of_(merged.size(), missing), values_(merged.size()) {}

  // The last output holds the outcome of each branch.
  void run() && {
    recorder_.skip_values();
    find_sides();
    for (const NodeId id : merged_.order) {
      values_[id] = id == merged_.root ? Real() : compute(id);
    }
    const Reals outputs = operands(merged_.root);
    const Real* next = outputs.data();
    for (const std::uint32_t size : merged_.output_sizes) {
      recorder_.output(std::span(std::exchange(next, next + size), size));
    }
    Reals outcomes;
    for (const MergedGraph::Branch& branch : merged_.branches) {
      outcomes.push_back(values_[branch.term]);
    }
    recorder_.output(outcomes);
  }

 private:
  // One side of a choice, within the side that the choice lies in. The first stands for the whole graph.
  struct Side {
    std::uint32_t outer = 0;
    NodeId choice = 0;
    bool is_chosen = false;
    bool is_recorded = false;
    Real is_taken = 1;
  };

  // Gives each term the innermost side through which all its readers are reached.
  void find_sides() {
    sides_.push_back({.is_recorded = true});
    for (std::size_t k = merged_.order.size(); k-- > 0;) {
      const NodeId id = merged_.order[k];
      const Term& term = merged_.terms[id];
      // A user's function is called on every path, and must get its true arguments even where its result goes unused.
      const bool is_black_box =
          term.kind == Term::Kind::operation && term.op == Op::call && merged_.rules[term.tag]->is_black_box();
      side_of_[id] = side_of_[id] == missing || term.kind == Term::Kind::branch || is_black_box ? 0 : side_of_[id];
      for (std::size_t i = 0; i < term.count; ++i) {
        std::uint32_t side = side_of_[id];
        if (term.kind == Term::Kind::choice && i > 0) {
          sides_.push_back({side, id, i == 2});
          side = static_cast<std::uint32_t>(sides_.size() - 1);
        }
        // An outer side has the lower number.
        std::uint32_t& known = side_of_[merged_.operand(id, i)];
        known = known == missing ? side : known;
        while (known != side && known != 0) {
          std::uint32_t& inner = known > side ? known : side;
          inner = sides_[inner].outer;
        }
      }
    }
  }

  [[nodiscard]] Real choose(NodeId choice, const Real& chosen, const Real& otherwise) const {
    const Real mismatch = values_[merged_.operand(choice, 0)] - merged_.terms[choice].tag;
    return Recorder::record(Op::select, mismatch, otherwise, chosen);
  }

  Real is_taken(std::uint32_t side) {
    Indices pending;
    for (std::uint32_t k = side; !sides_[k].is_recorded; k = sides_[k].outer) {
      pending.push_back(k);
    }
    for (; !pending.empty(); pending.pop_back()) {
      Side& next = sides_[pending.back()];
      const Real outer = sides_[next.outer].is_taken;
      next.is_taken = next.is_chosen ? choose(next.choice, outer, 0) : choose(next.choice, 0, outer);
      next.is_recorded = true;
    }
    return sides_[side].is_taken;
  }

  [[nodiscard]] Reals operands(NodeId id) const {
    Reals values;
    for (const NodeId operand : merged_.operands_of(id)) {
      values.push_back(values_[operand]);
    }
    return values;
  }

  Real compute(NodeId id) {
    const Term& term = merged_.terms[id];
    Reals in = operands(id);
    if (term.kind != Term::Kind::operation) {
      return term.kind == Term::Kind::branch ? in[0] : choose(id, in[2], in[1]);
    }
    if (const Node leaf = NamedTrace::leaf(term); has_kind(term.op, OpKind::leaf)) {
      return term.op == Op::input ? recorder_.input(leaf.slot(), leaf.index()) : leaf.value();
    }
    if (term.op == Op::result) {
      return results_[merged_.operand(id, 0)][term.tag];
    }
    const bool is_harmless = term.op == Op::call ? !merged_.rules[term.tag]->is_switch()
                                                 : has_kind(term.op, OpKind::polynomial) || term.op == Op::select;
    for (std::size_t k = 0; !is_harmless && side_of_[id] != 0 && k < in.size(); ++k) {
      // The constants differ, so that no equality holds.
      if (!Recorder::is_constant(in[k]) || term.op == Op::equal) {
        in[k] = Recorder::record(Op::select, is_taken(side_of_[id]), in[k], 0.5 + static_cast<double>(k));
      }
    }
    if (term.op != Op::call) {
      in.resize(3);
      return Recorder::record(term.op, in[0], in[1], in[2]);
    }
    List<Reals> arguments;
    const Real* next = in.data();
    for (const std::uint32_t size : merged_.rules[term.tag]->argument_sizes()) {
      arguments.push_back({next, next + size});
      next += size;
    }
    results_.resize(merged_.size());
    results_[id] = Recorder::call(merged_.rules[term.tag], arguments);
    return {};
  }

  const MergedGraph& merged_;
  Recorder& recorder_;
  List<Side> sides_;
  Indices side_of_;
  Reals values_;
  List<Reals> results_;  // of each call
};

}  // namespace costate::detail
