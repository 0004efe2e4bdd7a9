// Finds the roots of a graph whose argument can fall to zero as the state or the time moves. A root is sqrt, cbrt, or a
// power whose exponent need not be whole. At zero its slope may be infinite, and beyond zero it may be undefined.
// A logarithm counts as a root where its formula has a limit at zero, as u log u has.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "costate/detail/base/list.hpp"
#include "costate/detail/graph/graph.hpp"

namespace costate::detail {

// Marks the nodes that make a divisor zero when they are zero themselves, and the conditions that choose them.
inline List<bool> divides(const Graph& graph) {
  List<bool> marked(graph.size(), false);
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (node.op == Op::divide) {
      marked[node.in[1]] = true;
    }
    if (marked[id] &&
        (node.op == Op::multiply || node.op == Op::negate || node.op == Op::sqrt || node.op == Op::select)) {
      graph.for_each_operand(id, [&](NodeId operand) { marked[operand] = true; });
    }
  }
  return marked;
}

inline bool is_root(Op op) { return op == Op::sqrt || op == Op::cbrt || op == Op::pow; }

inline bool may_have_edge(Op op) { return is_root(op) || op == Op::log; }

// How a root stands in its formula. The examples vanish with u.
enum class RootRole : std::uint8_t {
  none,      // It is no root, its argument cannot vanish, or it makes a pole there.
  alone,     // sqrt(u)
  inverted,  // pow(k / u, n), which is 1 / pow(u / k, n)
  factor,    // u * pow(abs(u), n - 1), u * log(u) and u * log(k / u)
  divisor,   // u / sqrt(abs(u))
  exponent,  // exp(n * log(u))
};

class RootSearch {
 public:
  // The graph must outlive this object.
  explicit RootSearch(const Graph& graph) : graph_(graph), slots_(dependence(graph)) {}

  [[nodiscard]] bool moves(NodeId id) const { return (slots_[id] & set_of(Slot::state, Slot::time)) != 0; }
  [[nodiscard]] bool reads_state(NodeId id) const { return (slots_[id] & set_of(Slot::state)) != 0; }

  // Whether a node has the form k / u, where only u moves.
  [[nodiscard]] bool is_inverse(NodeId id) const {
    return graph_.nodes[id].op == Op::divide && !moves(graph_.nodes[id].in[0]);
  }

  // The node that is zero at the edge of a root.
  [[nodiscard]] NodeId argument(NodeId root) const {
    const NodeId base = graph_.nodes[root].in[0];
    return is_inverse(base) ? graph_.nodes[base].in[1] : base;
  }

  // The role of each node.
  [[nodiscard]] List<RootRole> roles() const {
    const Indices uses = count_uses(graph_);
    const List<bool> in_divisor = divides(graph_);
    NodeIds only_users(graph_.size(), 0);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      graph_.for_each_operand(id, [&](NodeId operand) {
        only_users[operand] = uses[id] > 0 && uses[operand] == 1 ? id : only_users[operand];
      });
    }
    List<RootRole> roles(graph_.size(), RootRole::none);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const auto& [op, in] = graph_.nodes[id];
      if (uses[id] == 0 || !may_have_edge(op) || !moves(in[0]) || (slots_[id] & set_of(Slot::rate)) != 0) {
        continue;
      }
      const bool is_fixed = op == Op::pow && graph_.nodes[in[1]].op == Op::constant;
      const double exponent = is_fixed ? graph_.nodes[in[1]].value() : 0.5;
      if (op == Op::log) {
        roles[id] = role_of_logarithm(id, only_users);
      } else if (exponent != std::floor(exponent)) {
        const bool is_inverted = is_inverse(in[0]);
        roles[id] = role_in_product(id, only_users);
        if (roles[id] == RootRole::none && exponent > 0 && (is_inverted || !in_divisor[id])) {
          roles[id] = is_inverted ? RootRole::inverted : RootRole::alone;
        }
      }
    }
    return roles;
  }

  // The nodes that move, and make this one zero when they are zero. None of them is a product, a kink or a root.
  [[nodiscard]] NodeIds factors(NodeId start) const {
    // Formulas have few factors, and a limit keeps the search over all roots in proportion to the graph.
    constexpr std::size_t most_visits = 64;
    NodeIds found;
    NodeIds pending{start};
    for (std::size_t k = 0; k < std::min(pending.size(), most_visits); ++k) {
      const NodeId id = pending[k];
      const auto& [op, in] = graph_.nodes[id];
      const bool is_hinge = (op == Op::min || op == Op::max) && (is_zero_constant(in[0]) || is_zero_constant(in[1]));
      if (!moves(id)) {
        continue;
      }
      if (op == Op::multiply || op == Op::select || is_hinge) {
        pending.push_back(in[1]);
        pending.push_back(in[op == Op::select ? 2 : 0]);
      } else if (op == Op::divide || op == Op::negate || op == Op::abs || op == Op::edge_size || is_root(op)) {
        pending.push_back(in[0]);
      } else {
        found.push_back(id);
      }
    }
    return found;
  }

  // Names the zeros of a node by its factors. The differences a - b and b - a have one name.
  [[nodiscard]] List<std::uint64_t> zeros(NodeId id) const {
    List<std::uint64_t> names;
    for (const NodeId factor : factors(id)) {
      const Node& node = graph_.nodes[factor];
      names.push_back(node.op == Op::subtract ? name_of_pair(node.in[0], node.in[1]) : name_of_pair(factor, factor));
    }
    return names;
  }

  // Names in the same way the places where a comparison changes.
  [[nodiscard]] List<std::uint64_t> zeros_of_comparison(NodeId id) const {
    const auto [a, b, c] = graph_.nodes[id].in;
    if (is_zero_constant(a) || is_zero_constant(b)) {
      return zeros(is_zero_constant(a) ? b : a);
    }
    return {name_of_pair(a, b)};
  }

 private:
  static std::uint64_t name_of_pair(NodeId a, NodeId b) {
    return std::uint64_t{std::min(a, b)} << 32U | std::max(a, b);
  }

  [[nodiscard]] bool is_zero_constant(NodeId id) const {
    return graph_.nodes[id].op == Op::constant && graph_.nodes[id].value() == 0;
  }

  // Walks up the product that alone reads the root, to a numerator that vanishes together with the root's argument.
  [[nodiscard]] RootRole role_in_product(NodeId root, const NodeIds& only_users) const {
    const List<std::uint64_t> own = zeros(root);
    bool is_divisor = false;
    for (NodeId id = root; only_users[id] != 0; id = only_users[id]) {
      const auto& [op, in] = graph_.nodes[only_users[id]];
      if (op != Op::multiply && op != Op::divide && op != Op::negate) {
        break;
      }
      const bool is_second = in[0] != id;
      is_divisor = is_divisor != (op == Op::divide && is_second);
      if (const NodeId other = in[is_second ? 0 : 1];
          (op == Op::multiply || is_second) && !is_root(graph_.nodes[other].op)) {
        if (vanishes_with(other, own)) {
          return is_divisor ? RootRole::divisor : RootRole::factor;
        }
      }
    }
    return RootRole::none;
  }

  // Likewise. The walk may pass sums, because u outweighs any polynomial in log(u).
  [[nodiscard]] RootRole role_of_logarithm(NodeId logarithm, const NodeIds& only_users) const {
    const List<std::uint64_t> own = zeros(argument(logarithm));
    for (NodeId id = logarithm; only_users[id] != 0; id = only_users[id]) {
      const auto& [op, in] = graph_.nodes[only_users[id]];
      if (op == Op::exp) {
        return RootRole::exponent;
      }
      if (op == Op::multiply && vanishes_with(in[in[0] == id ? 1 : 0], own)) {
        return RootRole::factor;
      }
      if (op != Op::multiply && op != Op::add && op != Op::subtract && op != Op::negate &&
          (op != Op::divide || in[0] != id)) {
        break;
      }
    }
    return RootRole::none;
  }

  [[nodiscard]] bool vanishes_with(NodeId id, const List<std::uint64_t>& names) const {
    const List<std::uint64_t> own = zeros(id);
    return std::find_first_of(own.begin(), own.end(), names.begin(), names.end()) != own.end();
  }

  const Graph& graph_;
  List<SlotSet> slots_;
};

