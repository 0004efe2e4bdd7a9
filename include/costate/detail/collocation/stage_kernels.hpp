// The kernels that give the slopes K of a step's unknowns U, at all nodes at once. All that does not depend on U is
// taken out of them, and is computed once for each arc or once for each step. For linear equations that is the whole
// linearisation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "costate/detail/collocation/node_graphs.hpp"
#include "costate/detail/compile/kernel.hpp"
#include "costate/detail/derive/hoist.hpp"

namespace costate::detail {

// What the first output of the equations holds.
enum class StageForm {
  slopes,
  residuals,          // with the opposite sign; the rates of the unknowns follow them in their slot
  adjoint_residuals,  // the terms without a derivative, and then M' U, whose derivative they equal
};

struct StageEquations {
  // It reads U from Slot::unknowns. The second output comes with each evaluation of the first, and the third is
  // evaluated by itself.
  Graph graph;
  std::size_t unknowns = 0;
  StageForm form = StageForm::slopes;
  bool is_adjoint = false;
  SlotSet per_solve = 0;  // the slots that may change between two solves in one step
};

// Some of the unknowns, and the kernel for their slopes.
struct StageGroup {
  Indices unknowns;
  std::unique_ptr<NodeKernel> slopes;
};

class StageKernels {
 public:
  StageKernels(StageEquations equations, Backend backend) : equations_(std::move(equations)), backend_(backend) {
    Graph& graph = equations_.graph;
    const SlotSet per_solve = set_of(Slot::unknowns) | equations_.per_solve;
    const Graph of_arc = hoist(graph, per_solve | set_of(Slot::time, Slot::state, Slot::rate), Slot::of_arc);
    graph = with_powers_as_exponentials(graph);
    const Graph of_step = hoist(graph, per_solve, Slot::of_step);
    arc_values_ = of_arc.outputs[0].size();
    step_values_ = of_step.outputs[0].size();
    // It runs too seldom to pay for machine code.
    of_arc_ = std::make_unique<Kernel<double>>(of_arc, Backend::interpreter);
    of_step_ = step_values_ == 0 ? nullptr : node_kernel(of_step, backend);
    has_integrands_ =
        std::ranges::any_of(graph.outputs[1], [&](NodeId id) { return graph.nodes[id].op != Op::constant; });
    find_followers();
  }

  [[nodiscard]] StageForm form() const { return equations_.form; }
  [[nodiscard]] bool is_adjoint() const { return equations_.is_adjoint; }
  [[nodiscard]] std::size_t unknowns() const { return equations_.unknowns; }
  [[nodiscard]] std::size_t outputs(std::size_t which) const { return equations_.graph.outputs[which].size(); }
  [[nodiscard]] bool has_integrands() const { return has_integrands_; }
  [[nodiscard]] std::size_t arc_values() const { return arc_values_; }
  [[nodiscard]] std::size_t step_values() const { return step_values_; }

  Kernel<double>& of_arc() { return *of_arc_; }
  // Null if there is nothing to compute.
  NodeKernel* of_step() { return of_step_.get(); }

  // All unknowns as one group.
  std::span<StageGroup> together() {
    if (together_.empty()) [[unlikely]] {
      add_group(together_, List<bool>(outputs(0), false), false);
    }
    return together_;
  }

  // In a mechanical model the slopes of the positions are the velocities. If these followers are updated after the
  // others, each iteration does the work of two (the method of Gauss and Seidel).
  std::span<StageGroup> in_turn() {
    if (followers_.empty()) {
      return together();
    }
    if (in_turn_.empty()) [[unlikely]] {
      add_group(in_turn_, followers_, false);
      add_group(in_turn_, followers_, true);
    }
    return in_turn_;
  }

  // Of the third output.
  NodeKernel& conclusion() {
    if (!conclusion_) [[unlikely]] {
      conclusion_ = node_kernel(extract(equations_.graph, {equations_.graph.outputs[2]}), backend_);
    }
    return *conclusion_;
  }

 private:
  // A second group pays for its call if at least one unknown in this many is a follower.
  static constexpr std::size_t rarest_followers = 3;

  // A follower's slope reads one unknown, which is a leader.
  void find_followers() {
    constexpr std::uint32_t several = missing - 1;
    const Graph& graph = equations_.graph;
    Indices source(graph.size(), missing);
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.nodes[id];
      source[id] = node.op == Op::input && node.slot() == Slot::unknowns ? node.in[1] : missing;
      graph.for_each_operand(id, [&](NodeId operand) {
        if (source[operand] != missing) {
          source[id] = source[id] == missing || source[id] == source[operand] ? source[operand] : several;
        }
      });
    }
    followers_.assign(unknowns(), false);
    List<bool> leaders = followers_;
    std::size_t count = 0;
    for (std::size_t i = 0; i < unknowns() && form() == StageForm::slopes; ++i) {
      if (const std::uint32_t j = source[graph.outputs[0][i]]; j < several && j != i && !leaders[i] && !followers_[j]) {
        followers_[i] = true;
        leaders[j] = true;
        ++count;
      }
    }
    if (rarest_followers * count < unknowns()) {
      followers_.clear();
    }
  }

  // The leaders bring the second output.
  [[gnu::noinline]] void add_group(List<StageGroup>& groups, const List<bool>& follows, bool of_followers) const {
    Graph part = equations_.graph;
    const NodeId blank = part.append(Node::constant(untouched));
    part.outputs.resize(of_followers ? 1 : 2);
    Indices members;
    for (std::uint32_t i = 0; i < follows.size(); ++i) {
      if (follows[i] != of_followers) {
        part.outputs[0][i] = blank;
      } else if (i < unknowns()) {
        members.push_back(i);
      }
    }
    groups.push_back({members, node_kernel(part, backend_)});
  }

  StageEquations equations_;  // without what has been taken out
  Backend backend_;
  std::size_t arc_values_ = 0;
  std::size_t step_values_ = 0;
  bool has_integrands_ = false;  // whether the second output is more than constants
  List<bool> followers_;         // empty if there are too few
  std::unique_ptr<Kernel<double>> of_arc_;
  std::unique_ptr<NodeKernel> of_step_;
  List<StageGroup> together_;
  List<StageGroup> in_turn_;
  std::unique_ptr<NodeKernel> conclusion_;
};

}  // namespace costate::detail
