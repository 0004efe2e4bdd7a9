// The guards of events, watched for a crossing of zero.
//
// A guard that is at zero, at the start or after it has fired, is on neither side. It takes the side that the flow
// enters, and has crossed back only once it is past zero by more than its rounding. The jump of another event makes
// a guard cross if it carries it from one side to zero or beyond, or sets it in motion from rest at zero.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "costate/detail/forward/events/soft_landing.hpp"
#include "costate/detail/forward/parts.hpp"
#include "costate/detail/forward/watches/stretch.hpp"
#include "costate/detail/integrate/flip_locator.hpp"

namespace costate::detail {

template <Precision Scalar>
class GuardWatch final : private Watch {
 public:
  explicit GuardWatch(Parts<Scalar>& parts)
      : parts_(parts), model_(parts.model), x_(padded(model_.states())), slope_(x_.size()) {
    for (std::size_t event = 0; event < parts.events.size(); ++event) {
      if (parts.events[event].guard != nullptr) {
        guards_.push_back({.event = event});
      }
    }
  }

  [[nodiscard]] std::size_t size() const { return guards_.size(); }

  void start(double t, const Scalar* x) {
    for (Guard& guard : guards_) {
      guard = {.event = guard.event};
    }
    settle(t, x, false);
  }

  void save_or_restore(Snapshot& snapshot) { snapshot.pass_bytes(guards_.data(), guards_.size() * sizeof(Guard)); }

  // To be called for each step, the last piece of the solution, before find().
  void prepare(double from, double to) {
    const double so_far = from - parts_.span().start;
    const double length = std::abs(to - from);
    // In a tiny step the rate of an algebraic variable is only rounding.
    if (model_.is_implicit() && length < 1e-9 * std::abs(so_far)) {
      return;
    }
    for (Guard& guard : guards_) {
      if (guard.has_fired || guard.was_kicked) {
        foresee_side(guard, from, length < 1e-3 * std::abs(so_far) ? 1e-3 * so_far : to - from);
      }
    }
  }

  // The first crossing that fires from `from` to `to`, within that step.
  std::optional<Flip> find(double from, double to) {
    step_ = {from, to};
    has_changed(from);
    while (const std::optional<Flip> flip = first_flip(*this, parts_.span(), from, to)) {
      measure(flip->after, read(flip->after));
      for (const Guard& guard : guards_) {
        if (fires(guard, guard.value)) {
          end_step_at(flip->after);
          return flip;
        }
      }
      for (Guard& guard : guards_) {
        pass(guard);
      }
      from = flip->after;
    }
    for (Guard& guard : guards_) {
      if (guard.margin >= 0 && guard.side != 0) {
        model_.move_to(to, read(to));
        forget_zero_if_far(guard, evaluate(guard));
      }
    }
    return std::nullopt;
  }

  // After find(): whether that much of the step takes too much of a soft landing at once.
  bool is_too_long() {
    bool too_long = false;
    for (const Guard& guard : guards_) {
      if (is_closing(guard) && guard.approach.is_steep() && step_.length() > landing_lead(parts_.span(), step_.end)) {
        const double middle = (step_.start + step_.end) / 2;
        model_.move_to(middle, read(middle));
        too_long = too_long || guard.approach.flattens(guard.side * evaluate(guard));
      }
    }
    return too_long;
  }

  // After find(): whether the end of the step is near enough to a zero for collect() to find a soft landing.
  [[nodiscard]] bool may_land() const {
    return std::any_of(guards_.begin(), guards_.end(), [&](const Guard& guard) {
      return is_closing(guard) &&
             guard.approach.last < guard.approach.mean_speed() * landing_lead(parts_.span(), step_.end);
    });
  }

