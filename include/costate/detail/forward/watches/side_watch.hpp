// Keeps the members of a group on one side of each switch that they do not share, such as a clamp of the state.
//
// The whole group is in the mode of its first member. A member strays if it begins an arc in another mode, or if bounds
// cannot show that it stays there during a step. It is then solved alone, where its flips are found and differentiated.
// Cutting the steps of the group at the flips of every member would cost as much.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "costate/detail/base/list.hpp"
#include "costate/detail/forward/watches/stretch.hpp"
#include "costate/detail/integrate/troubled_lanes.hpp"
#include "costate/detail/model/dynamics.hpp"

namespace costate::detail {

template <Precision Scalar>
class SideWatch final : private Motion {
 public:
  explicit SideWatch(const MemberLanes& lanes) : lanes_(lanes), own_slots_(lanes.own_switch_slots()) {}

  // To be called at the start of each pass.
  void start() { strays_.clear(); }

  // To be called at the start of each arc of a group, at (t, x).
  [[gnu::noinline]] void enter(const Dynamics<Scalar>& dynamics, double t, const Scalar* x) {
    dynamics_ = dynamics;
    const List<Switch>& switches = dynamics.path().switches();
    own_.clear();
    moving_.clear();
    for (std::uint32_t k = 0; k < switches.size(); ++k) {
      if (switches[k].depends_on(own_slots_)) {
        own_.push_back(k);
        if (switches[k].depends_on(set_of(Slot::state, Slot::time))) {
          moving_.push_back(k);
        }
      }
    }
    if (!own_.empty()) {
      bounds().list_ancestors(moving_, nodes_);
      compare_modes(dynamics.at(t, x));
    }
  }

  // Whether the steps of this arc need check_step().
  [[nodiscard]] bool is_active() const { return !moving_.empty(); }

  // Checks the last piece of `solution`. One bound over all members serves for most steps.
  [[gnu::noinline]] void check_step(const DenseOutput<Scalar>& solution) {
    solution_ = &solution;
    step_ = {solution.pieces().back().begin, solution.pieces().back().end};
    fixed_ = dynamics_.at(step_.start, nullptr);
    if (keeps_sides(*this, Sampling::ends)) {
      return;
    }
    for (std::size_t lane = 0; lane < lanes_.count; ++lane) {
      if (!has_strayed(lane) && !keeps_sides(lane, step_, most_halvings)) {
        add_stray(lane);
      }
    }
  }

  // To be called at the end of the pass. Until then the strays are only collected, so that they all leave at once.
  void give_up_strays() const {
    if (!strays_.empty()) {
      throw TroubledLanes(strays_);
    }
  }

 private:
  // A member whose bounds are still too wide on so small a part of a step is close to the switch.
  static constexpr int most_halvings = 3;

  [[nodiscard]] GraphBounds& bounds() const { return dynamics_.path().switch_bounds(); }
  [[nodiscard]] bool has_strayed(std::size_t lane) const { return std::ranges::count(strays_, lane) > 0; }

  // Once most members have strayed, the rest of the pass is not worth its cost.
  void add_stray(std::size_t lane) {
    strays_.push_back(lane);
    if (2 * strays_.size() > lanes_.count) {
      give_up_strays();
    }
  }

  // The kernel of the switches reads the first member, and rounds as it does for a member alone.
  void compare_modes(const Inputs<Scalar>& first) {
    const std::size_t count = dynamics_.path().switches().size();
    results_.resize(2 * count);
    List<std::size_t> alike;
    List<std::size_t> others;
    for (std::size_t lane = 0; lane < lanes_.count; ++lane) {
      Inputs<Scalar> inputs = first;
      inputs.state += lane;
      inputs.constants += lane;
      inputs.parameters += lane % lanes_.count_in(Slot::parameters);
      dynamics_.path().kernel(Derived::switches)(inputs, {results_.data() + count, results_.data()});
      const auto agrees = [&](std::uint32_t k) { return results_[k] == first.regions[k]; };
      if (!has_strayed(lane)) {
        (std::ranges::all_of(own_, agrees) ? alike : others).push_back(lane);
      }
    }
    // The smaller party leaves, even if it has the first member.
    if (others.size() > alike.size()) {
      append(strays_, alike.empty() ? others : alike);
      give_up_strays();
    }
    for (const std::size_t lane : others) {
      add_stray(lane);
    }
  }

  // NOLINTNEXTLINE(misc-no-recursion): the depth is most_halvings
  bool keeps_sides(std::size_t lane, const Span& part, int halvings) {
    const Sampling sampling = halvings == most_halvings ? Sampling::ends : Sampling::inside;
    if (keeps_sides(Stretch(fixed_, *solution_, part, {lane, lanes_}), sampling)) {
      return true;
    }
    const double middle = part.node(1, 2);
    return halvings > 0 && keeps_sides(lane, {part.start, middle}, halvings - 1) &&
           keeps_sides(lane, {middle, part.end}, halvings - 1);
  }

  // Bounds cover only the domain of a function, but an argument that becomes NaN may flip its switch too.
  static bool may_leave_domain(const GraphBounds& found, NodeId id) {
    const auto& [op, in] = found.graph().nodes[id];
    if (op != Op::sqrt && !has_kind(op, OpKind::library)) {
      return false;
    }
    const Range& a = found[in[0]].value;
    const Range& b = found[in[operand_count(op) - 1]].value;
    return std::isnan(apply(op, a.low, b.low, 0.0)) || std::isnan(apply(op, a.high, b.high, 0.0));
  }

  // A kink may be touched, since both of its sides give the same value there.
  bool keeps_sides(const Motion& motion, Sampling sampling) {
    GraphBounds& found = bounds();
    found.enclose(nodes_, motion, sampling);
    if (std::ranges::any_of(nodes_, [&](NodeId id) { return may_leave_domain(found, id); })) {
      return false;
    }
    return std::ranges::all_of(moving_, [&](std::uint32_t k) {
      const Range& argument = found[found.graph().outputs[0][k]].value;
      const double distance = fixed_.regions[k] == 0 ? argument.low : -argument.high;
      return distance > 0 || (distance == 0 && dynamics_.path().switches()[k].kind == SwitchKind::kink);
    });
  }

  // Over the latest step and all members.
  [[nodiscard]] Enclosure of(Slot slot, std::size_t index, Sampling /*sampling*/) const override {
    if (slot == Slot::state) {
      const Sweep sweep = sweep_of_lanes(*solution_, index, lanes_.count);
      return Enclosure::anywhere(sweep.range, sweep.slope);
    }
    return slot == Slot::time ? Enclosure::line(step_.start, step_.end) : fixed_in_lanes(fixed_, slot, index, lanes_);
  }

  Lanes lanes_;
  SlotSet own_slots_;
  Dynamics<Scalar> dynamics_;
  Inputs<Scalar> fixed_;
  const DenseOutput<Scalar>* solution_ = nullptr;
  Span step_;
  Indices own_;     // the switches that the members do not share
  Indices moving_;  // those of them that may flip within an arc
  NodeIds nodes_;   // all that their arguments are computed from
  List<std::size_t> strays_;
  Buffer<Scalar> results_;  // the regions of one member, and then the arguments
};

}  // namespace costate::detail
