// Watches the guards of events for a crossing of zero: along each step, and while the events of one instant fire. The
// jump of one event makes another guard cross if it carries that guard from one side to zero or beyond, or sets it in
// motion from rest at zero. guard_state.hpp has the states that a guard can be in.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/forward/events/event_source.hpp"
#include "costate/detail/forward/events/guard_state.hpp"
#include "costate/detail/forward/events/soft_landing.hpp"
#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/forward/watches/stretch.hpp"
#include "costate/detail/integrate/flip_locator.hpp"

namespace costate::detail {

template <Precision Scalar>
class GuardWatch final : private Watch {
  using Phase = GuardState::Phase;

 public:
  explicit GuardWatch(ForwardSolution<Scalar>& solution)
      : solution_(solution),
        model_(solution.model()),
        rounding_(model_.states()),
        x_(padded(model_.states())),
        slope_(model_.shape().width()) {
    for (std::size_t event = 0; event < model_.definition().events.size(); ++event) {
      if (model_.event(event).guard != nullptr) {
        guards_.push_back({.event = event});
      }
    }
    values_.resize(size());
    errors_.resize(size());
  }

  [[nodiscard]] std::size_t size() const { return guards_.size(); }

  void start(double t, const Scalar* x) {
    for (Guard& guard : guards_) {
      guard = {.event = guard.event};
    }
    settle(t, x, false);
  }

  void save_or_restore(Snapshot& snapshot) { snapshot.pass_bytes(guards_.data(), guards_.size() * sizeof(Guard)); }

  // Searches the last piece of the solution, a step of these dynamics, from its start to `until`.
  GuardSearch search(const Dynamics<Scalar>& dynamics, const Span& step, double until) {
    choose_sides(dynamics, step);
    before_search_ = guards_;
    GuardSearch found{.crossing = find_crossing(step.start, until)};
    const double lead = landing_lead(solution_.span(), searched_.end);
    for (const Guard& guard : guards_) {
      if (is_closing(guard)) {
        found.is_too_long = found.is_too_long || (searched_.length() > lead && rushes_landing(guard));
        found.may_land = found.may_land || guard.distances.last < guard.distances.mean_speed() * lead;
      }
    }
    return found;
  }

  // The step that was searched has been dropped.
  void undo_search() { guards_ = before_search_; }

  // Begins an instant. Calls `fire` for each guard that crosses at this point, or within the slack after it. With
  // `in_black_box`, a black box jumps here, and a guard that it throws past zero fires at a fixed time.
  template <std::invocable<const Firing<Scalar>&> Fire>
  void collect(const Dynamics<Scalar>& dynamics, double t, const Scalar* x, const Scalar* rate, bool in_black_box,
               Fire fire) {
    dynamics.slope(t, x, rate, slope_.data());
    measure(t, x);
    const Span& span = solution_.span();
    const double step = std::copysign(slack<Scalar>(span, t), span.end - span.start);
    evaluate_all(along_slope(t, x, step));
    for (Guard& guard : guards_) {
      const double ahead = latest(guard);
      const double change = ahead - guard.value;
      const bool crosses = fires(guard, guard.value) || fires(guard, ahead);
      if (crosses || lands_softly(guard, t, x)) {
        limit_chatter(guard, t, guard.state.side() * change > 0);
        const bool was_thrown = in_black_box && crosses && std::abs(guard.value) > thrown_beyond * std::abs(change);
        Firing<Scalar> firing = was_thrown ? Firing<Scalar>{guard.event} : describe_crossing(guard, t, x, step);
        firing.lead = crosses ? 0 : landing_lead(span, t);
        if (was_thrown || firing.guard_switch != Firing<Scalar>::none) {
          guard.state.fire_by_jump();
        } else {
          guard.state.fire(guard.state.side(),
                           std::abs(guard.value) + std::fmax(band_in_slacks() * std::abs(change), 0));
        }
        fire(firing);
      }
      guard.between_jumps = guard.state.is_at_zero(guard.value) ? 0 : guard.value;
    }
  }