  // Calls `fire` for each guard that crosses at this point, or within the slack after it. With `in_black_box`, a
  // black box jumps here, and a guard that it throws past zero fires at a fixed time.
  template <std::invocable<const Firing<Scalar>&> Fire>
  void collect(double t, const Scalar* x, const Scalar* rate, bool in_black_box, Fire fire) {
    std::copy_n(parts_.flow.slope_at(t, x, rate), slope_.size(), slope_.begin());
    measure(t, x);
    const Span& span = parts_.span();
    const double step = std::copysign(slack<Scalar>(span, t), span.end - span.start);
    for (Guard& guard : guards_) {
      const double ahead = value_along_slope(guard, t, x, step);
      const bool crosses = fires(guard, guard.value) || fires(guard, ahead);
      if (crosses || lands_softly(guard, t, x)) {
        limit_chatter(guard, t, guard.side * (ahead - guard.value) > 0);
        const bool was_thrown = in_black_box && crosses && std::abs(guard.value) > 16 * std::abs(ahead - guard.value);
        Firing<Scalar> firing = was_thrown ? Firing<Scalar>{guard.event} : describe_crossing(guard, t, x, step);
        firing.lead = crosses ? 0 : landing_lead(span, t);
        // Made consistent, an algebraic variable moves by the error of the dense output.
        const double widening = model_.is_implicit() ? std::max(1.0, 1e14 * parts_.settings.rtol) : 1;
        guard.band = std::abs(guard.value) + std::fmax(widening * std::abs(ahead - guard.value), 0);
        guard.has_fired = !was_thrown && firing.guard_switch == Firing<Scalar>::none;
        guard.value = not_a_number;
        fire(firing);
      }
      const bool at_zero = guard.side == 0 || !(std::abs(guard.value - guard.level) > std::max(guard.margin, 0.0));
      guard.between_jumps = at_zero ? 0 : guard.value;
    }
  }

  // After collect(): calls `fire` for each event whose guard has since been carried across zero by a switch.
  template <std::invocable<std::size_t> Fire>
  void collect_switched(double t, const Scalar* x, Fire fire) {
    model_.move_to(t, x);
    for (Guard& guard : guards_) {
      if (!std::isnan(guard.value) && fires(guard, evaluate(guard))) {
        guard.value = not_a_number;
        guard.between_jumps = 0;
        fire(guard.event);
      } else if (guard.between_jumps != 0) {
        guard.between_jumps = evaluate(guard);
      }
    }
  }

  // After collect(), and after the jump of the event `cause`: calls `fire` for each other event whose guard that jump
  // has carried to zero or across it.
  template <std::invocable<std::size_t> Fire>
  void collect_carried(double t, const Scalar* x, std::size_t cause, Fire fire) {
    model_.move_to(t, x);
    for (Guard& guard : guards_) {
      const double before = guard.between_jumps;
      const double after = model_.evaluate_finite(function(guard));
      if (after == before) {
        continue;
      }
      const double margin = measure_margin(guard) + (guard.has_fired ? guard.band : 0);
      const bool was_near_zero = guard.margin >= 0 && std::abs(after - guard.value) <= guard.margin;
      guard.between_jumps = std::abs(after) <= margin || (before == 0 && was_near_zero) ? 0 : after;
      const bool crosses = before != 0 && std::copysign(1.0, before) * guard.between_jumps <= 0;
      if (crosses && guard.event != cause && fires_from(guard, before)) {
        guard.value = not_a_number;
        guard.has_fired = true;
        guard.band = 0;
        guard.side = std::copysign(1.0, before);
        fire(guard.event);
      }
    }
  }

  // To be called when the state may have jumped.
  void settle(double t, const Scalar* x, bool by_event) {
    for (Guard& guard : guards_) {
      const double before = guard.value;
      guard.approach = {};
      model_.move_to(t, x);
      guard.value = model_.evaluate_finite(function(guard));
      const double margin = measure_margin(guard);
      if (std::abs(guard.value - before) <= margin) {
        guard.was_kicked =
            guard.was_kicked || (by_event && guard.side == 0 && !guard.has_fired && t != parts_.span().start);
      } else {
        guard.was_kicked = false;
        guard.last_side = guard.side;
        const bool at_zero = std::abs(guard.value) <= margin + (guard.has_fired ? guard.band : 0);
        guard.has_fired = guard.has_fired && at_zero;
        guard.side = at_zero ? 0 : std::copysign(1.0, guard.value);
        guard.level = at_zero ? guard.value : 0;
        guard.margin = at_zero ? margin : -1;
        guard.peak = at_zero ? 0 : std::abs(guard.value);
      }
    }
  }

 private:
  struct Guard {
    std::size_t event = 0;
    double value = not_a_number;  // at the latest point
    double between_jumps = 0;     // its value while the events of one instant fire, or 0 if it is at zero
    double side = 0;              // 1 above zero, -1 below, 0 undecided
    double level = 0;             // its value when it was last at zero
    double margin = -1;           // its rounding there; negative once it is far, and reaching zero counts
    double band = 0;              // how close to zero it counts as still there after firing
    bool has_fired = false;       // and has taken no step since
    bool was_kicked = false;      // an event has passed while it was at rest at zero, and likewise
    double last_side = 0;
    double peak = infinity;  // its distance from `level` since it last fired
    double fired_at = infinity;
    int feeble_firings = 0;
    Approach approach{};  // in the latest step

