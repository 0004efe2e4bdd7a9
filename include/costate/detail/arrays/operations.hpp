// A graph of arrays is a Graph in which each node stands for a whole vector. An operation acts entry by entry on
// vectors of one length, a constant fills any length, and an input is its slot from its index on. Beside the rules of
// trace/bilinear.hpp there are two operations that change the length:
//
//   gather         y[i] = a[index[i]]
//   scatter_add    y[index[i]] += a[i],  starting from zero.
//
// Each is the transpose of the other. So every transformation in derive/ applies to such a graph as it is, and its work
// and its result grow with the number of distinct formulas, not with the lengths.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <span>
#include <stdexcept>
#include <utility>

#include "costate/detail/derive/replay.hpp"
#include "costate/detail/trace/matrix_product.hpp"

namespace costate::detail {

// An output has one node, or none if its length is zero.
struct ArrayGraph {
  Graph graph;
  Indices lengths;                         // of the outputs
  std::uint32_t growing_output = missing;  // A kernel adds to this output, and writes the others.
};

// Counts the entries that are not `step` more than the one before.
inline std::size_t count_breaks(const Indices& index, std::uint32_t step) {
  std::size_t breaks = 0;
  for (std::size_t i = 1; i < index.size(); ++i) {
    breaks += index[i] - index[i - 1] != step ? 1U : 0U;
  }
  return breaks;
}

// Whether the index takes in a whole array of this length, in order.
inline bool is_identity(const Indices& index, std::size_t length) {
  return index.size() == length && count_breaks(index, 1) == 0;
}

// The positions that a gather reads or a scatter writes. Where they run on or stay the same, a loop needs no index.
struct IndexMap {
  IndexMap(Indices positions, std::size_t length_of_array)
      : index(std::move(positions)), extent(length_of_array), breaks(count_breaks(index, 1)) {
    if (const std::size_t changes = count_breaks(index, 0); changes < breaks) {
      step = 0;
      breaks = changes;
    }
  }

  // With runs shorter than this on average, it is cheaper to go by the index throughout.
  static constexpr std::size_t shortest_mean_run = 8;

  [[nodiscard]] bool is_regular() const { return shortest_mean_run * breaks <= index.size(); }
  [[nodiscard]] bool is_contiguous() const { return step == 1 && breaks == 0; }

  Indices index;
  std::size_t extent;  // All positions are below this.
  std::size_t breaks;  // the places at which the index does not grow by `step`
  std::uint32_t step = 1;
};

// Only compile/array_kernel.hpp can run these rules.
class ArrayRule : public Rule {
 public:
  explicit ArrayRule(std::size_t arguments) : Rule(Indices(arguments, 1), 1) {}

  [[nodiscard]] const char* name() const final { return "array"; }

  using Rule::evaluate;
  void evaluate(const double* const* /*arguments*/, double* /*results*/) const final {
    throw std::logic_error("costate: an array was taken for a number");
  }
};

class ConstantArray final : public ArrayRule {
 public:
  explicit ConstantArray(Buffer<double> values) : ArrayRule(0), values_(std::move(values)) {}

  static Real record(Buffer<double> values) {
    const auto differs = [&](double value) { return !(Node::constant(value) == Node::constant(values[0])); };
    if (std::none_of(values.begin(), values.end(), differs)) {
      return values[0];
    }
    return Recorder::call(std::make_shared<ConstantArray>(std::move(values)), {})[0];
  }

  [[nodiscard]] const Buffer<double>& values() const { return values_; }

  [[nodiscard]] Reals pull_back(std::size_t /*which*/, std::span<const Reals> /*arguments*/,
                                const Reals& /*cotangent*/) const override {
    return {};
  }

 private:
  Buffer<double> values_;
};

// A gather or a scatter_add.
class IndexRule final : public ArrayRule {
 public:
  IndexRule(std::shared_ptr<const IndexMap> map, bool scatters)
      : ArrayRule(1), map_(std::move(map)), scatters_(scatters) {}

  static Real record(const std::shared_ptr<const IndexMap>& map, bool scatters, const Real& array) {
    const bool stays = scatters ? is_zero(array) : Recorder::is_constant(array);
    return stays ? array : call(std::make_shared<IndexRule>(map, scatters), {array})[0];
  }

  [[nodiscard]] const IndexMap& map() const { return *map_; }
  [[nodiscard]] bool is_scatter() const override { return scatters_; }
  [[nodiscard]] bool is_product() const override { return true; }

  [[nodiscard]] Reals pull_back(std::size_t /*which*/, std::span<const Reals> /*arguments*/,
                                const Reals& cotangent) const override {
    return {record(map_, !scatters_, cotangent[0])};
  }

  [[nodiscard]] Reals push_forward(std::size_t /*which*/, std::span<const Reals> /*arguments*/,
                                   const Reals& tangent) const override {
    return {record(map_, scatters_, tangent[0])};
  }

