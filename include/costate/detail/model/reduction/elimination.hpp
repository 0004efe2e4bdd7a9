// Solves equations for unknown inputs while both are being recorded, so that the solution is a formula. An equation
// that is linear in its only unknown is solved at once, and the result is put into the others. What then remains must
// be linear in all its unknowns together.
//
// A formula serves at every point, so no pivot may be chosen by its value, unless that is a constant. The rest is
// solved by the modified Gram-Schmidt method, whose divisors are positive wherever the matrix is regular.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "costate/detail/derive/forward_mode.hpp"

namespace costate::detail {

// An input of the trace, and a number that goes with it.
struct Assignment {
  Real input;
  Real value;
};
using Assignments = List<Assignment>;

// Records the derivatives of `values`, where each input of the `seeds` changes by its value.
inline Reals recorded_tangents(const Reals& values, const Assignments& seeds) {
  const auto [graph, reals] = Recorder::active().so_far(values);
  Reals dots(graph.size());
  for (const Assignment& seed : seeds) {
    dots[Recorder::node(seed.input)] = seed.value;
  }
  record_tangents(graph, feeds_output(graph), reals, Products::plain, dots);
  return gather(dots, graph.outputs[0]);
}

// Records `values` again, with these inputs replaced.
inline Reals substituted(const Reals& values, const Assignments& replacements) {
  auto [graph, reals] = Recorder::active().so_far(values);
  List<bool> is_changed(graph.size(), false);
  for (const Assignment& replacement : replacements) {
    reals[Recorder::node(replacement.input)] = replacement.value;
    is_changed[Recorder::node(replacement.input)] = true;
  }
  const List<bool> live = feeds_output(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    graph.for_each_operand(id, [&](NodeId operand) { is_changed[id] = is_changed[id] || is_changed[operand]; });
    if (is_changed[id] && live[id] && graph.nodes[id].op != Op::input) {
      compute(graph, id, reals);
    }
  }
  return gather(reals, graph.outputs[0]);
}

class Elimination {
 public:
  // There are as many `unknowns` as equations, and each is an input of the trace.
  Elimination(Reals equations, const Reals& unknowns)
      : equations_(std::move(equations)),
        unknowns_(unknowns),
        solution_(unknowns.size()),
        rows_(consecutive(0, unknowns.size())),
        columns_(rows_) {}

  // Gives nothing if the equations are not linear in that way, or if the trace has branched on an unknown.
  [[gnu::cold]] std::optional<Reals> run() && {
    const Indices degrees = degrees_in_state(in_unknowns());
    if (std::ranges::any_of(Recorder::active().branches(), [&](NodeId id) { return degrees[id] > 0; })) {
      return std::nullopt;
    }
    while (solve_lone_unknowns()) {
    }
    if (!is_affine_in_state(in_unknowns())) {
      return std::nullopt;
    }
    form_matrix();
    solve_matrix();
    return std::move(solution_);
  }

 private:
  static constexpr std::uint32_t several = missing - 1;

  // A row of the linear system: the coefficient of each unknown, and then the right side.
  using Row = Reals;

  // The graph of the equations, whose state is the unknowns and nothing else.
  [[nodiscard]] Graph in_unknowns() const {
    Graph graph = Recorder::active().so_far(equations_).first;
    for (Node& node : graph.nodes) {
      node = node.op == Op::input && node.slot() == Slot::state ? Node::input(Slot::data, node.index()) : node;
    }
    for (std::uint32_t j = 0; j < unknowns_.size(); ++j) {
      graph.nodes[Recorder::node(unknowns_[j])] = Node::input(Slot::state, j);
    }
    return graph;
  }

  // For each node, the one unknown that it reads, or `missing`, or `several`.
  static Indices lone_unknowns(const Graph& graph) {
    Indices lone(graph.size(), missing);
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.nodes[id];
      lone[id] = node.op == Op::input && node.slot() == Slot::state ? node.index() : missing;
      graph.for_each_operand(id, [&](NodeId operand) {
        if (lone[operand] != missing) {
          lone[id] = lone[id] == missing || lone[id] == lone[operand] ? lone[operand] : several;
        }
      });
    }
    return lone;
  }

  static void remove(Indices& list, std::uint32_t entry) {
    list.resize(static_cast<std::size_t>(std::remove(list.begin(), list.end(), entry) - list.begin()));
  }

  [[nodiscard]] Assignments unknowns_at(const Real& value) const {
    Assignments all;
    for (const std::uint32_t j : columns_) {
      all.push_back({unknowns_[j], value});
    }
    return all;
  }

