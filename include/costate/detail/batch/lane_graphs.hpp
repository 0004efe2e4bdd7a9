// Turns the graphs of one member into those of a group; see model/functions/member_lanes.hpp. All members run the same
// instructions and are always in one mode, so a switch may flip only if it reads nothing but the time. For the
// other switches of the dynamics see forward/watches/side_watch.hpp.
//
// A graph without calls runs as a kernel in lanes. One that calls a function of time, or whose members share p, is
// mapped over the members as a graph of arrays. A matrix in p then multiplies the vectors of all members at once.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <optional>
#include <utility>

#include "costate/detail/arrays/map.hpp"
#include "costate/detail/arrays/roll.hpp"
#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/unrolled_products.hpp"
#include "costate/detail/model/functions/member_lanes.hpp"

namespace costate::detail {

// This is thrown for a callable that the members of a group cannot share.
struct NotForLanes : std::exception {};

// Writes out the products that a map over the members cannot keep whole.
inline Graph unroll_own_products(const Graph& graph, const Lanes& lanes) {
  const List<bool> is_own = reads_any(graph, ~lanes.shared);
  const auto unrolls = [&](const Call& call) {
    const auto* const product = dynamic_cast<const ProductRule*>(call.rule.get());
    return product != nullptr && (lanes.count_in(Slot::parameters) > 1 || product->shape().columns > 1 ||
                                  std::ranges::any_of(call.arguments[0], [&](NodeId id) { return is_own[id]; }));
  };
  List<bool> is_unrolled;
  for (const Call& call : graph.calls) {
    is_unrolled.push_back(unrolls(call));
  }
  if (lanes.count_in(Slot::parameters) > 1 && size_when_unrolled(graph, is_unrolled) > largest_lane_graph) {
    throw NotForLanes();
  }
  return unroll_products(graph, is_unrolled);
}

// A switch that cannot flip within a solve stays in the graph, where each lane takes its own side. If one can, all are
// frozen, and the lanes share their regions.
inline FrozenGraph prepare_for_lanes(const Graph& recorded, Form form, bool all_kinks, const Lanes& lanes) {
  const bool is_dynamics = form != Form::point;
  Graph graph = share_reciprocals(unroll_own_products(simplify(recorded), lanes));
  if (is_dynamics) {
    graph = expose_kinks(std::move(graph), all_kinks);
  }
  const List<SlotSet> slots = dependence(graph);
  const List<bool> varies = reads_any(graph, ~set_of(Slot::time));
  bool must_freeze = !graph.outputs.back().empty();  // These are the conditions of the branches.
  bool can_freeze = true;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Op op = graph.nodes[id].op;
    SlotSet read = 0;
    graph.for_each_operand(id, [&](NodeId operand) { read |= slots[operand]; });
    const bool is_call = op == Op::call && !graph.call_of(id).rule->is_product();
    // An equality may hide a derivative, which only a solve of one member looks for.
    if (op == Op::equal && (read & set_of(Slot::state, Slot::parameters)) != 0) {
      throw NotForLanes();
    }
    if (is_call || graph.is_switch(id)) {
      const bool moves = (read & set_of(Slot::state, Slot::time)) != 0;
      const bool has_sides = has_kind(op, OpKind::comparison) && op != Op::equal;
      must_freeze = must_freeze || is_call || (is_dynamics && moves);
      can_freeze = can_freeze && (!varies[id] || (is_dynamics && !is_call && (has_sides || !moves)));
    }
  }
  if (!must_freeze) {
    const Graph nothing{{}, {}, List<NodeIds>(2)};
    graph.outputs.resize(is_dynamics ? 2 : 1);
    return {{}, std::move(graph), nothing, nothing, nothing};
  }
  if (!can_freeze) {
    throw NotForLanes();
  }
  return freeze(std::move(graph), is_dynamics ? 2 : 1);
}

inline std::optional<ArrayGraph> map_over_lanes(const Graph& graph, const Lanes& lanes) {
  if (graph.calls.empty() && lanes.count_in(Slot::parameters) > 1) {
    return std::nullopt;
  }
  const ArrayGraph arrays = Roller(graph, Grouping(graph)).run();
  const List<bool> is_own = reads_any(arrays.graph, ~lanes.shared);
  for (NodeId id = 0; id < arrays.graph.size(); ++id) {
    // The search for loops may have found a matrix that differs among the members.
    if (rule_of<ProductRule>(arrays.graph, id) != nullptr && is_own[argument_of(arrays.graph, id)]) {
      throw NotForLanes();
    }
  }
  return map_over_members(arrays, lanes.count, ~lanes.shared);
}

inline MemberLanes member_lanes(std::size_t count, bool share_parameters) {
  constexpr SlotSet shared = set_of(Slot::time, Slot::regions, Slot::box_noise, Slot::stage_times, Slot::step_length,
                                    Slot::second_seed, Slot::least_parameter);
  return {{count, shared | (share_parameters ? set_of(Slot::parameters) : 0)}, prepare_for_lanes, map_over_lanes};
}

}  // namespace costate::detail
