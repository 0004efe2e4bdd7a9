// The expression graph, which is the one form in which the library holds a model, and the questions that are asked of
// it. Its nodes stand in an order in which every operand comes before its users.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/graph/operation.hpp"
#include "costate/detail/graph/rule.hpp"

namespace costate::detail {

// The vectors that a graph can read. Each has one meaning.
enum class Slot : std::uint32_t {
  // The arguments of a user's callable.
  state,
  parameters,
  time,
  constants,
  data,
  rate,     // the derivative of the state, in an implicit equation
  control,  // of an optimal control problem

  // What a path adds to them.
  regions,    // the frozen value of each switch
  box_noise,  // for each black box of time: a zero that is added to it, and the error of that zero

  // For reverse mode.
  seed,         // the cotangent of the first output
  second_seed,  // the cotangent of the second output, which for the dynamics is the running cost

  // For forward mode.
  state_tangent,
  parameter_tangent,
  time_tangent,
  rate_tangent,

  // For estimates of rounding.
  state_error,
  seed_error,       // of the seed, or of the tangent of the state
  state_sizes,      // see cancellation.hpp
  least_parameter,  // likewise

  // For the stages of a whole step; see fused_stages.hpp.
  step_start,
  step_length,
  stage_times,
  earlier_slopes,

  // For a step of collocation; see collocation/stage_kernels.hpp.
  unknowns,
  piece,
  factors,
  of_arc,
  of_step,

  // For a function whose derivative reads what its value has left; see arrays/tape.hpp.
  tape,
  costate,  // of the mean-field Hamiltonian

  // The arrays that the body of a loop reads; see compile/loop.hpp.
  streams,
};
inline constexpr std::size_t slot_count = static_cast<std::size_t>(Slot::streams) + 1;

// A set of slots, with one bit for each.
using SlotSet = std::uint32_t;
static_assert(slot_count <= std::numeric_limits<SlotSet>::digits);

constexpr std::size_t index_of(Slot slot) { return static_cast<std::size_t>(slot); }

template <std::same_as<Slot>... Slots>
constexpr SlotSet set_of(Slots... slots) {
  return ((SlotSet{1} << index_of(slots)) | ...);
}

using NodeId = std::uint32_t;
using NodeIds = List<NodeId>;

// For an operation, `in` holds the operands. A constant keeps its bits there, an input its slot and its index, a call
// its position in Graph::calls, and a result the node of its call. The results of a call follow it directly.
struct Node {
  Op op = Op::constant;
  std::array<NodeId, 3> in{};

  static Node constant(double value) {
    const auto bits = std::bit_cast<std::array<NodeId, 2>>(value);
    return {Op::constant, {bits[0], bits[1], 0}};
  }
  static Node input(Slot slot, std::size_t index) {
    return {Op::input, {static_cast<NodeId>(slot), static_cast<NodeId>(index), 0}};
  }

  [[nodiscard]] double value() const { return std::bit_cast<double>(std::array{in[0], in[1]}); }
  [[nodiscard]] Slot slot() const { return static_cast<Slot>(in[0]); }
  [[nodiscard]] std::size_t index() const { return in[1]; }

