// Maps a graph of arrays over several members, so that one evaluation serves them all. Entry i of member k lies at
// i * members + k, which puts the members into the lanes of every loop. What the members share is computed only once,
// and a shared matrix times each member's vector becomes one product of two matrices.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "costate/detail/arrays/operations.hpp"
#include "costate/detail/derive/hoist.hpp"

namespace costate::detail {

class MemberMap {
 public:
  // Each member has its own entries in the slots `own`. The only calls that read them are gathers, scatters, and
  // products of a shared matrix and a vector.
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
  // A shared array is spread over the members by a product with a column of ones. Its transpose is then a product too.
  [[nodiscard]] Real of_each(NodeId id, std::size_t length) const {
    const bool suits = is_own_[id] || Recorder::is_constant(replay_[id]);
    return suits ? replay_[id] : multiply({members_, 1, length, false, false}, 1, replay_[id]);
  }

  [[nodiscard]] Real for_members(NodeId id, const Real& copy) const {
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
    const List<Reals> arguments = replay_.arguments(id);
    if (const auto* const product = rule_of<ProductRule>(graph_, id)) {
      const ProductShape& shape = product->shape();
      return multiply({members_, shape.depth, shape.rows, false, !shape.left_by_rows}, arguments[1][0],
                      arguments[0][0]);
    }
    const IndexRule& rule = *rule_of<IndexRule>(graph_, id);
    Indices index;
    for (const std::uint32_t position : rule.map().index) {
      append(index, consecutive(position * members_, members_));
    }
    return IndexRule::record(std::make_shared<IndexMap>(std::move(index), rule.map().extent * members_),
                             rule.is_scatter(), arguments[0][0]);
  }

  const ArrayGraph& arrays_;
  const Graph& graph_;
  std::size_t members_;
  Indices lengths_;
  List<bool> is_own_;
  Replay replay_;
};

inline ArrayGraph map_over_members(const ArrayGraph& arrays, std::size_t members, SlotSet own) {
  return members == 1 ? arrays : MemberMap(arrays, members, own).run();
}

}  // namespace costate::detail
