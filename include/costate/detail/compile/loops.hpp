// Finds the loops that tracing has unrolled. A model on a grid computes neighbouring outputs by one formula from
// neighbouring inputs. A loop over eight such outputs is one vector operation for each node of the formula (Larsen and
// Amarasinghe, Exploiting superword level parallelism with multimedia instruction sets, PLDI 2000).
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/compile/loop_code.hpp"
#include "costate/detail/compile/program.hpp"

namespace costate::detail {

// A graph split into its loops and the rest.
struct Loops {
  // Each input and output here stands for `loop_length` entries from its index on. Slot::loop_scalars and
  // Slot::loop_table point to one vector, the table. The first reads a number that is the same throughout a loop, and
  // the second reads constants and results of calls that differ within it.
  Graph bodies;
  Graph rest;            // Its output `loop_table_output` writes the table.
  Buffer<double> table;  // This holds the constants of the table.
};

class LoopFinder {
 public:
  static std::optional<Loops> split(const Graph& graph) {
    const auto is_large = [](const NodeIds& output) { return output.size() >= shortest_output; };
    if (std::none_of(graph.outputs.begin(), graph.outputs.end(), is_large)) {
      return std::nullopt;
    }
    LoopFinder finder(graph);
    bool pays = false;
    for (std::size_t k = 0; k < graph.outputs.size(); ++k) {
      pays = (2 * finder.cover(k) >= graph.outputs[k].size() && is_large(graph.outputs[k])) || pays;
    }
    return pays ? std::optional(std::move(finder.result_)) : std::nullopt;
  }

 private:
  // The nodes that stand at one position of the formula, one for each pass of a loop.
  using Members = std::array<NodeId, loop_length>;
  static constexpr NodeId none = ~NodeId{0};

  // Loops need a second kernel, which only an output of several loops pays for.
  static constexpr std::size_t shortest_output = 4 * loop_length;
  // The search is recursive, and gives up on a formula this deep so as not to overflow the stack.
  static constexpr int deepest_formula = 200;
  // The search may take this many steps for each node, which keeps its time linear.
  static constexpr std::size_t steps_per_node = 8;

  struct Known {
    Members members;
    NodeId wide;  // or none
    NodeId next;  // with the same first node
  };

  explicit LoopFinder(const Graph& graph)
      : graph_(graph),
        shapes_(graph.size()),
        first_known_(graph.size(), none),
        results_(graph.calls.size(), none),
        budget_(steps_per_node * std::size_t{graph.size()}) {
    result_.rest = graph;
    result_.rest.outputs.resize(loop_table_output + 1);
    blank_ = result_.rest.append(Node::constant(untouched));
    result_.bodies.append(Node::constant(untouched));
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.nodes[id];
      NodeId shape = static_cast<NodeId>(node.op) + 64 * (node.op == Op::input ? node.in[0] : 0);
      for (NodeId k = 0; k < operand_count(node.op); ++k) {
        shape += shapes_[node.in[k]] * (has_kind(node.op, OpKind::commutative) ? 3 : 5 + 2 * k);
      }
      shapes_[id] = (shape * 0x9E3779B9U) ^ (shape * 0x9E3779B9U >> 15U);
    }
  }

  // Returns how many entries of the output are in loops. The last loop of a run overlaps the one before.
  std::size_t cover(std::size_t k) {
    const NodeIds& output = graph_.outputs[k];
    NodeIds& wide = result_.bodies.outputs.push_back(NodeIds(output.size(), 0));
    std::size_t count = 0;
    for (std::size_t next = 0, overlap = 0; next < output.size();) {
      std::size_t back = 0;
      while (back <= overlap && !try_loop(output, next - back, wide)) {
        ++back;
      }
      const bool found = back <= overlap;
      const std::size_t step = found ? loop_length - back : 1;
      std::fill_n(&result_.rest.outputs[k][next], found ? step : 0, blank_);
      count += found ? step : 0;
      next += step;
      overlap = found && back == 0 ? loop_length - 2 : 0;
    }
    return count;
  }

