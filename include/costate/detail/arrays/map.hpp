// Maps a graph of arrays over several members, so that one evaluation serves them all. Entry i of member k lies at
// i * members + k, which puts the members into the lanes of every loop. What the members share is computed only once,
// and a shared matrix times each member's vector becomes one product of two matrices.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "costate/detail/arrays/operations.hpp"
#include "costate/detail/derive/hoist.hpp"

namespace costate::detail {

class MemberMap {
 public:
  // Each member has its own entries in the slots `own`.
  MemberMap(const ArrayGraph& arrays, std::size_t members, SlotSet own)
      : arrays_(arrays),
        graph_(arrays.graph),
        members_(members),
        lengths_(lengths_of(arrays)),
        is_own_(reads_any(graph_, own)),
        replay_(graph_) {}

  ArrayGraph run() && {
    replay_.run([&](NodeId id, const Real& copy) { return is_own_[id] ? for_members(id, copy) : copy; });
    Indices lengths;
    for (std::size_t k = 0; k < graph_.outputs.size(); ++k) {
      const NodeIds& output = graph_.outputs[k];
      replay_.output(output.empty() ? Reals() : Reals{of_each(output[0], arrays_.lengths[k])});
      lengths.push_back(static_cast<std::uint32_t>(arrays_.lengths[k] * members_));
    }
    return {simplify(replay_.graph()), std::move(lengths)};
  }

 private:
  // Returns a gather or a scatter that moves the entries of all members alike.
  [[nodiscard]] Real move_each(const Real& array, const Indices& positions, std::size_t extent, bool scatters) const {
    Indices index;
    for (const std::uint32_t position : positions) {
      append(index, consecutive(position * members_, members_));
    }
    return IndexRule::record(std::make_shared<IndexMap>(std::move(index), extent * members_), scatters, array);
  }

  // Returns the node with an entry for each member, whether it is shared or not.
  Real of_each(NodeId id, std::size_t length) {
    if (is_own_[id] || Recorder::is_constant(replay_[id])) {
      return replay_[id];
    }
    const auto [known, is_new] = spread_.try_emplace(id);
    return is_new ? known->second = spread(id, length) : known->second;
  }

  // Numbers that repeat in long runs are read where they lie. Any other array is spread by a product with a column of
  // ones, whose transpose is then a product too.
  [[nodiscard]] Real spread(NodeId id, std::size_t length) const {
    const IndexMap* const map = gather_map(graph_, id);
    if (map != nullptr && map->step == 0 && (map->is_regular() || map->breaks == 0)) {
      Indices index;
      for (const std::uint32_t position : map->index) {
        index.resize(index.size() + members_, position);
      }
      return gather(replay_.arguments(id)[0][0], map->extent, std::move(index));
    }
    return length == 1 ? gather(replay_[id], 1, Indices(members_, 0))
                       : multiply({members_, 1, length, false, false}, 1, replay_[id]);
  }

  Real for_members(NodeId id, const Real& copy) {
    const Op op = graph_.nodes[id].op;
    if (op == Op::input || op == Op::call) {
      return copy;
    }
    if (op != Op::result) {
      const auto operand = [&](std::size_t k) {
        return k < operand_count(op) ? of_each(graph_.nodes[id].in[k], lengths_[id]) : Real();
      };
      const std::array operands{operand(0), operand(1), operand(2)};
      return Recorder::record(op, operands[0], operands[1], operands[2]);
    }
    if (const auto* const rule = rule_of<IndexRule>(graph_, id)) {
      return move_each(replay_.arguments(id)[0][0], rule->map().index, rule->map().extent, rule->is_scatter());
    }
    if (const auto* const rule = rule_of<BilinearRule>(graph_, id)) {
      return product(*rule, argument_of(graph_, id, 0), argument_of(graph_, id, 1));
    }
    const NodeId call = graph_.nodes[id].in[0];
    const auto [known, is_new] = results_.try_emplace(call);
    if (is_new) {
      known->second = call_each(graph_.call_of(id));
    }
    return known->second[id - call - 1];
  }

