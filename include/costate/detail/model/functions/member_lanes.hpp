// Says how a model is run for a group of members of a batch. Its graphs remain those of one member, and its kernels
// compute them all, with entry i of member k at i * count + k in each vector. The code that only groups need is in
// batch/lane_graphs.hpp, so that other programs do not compile it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "costate/detail/arrays/operations.hpp"
#include "costate/detail/compile/program.hpp"
#include "costate/detail/derive/switches.hpp"

namespace costate::detail {

enum class Form {
  point,              // a callable that is read at one point at a time
  explicit_dynamics,  // the outputs are the rate and the running cost
  implicit_dynamics,  // the first output is a function of the rate too, and should be zero
};

// By default there is one member, and the functions are null.
struct MemberLanes : Lanes {
  // Readies a trace for a Path, or throws if the members cannot share it.
  FrozenGraph (*prepare)(const Graph& recorded, Form form, bool all_kinks, const Lanes& lanes) = nullptr;
  // Maps a graph over the members, or returns nothing if a kernel in lanes can run it as it stands.
  std::optional<ArrayGraph> (*map)(const Graph& graph, const Lanes& lanes) = nullptr;
  // Each observation cost gives so many numbers for each member, which are added up separately.
  std::size_t sums = 1;

  [[nodiscard]] bool is_group() const { return count > 1; }

  // A switch that reads one of these slots is not shared by the members, even if they share p, with which it may move.
  [[nodiscard]] SlotSet own_switch_slots() const {
    return is_group() ? set_of(Slot::state, Slot::parameters, Slot::constants) : 0;
  }
};

// Has a graph of one member read the first member in the vectors of a group.
inline Graph of_first_member(Graph graph, const Lanes& lanes) {
  for (Node& node : graph.nodes) {
    if (node.op == Op::input) {
      node = Node::input(node.slot(), node.index() * lanes.count_in(node.slot()));
    }
  }
  return graph;
}

// Returns the places of these entries of a member in the vector of a group.
inline Indices in_each_lane(const Indices& entries, std::size_t lanes) {
  Indices places(entries.size() * lanes);
  for (std::size_t k = 0; k < places.size(); ++k) {
    places[k] = static_cast<std::uint32_t>(entries[k / lanes] * lanes + k % lanes);
  }
  return places;
}

// This undoes in_each_lane().
inline Indices of_one_lane(const Indices& places, std::size_t lanes) {
  Indices entries(places.size() / lanes);
  for (std::size_t i = 0; i < entries.size(); ++i) {
    entries[i] = static_cast<std::uint32_t>(places[i * lanes] / lanes);
  }
  return entries;
}

}  // namespace costate::detail