  // Within an instant, after a switch has moved algebraic variables: calls `fire` for each event whose guard they have
  // carried across zero.
  template <std::invocable<std::size_t> Fire>
  void collect_switched(double t, const Scalar* x, Fire fire) {
    evaluate_all(at(t, x));
    for (Guard& guard : guards_) {
      if (guard.state.is_firing()) {
        continue;
      }
      const double g = latest(guard);
      if (fires(guard, g)) {
        guard.state.fire_by_jump();
        guard.between_jumps = 0;
        fire(guard.event);
      } else if (guard.between_jumps != 0) {
        guard.between_jumps = g;
      }
    }
  }

  // Within an instant, after the jump of the event `cause`: calls `fire` for each other event whose guard that jump has
  // carried to zero or across it.
  template <std::invocable<std::size_t> Fire>
  void collect_carried(double t, const Scalar* x, std::size_t cause, Fire fire) {
    evaluate_with_margins(at(t, x));
    for (Guard& guard : guards_) {
      const double before = guard.between_jumps;
      const double after = latest(guard);
      if (after == before) {
        continue;
      }
      const GuardState& state = guard.state;
      const bool has_stayed =
          state.phase() != Phase::far && !state.is_firing() && std::abs(after - guard.value) <= state.margin();
      const bool at_zero = std::abs(after) <= margin(guard) + state.band() || (before == 0 && has_stayed);
      guard.between_jumps = at_zero ? 0 : after;
      const bool crosses = before != 0 && std::copysign(1.0, before) * guard.between_jumps <= 0;
      if (crosses && guard.event != cause && fires_from(guard, before)) {
        guard.state.fire(std::copysign(1.0, before), 0);
        fire(guard.event);
      }
    }
  }

  // Ends an instant, at which the state may have jumped.
  void settle(double t, const Scalar* x, bool after_event) {
    evaluate_with_margins(at(t, x));
    for (Guard& guard : guards_) {
      const double before = std::exchange(guard.value, latest(guard));
      const double rounding = margin(guard);
      guard.distances = {};
      if (guard.state.is_firing() || !(std::abs(guard.value - before) <= rounding)) {
        guard.peak = guard.state.place(guard.value, rounding) ? 0 : std::abs(guard.value);
      } else if (after_event && t != solution_.span().start) {
        guard.state.kick();
      }
    }
  }

 private:
  // A guard counts as moved only beyond this many times the estimate of its rounding.
  static constexpr Scalar rounding_safety = 4;
  // A guard that is past zero by this many times what it moves within the slack has jumped there.
  static constexpr double thrown_beyond = 16;
  // In a step below this share of the time so far, the rate of an algebraic variable is only rounding.
  static constexpr double tiny_step = 1e-9;
  // The heading of a guard is sought over the next step, but over at least this share of the time so far.
  static constexpr double least_foresight = 1e-3;
  // That search starts at 2^this of its distance, which is about the rounding of the time, and grows by 2^4.
  static constexpr int first_foresight_power = -48;
  static constexpr int foresight_power_step = 4;
  // An event fires without end if it fires this many times in a row at once, or from within its own rounding.
  static constexpr int most_firings_in_place = 100;
  // Two firings within this many slacks are at once.
  static constexpr double slacks_at_once = 4;

  struct Guard {
    std::size_t event = 0;
    GuardState state{};
    double value = 0;            // at the latest point
    double between_jumps = 0;    // while the events of one instant fire; within its rounding of zero it is 0
    double peak = infinity;      // its largest distance from zero since it was last there
    GuardDistances distances{};  // in the latest step
    std::optional<double> fired_at{};
    int firings_in_place = 0;  // in a row
  };

  [[nodiscard]] TracedFunction<Scalar>& function(const Guard& guard) const { return *model_.event(guard.event).guard; }
  [[nodiscard]] Inputs<Scalar> at(double t, const Scalar* x) const { return solution_.fixed_inputs().at(t, x); }

  // These two last until the next call of either. The first is on the latest step, and the second on the tangent.
  Inputs<Scalar> along_step(double t) {
    solution_.window().evaluate(solution_.window().pieces().size() - 1, t, x_.data());
    return at(t, x_.data());
  }

