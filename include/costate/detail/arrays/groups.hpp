// Finds the loops that tracing has unrolled, as groups of nodes that can be computed side by side.
//
// The shape of a node is its formula without indices and numbers, and its height is the longest way down to an input.
// Nodes of one height cannot depend on each other. From the outputs downwards, each group claims the operands of its
// members, in their order, and sorts them into new groups by shape. So the body of a loop becomes a tree of groups
// whose members line up (Larsen and Amarasinghe, Exploiting superword level parallelism with multimedia instruction
// sets, PLDI 2000). A long sum counts as one node, whose terms are claimed together.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include "costate/detail/arrays/operations.hpp"
#include "costate/detail/derive/last_bits.hpp"

namespace costate::detail {

// One term of the sum that stands at `position` in a group or an output.
struct Addend {
  NodeId node;
  std::uint32_t position;
  bool is_negative = false;
};

struct Group {
  enum Kind { loop, long_sums, single_nodes };

  Kind kind;
  NodeIds members;
  List<Addend> terms{};  // of long sums
};

class Grouping {
 public:
  // A graph that will be mapped over samples gains from even the shortest loop. No switch of it is located, so its
  // sums need not round as they are written.
  struct ForSamples {};

  // The search gives up once it has found more than `most_singles` nodes that are in no loop.
  explicit Grouping(const Graph& graph, std::size_t most_singles = any_number)
      : Grouping(graph, most_singles, shortest_plain_loop, must_round_as_written(graph)) {}

  Grouping(const Graph& graph, ForSamples /*tag*/) : Grouping(graph, any_number, 2, List<bool>(graph.size(), false)) {}

  [[nodiscard]] bool is_complete() const { return waiting_.empty(); }

  // Each group reads only those after it.
  List<Group>& groups() { return groups_; }

  // Each output, as a sum at each position.
  [[nodiscard]] const List<List<Addend>>& outputs() const { return outputs_; }

  // Two operands that may be exchanged are taken in the order of their shapes, so that all members agree.
  [[nodiscard]] NodeId operand(NodeId id, std::size_t k) const {
    const auto& [op, in] = graph_.nodes[id];
    const bool is_swapped = has_kind(op, OpKind::commutative) && formulas_[in[0]].shape > formulas_[in[1]].shape;
    return in[is_swapped ? 1 - k : k];
  }

 private:
  static constexpr std::size_t any_number = ~std::size_t{0};
  // A shorter loop would spend more on its set-up than on its work.
  static constexpr std::size_t shortest_plain_loop = 16;
  // The widest usual stencil has 27 points, and should stay one formula.
  static constexpr std::uint8_t long_sum = 32;
  // What a single node claims is pooled with all else of its shape.
  static constexpr std::uint32_t no_owner = 0;

  struct Formula {
    std::uint32_t shape = 0;
    std::uint32_t height = 0;
    std::uint32_t height_of_terms = 0;
    std::uint8_t terms = 1;  // counted up to `long_sum`
    bool is_claimed = false;
  };

  // Shapes are hashes, and may agree by chance. That costs only speed, because the height and the operation are exact.
  using Key = std::array<std::uint32_t, 4>;

  Grouping(const Graph& graph, std::size_t most_singles, std::size_t fewest_members, List<bool> is_exact)
      : graph_(graph),
        fewest_members_(fewest_members),
        uses_(count_uses(graph)),
        is_exact_(std::move(is_exact)),
        formulas_(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      describe(id);
    }
    for (const NodeIds& output : graph.outputs) {
      claim_output(output);
    }
    // The map is in the order of falling height, and each claim goes to a lower one.
    while (!waiting_.empty() && singles_ <= most_singles) {
      NodeIds members = std::move(waiting_.begin()->second);
      waiting_.erase(waiting_.begin());
      latest_ = nullptr;
      claim_operands(std::move(members));
    }
  }

  static std::uint32_t mix(std::uint32_t shape, std::uint32_t part) {
    constexpr std::uint32_t golden_ratio = 0x9E3779B9;
    const std::uint32_t product = (shape ^ part) * golden_ratio;
    return product ^ product >> 15U;
  }

  // Whether the terms of this node may be added in any order.
  [[nodiscard]] bool is_free_sum(NodeId id) const { return is_signed_sum(graph_.nodes[id].op) && !is_exact_[id]; }
  [[nodiscard]] bool is_inner_sum(NodeId id) const { return is_free_sum(id) && uses_[id] == 1; }
  [[nodiscard]] bool is_long_sum(NodeId id) const { return formulas_[id].terms == long_sum; }

