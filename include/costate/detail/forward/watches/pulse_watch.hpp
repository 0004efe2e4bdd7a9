// Shortens a step that may have passed over a smooth pulse; derive/pulses.hpp has the rule.
//
// Most models are far from breaking it, and should not pay for bounds at every step. So the rule is proved at once for
// every step that stays in a box of times and states and does not move too far. Only a step outside that box is bounded
// by itself. The box saves work but decides nothing, so a checkpoint need not keep it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/compile/program.hpp"
#include "costate/detail/derive/pulses.hpp"
#include "costate/detail/forward/watches/stretch.hpp"
#include "costate/detail/integrate/flip_locator.hpp"

namespace costate::detail {

template <Precision Scalar>
class PulseWatch final : private Motion {
 public:
  explicit PulseWatch(const Lanes& lanes = {}) : lanes_(lanes) {}

  // To be called whenever the model, its mode or p has changed. `fixed` has all inputs but the time and the state.
  void enter(Pulses& pulses, const Inputs<Scalar>& fixed) {
    fixed_ = fixed;
    pulses_ = pulses.empty() ? nullptr : &pulses;
    has_box_ = false;
    cut_from_ = not_a_number;
    variables_.clear();
    for (const Node& node : pulses.graph().nodes) {
      if (node.op == Op::input && (node.slot() == Slot::state || node.slot() == Slot::time)) {
        places_.resize(std::max(places_.size(), key(node.slot(), node.index()) + 1));
        places_[key(node.slot(), node.index())] = static_cast<std::uint32_t>(variables_.size());
        variables_.push_back({.slot = node.slot(), .index = node.index()});
      }
    }
  }

  [[nodiscard]] bool is_active() const { return pulses_ != nullptr; }

  // If the last piece of `solution` is too long a step, drops it, moves `stop` to where it may end, and returns true.
  bool shorten(DenseOutput<Scalar>& solution, double& stop) {
    if (!is_active()) {
      return false;
    }
    const Span step{solution.pieces().back().begin, solution.pieces().back().end};
    if (std::exchange(cut_from_, not_a_number) == step.start) {
      solution.mark_pulse();
    }
    if (is_in_box(solution, step) || grow_box()) {
      return false;
    }
    const double shortest = ticks_in_step * time_resolution(solution.span(), step.start);
    double share = 1;
    while (share * step.length() > 2 * shortest && is_too_long(solution, step, share)) {
      share /= 2;
    }
    if (share == 1) {
      return false;
    }
    double gap = share;
    for (int round = 0; round < bisections; ++round) {
      gap /= 2;
      share += is_too_long(solution, step, share + gap) ? 0 : gap;
    }
    stop = step.node(std::min(share, longest_share), 1);
    cut_from_ = step.start;
    solution.drop_last();
    return true;
  }

 private:
  // The integrator needs this many neighbouring times for a step.
  static constexpr double ticks_in_step = 4;
  // A few rounds of bisection bring the step near the pulse, and are cheaper than the further steps that they save.
  static constexpr int bisections = 4;
  // The new step has another polynomial, so it must be clearly shorter or it might be dropped again and again.
  static constexpr double longest_share = 0.9;
  // A box that grows makes room for this many more steps, and for steps that move this much further.
  static constexpr double steps_of_room = 4;
  static constexpr double room_for_slopes = 1.5;
  // Many formulas change their nature at zero, which most states never reach. So the room ends at the state over this.
  static constexpr double nearest_to_zero = 4;

  struct Variable {
    Slot slot = Slot::time;
    std::size_t index = 0;
    Range range{};  // in the latest step, over all lanes
    Range slope{};
    Range box{};
    Range slopes_in_box{};
  };

  static std::size_t key(Slot slot, std::size_t index) { return slot == Slot::time ? 0 : index + 1; }

  bool is_too_long(const DenseOutput<Scalar>& solution, const Span& step, double share) {
    bool too_long = false;
    for (std::size_t lane = 0; lane < lanes_.count && !too_long; ++lane) {
      too_long = pulses_->may_hide_in(Stretch(fixed_, solution, {step.start, step.node(share, 1)}, {lane, lanes_}));
    }
    return too_long;
  }

  bool is_in_box(const DenseOutput<Scalar>& solution, const Span& step) {
    bool inside = has_box_;
    for (Variable& variable : variables_) {
      const auto [range, slope] = variable.slot == Slot::time
                                      ? Sweep{Range::between(step.start, step.end), step.end - step.start}
                                      : sweep_of_lanes(solution, variable.index, lanes_.count);
      variable.range = range;
      variable.slope = slope;
      inside = inside && variable.box.contains(range) && variable.slopes_in_box.contains(slope);
    }
    return inside;
  }

  // Takes in the latest step with room for a few more, and returns whether the rule holds there. If not, the next box
  // starts afresh.
  bool grow_box() {
    for (Variable& variable : variables_) {
      if (!has_box_ || !variable.box.contains(variable.range)) {
        const Range both = has_box_ ? hull(variable.box, variable.range) : variable.range;
        const double margin = std::max(steps_of_room * variable.slope.largest_magnitude(), both.width() / 2);
        const auto [low, high] = variable.range;
        const Range room(std::max(low - margin, low >= 0 ? low / nearest_to_zero : -infinity),
                         std::min(high + margin, high <= 0 ? high / nearest_to_zero : infinity));
        variable.box = hull(both, room);
      }
      variable.slopes_in_box = hull(has_box_ ? variable.slopes_in_box : 0, room_for_slopes * variable.slope);
    }
    has_box_ = !pulses_->may_hide_in_any(*this);
    return has_box_;
  }

  // Over the box.
  [[nodiscard]] Enclosure of(Slot slot, std::size_t index, Sampling /*sampling*/) const override {
    if (slot == Slot::state || slot == Slot::time) {
      const Variable& variable = variables_[places_[key(slot, index)]];
      return Enclosure::anywhere(variable.box, variable.slopes_in_box);
    }
    return fixed_in_lanes(fixed_, slot, index, lanes_);
  }

  Inputs<Scalar> fixed_;
  Lanes lanes_;
  Pulses* pulses_ = nullptr;
  List<Variable> variables_;
  Indices places_;  // in variables_, of t and then of each state
  bool has_box_ = false;
  double cut_from_ = not_a_number;  // the start of the step that has just been dropped
};

}  // namespace costate::detail