  Inputs<Scalar> along_slope(double t, const Scalar* x, double step) {
    for (std::size_t i = 0; i < x_.size(); ++i) {
      x_[i] = x[i] + static_cast<Scalar>(step) * slope_[i];
    }
    return at(solution_.span().clamp(t + step), x_.data());
  }

  [[nodiscard]] double value(const Guard& guard, const Inputs<Scalar>& inputs) const {
    Scalar g = 0;
    evaluate(function(guard), inputs, &g);
    return g;
  }

  // These three evaluate all guards at once, for latest() and margin() to give.
  void evaluate_all(const Inputs<Scalar>& inputs) {
    if (size() > 0) {
      evaluate(*model_.guards(), inputs, values_.data());
    }
  }

  void evaluate_all_finite(const Inputs<Scalar>& inputs) {
    evaluate_all(inputs);
    if (const std::size_t k = first_not_finite(values_.data(), size()); k < size()) {
      evaluate_finite(function(guards_[k]), inputs);
    }
  }

  void evaluate_with_margins(const Inputs<Scalar>& inputs) {
    evaluate_all_finite(inputs);
    if (size() > 0) {
      rounding_.estimate(model_.guards()->select(inputs), inputs, inputs.state, errors_.data());
    }
  }

  [[nodiscard]] std::size_t index(const Guard& guard) const {
    return static_cast<std::size_t>(&guard - guards_.data());
  }
  [[nodiscard]] double latest(const Guard& guard) const { return values_[index(guard)]; }

  [[nodiscard]] double margin(const Guard& guard) const {
    return std::isfinite(errors_[index(guard)]) ? rounding_safety * errors_[index(guard)] : 0;
  }

  void measure(double t, const Scalar* x) {
    evaluate_all_finite(at(t, x));
    for (Guard& guard : guards_) {
      guard.value = latest(guard);
    }
  }

  // When it is made consistent, an algebraic variable moves by the error of the dense output. That is about 100 rtol of
  // the time, where the slack is 1e-12 of it.
  [[nodiscard]] double band_in_slacks() const {
    constexpr double slacks_per_rtol = 1e14;
    return model_.is_implicit() ? std::max(1.0, slacks_per_rtol * solution_.settings().rtol) : 1;
  }

  // Whether a crossing from the side of this sign is in the direction of the event.
  [[nodiscard]] bool fires_from(const Guard& guard, double side) const {
    return model_.definition().events[guard.event].crossing != (side < 0 ? Crossing::falling : Crossing::rising);
  }

  [[nodiscard]] bool fires(const Guard& guard, double g) const {
    return guard.state.has_side() && guard.state.has_left(g) && fires_from(guard, guard.state.side());
  }

  // A rebound may be too small to show in the solution, and its next crossing must fire all the same. So a guard that
  // is left at zero takes its side from the slope at the start of the next step.
  void choose_sides(const Dynamics<Scalar>& dynamics, const Span& step) {
    const double so_far = step.start - solution_.span().start;
    if (model_.is_implicit() && step.length() < tiny_step * std::abs(so_far)) {
      return;
    }
    const double reach =
        step.length() < least_foresight * std::abs(so_far) ? least_foresight * so_far : step.end - step.start;
    for (Guard& guard : guards_) {
      if (guard.state.awaits_side()) {
        guard.state.choose_side(heading(guard, dynamics, step.start, reach));
      }
    }
  }

  // The sign of the first change along the tangent that is more than rounding, or 0.
  double heading(const Guard& guard, const Dynamics<Scalar>& dynamics, double t, double reach) {
    const DenseOutput<Scalar>& window = solution_.window();
    const Scalar* const x = window.start_of(window.pieces().size() - 1);
    window.evaluate_rate(window.pieces().size() - 1, t, x_.data());
    dynamics.slope(t, x, x_.data(), slope_.data());
    for (int power = first_foresight_power; power <= 0; power += foresight_power_step) {
      const double change = value(guard, along_slope(t, x, std::ldexp(reach, power))) - guard.state.level();
      if (std::abs(change) > rounding_safety * guard.state.margin()) {
        return std::copysign(1.0, change);
      }
    }
    return 0;
  }