  void describe(NodeId id) {
    const Node& node = graph_.nodes[id];
    Formula& own = formulas_[id];
    own.shape = mix(1 + static_cast<std::uint32_t>(node.op), node.op == Op::input ? op_count * (1 + node.in[0]) : 0);
    for (std::size_t k = 0; k < operand_count(node.op); ++k) {
      own.shape = mix(own.shape, formulas_[operand(id, k)].shape);
    }
    unsigned terms = 0;
    graph_.for_each_operand(id, [&](NodeId operand) {
      const Formula& part = formulas_[operand];
      own.height = std::max(own.height, part.height + 1);
      own.height_of_terms = std::max(own.height_of_terms, is_inner_sum(operand) ? part.height_of_terms : part.height);
      terms += is_inner_sum(operand) ? part.terms : 1U;
    });
    own.terms = is_free_sum(id) ? static_cast<std::uint8_t>(std::min<unsigned>(terms, long_sum)) : 1;
    if (is_long_sum(id)) {
      own.shape = 0;
      own.height = own.height_of_terms + 1;
    }
  }

  void claim(NodeId id, std::uint32_t owner) {
    id = graph_.nodes[id].op == Op::result ? graph_.nodes[id].in[0] : id;
    Formula& formula = formulas_[id];
    if (has_kind(graph_.nodes[id].op, OpKind::leaf) || std::exchange(formula.is_claimed, true)) {
      return;
    }
    const auto op =
        static_cast<std::uint32_t>(is_long_sum(id) ? op_count : static_cast<std::size_t>(graph_.nodes[id].op));
    if (const Key key{~formula.height, op, formula.shape, owner}; latest_ == nullptr || key != latest_key_) {
      latest_key_ = key;
      latest_ = &waiting_[key];
    }
    latest_->push_back(id);
  }

  // A sum that few entries of the output share is taken apart. So the rates of a reaction network form loops, although
  // each species has a sum of its own.
  void claim_output(const NodeIds& entries) {
    std::map<std::uint32_t, std::size_t> copies;
    for (const NodeId id : entries) {
      ++copies[formulas_[id].shape];
    }
    List<Addend>& terms = outputs_.push_back({});
    const std::uint32_t owner = ++owners_;
    for (std::uint32_t i = 0; i < entries.size(); ++i) {
      const NodeId sum = entries[i];
      const bool is_rare = copies[formulas_[sum].shape] < fewest_members_ && !is_long_sum(sum);
      const auto opens = [&](NodeId id) { return id == sum ? is_rare && is_free_sum(id) : is_inner_sum(id); };
      for_each_term(graph_, sum, opens, [&](NodeId id, bool is_negative) { terms.push_back({id, i, is_negative}); });
    }
    for (const bool is_whole : {true, false}) {
      for (const Addend& term : terms) {
        if ((term.node == entries[term.position]) == is_whole) {
          claim(term.node, is_whole ? owner : no_owner);
        }
      }
    }
  }

  void claim_operands(NodeIds members) {
    const Op op = graph_.nodes[members[0]].op;
    const bool is_loop = members.size() >= fewest_members_ && op != Op::call;
    const Group::Kind kind = is_loop ? Group::loop : Group::single_nodes;
    const bool are_long_sums = is_long_sum(members[0]);
    Group& group = groups_.push_back({are_long_sums ? Group::long_sums : kind, std::move(members)});
    singles_ += group.kind == Group::single_nodes ? group.members.size() : 0;
    if (are_long_sums) {
      claim_terms(group);
    } else if (op == Op::call) {
      std::for_each(group.members.begin(), group.members.end(), [&](NodeId id) { claim_arguments(id); });
    }
    for (std::size_t k = 0; k < operand_count(op) && !are_long_sums; ++k) {
      // The operands of short loops are pooled, or a tree of sums would fall into ever more of them.
      const std::uint32_t owner = group.members.size() >= shortest_plain_loop ? ++owners_ : no_owner;
      for (const NodeId id : group.members) {
        claim(operand(id, k), owner);
      }
    }
  }

  // The terms of each sign form groups of their own. Of the forces between all pairs, each half then lines up with the
  // distances, which the two halves share.
  void claim_terms(Group& group) {
    owners_ += 2;
    for (std::uint32_t i = 0; i < group.members.size(); ++i) {
      const auto opens = [&](NodeId id) { return id == group.members[i] || is_inner_sum(id); };
      for_each_term(graph_, group.members[i], opens, [&](NodeId id, bool is_negative) {
        group.terms.push_back({id, i, is_negative});
        claim(id, owners_ - (is_negative ? 1 : 0));
      });
    }
  }

  void claim_arguments(NodeId call) {
    for (const NodeIds& argument : graph_.call_of(call).arguments) {
      const std::uint32_t owner = graph_.call_of(call).rule->is_product() ? ++owners_ : no_owner;
      std::for_each(argument.begin(), argument.end(), [&](NodeId id) { claim(id, owner); });
    }
  }

  const Graph& graph_;
  std::size_t fewest_members_;
  Indices uses_;
  List<bool> is_exact_;
  List<Formula> formulas_;
  std::map<Key, NodeIds> waiting_;
  Key latest_key_{};
  NodeIds* latest_ = nullptr;  // the entry of `waiting_` with that key
  std::uint32_t owners_ = no_owner;
  std::size_t singles_ = 0;
  List<Group> groups_;
  List<List<Addend>> outputs_;
};

}  // namespace costate::detail