  bool operator==(const Node& other) const {
    return op == other.op && in[0] == other.in[0] && in[1] == other.in[1] && in[2] == other.in[2];
  }
};

// A kernel does not write an entry of an output that is this constant. It is a NaN that no arithmetic produces.
inline constexpr double untouched = std::bit_cast<double>(std::uint64_t{0x7FF8'0000'0000'C057});

struct Call {
  std::shared_ptr<const Rule> rule;
  List<NodeIds> arguments;

  bool operator==(const Call& other) const { return rule->same_as(*other.rule) && arguments == other.arguments; }
};

struct Graph {
  List<Node> nodes;
  List<Call> calls;
  List<NodeIds> outputs;

  bool operator==(const Graph&) const = default;

  [[nodiscard]] NodeId size() const { return static_cast<NodeId>(nodes.size()); }

  NodeId append(const Node& node) {
    nodes.push_back(node);
    return size() - 1;
  }

  // Returns the first result.
  NodeId append(Call call) {
    const NodeId id = append({Op::call, {static_cast<NodeId>(calls.size()), 0, 0}});
    nodes.resize(nodes.size() + call.rule->result_size(), {Op::result, {id, 0, 0}});
    calls.push_back(std::move(call));
    return id + 1;
  }

  // Returns the call that a call node or one of its results belongs to.
  [[nodiscard]] const Call& call_of(NodeId id) const {
    return calls[nodes[nodes[id].op == Op::result ? nodes[id].in[0] : id].in[0]];
  }

  // Whether all results of one call stand in order in `ids`, from `first` on.
  [[nodiscard]] bool starts_whole_call(const NodeIds& ids, std::size_t first) const {
    const NodeId id = ids[first];
    if (nodes[id].op != Op::result || nodes[id].in[0] + 1 != id) {
      return false;
    }
    std::size_t run = 1;
    while (first + run < ids.size() && ids[first + run] == id + run) {
      ++run;
    }
    return run >= call_of(id).rule->result_size();
  }

  // A switch is a step function of its operands: a comparison, a floor, or the interval of a table.
  [[nodiscard]] bool is_switch(NodeId id) const {
    const Op op = nodes[id].op;
    return has_kind(op, OpKind::step) || (op == Op::result && call_of(id).rule->is_switch());
  }

  template <std::invocable<NodeId> Visit>
  void for_each_operand(NodeId id, Visit visit) const {
    const Node& node = nodes[id];
    if (node.op == Op::call) {
      for (const NodeIds& argument : call_of(id).arguments) {
        for (const NodeId operand : argument) {
          visit(operand);
        }
      }
    }
    const std::size_t count = node.op == Op::result ? 1 : operand_count(node.op);
    for (std::size_t k = 0; k < count; ++k) {
      visit(node.in[k]);
    }
  }
};

template <std::predicate<Op> Wanted>
bool has_operation(const Graph& graph, Wanted is_wanted) {
  return std::any_of(graph.nodes.begin(), graph.nodes.end(), [&](const Node& node) { return is_wanted(node.op); });
}

// Returns for each node the slots in which it can have a derivative.
[[gnu::noinline]] inline List<SlotSet> dependence(const Graph& graph) {
  List<SlotSet> slots(graph.size(), 0);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph.nodes[id].op == Op::input) {
      slots[id] = set_of(graph.nodes[id].slot());
    } else if (!graph.is_switch(id)) {
      graph.for_each_operand(id, [&](NodeId operand) { slots[id] |= slots[operand]; });
    }
  }
  return slots;
}

// For each node: 0 if it does not read the state, 1 if it is affine in it, and otherwise 2.
inline Indices degrees_in_state(const Graph& graph) {
  constexpr std::uint32_t nonlinear = 2;
  Indices degrees(graph.size(), 0);
  const auto highest = [&](const NodeIds& ids) {
    std::uint32_t degree = 0;
    std::for_each(ids.begin(), ids.end(), [&](NodeId id) { degree = std::max(degree, degrees[id]); });
    return degree;
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto& [op, in] = graph.nodes[id];
    std::uint32_t degree = 0;
    graph.for_each_operand(id, [&](NodeId operand) { degree = std::max(degree, degrees[operand]); });
    if (op == Op::input) {
      degree = graph.nodes[id].slot() == Slot::state ? 1 : 0;
    } else if (op == Op::multiply) {
      degree = degrees[in[0]] + degrees[in[1]];
    } else if (op == Op::call && graph.call_of(id).rule->is_product()) {
      degree = highest(graph.call_of(id).arguments[0]) + highest(graph.call_of(id).arguments[1]);
    } else if (op == Op::divide || op == Op::select) {
      degree = degrees[in[op == Op::divide ? 1 : 0]] > 0 ? nonlinear : degree;
    } else if (op != Op::add && op != Op::subtract && op != Op::negate && op != Op::result) {
      degree *= nonlinear;
    }
    degrees[id] = std::min(degree, nonlinear);
  }
  return degrees;
}

// Whether the first output is an affine function of the state.
inline bool is_affine_in_state(const Graph& graph) {
  const Indices degrees = degrees_in_state(graph);
  return !graph.outputs.empty() &&
         std::all_of(graph.outputs[0].begin(), graph.outputs[0].end(), [&](NodeId id) { return degrees[id] <= 1; });
}

// Extends the marks to everything that the marked nodes are computed from.
[[gnu::noinline]] inline List<bool> with_ancestors(const Graph& graph, List<bool> marked) {
  for (NodeId id = graph.size(); id-- > 0;) {
    if (marked[id]) {
      graph.for_each_operand(id, [&](NodeId operand) { marked[operand] = true; });
    }
  }
  return marked;
}

// Marks the outputs and everything that they are computed from.
[[gnu::noinline]] inline List<bool> feeds_output(const Graph& graph) {
  List<bool> marked(graph.size(), false);
  for (const NodeIds& output : graph.outputs) {
    for (const NodeId id : output) {
      marked[id] = true;
    }
  }
  return with_ancestors(graph, std::move(marked));
}

// Counts how often each node is read by the nodes that feed an output. An output counts as two reads, so that a count
// of 1 means that the value is needed by one operation and nowhere else.
inline Indices count_uses(const Graph& graph) {
  Indices uses(graph.size(), 0);
  for (const NodeIds& output : graph.outputs) {
    for (const NodeId id : output) {
      uses[id] += 2;
    }
  }
  for (NodeId id = graph.size(); id-- > 0;) {
    if (uses[id] > 0) {
      graph.for_each_operand(id, [&](NodeId operand) { ++uses[operand]; });
    }
  }
  return uses;
}

// Marks the switches and everything that they are computed from.
[[gnu::noinline]] inline List<bool> feeds_switch(const Graph& graph) {
  List<bool> marked(graph.size(), false);
  for (NodeId id = 0; id < graph.size(); ++id) {
    marked[id] = graph.is_switch(id);
  }
  return with_ancestors(graph, std::move(marked));
}

}  // namespace costate::detail
