#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "costate/autodiff/kernel.hpp"
#include "costate/autodiff/reverse_mode.hpp"

namespace costate::detail::inline COSTATE_ABI {

// The vector-Jacobian product of a graph, ready to run. It uses plain products, and masked ones only for a call in
// which those give NaN or infinity.
template <Precision Scalar>
class Pullback {
 public:
  // `graph` must outlive this object.
  Pullback(const Graph& graph, std::vector<Target> targets, double sign, Backend backend)
      : graph_(&graph),
        targets_(std::move(targets)),
        sign_(sign),
        plain_(pull_back(graph, targets_, Products::plain, sign), backend),
        polynomial_(std::ranges::all_of(graph.nodes, [](const Node& node) {
          return node.op == Op::negate || (node.op <= Op::multiply && node.op != Op::select);
        })) {}

  void operator()(Frame<Scalar>& frame) {
    plain_(frame);
    if (!polynomial_) {
      mend(frame);
    }
  }

 private:
  void mend(Frame<Scalar>& frame) {
    for (std::size_t k = 0; k < targets_.size(); ++k) {
      if (!all_finite(frame.output(k), targets_[k].indices.size())) {
        if (!masked_) {
          masked_.emplace(pull_back(*graph_, targets_, Products::masked, sign_), plain_.backend());
        }
        (*masked_)(frame);
        return;
      }
    }
  }

  const Graph* graph_;
  std::vector<Target> targets_;
  double sign_;
  Kernel<Scalar> plain_;
  bool polynomial_;
  std::optional<Kernel<Scalar>> masked_;
};

}  // namespace costate::detail::inline COSTATE_ABI
