// The tool with which graphs are transformed. A transformation records a graph again, with changes, and writes its new
// parts as ordinary arithmetic on Real.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/chain_rule.hpp"
#include "costate/detail/graph/simplify.hpp"

namespace costate::detail {

[[gnu::noinline]] inline Reals gather(const Reals& values, const NodeIds& ids) {
  Reals gathered(ids.size());
  std::transform(ids.begin(), ids.end(), gathered.begin(), [&](NodeId id) { return values[id]; });
  return gathered;
}

[[gnu::noinline]] inline List<Reals> gather(const Reals& values, const Call& call) {
  List<Reals> arguments;
  for (const NodeIds& argument : call.arguments) {
    arguments.push_back(gather(values, argument));
  }
  return arguments;
}

// Records seed * d(node) / d(operand k), given the values of all nodes.
inline Real chain(const Graph& graph, const Reals& values, NodeId id, std::size_t k, const Real& seed,
                  Products products) {
  const auto& [op, in] = graph.nodes[id];
  return chain(op, k, values[in[0]], operand_count(op) > 1 ? values[in[1]] : Real(), values[id], seed, products);
}

// Computes a node that is not an input from the values of its operands.
inline void compute(const Graph& graph, NodeId id, Reals& values) {
  const Node& node = graph.nodes[id];
  const std::size_t count = operand_count(node.op);
  if (node.op == Op::constant) {
    values[id] = node.value();
  } else if (node.op == Op::call) {
    const Reals results = Recorder::call(graph.call_of(id).rule, gather(values, graph.call_of(id)));
    std::copy(results.begin(), results.end(), values.begin() + id + 1);
  } else if (count > 0) {
    values[id] = Recorder::record(node.op, values[node.in[0]], count > 1 ? values[node.in[1]] : Real(),
                                  count > 2 ? values[node.in[2]] : Real());
  }
}

// Adds the tangents of a call's results to `results`, given the tangents of all nodes.
inline void push_through_call(const Call& call, const List<Reals>& arguments, const Reals& tangents, Real* results) {
  for (std::size_t k = 0; k < arguments.size(); ++k) {
    if (const Reals tangent = gather(tangents, call.arguments[k]);
        !std::all_of(tangent.begin(), tangent.end(), is_zero)) {
      const Reals terms = call.rule->push_forward(k, arguments, tangent);
      for (std::size_t i = 0; i < terms.size(); ++i) {
        results[i] = is_zero(terms[i]) ? results[i] : results[i] + terms[i];
      }
    }
  }
}

class Replay {
 public:
  // Given a node and its plain copy, returns what the users of that node see.
  using Substitute = std::function<Real(NodeId, const Real&)>;

  [[gnu::noinline]] explicit Replay(const Graph& source) : source_(source), recorder_(target_), values_(source.size()) {
    recorder_.skip_values();
  }
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  [[gnu::noinline]] ~Replay() = default;

  // Records every node that feeds an output.
  void run(const Substitute& substitute = {}) {
    const List<bool> live = feeds_output(source_);
    for (NodeId id = 0; id < source_.size(); ++id) {
      if (live[id]) {
        copy(id);
        values_[id] = substitute ? substitute(id, values_[id]) : values_[id];
      }
    }
  }

  const Real& operator[](NodeId id) const { return values_[id]; }

  Reals operator[](const NodeIds& ids) const { return gather(values_, ids); }

  [[nodiscard]] const Real& operand(NodeId id, std::size_t k) const { return values_[source_.nodes[id].in[k]]; }

  [[nodiscard]] Real chain(NodeId id, std::size_t k, const Real& seed, Products products) const {
    return detail::chain(source_, values_, id, k, seed, products);
  }

  [[nodiscard]] List<Reals> arguments(NodeId id) const { return gather(values_, source_.call_of(id)); }
  [[nodiscard]] const Reals& values() const { return values_; }

  Real input(Slot slot, std::size_t index) { return recorder_.input(slot, index); }
  void output(const Reals& values) { recorder_.output(values); }

  [[gnu::noinline]] void copy_outputs() {
    for (const NodeIds& ids : source_.outputs) {
      output((*this)[ids]);
    }
  }

  // Returns the new graph as it was recorded, so that node numbers stay valid. Simplify it before it is run.
  [[nodiscard]] const Graph& graph() const { return target_; }

 private:
  void copy(NodeId id) {
    if (const Node& node = source_.nodes[id]; node.op == Op::input) {
      values_[id] = input(node.slot(), node.index());
    } else {
      compute(source_, id, values_);
    }
  }

  const Graph& source_;
  Graph target_;
  Recorder recorder_;
  Reals values_;
};

}  // namespace costate::detail
