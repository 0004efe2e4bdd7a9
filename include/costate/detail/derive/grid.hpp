// Recognises a field on a grid, such as a discretised diffusion, from the graph of its dynamics. Error control treats
// such a model specially, because all its states have the same units; see integrate/error_norm.hpp.
//
// A cell is a state whose slope is a stencil: a formula that reads several states, and that other states share, apart
// from which states and numbers it reads. A model is a grid if it has many cells, and all its states hang together.
// A reaction network has formulas of many shapes, and a chain of compartments reads too few states in each.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>

#include "costate/detail/base/list.hpp"
#include "costate/detail/graph/graph.hpp"

namespace costate::detail {

class GridSearch {
 public:
  explicit GridSearch(const Graph& graph) : graph_(graph), groups_(graph.outputs[0].size()) {
    std::iota(groups_.begin(), groups_.end(), 0U);
  }

  bool finds_grid() && {
    if (groups_.size() <= most_cells_without_front) {
      return false;
    }
    formulas_.resize(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      describe(id);
    }
    const std::size_t cells = count_cells();
    return cells > most_cells_without_front && states_per_cell * cells >= groups_.size() && is_connected();
  }

 private:
  // A second difference reads this many states.
  static constexpr std::size_t stencil = 3;
  // A formula that this many states share is no coincidence. The edges of a small grid still count.
  static constexpr std::size_t fewest_copies = 4;
  // On a line of up to 64 points, of which two are its ends, a front soon reaches every cell, and following each
  // from zero costs little.
  static constexpr std::size_t most_cells_without_front = 62;
  // A cell may bring states without a stencil along, as a wave equation does its displacement.
  static constexpr std::size_t states_per_cell = 3;

  struct Formula {
    std::uint32_t shape = 0;                      // a hash that leaves out all indices and numbers
    std::array<std::uint32_t, stencil> states{};  // the first that it reads
    std::size_t count = 0;                        // of those
  };

  void describe(NodeId id) {
    constexpr std::uint32_t fnv_prime = 0x01000193;
    const Node& node = graph_.nodes[id];
    Formula& formula = formulas_[id];
    formula.shape = 1 + static_cast<std::uint32_t>(node.op);
    if (node.op == Op::input && node.slot() == Slot::state) {
      formula = {.shape = fnv_prime, .states = {node.in[1]}, .count = 1};
    }
    graph_.for_each_operand(id, [&](NodeId operand) {
      formula.shape = (formula.shape ^ formulas_[operand].shape) * fnv_prime;
      for (std::size_t k = 0; k < formulas_[operand].count; ++k) {
        add_state(formula, formulas_[operand].states[k]);
      }
    });
    // The rows of a matrix may have any pattern, so no two count as the same formula.
    if (node.op == Op::result && graph_.call_of(id).rule->is_product()) {
      formula.shape += id;
    }
  }

  void add_state(Formula& formula, std::uint32_t state) {
    const std::uint32_t* const first = formula.states.data();
    if (formula.count > 0) {
      groups_[group_of(state)] = group_of(*first);
    }
    if (formula.count < stencil && std::find(first, first + formula.count, state) == first + formula.count) {
      formula.states[formula.count++] = state;
    }
  }

  std::uint32_t group_of(std::uint32_t state) {
    while (groups_[state] != state) {
      groups_[state] = groups_[groups_[state]];
      state = groups_[state];
    }
    return state;
  }

  [[nodiscard]] std::size_t count_cells() const {
    Indices shapes;
    for (const NodeId id : graph_.outputs[0]) {
      if (formulas_[id].count == stencil) {
        shapes.push_back(formulas_[id].shape);
      }
    }
    std::sort(shapes.begin(), shapes.end());
    std::size_t cells = 0;
    for (std::size_t first = 0, last = 0; first < shapes.size(); first = last) {
      while (last < shapes.size() && shapes[last] == shapes[first]) {
        ++last;
      }
      cells += last - first >= fewest_copies ? last - first : 0;
    }
    return cells;
  }

  // A state whose slope is a constant, as at a fixed corner, may stand apart.
  bool is_connected() {
    const NodeIds& slopes = graph_.outputs[0];
    for (std::uint32_t i = 0; i < slopes.size(); ++i) {
      if (const Formula& slope = formulas_[slopes[i]]; slope.count > 0) {
        groups_[group_of(i)] = group_of(slope.states[0]);
      }
    }
    Indices seen(slopes.size(), 0);
    std::size_t groups = 0;
    for (std::uint32_t i = 0; i < slopes.size(); ++i) {
      groups += graph_.nodes[slopes[i]].op != Op::constant && seen[group_of(i)]++ == 0 ? 1U : 0U;
    }
    return groups == 1;
  }

  const Graph& graph_;
  List<Formula> formulas_;
  Indices groups_;  // of states that formulas tie together, as a union-find forest
};

// The first output of `dynamics` has one entry for each state.
inline bool is_grid(const Graph& dynamics) { return GridSearch(dynamics).finds_grid(); }

}  // namespace costate::detail