inline bool has_rounded_roots(const Graph& graph) {
  return has_operation(graph, [](Op op) { return op == Op::edge_size; });
}

// The arguments of the roots that have a role, or that round_roots() has rounded.
inline NodeIds root_arguments(const Graph& graph) {
  NodeIds arguments;
  if (!has_operation(graph, may_have_edge)) {
    return arguments;
  }
  const bool is_rounded = has_rounded_roots(graph);
  const RootSearch search(graph);
  const List<RootRole> roles = is_rounded ? List<RootRole>() : search.roles();
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (is_rounded ? graph.nodes[id].op == Op::edge_size : roles[id] != RootRole::none) {
      arguments.push_back(is_rounded ? graph.nodes[id].in[0] : search.argument(id));
    }
  }
  return arguments;
}

// The states that are factors of those arguments, or terms of such a factor that is a difference of two states.
inline Indices states_under_roots(const Graph& graph) {
  const RootSearch search(graph);
  const auto is_state = [&](NodeId id) {
    return graph.nodes[id].op == Op::input && graph.nodes[id].slot() == Slot::state;
  };
  Indices states;
  for (const NodeId argument : root_arguments(graph)) {
    for (const NodeId factor : search.factors(argument)) {
      const auto& [op, in] = graph.nodes[factor];
      if (is_state(factor)) {
        states.push_back(in[1]);
      } else if (op == Op::subtract && is_state(in[0]) && is_state(in[1])) {
        states.push_back(graph.nodes[in[0]].in[1]);
        states.push_back(graph.nodes[in[1]].in[1]);
      }
    }
  }
  return states;
}

// Marks the inequalities that change where the argument of a root is zero, as those in sign(u) * sqrt(abs(u)) do.
inline List<bool> meets_root(const Graph& graph) {
  List<bool> marked(graph.size(), false);
  const bool compares = has_operation(graph, [](Op op) { return has_kind(op, OpKind::comparison); });
  const NodeIds arguments = compares ? root_arguments(graph) : NodeIds();
  if (arguments.empty()) {
    return marked;
  }
  const RootSearch search(graph);
  List<std::uint64_t> zeros;
  for (const NodeId argument : arguments) {
    append(zeros, search.zeros(argument));
  }
  std::sort(zeros.begin(), zeros.end());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const auto& [op, in] = graph.nodes[id]; has_kind(op, OpKind::comparison) && op != Op::equal &&
                                                (search.reads_state(in[0]) || search.reads_state(in[1]))) {
      for (const std::uint64_t zero : search.zeros_of_comparison(id)) {
        marked[id] = marked[id] || std::binary_search(zeros.begin(), zeros.end(), zero);
      }
    }
  }
  return marked;
}

}  // namespace costate::detail
