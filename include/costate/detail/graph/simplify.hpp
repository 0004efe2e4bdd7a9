// Simplification of a graph: dead nodes go, equal nodes are shared (value numbering), constants are folded, and signs
// move outwards so that a - b and b - a are one node. No rewrite changes the rounding of a finite result.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/graph/graph.hpp"

namespace costate::detail {

class Simplifier {
 public:
  Graph run(const Graph& source) && {
    const List<bool> live = feeds_output(source);
    images_.resize(source.size());
    graph_.nodes.reserve(source.size());
    first_users_.reserve(source.size());
    for (NodeId id = 0; id < source.size(); ++id) {
      const Node& node = source.nodes[id];
      if (!live[id] || node.op == Op::result) {
        continue;
      }
      if (node.op == Op::call) {
        copy_call(source.call_of(id), id);
      } else if (operand_count(node.op) == 0) {
        images_[id] = {share(node), false};
      } else {
        images_[id] = rewrite(node);
      }
    }
    for (const NodeIds& output : source.outputs) {
      graph_.outputs.push_back(plain(output));
    }
    return std::move(graph_);
  }

 private:
  static constexpr NodeId vacant = ~NodeId{0};
  static constexpr std::size_t smallest_table = 256;

  // A node of the new graph, or its negative.
  struct SignedNode {
    NodeId id = 0;
    bool negative = false;

    SignedNode operator-() const { return {id, !negative}; }
  };

  // Finds or adds a node. Most operations are the first to read their latest operand, and are found from there. That
  // saves a large graph a miss of the cache in the table.
  NodeId share(const Node& node) {
    if (node.op == Op::input && node.index() < images_.size()) {
      return share_input(node);
    }
    if (operand_count(node.op) > 0) {
      while (first_users_.size() < graph_.size()) {
        first_users_.push_back(vacant);
      }
      NodeId& first = first_users_[std::max({node.in[0], node.in[1], node.in[2]})];
      first = first == vacant ? graph_.append(node) : first;
      if (graph_.nodes[first] == node) {
        return first;
      }
    }
    NodeId& entry = find(node);
    if (entry != vacant) {
      return entry;
    }
    entry = graph_.append(node);
    if (2 * ++entries_ > known_.size()) {
      for (const NodeId id : std::exchange(known_, NodeIds(4 * known_.size(), vacant))) {
        if (id != vacant) {
          find(graph_.nodes[id]) = id;
        }
      }
    }
    return graph_.size() - 1;
  }

  // A model may have millions of inputs, which are found by their index for the same reason. An index beyond the size
  // of the graph goes to the table, so that a small graph costs nothing for the inputs that it does not read.
  NodeId share_input(const Node& node) {
    NodeIds& known = inputs_[index_of(node.slot())];
    known.resize(std::max(known.size(), node.index() + 1), vacant);
    NodeId& entry = known[node.index()];
    return entry = entry == vacant ? graph_.append(node) : entry;
  }

  // Returns the entry of the open-addressed table that holds the node, or the vacant one that would.
  NodeId& find(const Node& node) {
    const std::uint64_t mixed =
        ((std::uint64_t{node.in[0]} << 32U | node.in[1]) ^ (std::uint64_t{node.in[2]} << 20U)) * 0x9E3779B97F4A7C15 +
        static_cast<std::uint64_t>(node.op) * 0xD1B54A32D192ED03;
    for (std::size_t place = (mixed ^ mixed << 29U) >> 32U;; ++place) {
      NodeId& entry = known_[place & (known_.size() - 1)];
      if (entry == vacant || graph_.nodes[entry] == node) {
        return entry;
      }
    }
  }

  SignedNode constant(double value) { return {share(Node::constant(value)), false}; }

  [[nodiscard]] std::optional<double> value(SignedNode term) const {
    const Node& node = graph_.nodes[term.id];
    if (node.op != Op::constant) {
      return std::nullopt;
    }
    return term.negative ? -node.value() : node.value();
  }

