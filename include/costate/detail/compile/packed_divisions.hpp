// Finds quotients and square roots that can be taken four at a time. A processor has one slow unit for them, which
// takes as long over one as over four in a vector, and they can outweigh the rest of a model. Two of them are
// independent if the longest chain of such operations that leads to each has the same length. The results keep their
// bits.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/detail/base/list.hpp"
#include "costate/detail/compile/program.hpp"

namespace costate::detail {

// With fewer independent divisions than this, the wait for gathering their operands costs more than the pack saves.
inline constexpr std::size_t fewest_packed_divisions = 2 * divisions_per_pack;

// Returns the members of each pack, in an order in which they can be computed. A member repeats to fill up a pack.
inline NodeIds pack_divisions(const Graph& graph) {
  const List<bool> live = feeds_output(graph);
  Indices chain(graph.size(), 0);
  List<NodeIds> independent;
  for (NodeId id = 0; id < graph.size(); ++id) {
    graph.for_each_operand(id, [&](NodeId operand) { chain[id] = std::max(chain[id], chain[operand]); });
    if (const Op op = graph.nodes[id].op; live[id] && (op == Op::divide || op == Op::sqrt)) {
      const std::size_t kind = 2 * chain[id]++ + (op == Op::sqrt ? 0 : 1);
      independent.resize(std::max(independent.size(), kind + 1));
      independent[kind].push_back(id);
    }
  }
  NodeIds members;
  for (const NodeIds& ids : independent) {
    if (ids.size() >= fewest_packed_divisions) {
      append(members, ids);
      members.resize((members.size() + divisions_per_pack - 1) / divisions_per_pack * divisions_per_pack, ids.back());
    }
  }
  return members;
}

}  // namespace costate::detail
