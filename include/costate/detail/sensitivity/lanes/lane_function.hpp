// Callables as kernels for SIMD lanes. All lanes run the same instructions and no flip is located, so the callables
// must not branch, and the dynamics must not switch on the state or the time.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/compile/kernel.hpp"
#include "costate/detail/derive/cancellation.hpp"
#include "costate/detail/model/functions/traced_function.hpp"

namespace costate::detail {

// Beyond this many operations the code and its data outgrow the caches, and lanes gain nothing.
inline constexpr std::size_t largest_lane_graph = 20'000;

// Empty if the graph is too large, or calls anything but matrix products.
inline Graph without_calls(const Graph& graph) {
  std::size_t size = graph.size();
  for (const Call& call : graph.calls) {
    const std::size_t terms = std::max(call.arguments[0].size(), call.arguments.back().size());
    size += call.rule->is_product() ? 2 * terms : largest_lane_graph;
  }
  if (size > largest_lane_graph) {
    return {};
  }
  Replay replay(graph);
  List<Reals> arguments;
  replay.run([&](NodeId id, const Real& copy) {
    const Node& node = graph.nodes[id];
    if (node.op == Op::call) {
      arguments = replay.arguments(id);
    }
    Real sum;
    if (node.op == Op::result) {
      graph.call_of(id).rule->for_each_partial(
          1, arguments, id - node.in[0] - 1,
          [&](std::size_t i, const Real& factor) { sum += factor * arguments[1][i]; });
    }
    return node.op == Op::result ? sum : copy;
  });
  replay.copy_outputs();
  return simplify(replay.graph());
}

// Whether a switch could flip within a solve, or hide a derivative.
inline bool needs_watching(const Graph& graph, Form form) {
  const List<SlotSet> slots = dependence(graph);
  bool found = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const SlotSet watched = (form == Form::point ? 0 : set_of(Slot::state, Slot::time)) |
                            (graph.nodes[id].op == Op::equal ? set_of(Slot::state, Slot::parameters) : 0);
    if (graph.is_switch(id)) {
      graph.for_each_operand(id, [&](NodeId operand) { found = found || (slots[operand] & watched) != 0; });
    }
  }
  return found;
}

template <Precision Scalar>
class LaneFunction {
 public:
  LaneFunction(Signature signature, Backend backend, Lanes lanes)
      : signature_(std::move(signature)), backend_(backend), lanes_(lanes) {}

  // Traces the callables again, at one point, and returns whether they suit lanes.
  bool refresh(const Inputs<Scalar>& point) {
    try {
      Recorder recorder(scratch_, signature_.outputs[0].name);
      recorder.skip_values();
      signature_.trace(recorder, point);
      if (!recorder.branches().empty()) {
        return false;
      }
    } catch (...) {
      return false;  // A solve without lanes will report it, if it gets there.
    }
    if (!(scratch_ == recorded_)) {
      recorded_ = scratch_;
      ++compilations_;
      kernels_.clear();
      graph_ = share_reciprocals(without_calls(simplify(recorded_)));
      const Graph exposed = signature_.form == Form::point ? graph_ : expose_kinks(graph_, signature_.all_kinks);
      suits_ =
          !graph_.outputs.empty() && graph_.size() <= largest_lane_graph && !needs_watching(exposed, signature_.form);
      if (suits_ && signature_.form != Form::point) {
        pulses_.emplace(graph_);
        poles_.emplace(graph_, false);
      }
      may_cancel_ = !variable_divisors(graph_).empty();
      is_grid_ = suits_ && signature_.form != Form::point && detail::is_grid(graph_);
    }
    return suits_;
  }

  [[nodiscard]] std::size_t compilations() const { return compilations_; }
  [[nodiscard]] const Graph& graph() const { return graph_; }

  // Of dynamics that suit lanes.
  Pulses& pulses() { return *pulses_; }
  Poles& poles() { return *poles_; }

  [[nodiscard]] bool is_grid() const { return is_grid_; }
  [[nodiscard]] bool may_cancel() const { return may_cancel_; }

  // Masked only where that is likely to be needed. A lane in which plain products give NaN is solved again by itself.
  [[nodiscard]] Products products() const {
    const auto selects = [](const Node& node) { return node.op == Op::select || node.op == Op::pow; };
    return std::any_of(graph_.nodes.begin(), graph_.nodes.end(), selects) ? Products::masked : Products::plain;
  }

  // A kernel that the caller derives from the graph, kept under `key`.
  template <std::invocable Build>
  Kernel<Scalar>& kernel(const KernelKey& key, Build build) {
    Kernel<Scalar>* const known = kernels_.find(key);
    return known != nullptr ? *known : kernels_.add(key, std::make_unique<Kernel<Scalar>>(build(), backend_, lanes_));
  }

 private:
  Signature signature_;
  Backend backend_;
  Lanes lanes_;
  Graph scratch_;
  Graph recorded_;
  Graph graph_;
  std::optional<Pulses> pulses_;
  std::optional<Poles> poles_;
  bool suits_ = false;
  bool may_cancel_ = false;
  bool is_grid_ = false;
  std::size_t compilations_ = 0;
  KernelCache<Kernel<Scalar>> kernels_;
};

}  // namespace costate::detail