  std::optional<Flip> find_crossing(double from, double to) {
    searched_ = {from, to};
    follow(from);
    while (const std::optional<Flip> flip = first_flip(solution_.span(), from, to)) {
      const Inputs<Scalar> after = along_step(flip->after);
      measure(after.time, after.state);
      if (std::any_of(guards_.begin(), guards_.end(), [&](const Guard& guard) { return fires(guard, guard.value); })) {
        end_search_at(flip->after);
        return flip;
      }
      evaluate_with_margins(after);
      for (Guard& guard : guards_) {
        follow_without_firing(guard);
      }
      from = flip->after;
    }
    evaluate_all(along_step(to));
    for (Guard& guard : guards_) {
      if (guard.state.phase() == Phase::near) {
        guard.state.template forget_zero_if_far<Scalar>(latest(guard));
      }
    }
    return std::nullopt;
  }

  // The guards have been measured at t.
  void end_search_at(double t) {
    searched_.end = t;
    for (Guard& guard : guards_) {
      guard.distances = {guard.distances.first, std::max(guard.state.side() * guard.value, 0.0), searched_.length()};
    }
  }

  void follow_without_firing(Guard& guard) {
    if (!guard.state.has_left(guard.value)) {
      return;
    }
    if (guard.state.has_side()) {
      guard.state.pass(guard.value, margin(guard));
    } else {
      guard.state.leave_rest(guard.value);
    }
  }

  // Notes the peaks of the guards, and their distances at the ends of the search.
  void follow(double t) {
    move_to(t);
    for (Guard& guard : guards_) {
      const double g = latest(guard);
      const double side = guard.state.side();
      guard.peak = std::max(guard.peak, side * (g - guard.state.level()));
      if (t == searched_.start) {
        guard.distances = {.first = side * g, .duration = searched_.length()};
      } else if (t == searched_.end) {
        guard.distances.last = side * g;
      }
    }
  }

  void list_changed(double t, Indices& changed) override {
    follow(t);
    for (std::uint32_t k = 0; k < size(); ++k) {
      if (has_changed(k)) {
        changed.push_back(k);
      }
    }
  }

  void move_to(double t) override { evaluate_all(along_step(t)); }

  // NaN counts as a change, so that its first time is found.
  [[nodiscard]] bool has_changed(std::size_t k) const override {
    return guards_[k].state.has_left(values_[k]) || std::isnan(values_[k]);
  }

  [[nodiscard]] double distance(std::size_t k) const override { return guards_[k].state.clearance(values_[k]); }

  bool find_suspects(const Span& whole) override {
    suspects_.resize(size());
    std::iota(suspects_.begin(), suspects_.end(), 0U);
    for (const Sampling sampling : {Sampling::ends, Sampling::inside}) {
      if (!suspects_.empty()) {
        const GraphBounds& bounds = enclose_suspects(whole, sampling);
        const auto is_settled = [&](std::size_t k) { return !may_cross_and_return(k, bounds); };
        const std::uint32_t* const end = std::remove_if(suspects_.begin(), suspects_.end(), is_settled);
        suspects_.resize(static_cast<std::size_t>(end - suspects_.begin()));
        enclosed_ = nullptr;
      }
    }
    return !suspects_.empty();
  }

  bool may_return(const Span& part) override {
    const GraphBounds& bounds = enclose_suspects(part, Sampling::inside);
    return std::any_of(suspects_.begin(), suspects_.end(),
                       [&](std::size_t k) { return may_cross_and_return(k, bounds); });
  }

  // Steps end at the switches inside a guard, so it is in the same mode throughout these times as in their middle.
  const GraphBounds& enclose_suspects(const Span& times, Sampling sampling) {
    const Inputs<Scalar> middle = along_step(times.node(1, 2));
    const Mode<Scalar> mode = model_.guards()->select(middle);
    const Inputs<Scalar> inputs = middle.with_regions(mode.regions);
    const Stretch stretch(inputs, solution_.window(), times);
    GraphBounds& bounds = mode.path->value_bounds();
    if (suspects_.size() == size()) {
      bounds.enclose(stretch, sampling);
      return bounds;
    }
    if (std::exchange(enclosed_, &bounds) != &bounds) {
      bounds.list_ancestors(suspects_, suspect_nodes_);
    }
    bounds.enclose(suspect_nodes_, stretch, sampling);
    return bounds;
  }