    // Within this of zero, rounding can keep a rebound going.
    [[nodiscard]] double haze() const { return margin / std::sqrt(std::sqrt(epsilon<Scalar>)); }

    // Positive on the guard's own side.
    [[nodiscard]] double clearance(double g) const {
      return side * g - std::min(side * level, 0.0) + std::max(margin, 0.0);
    }

    [[nodiscard]] bool has_left(double g) const {
      if (side == 0) {
        return !has_fired && !was_kicked && std::abs(g - level) > margin;
      }
      return margin < 0 ? clearance(g) <= 0 : clearance(g) < 0;
    }
  };

  TracedFunction<Scalar>& function(const Guard& guard) { return *parts_.events[guard.event].guard; }

  // Whether a crossing from the side of this sign is in the direction of the event.
  [[nodiscard]] bool fires_from(const Guard& guard, double side) const {
    return parts_.events[guard.event].rule->crossing != (side < 0 ? Crossing::falling : Crossing::rising);
  }

  [[nodiscard]] bool fires(const Guard& guard, double g) const {
    return guard.side != 0 && guard.has_left(g) && fires_from(guard, guard.side);
  }

  const Scalar* read(double t) {
    const DenseOutput<Scalar>& solution = parts_.history.window();
    solution.evaluate(solution.pieces().size() - 1, t, x_.data());
    return x_.data();
  }

  double evaluate(const Guard& guard) {
    Scalar value = 0;
    model_.evaluate(function(guard), &value);
    return value;
  }

  void measure(double t, const Scalar* x) {
    model_.move_to(t, x);
    for (Guard& guard : guards_) {
      guard.value = model_.evaluate_finite(function(guard));
    }
  }

  // At the model's point.
  double measure_margin(const Guard& guard) {
    Scalar error = 0;
    model_.estimate_rounding(*model_.select(function(guard)).path, model_.frame().input(Slot::state), &error);
    return std::isfinite(error) ? 4 * error : 0;
  }

  void move_along_slope(double t, const Scalar* x, double step) {
    for (std::size_t i = 0; i < x_.size(); ++i) {
      x_[i] = x[i] + static_cast<Scalar>(step) * slope_[i];
    }
    model_.move_to(parts_.span().clamp(t + step), x_.data());
  }

  double value_along_slope(const Guard& guard, double t, const Scalar* x, double step) {
    move_along_slope(t, x, step);
    return evaluate(guard);
  }

  bool find_suspects(const Span& whole) override {
    suspects_.clear();
    move_into(whole);
    for (std::uint32_t k = 0; k < guards_.size(); ++k) {
      if (may_cross_and_return(guards_[k], whole, Sampling::ends) &&
          may_cross_and_return(guards_[k], whole, Sampling::inside)) {
        suspects_.push_back(k);
      }
    }
    return !suspects_.empty();
  }

  bool may_return(const Span& part) override {
    move_into(part);
    return std::any_of(suspects_.begin(), suspects_.end(),
                       [&](std::size_t k) { return may_cross_and_return(guards_[k], part, Sampling::inside); });
  }

  // Steps end at the switches inside a guard, so it takes the same branch throughout these times as in their middle.
  void move_into(const Span& times) { model_.move_to(times.node(1, 2), read(times.node(1, 2))); }

  // After move_into().
  bool may_cross_and_return(const Guard& guard, const Span& times, Sampling sampling) {
    GraphBounds& bounds = model_.select(function(guard)).path->value_bounds();
    bounds.enclose(Stretch(model_.frame(), parts_.history.window(), times), sampling);
    const Enclosure& g = bounds[bounds.graph().outputs[0][0]];
    return !g.is_monotone() &&
           (guard.has_left(g.value.low) || guard.has_left(g.value.high) || std::isnan(g.value.width()));
  }

  // NaN counts as a change, so that its first time is found.
  bool has_changed(double t) override {
    model_.move_to(t, read(t));
    bool changed = false;
    for (Guard& guard : guards_) {
      const double g = evaluate(guard);
      guard.peak = std::fmax(guard.peak, guard.side * (g - guard.level));
      if (t == step_.start) {
        guard.approach = {.first = guard.side * g, .duration = step_.length()};
      } else if (t == step_.end) {
        guard.approach.last = guard.side * g;
      }
      changed = changed || guard.has_left(g) || std::isnan(g);
    }
    return changed;
  }

  // After measure() at t.
  void end_step_at(double t) {
    step_.end = t;
    for (Guard& guard : guards_) {
      guard.approach = {guard.approach.first, std::max(guard.side * guard.value, 0.0), step_.length()};
    }
  }