  bool try_loop(const NodeIds& output, std::size_t first, NodeIds& wide) {
    if (first + loop_length > output.size()) {
      return false;
    }
    Members members{};
    std::copy_n(&output[first], loop_length, members.begin());
    const auto is_blank = [&](NodeId id) { return graph_.nodes[id] == Node::constant(untouched); };
    const NodeId id = std::any_of(members.begin(), members.end(), is_blank) ? none : widen(members, 0);
    wide[first] = id == none ? wide[first] : id;
    return id != none;
  }

  // NOLINTBEGIN(misc-no-recursion): bounded by `depth`
  NodeId widen(const Members& members, int depth) {
    const auto differs = [&](NodeId id) {
      return shapes_[id] != shapes_[members[0]] || graph_.nodes[id].op != graph_.nodes[members[0]].op;
    };
    if (std::any_of(members.begin(), members.end(), differs) || depth > deepest_formula) {
      return none;
    }
    for (NodeId k = first_known_[members[0]]; k != none && budget_ > 0; k = known_[k].next, --budget_) {
      if (known_[k].members == members) {
        return known_[k].wide;
      }
    }
    if (budget_ == 0) {
      return none;
    }
    --budget_;
    const NodeId wide = build(members, depth);
    known_.push_back({members, wide, first_known_[members[0]]});
    first_known_[members[0]] = static_cast<NodeId>(known_.size() - 1);
    return wide;
  }

  NodeId build(const Members& members, int depth) {
    Node node = graph_.nodes[members[0]];
    const bool uniform = std::count(members.begin(), members.end(), members[0]) == loop_length;
    if (uniform && node.op != Op::constant) {
      return result_.bodies.append(Node::input(Slot::loop_scalars, share(members[0], 0)));
    }
    for (NodeId lane = 0; lane < loop_length; ++lane) {
      const Node& own = graph_.nodes[members[lane]];
      if ((own.op == Op::input && !(own == Node::input(node.slot(), node.index() + lane))) ||
          (own.op == Op::result && members[lane] != members[0] + lane)) {
        return none;
      }
      if (own.op == Op::constant && !uniform) {
        share(blank_, own.value());
      }
    }
    if (node.op == Op::constant && !uniform) {
      node = Node::input(Slot::loop_table, result_.table.size() - loop_length);
    } else if (node.op == Op::result) {
      node = Node::input(Slot::loop_table, share_results(node.in[0]) + (members[0] - node.in[0] - 1));
    }
    for (std::size_t k = 0; k < operand_count(node.op); ++k) {
      node.in[k] = widen(operands(members, k), depth + 1);
      if (node.in[k] == none) {
        return none;
      }
    }
    return result_.bodies.append(node);
  }
  // NOLINTEND(misc-no-recursion)

  // Adds an entry to the table, and returns its position.
  std::uint32_t share(NodeId id, double constant) {
    result_.rest.outputs[loop_table_output].push_back(id);
    result_.table.push_back(constant);
    return static_cast<std::uint32_t>(result_.table.size() - 1);
  }

  std::uint32_t share_results(NodeId call) {
    std::uint32_t& start = results_[graph_.nodes[call].in[0]];
    if (start == none) {
      while (result_.table.size() % loop_length != 0) {
        share(blank_, 0);
      }
      start = static_cast<std::uint32_t>(result_.table.size());
      for (NodeId k = 0; k < graph_.call_of(call).rule->result_size(); ++k) {
        share(call + 1 + k, 0);
      }
    }
    return start;
  }

  [[nodiscard]] Members operands(const Members& members, std::size_t k) const {
    const Node& model = graph_.nodes[members[0]];
    Members result{};
    for (std::size_t lane = 0; lane < loop_length; ++lane) {
      const Node& node = graph_.nodes[members[lane]];
      const bool swapped = has_kind(node.op, OpKind::commutative) && shapes_[node.in[0]] != shapes_[model.in[0]];
      result[lane] = node.in[swapped ? 1 - k : k];
    }
    return result;
  }

  const Graph& graph_;
  NodeIds shapes_;  // equal for formulas that differ only in their indices and constants
  NodeIds first_known_;
  Indices results_;  // where the results of each call start in the table
  List<Known> known_;
  std::size_t budget_;  // the steps that are left
  NodeId blank_ = 0;
  Loops result_;
};

// Returns nothing unless loops cover at least half of a large output.
inline std::optional<Loops> find_loops(const Graph& graph) { return LoopFinder::split(graph); }

}  // namespace costate::detail