  [[nodiscard]] bool may_cross_and_return(std::size_t k, const GraphBounds& bounds) const {
    const Enclosure& g = bounds[bounds.graph().outputs[0][k]];
    const GuardState& state = guards_[k].state;
    return !g.is_monotone() &&
           (state.has_left(g.value.low) || state.has_left(g.value.high) || std::isnan(g.value.width()));
  }

  // A guard with a switch of its own may have jumped past zero, and then that switch sets the time.
  Firing<Scalar> describe_crossing(const Guard& guard, double t, const Scalar* x, double step) {
    const Mode<Scalar> mode = function(guard).select(along_slope(t, x, -step));
    Firing<Scalar> firing{.event = guard.event, .moves = mode.path->moves_with_p(), .guard = mode};
    const std::size_t count = mode.path->switches().size();
    const Inputs<Scalar> after = along_slope(t, x, step).with_regions(mode.regions);
    Scalar in_old_mode = 0;
    mode.path->value()(after, {&in_old_mode});
    if (count > 0 && !fires(guard, in_old_mode)) {
      switches_.resize(2 * count);
      mode.path->kernel(Derived::switches)(after, {switches_.data() + count, switches_.data()});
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
    return guard.distances.is_closing(guard.peak) && guard.state.phase() == Phase::far && fires(guard, 0);
  }

  bool rushes_landing(const Guard& guard) {
    const double middle = (searched_.start + searched_.end) / 2;
    return guard.distances.is_steep() &&
           guard.distances.flattens(guard.state.side() * value(guard, along_step(middle)));
  }

  // A guard that is faster than it has been on average crosses by itself.
  bool lands_softly(const Guard& guard, double t, const Scalar* x) {
    if (!is_closing(guard)) {
      return false;
    }
    const Span& span = solution_.span();
    const double lead = landing_lead(span, t);
    const double ahead = value(guard, along_slope(t, x, std::copysign(lead, span.end - span.start)));
    const double speed = std::abs(ahead - guard.value) / lead;
    return fires(guard, ahead) && speed * std::abs(t - span.start) < guard.peak && guard.distances.is_soft(speed);
  }

  // `receding` says that the model moves the guard away from the side to which the step has taken it.
  void limit_chatter(Guard& guard, double t, bool receding) {
    const std::optional<double> earlier = std::exchange(guard.fired_at, t);
    const bool is_in_place = guard.state.template is_within_rounding<Scalar>(guard.peak) ||
                             (earlier && std::abs(t - *earlier) <= slacks_at_once * slack<Scalar>(solution_.span(), t));
    guard.firings_in_place = is_in_place ? guard.firings_in_place + 1 : 0;
    if (earlier && (guard.firings_in_place > most_firings_in_place || (is_in_place && receding))) {
      fail(ErrorKind::chattering, "chattering at t = ", t, ": ", function(guard).name(),
           " crosses zero again and again without leaving it; end the run earlier, with stop_when for example, or let "
           "the jump bring the state to rest",
           solution_.settings().or_more_steps());
    }
  }

  ForwardSolution<Scalar>& solution_;
  const CompiledModel<Scalar>& model_;
  List<Guard> guards_;
  List<Guard> before_search_;
  Span searched_;     // of the latest step, up to its first crossing
  Indices suspects_;  // the guards that the bounds over a whole search have not settled
  NodeIds suspect_nodes_;
  const GraphBounds* enclosed_ = nullptr;  // whose nodes those are
  ValueRounding<Scalar> rounding_;
  Buffer<Scalar> values_;  // of all guards
  Buffer<Scalar> errors_;
  Buffer<Scalar> x_;
  Buffer<Scalar> slope_;
  Buffer<Scalar> switches_;  // regions, then arguments
};

}  // namespace costate::detail