  // Returns a node that has the value of the term, sign included.
  NodeId plain(SignedNode term) {
    if (!term.negative) {
      return term.id;
    }
    const Node node = graph_.nodes[term.id];
    if (node.op == Op::constant) {
      return constant(-node.value()).id;
    }
    return share(node.op == Op::subtract ? Node{Op::subtract, {node.in[1], node.in[0], 0}}
                                         : Node{Op::negate, {term.id, 0, 0}});
  }

  NodeIds plain(const NodeIds& ids) {
    NodeIds result;
    result.reserve(ids.size());
    for (const NodeId id : ids) {
      result.push_back(plain(images_[id]));
    }
    return result;
  }

  void copy_call(const Call& call, NodeId id) {
    Call copy{call.rule, {}};
    for (const NodeIds& argument : call.arguments) {
      copy.arguments.push_back(plain(argument));
    }
    const NodeId first = graph_.append(std::move(copy));
    for (NodeId k = 0; k < call.rule->result_size(); ++k) {
      images_[id + 1 + k] = {first + k, false};
    }
  }

  SignedNode sum(SignedNode a, SignedNode b) {
    if (value(a) == 0.0 || value(b) == 0.0) {
      return value(a) == 0.0 ? b : a;
    }
    if (b.id < a.id) {
      std::swap(a, b);
    }
    return {share({a.negative == b.negative ? Op::add : Op::subtract, {a.id, b.id, 0}}), a.negative};
  }

  SignedNode product(Op op, SignedNode a, SignedNode b) {
    if (op != Op::divide && (value(a).has_value() || (!value(b).has_value() && b.id < a.id))) {
      std::swap(a, b);
    }
    if (value(b) == 1.0 || value(b) == -1.0) {
      return value(b) == 1.0 ? a : -a;
    }
    if (op != Op::divide && value(b) == 0.0) {
      return constant(0);
    }
    const bool needs_no_mask = op == Op::masked_multiply && std::isfinite(value(b).value_or(infinity));
    return {share({needs_no_mask ? Op::multiply : op, {a.id, b.id, 0}}), a.negative != b.negative};
  }

  SignedNode rewrite(const Node& node) {
    const std::size_t count = operand_count(node.op);
    const SignedNode a = images_[node.in[0]];
    const SignedNode b = count > 1 ? images_[node.in[1]] : a;
    const SignedNode c = count > 2 ? images_[node.in[2]] : a;
    const auto first = value(a);
    if (const auto second = value(b), third = value(c); first && second && third) {
      return constant(apply(node.op, *first, *second, *third));
    }
    if (node.op == Op::select && first) {
      return *first != 0 ? b : c;
    }
    switch (node.op) {
      case Op::negate:
        return -a;
      case Op::abs:
      case Op::cos:
      case Op::sin:
        return {share({node.op, {a.id, 0, 0}}), node.op == Op::sin && a.negative};
      case Op::add:
        return sum(a, b);
      case Op::subtract:
        return sum(a, -b);
      case Op::multiply:
      case Op::masked_multiply:
      case Op::divide:
        return product(node.op, a, b);
      default:
        return {share({node.op, {plain(a), count > 1 ? plain(b) : 0, count > 2 ? plain(c) : 0}}), false};
    }
  }

  Graph graph_;
  List<SignedNode> images_;  // what each node of the source has become
  NodeIds first_users_;
  std::array<NodeIds, slot_count> inputs_;
  NodeIds known_ = NodeIds(smallest_table, vacant);
  std::size_t entries_ = 0;  // of that table
};

[[gnu::noinline]] inline Graph simplify(const Graph& graph) { return Simplifier().run(graph); }

// Returns the part of a graph that computes the given outputs.
[[gnu::noinline]] inline Graph extract(Graph graph, List<NodeIds> outputs) {
  graph.outputs = std::move(outputs);
  return simplify(graph);
}

}  // namespace costate::detail
