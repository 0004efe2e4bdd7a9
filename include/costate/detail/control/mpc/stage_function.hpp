// A function of z = (x, u) and t whose last value is a cost, with its first and second derivatives. Each is a graph,
// which can be recorded again inside any kernel.
#pragma once

#include <cstddef>
#include <functional>
#include <utility>

#include "costate/detail/control/mpc/sparse_formulas.hpp"
#include "costate/detail/control/mpc/stage_kernel.hpp"
#include "costate/detail/derive/forward_mode.hpp"
#include "costate/detail/derive/reverse_mode.hpp"

namespace costate::detail::mpc {

// Records a graph at these values of Slot::state, Slot::time and Slot::seed, and returns the values of all its nodes.
[[gnu::noinline]] inline Reals record_at(const Graph& graph, const Reals& z, const Real& t, const Reals& seeds = {}) {
  const List<bool> live = feeds_output(graph);
  Reals values(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const Node& node = graph.nodes[id]; live[id] && node.op != Op::input) {
      compute(graph, id, values);
    } else if (live[id] && node.slot() == Slot::constants) {
      values[id] = Recorder::active().input(Slot::constants, node.index());
    } else if (live[id]) {
      values[id] = node.slot() == Slot::time ? t : (node.slot() == Slot::state ? z : seeds)[node.index()];
    }
  }
  return values;
}

// The graph of a formula, with z in Slot::state.
[[gnu::noinline]] inline Graph graph_of(std::size_t size,
                                        const std::function<Reals(const Reals& z, const Real& t)>& formula) {
  Graph graph;
  Recorder recorder(graph);
  recorder.skip_values();
  Reals z;
  while (z.size() < size) {
    z.push_back(recorder.input(Slot::state, z.size()));
  }
  recorder.output(formula(z, recorder.input(Slot::time, 0)));
  return simplify(graph);
}

class StageFunction {
 public:
  StageFunction() = default;

  StageFunction(Graph graph, std::size_t size) : size_(size), values_(share_reciprocals(std::move(graph))) {
    // Only these operations make a derivative meet 0 * infinity at a point where the model is in order.
    const bool needs_masks = has_operation(values_, [](Op op) {
      return op == Op::select || op == Op::hypot || op == Op::min || op == Op::max ||
             has_kind(op, OpKind::half_line_domain);
    });
    const Products products = needs_masks ? Products::masked : Products::plain;
    jacobian_ = jacobian_of(values_, products);
    hessian_ = jacobian_of(pull_back(values_, {{Slot::state, consecutive(0, size)}}, products), products);
  }

  // The number of entries of z.
  [[nodiscard]] std::size_t size() const { return size_; }

  // The number of values before the cost.
  [[nodiscard]] std::size_t count() const { return values_.outputs[0].size() - 1; }

  [[nodiscard]] const Graph& graph() const { return values_; }

  // The slots that the Hessian reads, and the Jacobian without the row of the cost. A call counts as reading the time,
  // since a Signal may change without its argument.
  [[nodiscard]] SlotSet slots_of_matrices() const {
    NodeIds entries;
    for (std::size_t k = 0; k < jacobian_.outputs[0].size(); ++k) {
      if (k % (count() + 1) < count()) {
        entries.push_back(jacobian_.outputs[0][k]);
      }
    }
    const Graph rows = extract(jacobian_, {entries});
    const bool has_calls = !rows.calls.empty() || !hessian_.calls.empty();
    return slots_read(rows) | slots_read(hessian_) | (has_calls ? set_of(Slot::time) : 0);
  }

  [[nodiscard]] Reals values(const Reals& z, const Real& t) const {
    return gather(record_at(values_, z, t), values_.outputs[0]);
  }

  [[nodiscard]] FormulaMatrix jacobian(const Reals& z, const Real& t) const {
    FormulaMatrix matrix(count() + 1, size_);
    matrix.entries() = gather(record_at(jacobian_, z, t), jacobian_.outputs[0]);
    return matrix;
  }

  // The lower triangle of the Hessian of the weighted sum of the values.
  [[nodiscard]] FormulaMatrix hessian(const Reals& z, const Real& t, const Reals& weights) const {
    const Reals values = record_at(hessian_, z, t, weights);
    FormulaMatrix matrix(size_, size_);
    for (std::size_t j = 0; j < size_; ++j) {
      for (std::size_t i = j; i < size_; ++i) {
        matrix(i, j) = values[hessian_.outputs[0][j * size_ + i]];
      }
    }
    return matrix;
  }

 private:
  // By columns.
  [[nodiscard]] Graph jacobian_of(const Graph& graph, Products products) const {
    const List<bool> live = feeds_output(graph);
    Replay replay(graph);
    replay.run();
    Reals columns;
    for (std::size_t j = 0; j < size_; ++j) {
      Reals dots(graph.size());
      for (NodeId id = 0; id < graph.size(); ++id) {
        dots[id] = graph.nodes[id] == Node::input(Slot::state, j) ? 1 : 0;
      }
      record_tangents(graph, live, replay.values(), products, dots);
      append(columns, gather(dots, graph.outputs[0]));
    }
    replay.output(columns);
    return share_reciprocals(simplify(replay.graph()));
  }

  std::size_t size_ = 0;
  Graph values_;
  Graph jacobian_;
  Graph hessian_;
};

// The derivatives of one part of the program at each interval: the Jacobian of its values, whose last row is the
// gradient of its cost, and the Hessian of its terms of the Lagrangian.
struct StageDerivatives {
  StoredMatrix jacobian;
  StoredMatrix hessian;
  StageArray numbers;  // the stored entries of the first, and then those of the second

  struct Formulas {
    FormulaMatrix jacobian;
    FormulaMatrix hessian;
  };

  [[nodiscard]] std::size_t size() const { return jacobian.size() + hessian.size(); }

  [[gnu::noinline]] Formulas read(StageWriter& writer) const {
    const Reals stored = writer.read(size());
    return {jacobian.unpack(stored), hessian.unpack({stored.begin() + jacobian.size(), stored.end()})};
  }

  [[gnu::noinline]] void write(StageWriter& writer, const Formulas& formulas) const {
    Reals stored = jacobian.pack(formulas.jacobian);
    append(stored, hessian.pack(formulas.hessian));
    writer.write(stored);
  }

  // An entry of the Jacobian in column k.
  [[nodiscard]] double slope(std::size_t i, std::size_t j, std::size_t k) const {
    const std::uint32_t place = jacobian.place(i, j);
    return place == missing ? jacobian.constant(i, j) : numbers.row(place)[k];
  }

  // The largest magnitude of an entry of the Jacobian in the first `columns`.
  [[nodiscard]] double largest_slope(std::size_t i, std::size_t j, std::size_t columns) const {
    const std::uint32_t place = jacobian.place(i, j);
    return place == missing ? std::abs(jacobian.constant(i, j)) : largest_magnitude(numbers.row(place), columns);
  }

  // Likewise of an entry on the diagonal of the Hessian.
  [[nodiscard]] double largest_curvature(std::size_t j, std::size_t columns) const {
    const std::uint32_t place = hessian.place(j, j);
    return place == missing ? std::abs(hessian.constant(j, j))
                            : largest_magnitude(numbers.row(jacobian.size() + place), columns);
  }
};

}  // namespace costate::detail::mpc
