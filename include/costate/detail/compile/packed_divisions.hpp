// A processor takes as long over one quotient or square root as over four in a vector, and they can outweigh the rest
// of a model. Two of them are independent if the longest chain of such operations that leads to each has the same
// length, so those are taken four at a time. The results keep their bits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "costate/detail/graph/graph.hpp"

namespace costate::detail {

inline constexpr std::size_t quartet_size = 4;

// The members of each quartet, in an order in which they can be computed. A member may repeat.
inline NodeIds find_quartets(const Graph& graph) {
  const std::vector<bool> live = feeds_output(graph);
  Indices chain(graph.size(), 0);
  std::vector<NodeIds> independent;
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
    // With fewer, the wait for gathering them is the greater cost.
    if (ids.size() >= 2 * quartet_size) {
      append(members, ids);
      members.resize((members.size() + quartet_size - 1) / quartet_size * quartet_size, ids.back());
    }
  }
  return members;
}

}  // namespace costate::detail