  static void forget_zero_if_far(Guard& guard, double g) {
    if (guard.side * g > guard.haze()) {
      guard.level = 0;
      guard.margin = -1;
    }
  }

  // Follows a change at the model's point that fires nothing.
  void pass(Guard& guard) {
    if (!guard.has_left(guard.value)) {
      return;
    }
    if (guard.side == 0) {
      guard.side = std::copysign(1.0, guard.value - guard.level);
    } else {
      guard.side = guard.value == 0 ? 0 : -guard.side;
      guard.level = 0;
      guard.margin = measure_margin(guard);
    }
  }

  // A rebound may be too small to show in the solution, and its next crossing must fire all the same.
  void foresee_side(Guard& guard, double from, double reach) {
    const DenseOutput<Scalar>& solution = parts_.history.window();
    const Scalar* const x = solution.start_of(solution.pieces().size() - 1);
    solution.evaluate_rate(solution.pieces().size() - 1, from, x_.data());
    std::copy_n(parts_.flow.slope_at(from, x, x_.data()), slope_.size(), slope_.begin());
    for (int power = -48; power <= 0 && guard.side == 0; power += 4) {
      const double change = value_along_slope(guard, from, x, std::ldexp(reach, power)) - guard.level;
      guard.side = std::abs(change) > 4 * guard.margin ? std::copysign(1.0, change) : 0;
    }
    if (guard.was_kicked) {
      guard.side = -guard.side;
    } else if (guard.side == 0) {
      guard.side = guard.last_side;  // stopped dead, it has not passed through
    }
    guard.has_fired = guard.was_kicked = false;
  }

  // A guard with a switch of its own may have jumped past zero, and then that switch sets the time.
  Firing<Scalar> describe_crossing(const Guard& guard, double t, const Scalar* x, double step) {
    move_along_slope(t, x, -step);
    const Mode<Scalar> mode = model_.select(function(guard));
    Firing<Scalar> firing{.event = guard.event, .moves = mode.path->moves_with_p(), .guard = mode};
    const std::size_t count = mode.path->switches().size();
    Scalar frozen = 0;
    move_along_slope(t, x, step);
    model_.run(mode.path->value(), &frozen);
    if (count > 0 && !fires(guard, frozen)) {
      switches_.resize(2 * count);
      model_.run(mode.path->watch(), switches_.data() + count, switches_.data());
      for (std::size_t k = count; k-- > 0;) {
        if (switches_[k] != mode.regions[k]) {
          firing.guard_switch = k;
          firing.moves = mode.path->switches()[k].moves_with_p();
        }
      }
    }
    return firing;
  }

  // Whether the step ended close to a zero that would fire.
  [[nodiscard]] bool is_closing(const Guard& guard) const {
    return guard.approach.is_closing(guard.peak) && guard.margin < 0 && fires(guard, 0);
  }

  // A guard that is faster than it has been on average crosses by itself.
  bool lands_softly(const Guard& guard, double t, const Scalar* x) {
    if (!is_closing(guard)) {
      return false;
    }
    const Span& span = parts_.span();
    const double lead = landing_lead(span, t);
    const double ahead = value_along_slope(guard, t, x, std::copysign(lead, span.end - span.start));
    const double speed = std::abs(ahead - guard.value) / lead;
    return fires(guard, ahead) && speed * std::abs(t - span.start) < guard.peak && guard.approach.is_soft(speed);
  }

  // `receding` says that the model moves the guard away from the side to which the step has taken it.
  void limit_chatter(Guard& guard, double t, bool receding) {
    const bool feeble =
        guard.peak <= guard.haze() || std::abs(t - guard.fired_at) <= 4 * slack<Scalar>(parts_.span(), t);
    guard.feeble_firings = feeble ? guard.feeble_firings + 1 : 0;
    if (std::isfinite(std::exchange(guard.fired_at, t)) && (guard.feeble_firings > 100 || (feeble && receding))) {
      fail(ErrorKind::chattering, "chattering at t = ", t, ": ", function(guard).name(),
           " crosses zero again and again without leaving it; end the run earlier, with stop_when for example, or let "
           "the jump bring the state to rest",
           parts_.settings.adaptive ? "" : ", or raise Options::steps");
    }
  }

  Parts<Scalar>& parts_;
  Model<Scalar>& model_;
  std::vector<Guard> guards_;
  Indices suspects_;  // those that the bounds over a whole search have not settled
  Span step_;         // that find() has searched
  Buffer<Scalar> x_;
  Buffer<Scalar> slope_;
  Buffer<Scalar> switches_;  // regions, then arguments
};

}  // namespace costate::detail