 private:
  std::shared_ptr<const IndexMap> map_;
  bool scatters_;
};

// The array has `length` entries.
inline Real gather(const Real& array, std::size_t length, Indices index) {
  return IndexRule::record(std::make_shared<IndexMap>(std::move(index), length), false, array);
}

// Has a graph take the first entry of a slot wherever it read that slot as an array of this length.
inline Graph spread_slot(const Graph& graph, Slot slot, std::size_t length) {
  Replay replay(graph);
  replay.run([&](NodeId id, const Real& copy) {
    const Node& node = graph.nodes[id];
    return node.op == Op::input && node.slot() == slot ? gather(copy, 1, Indices(length, 0)) : copy;
  });
  replay.copy_outputs();
  return simplify(replay.graph());
}

// The result has `length` entries.
inline Real scatter_add(const Real& array, Indices index, std::size_t length) {
  return IndexRule::record(std::make_shared<IndexMap>(std::move(index), length), true, array);
}

// The same, but an array that would stay as it is needs no node.
inline Real scatter_unless_whole(const Real& array, Indices index, std::size_t length) {
  if (is_identity(index, length)) {
    return array;
  }
  return scatter_add(array, std::move(index), length);
}

inline Real multiply(const ProductShape& shape, const Real& left, const Real& right) {
  return ProductRule::record(shape, {left}, {right}, Nodes::for_arrays)[0];
}

// Returns the rule of a call or of its result, or null for any other node and any other kind of rule.
template <std::derived_from<Rule> Kind>
const Kind* rule_of(const Graph& graph, NodeId id) {
  const Op op = graph.nodes[id].op;
  return op == Op::call || op == Op::result ? dynamic_cast<const Kind*>(graph.call_of(id).rule.get()) : nullptr;
}

// Returns the map of a gather or of a scatter_add, whichever is asked for, or null for any other node.
inline const IndexMap* map_of(const Graph& graph, NodeId id, bool scatters) {
  const auto* const rule = rule_of<IndexRule>(graph, id);
  return rule != nullptr && rule->is_scatter() == scatters ? &rule->map() : nullptr;
}

inline const IndexMap* gather_map(const Graph& graph, NodeId id) { return map_of(graph, id, false); }
inline const IndexMap* scatter_map(const Graph& graph, NodeId id) { return map_of(graph, id, true); }

// Returns an argument of an operation on arrays.
inline NodeId argument_of(const Graph& graph, NodeId id, std::size_t k = 0) {
  return graph.call_of(id).arguments[k][0];
}

// Returns the length of each node, which follows from what reads it. That of an input or a constant means nothing.
inline Indices lengths_of(const ArrayGraph& arrays) {
  const Graph& graph = arrays.graph;
  Indices lengths(graph.size(), 0);
  for (std::size_t k = 0; k < graph.outputs.size(); ++k) {
    std::for_each(graph.outputs[k].begin(), graph.outputs[k].end(),
                  [&](NodeId id) { lengths[id] = arrays.lengths[k]; });
  }
  for (NodeId id = graph.size(); id-- > 0;) {
    std::array<std::size_t, 2> of_operands{lengths[id], lengths[id]};
    if (const auto* const rule = graph.nodes[id].op == Op::call ? rule_of<IndexRule>(graph, id) : nullptr) {
      of_operands[0] = rule->is_scatter() ? rule->map().index.size() : rule->map().extent;
    } else if (const auto* const both = graph.nodes[id].op == Op::call ? rule_of<BilinearRule>(graph, id) : nullptr) {
      of_operands = {both->lengths()[0], both->lengths()[1]};
    }
    std::size_t k = 0;
    graph.for_each_operand(id, [&](NodeId operand) {
      lengths[operand] = std::max(lengths[operand], static_cast<std::uint32_t>(of_operands[k++ == 0 ? 0 : 1]));
    });
  }
  return lengths;
}

inline bool is_signed_sum(Op op) { return op == Op::add || op == Op::subtract || op == Op::negate; }

// Calls visit(node, is_negative) for the terms of a sum, from left to right. A sum or a negation is taken apart if it
// `opens`, and is otherwise one term.
template <std::predicate<NodeId> Opens, std::invocable<NodeId, bool> Visit>
void for_each_term(const Graph& graph, NodeId sum, Opens opens, Visit visit) {
  for (List<std::pair<NodeId, bool>> stack{{sum, false}}; !stack.empty();) {
    const auto [id, is_negative] = stack.back();
    stack.pop_back();
    const auto& [op, in] = graph.nodes[id];
    if (!is_signed_sum(op) || !opens(id)) {
      visit(id, is_negative);
      continue;
    }
    if (op != Op::negate) {
      stack.push_back({in[1], is_negative != (op == Op::subtract)});
    }
    stack.push_back({in[0], is_negative != (op == Op::negate)});
  }
}

}  // namespace costate::detail