  // Returns whether there were any.
  [[gnu::cold]] bool solve_lone_unknowns() {
    const Graph graph = in_unknowns();
    const Indices degrees = degrees_in_state(graph);
    const Indices lone = lone_unknowns(graph);
    const Assignments zeros = unknowns_at(0);
    const Assignments ones = unknowns_at(1);
    Reals chosen;
    Indices solved;
    for (const std::uint32_t i : Indices(rows_)) {
      if (const NodeId id = graph.outputs[0][i]; degrees[id] == 1 && std::ranges::count(columns_, lone[id]) > 0) {
        chosen.push_back(std::exchange(equations_[i], Real()));
        solved.push_back(lone[id]);
        remove(rows_, i);
        remove(columns_, lone[id]);
      }
    }
    const Reals offsets = substituted(chosen, zeros);
    const Reals slopes = recorded_tangents(chosen, ones);
    Assignments found;
    for (std::size_t k = 0; k < solved.size(); ++k) {
      solution_[solved[k]] = -offsets[k] / slopes[k];
      found.push_back({unknowns_[solved[k]], solution_[solved[k]]});
    }
    equations_ = substituted(equations_, found);
    return !solved.empty();
  }

  [[gnu::cold]] void form_matrix() {
    matrix_.assign(unknowns_.size(), Row(unknowns_.size()));
    for (const std::uint32_t j : columns_) {
      const Reals column = recorded_tangents(equations_, {{unknowns_[j], 1}});
      for (const std::uint32_t i : rows_) {
        matrix_[i][j] = column[i];
      }
    }
    const Reals offsets = substituted(equations_, unknowns_at(0));
    for (const std::uint32_t i : rows_) {
      matrix_[i].push_back(-offsets[i]);
    }
  }

  // The row and the column of the largest entry that is a constant other than zero.
  [[nodiscard]] std::optional<std::pair<std::uint32_t, std::uint32_t>> constant_pivot() const {
    std::optional<std::pair<std::uint32_t, std::uint32_t>> pivot;
    double largest = 0;
    for (const std::uint32_t i : rows_) {
      for (const std::uint32_t j : columns_) {
        if (Recorder::is_constant(matrix_[i][j]) && std::abs(Recorder::value(matrix_[i][j])) > largest) {
          largest = std::abs(Recorder::value(matrix_[i][j]));
          pivot = {i, j};
        }
      }
    }
    return pivot;
  }

  // Takes a multiple of `row` from each that remains, so that column j is cleared. That column has been removed.
  void clear_column(std::uint32_t j, const Row& row) {
    for (const std::uint32_t i : rows_) {
      if (!is_zero(matrix_[i][j])) {
        const Real factor = matrix_[i][j] / row[j];
        for (const std::uint32_t k : columns_) {
          matrix_[i][k] -= factor * row[k];
        }
        matrix_[i].back() -= factor * row.back();
      }
    }
  }

  // Gram-Schmidt mixes the equations, so their units must not count. The solution does not depend on these factors.
  void scale_rows() {
    for (const std::uint32_t i : rows_) {
      Real size;
      for (const std::uint32_t j : columns_) {
        size = is_zero(matrix_[i][j]) ? size : hypot(size, matrix_[i][j]);
      }
      const Real factor = Recorder::record(Op::held, 1 / size);
      for (Real& entry : matrix_[i]) {
        entry *= factor;
      }
    }
  }

  // The sum of the rows that remain, each times its entry in column j.
  [[nodiscard]] Row project_on(std::uint32_t j) const {
    Row sum(unknowns_.size() + 1);
    for (const std::uint32_t i : rows_) {
      for (const std::uint32_t k : columns_) {
        sum[k] += matrix_[i][j] * matrix_[i][k];
      }
      sum.back() += matrix_[i][j] * matrix_[i].back();
    }
    return sum;
  }

  [[gnu::cold]] void solve_matrix() {
    Indices order;
    List<Row> triangle;
    const auto eliminate = [&](std::uint32_t j, Row row) {
      remove(columns_, j);
      clear_column(j, row);
      order.push_back(j);
      triangle.push_back(std::move(row));
    };
    while (const auto pivot = constant_pivot()) {
      remove(rows_, pivot->first);
      eliminate(pivot->second, matrix_[pivot->first]);
    }
    scale_rows();
    while (!columns_.empty()) {
      eliminate(columns_[0], project_on(columns_[0]));
    }
    for (std::size_t k = order.size(); k-- > 0;) {
      Real rest = triangle[k].back();
      for (std::size_t later = k + 1; later < order.size(); ++later) {
        rest -= triangle[k][order[later]] * solution_[order[later]];
      }
      solution_[order[k]] = rest / triangle[k][order[k]];
    }
  }

  Reals equations_;  // zero where solved
  const Reals& unknowns_;
  Reals solution_;
  Indices rows_;     // the equations that remain
  Indices columns_;  // the unknowns that remain
  List<Row> matrix_;
};

}  // namespace costate::detail