  Real product(const BilinearRule& rule, NodeId left, NodeId right) {
    const auto* const matrices = dynamic_cast<const ProductRule*>(&rule);
    if (matrices != nullptr && !is_own_[right]) {
      return own_times_shared(matrices->shape(), replay_[left], replay_[right]);
    }
    if (matrices != nullptr && !is_own_[left]) {
      // A B is the transpose of B' A'.
      const auto [rows, depth, columns, left_by_rows, right_by_rows] = matrices->shape();
      const ProductShape reversed{columns, depth, rows, !right_by_rows, !left_by_rows};
      return transposed(own_times_shared(reversed, replay_[right], replay_[left]), columns, rows);
    }
    const std::shared_ptr<const Rule> whole = is_own_[right] ? nullptr : rule.for_members(members_);
    return whole ? call(whole, {replay_[left]}, {replay_[right]})[0] : term_by_term(rule, left, right);
  }

  // The members become further rows of the left factor.
  [[nodiscard]] Real own_times_shared(const ProductShape& shape, const Real& left, const Real& right) const {
    return multiply({shape.rows * members_, shape.depth, shape.columns, false, shape.right_by_rows},
                    shape.left_by_rows ? transposed(left, shape.depth, shape.rows) : left, right);
  }

  // The matrix of each member is stored by columns, before and after.
  [[nodiscard]] Real transposed(const Real& matrix, std::size_t rows, std::size_t columns) const {
    if (rows == 1 || columns == 1) {
      return matrix;
    }
    Indices positions(rows * columns);
    for (std::size_t k = 0; k < positions.size(); ++k) {
      positions[k] = static_cast<std::uint32_t>(k % columns * rows + k / columns);
    }
    return move_each(matrix, positions, positions.size(), false);
  }

  Real term_by_term(const BilinearRule& rule, NodeId left, NodeId right) {
    // Each term takes a few dozen bytes for each member.
    constexpr std::size_t most_terms = std::size_t{1} << 26;
    const auto [left_length, right_length, length] = rule.lengths();
    std::array<Indices, 3> places;
    for (std::uint32_t result = 0; result < length; ++result) {
      rule.for_each_term(result, [&](std::size_t i, std::size_t j) {
        places[0].push_back(static_cast<std::uint32_t>(i));
        places[1].push_back(static_cast<std::uint32_t>(j));
        places[2].push_back(result);
      });
      if (places[2].size() * members_ > most_terms) {
        fail(ErrorKind::limit, "a ", rule.name(), " whose weights differ among the samples has more than ",
             most_terms / members_, " terms; make it smaller, or let the samples share its weights");
      }
    }
    const Real first = move_each(of_each(left, left_length), places[0], left_length, false);
    const Real second = move_each(of_each(right, right_length), places[1], right_length, false);
    return move_each(first * second, places[2], length, true);
  }

  // Any other rule acts on single numbers, and is called for one member after another.
  Reals call_each(const Call& call) {
    Reals results(call.rule->result_size());
    for (std::uint32_t member = 0; member < members_; ++member) {
      List<Reals> arguments;
      for (const NodeIds& argument : call.arguments) {
        Reals& values = arguments.push_back({});
        for (const NodeId id : argument) {
          values.push_back(is_own_[id] ? gather(replay_[id], members_, {member}) : replay_[id]);
        }
      }
      const Reals own = Recorder::call(call.rule, arguments);
      for (std::size_t k = 0; k < results.size(); ++k) {
        results[k] += scatter_add(own[k], {member}, members_);
      }
    }
    return results;
  }

  const ArrayGraph& arrays_;
  const Graph& graph_;
  std::size_t members_;
  Indices lengths_;
  List<bool> is_own_;
  Replay replay_;
  std::map<NodeId, Real> spread_;    // of the shared nodes
  std::map<NodeId, Reals> results_;  // of the calls that call_each() has made
};

inline ArrayGraph map_over_members(const ArrayGraph& arrays, std::size_t members, SlotSet own) {
  return members == 1 ? arrays : MemberMap(arrays, members, own).run();
}

}  // namespace costate::detail
