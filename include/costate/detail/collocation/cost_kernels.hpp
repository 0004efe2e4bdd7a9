// The callable of an observation cost, for eight observations of one step at a time, with one in each lane.
//
// Both kernels read the piece of the solution from Slot::piece, and the fraction of the step at which each
// observation lies from Slot::of_step.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <numeric>

#include "costate/detail/collocation/node_graphs.hpp"
#include "costate/detail/derive/reverse_mode.hpp"

namespace costate::detail {

class CostKernels {
 public:
  // `recorded` is the trace of a callable without branches.
  CostKernels(const Graph& recorded, std::size_t states, Backend backend)
      : graph_(extract(recorded, {recorded.outputs[0]})), states_(states), backend_(backend) {}

  // A test for equality must be looked at by itself, since it may hide a derivative.
  [[nodiscard]] bool is_suited() const {
    const auto is_equality = [](const Node& node) { return node.op == Op::equal; };
    return graph_.calls.empty() && graph_.size() <= most_operations &&
           std::none_of(graph_.nodes.begin(), graph_.nodes.end(), is_equality);
  }

  [[nodiscard]] std::size_t outputs() const { return graph_.outputs[0].size(); }
  [[nodiscard]] const Indices& parameters() const { return parameters_; }

  NodeKernel& value() {
    if (!value_) {
      value_ = along_piece(graph_);
    }
    return *value_;
  }

  // Writes the cotangents of the state and of parameters(), for those of the outputs in Slot::seed.
  NodeKernel& pullback() {
    if (!pullback_) {
      Indices states(states_);
      std::iota(states.begin(), states.end(), 0U);
      pullback_ = along_piece(
          pull_back(graph_, {{Slot::state, states}, {Slot::parameters, parameters_}}, products_for(graph_)));
    }
    return *pullback_;
  }

 private:
  // A larger cost takes longer to turn into code than lanes are likely to save.
  static constexpr std::size_t most_operations = 4000;

  [[nodiscard]] std::unique_ptr<NodeKernel> along_piece(const Graph& graph) const {
    Replay replay(graph);
    // The polynomials that multiply r_1 to r_8; see tableau.hpp.
    const Real s = input(Slot::of_step, 0);
    Reals basis{s, s * (1 - s)};
    while (basis.size() < node_count) {
      basis.push_back(basis[basis.size() - 2] * basis[1]);
    }
    replay.run([&](NodeId id, const Real& copy) {
      const Node& node = graph.nodes[id];
      if (node.op != Op::input || node.slot() != Slot::state) {
        return copy;
      }
      Real change;
      for (std::size_t k = 0; k < node_count; ++k) {
        change += basis[k] * input(Slot::piece, (k + 1) * padded(states_) + node.index());
      }
      return input(Slot::piece, node.index()) + change;
    });
    replay.copy_outputs();
    return node_kernel(replay.graph(), backend_);
  }

  Graph graph_;
  std::size_t states_;
  Backend backend_;
  Indices parameters_ = used_inputs(graph_, Slot::parameters);
  std::unique_ptr<NodeKernel> value_;
  std::unique_ptr<NodeKernel> pullback_;
};

}  // namespace costate::detail
