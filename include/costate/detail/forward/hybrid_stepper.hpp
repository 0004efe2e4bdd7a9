// Takes the solution forward one step at a time: holds the mode fixed during each step, cuts steps where a switch
// flips, a guard crosses zero or a pulse may hide, and fires events. From a snapshot it takes the same steps again.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "costate/detail/forward/events/guard_watch.hpp"
#include "costate/detail/forward/parts.hpp"
#include "costate/detail/forward/watches/pulse_watch.hpp"
#include "costate/detail/forward/watches/signal_scan.hpp"
#include "costate/detail/forward/watches/switch_watch.hpp"
#include "costate/detail/integrate/integrator.hpp"

namespace costate::detail {

[[noreturn]] inline void fail_to_repeat(double t) {
  fail(ErrorKind::not_reproducible, "the model gave other values when the steps before t = ", t,
       " were repeated from a checkpoint; let each Signal and Function depend on its arguments alone, or raise "
       "Options::memory");
}

template <Precision Scalar>
class Walker {
 public:
  explicit Walker(Parts<Scalar>& parts)
      : parts_(parts),
        integrator_(parts.settings.methods, parts.settings.adaptive),
        time_watch_(parts.model, parts.flow, Watched::time),
        state_watch_(parts.model, parts.flow, Watched::state),
        guards_(parts),
        pulses_(parts.model.frame()),
        signals_(parts),
        x_after_(padded(parts.model.states())),
        rate_(x_after_.size()) {}

  [[nodiscard]] bool has_finished() const { return at_.finished; }
  [[nodiscard]] double time() const { return integrator_.time(); }
  [[nodiscard]] const Scalar* y() const { return integrator_.y(); }
  [[nodiscard]] Work work() const { return Work(earlier_work_) += integrator_.work(); }

  [[nodiscard]] double excused_error() const { return integrator_.excused_error(); }

  void forget_work() {
    parts_.flow.box_records().clear();
    earlier_work_ = {};
    integrator_.reset();
  }

  // Steps will end at each of `stops`, and for the discrete adjoint or fixed steps at each observation.
  void plan(std::span<const double> stops, bool implicit_only) {
    implicit_only_ = implicit_only;
    span_ = parts_.span();
    stops_.assign(stops.data(), stops.data() + stops.size());
    if (parts_.settings.steps_to_observations()) {
      for (const Sample& sample : parts_.costs.timetable().samples()) {
        stops_.push_back(sample.time);
      }
    }
    // Heap sort, which is the quickest to compile.
    const auto earlier = [&](double a, double b) { return span_.before(a, b); };
    std::make_heap(stops_.begin(), stops_.end(), earlier);
    std::sort_heap(stops_.begin(), stops_.end(), earlier);
  }

  // With `again`, the history has the arcs already and gets only the pieces.
  void start(const Scalar* x0, bool again) {
    const Settings<Scalar>& settings = parts_.settings;
    again_ = again;
    at_ = {};
    earlier_work_ = work();
    integrator_.reset(implicit_only_);
    parts_.flow.set_strict(false);
    parts_.flow.matrix().begin_pass(again);
    std::fill(rate_.begin(), rate_.end(), 0);
    if (parts_.consistency && !again) {
      parts_.consistency->forget();
    }
    time_watch_.start(span_);
    state_watch_.start(span_);
    parts_.flow.box_records().begin_pass(again);
    flipped_.clear();
    integrator_.reshape(parts_.flow.shape());
    std::copy_n(x0, parts_.model.states(), integrator_.y());
    begin_arc(span_.start, {});
    guards_.start(span_.start, integrator_.y());
    integrator_.start(parts_.flow, span_.start,
                      {.rtol = settings.rtol,
                       .atol = settings.atol,
                       .span = span_,
                       .first_step = settings.options.first_step,
                       .may_stabilize = !settings.discrete && stops_.empty(),
                       .is_grid = integrator_.shape().states > 64 * integrator_.shape().lanes});
  }

  void save_or_restore(Snapshot& snapshot) {
    snapshot(at_);
    parts_.flow.box_records().save_or_restore(snapshot);
    if (snapshot.restoring()) {
      again_ = true;
      enter_arc();
    }
    integrator_.save_or_restore(snapshot);
    parts_.flow.matrix().save_or_restore(snapshot, parts_.flow.mode());
    time_watch_.save_or_restore(snapshot);
    state_watch_.save_or_restore(snapshot);
    guards_.save_or_restore(snapshot);
  }

  // Appends a step, or the points of a crossing, or both to the history's window.
  void step() {
    if (is_event_due(time(), 0)) {
      cross_from_here(time());
    } else if (time() != span_.end) {
      const double target = next_target();
      advance(target);
      at_.free_steps += time() == target ? 0U : 1U;
      parts_.limit_steps(at_.free_steps, time(), "forward");
    }
    if (at_.finished || (time() == span_.end && !is_event_due(time(), 0))) {
      at_.finished = true;
      parts_.moving_jump = parts_.flow.box_records().moving_jump();
      end_arc(time(), integrator_.has_rate_of_step());
    }
  }

 private:
  // A chain of events that is longer than one for each guard by this many is taken to have no end.
  static constexpr std::size_t longest_cascade = 1000;

  // Where the walk is, apart from the integrator and the watches.
  struct Position {
    std::size_t arcs = 0;
    std::size_t stop = 0;         // the next of stops_
    std::size_t timed_event = 0;  // and of the schedule
    double node = 1;              // and of the fixed grid
    std::size_t free_steps = 0;   // those that no stop asked for
    std::optional<Flip> time_flip{};
    double searched_until = 0;
    double arc_start = 0;
    std::size_t quick_flips = 0;
    bool finished = false;
  };

  DenseOutput<Scalar>& solution() { return parts_.history.window(); }

  [[nodiscard]] bool is_event_due(double t, double slack) const {
    const std::span<const Sample> schedule = parts_.events.schedule();
    return at_.timed_event < schedule.size() && std::abs(schedule[at_.timed_event].time - t) <= slack;
  }

  double next_target() {
    while (at_.stop < stops_.size() && !span_.before(time(), stops_[at_.stop])) {
      ++at_.stop;
    }
    double target = at_.stop == stops_.size() ? span_.end : stops_[at_.stop];
    if (at_.timed_event < parts_.events.schedule().size()) {
      target = span_.earlier(target, parts_.events.schedule()[at_.timed_event].time);
    }
    while (!parts_.settings.adaptive && !span_.before(time(), parts_.grid_time(at_.node))) {
      ++at_.node;
    }
    return parts_.settings.adaptive ? target : span_.earlier(target, parts_.grid_time(at_.node));
  }

  void begin_arc(double t, const Firing<Scalar>& firing) {
    Mode<Scalar> mode = parts_.flow.mode_at(t, integrator_.y(), rate_.data());
    // Algebraic variables that jump may flip further switches.
    for (int round = 0; parts_.consistency && make_consistent(mode, t); ++round) {
      if (round == 20) {
        fail(ErrorKind::chattering, "no branch of implicit_dynamics has a consistent solution at t = ", t,
             "; check that its algebraic equations can be met on one side of each comparison");
      }
      mode = parts_.flow.mode_at(t, integrator_.y(), rate_.data());
    }
    History<Scalar>& history = parts_.history;
    if (!again_) {
      history.begin_arc(t, mode, flipped_, firing, rate_.data());
      limit_arcs(t);
    } else if (at_.arcs == history.arcs().size() || history.arcs()[at_.arcs].first_piece != history.end_piece()) {
      fail_to_repeat(t);
    }
    ++at_.arcs;
    enter_arc();
    flipped_.clear();
    at_.time_flip.reset();
    at_.searched_until = t;
    at_.arc_start = t;
  }

  void enter_arc() {
    parts_.flow.enter(parts_.history.mode(at_.arcs - 1));
    time_watch_.reset();
    state_watch_.reset();
    if (parts_.settings.adaptive) {
      pulses_.enter(parts_.flow.mode().path->pulses());
    }
  }

  void end_arc(double horizon, bool has_rate) {
    if (!again_) {
      parts_.history.end_arc(time(), horizon, integrator_.rate(), has_rate);
    }
    solution().append_point(time(), integrator_.y());
    std::copy_n(integrator_.rate(), rate_.size(), rate_.begin());
  }

  // Returns whether the state has moved by more than the error of the steps.
  bool make_consistent(const Mode<Scalar>& mode, double t) {
    Scalar* const x = integrator_.y();
    std::copy_n(x, x_after_.size(), x_after_.begin());
    parts_.consistency->make_consistent(mode, t, x, rate_.data());
    integrator_.set_rate(rate_.data());
    const auto is_close = [&](Scalar a, Scalar b) {
      return std::abs(a - b) <= std::sqrt(parts_.settings.rtol) * (std::abs(a) + std::abs(b));
    };
    return !mode.path->switches().empty() && !std::equal(x_after_.begin(), x_after_.end(), x, is_close);
  }

  // Looks for what happens in time alone during the next step towards `target`, and returns where that must stop.
  double look_ahead(double target) {
    const double t = time();
    const auto before_flip = [&] { return at_.time_flip ? span_.earlier(at_.time_flip->before, target) : target; };
    if (const double reach = integrator_.reach(target, parts_.max_step());
        !at_.time_flip && span_.before(at_.searched_until, reach)) {
      at_.time_flip = time_watch_.find(at_.searched_until, reach, solution());
      at_.searched_until = reach;
    }
    if (!signals_.is_active() || before_flip() == t) {
      return before_flip();
    }
    // Only now, since a black box may be undefined beyond a switch.
    const double reach = integrator_.reach(before_flip(), parts_.max_step());
    const Flip sight = signals_.look_along({t, reach});
    // The search above may have missed a pulse in a black box. Up to here there is none.
    if (const std::optional<Flip> flip = time_watch_.find(t, sight.after, solution())) {
      at_.time_flip = flip;
    } else if (sight.before != sight.after) {
      at_.time_flip = sight;
    }
    return sight.before == reach ? before_flip() : span_.earlier(sight.before, before_flip());
  }

  // One step towards `target`, or up to a crossing and across it.
  void advance(double target) {
    const double t = time();
    double stop = look_ahead(target);
    if (at_.time_flip && at_.time_flip->before == t) {
      cross_from_here(at_.time_flip->after);
      return;
    }
    std::optional<Flip> flip;
    for (bool is_too_long = true; is_too_long;) {
      if (const auto failure = integrator_.try_step(parts_.flow, stop, parts_.max_step(), &solution())) {
        if (!nudge_across()) {
          report(*failure);
        }
        // The steps that closed in on the crossing say nothing of those beyond it.
        integrator_.propose(span_.length() / 64);
        return;
      }
      if (!pulses_.shorten(solution(), stop)) {
        flip = find_crossing(t);
        is_too_long = (flip || guards_.size() > 0) && shorten_step(flip, stop);
      }
    }
    if (!flip) {
      integrator_.commit(parts_.flow);
      if (guards_.size() > 0 && guards_.may_land()) {
        cross_from_here(time());
      }
      return;
    }
    solution().evaluate(solution().pieces().size() - 1, flip->after, x_after_.data());
    solution().drop_last();
    if (flip->before != t) {
      if (const auto failure = integrator_.force_step(parts_.flow, flip->before, &solution())) {
        report(*failure);
      }
      integrator_.commit(parts_.flow);
    }
    cross(flip->after);
  }

  // In the step from t that has not been committed.
  std::optional<Flip> find_crossing(double t) {
    const std::optional<Flip> flip = state_watch_.find(t, integrator_.next_time(), solution());
    if (guards_.size() == 0) {
      return flip;
    }
    guards_.prepare(t, integrator_.next_time());
    guards_before_step_.begin_saving();
    guards_.save_or_restore(guards_before_step_);
    const std::optional<Flip> crossing = guards_.find(t, flip ? flip->after : integrator_.next_time());
    return crossing ? crossing : flip;
  }

  // Drops the step and moves `stop` nearer, if the step rushes a soft landing or crosses early. Early in a long step
  // the solution has the rounding of the step's end, which may be far larger.
  bool shorten_step(const std::optional<Flip>& flip, double& stop) {
    if (!parts_.settings.adaptive) {
      return false;
    }
    const double t = time();
    const double way = (flip ? flip->after : integrator_.next_time()) - t;
    if (guards_.is_too_long()) {
      stop = t + way / 2;
    } else if (flip && 16 * std::abs(way) <= std::abs(integrator_.step_length()) &&
               std::abs(way) > slack<double>(span_, t)) {
      stop = t + 2 * way;
    } else {
      return false;
    }
    solution().drop_last();
    if (guards_.size() > 0) {
      guards_before_step_.begin_restoring();
      guards_.save_or_restore(guards_before_step_);
    }
    return true;
  }

  // A branch that is undefined beyond its own switch, as in x > 0 ? sqrt(x) : 0, lets steps come near but never across.
  // So does a model that is undefined beyond a guard.
  bool nudge_across() {
    state_watch_.drop_margins();
    const Scalar* const slope = parts_.flow.slope_at(integrator_.time(), integrator_.y(), integrator_.rate());
    const double t = integrator_.time();
    const double tick = std::copysign(epsilon<Scalar> * std::max(std::abs(t), span_.length()), span_.end - t);
    if (at_.time_flip && std::abs(at_.time_flip->after - t) <= 4096 * std::abs(tick)) {
      cross_from_here(at_.time_flip->after);
      return true;
    }
    for (int doublings = 0; doublings < 12 && all_finite(slope, x_after_.size()); ++doublings) {
      for (std::size_t i = 0; i < x_after_.size(); ++i) {
        x_after_[i] = integrator_.y()[i] + static_cast<Scalar>(std::ldexp(tick, doublings)) * slope[i];
      }
      if (flipped_.clear(); state_watch_.list_flipped(t, x_after_.data(), flipped_)) {
        cross(t);
        return true;
      }
    }
    return guards_.size() > 0 && cross_from_here(t);
  }

  bool cross_from_here(double t) {
    std::copy_n(integrator_.y(), x_after_.size(), x_after_.begin());
    return cross(t);
  }

  // Moves to (t, x_after_), which is within rounding of here, and begins an arc for the switches that flip there and
  // one for each event. Returns whether there are any.
  bool cross(double t) {
    flipped_.clear();
    time_watch_.list_flipped(t, x_after_.data(), flipped_);
    if (state_watch_.list_flipped(t, x_after_.data(), flipped_)) {
      limit_chatter(t);
    }
    const bool in_black_box = flipped_.empty() && at_.time_flip && at_.time_flip->after == t;
    list_firings(t, in_black_box);
    const std::size_t trigger = at_.arcs - 1;
    const bool has_rate = integrator_.has_rate_of_step();
    const bool switched = !flipped_.empty();
    const bool new_arc = switched || in_black_box || (firings_.empty() && t != time());
    if (!new_arc && firings_.empty()) {
      return false;
    }
    if (new_arc) {
      end_arc(std::nextafter(t, span_.before(0, 1) ? -infinity : infinity), has_rate);
    }
    std::copy(x_after_.begin(), x_after_.end(), integrator_.y());
    integrator_.jump_to(t);
    if (new_arc) {
      const std::optional<std::size_t> flipped = switched ? std::optional<std::size_t>(flipped_[0]) : std::nullopt;
      begin_arc(t, {});
      if (parts_.consistency && (switched || in_black_box)) {
        list_switched_guards(trigger, flipped);
      }
    }
    fire_all(trigger, has_rate);
    if (!at_.finished) {
      guards_.settle(t, integrator_.y(), !firings_.empty());
    }
    return switched || !firings_.empty();
  }

  // The listed events, and those that their jumps set off. `trigger` is the arc that ended here.
  void fire_all(std::size_t trigger, bool has_rate) {
    for (fired_ = 0; fired_ < firings_.size();) {
      const Firing<Scalar> firing = firings_[fired_++];
      fire(firing, has_rate && at_.arcs == trigger + 1);
      if (firing.guard.path != nullptr && !again_) {
        parts_.history.arcs()[trigger].triggered = at_.arcs - 1;
      }
      if (!at_.finished && guards_.size() > 0) {
        guards_.collect_carried(time(), integrator_.y(), firing.event,
                                [&](std::size_t event) { add_consequence(event, firing); });
      }
    }
  }

  // The jump of `firing` has just carried the guard of `event` across zero.
  void add_consequence(std::size_t event, const Firing<Scalar>& firing) {
    if (firing.generation > longest_cascade + guards_.size()) {
      fail(ErrorKind::chattering, "events set each other off without end at t = ", time(), ": ",
           parts_.events[firing.event].jump->name(), " carries ", parts_.events[event].guard->name(),
           " across zero, after ", firing.generation,
           " jumps that did the same; let a jump leave the state where no other guard has been crossed, or give the "
           "guards the direction in which they should fire");
    }
    const auto is_same = [&](const Firing<Scalar>& waiting) { return waiting.event == event; };
    if (std::none_of(firings_.begin() + fired_, firings_.end(), is_same)) {
      add_firing({.event = event,
                  .moves = firing.moves,
                  .cause = parts_.history.timed_by(at_.arcs - 1),
                  .generation = firing.generation + 1});
    }
  }

  // Causes before their consequences, and otherwise in the order declared, except that the run ends last.
  void add_firing(const Firing<Scalar>& firing) {
    const auto rank = [&](std::size_t k) {
      const Firing<Scalar>& listed = firings_[k];
      return std::tuple(parts_.events[listed.event].jump == nullptr, listed.generation, listed.event, listed.row);
    };
    firings_.push_back(firing);
    for (std::size_t k = firings_.size() - 1; k > fired_ && rank(k) < rank(k - 1); --k) {
      std::swap(firings_[k], firings_[k - 1]);
    }
  }

  // Algebraic variables jump with the model, and a guard that they carry across zero takes its time from the switch
  // that has `flipped`. If none has, a black box has jumped at a fixed time.
  void list_switched_guards(std::size_t arc, std::optional<std::size_t> flipped) {
    const Mode<Scalar> mode = parts_.history.mode(arc);
    regions_.assign(mode.regions, mode.regions + mode.path->switches().size());
    guards_.collect_switched(time(), integrator_.y(), [&](std::size_t event) {
      add_firing(flipped ? Firing<Scalar>{event,
                                          0,
                                          mode.path->switches()[*flipped].moves_with_p(),
                                          {mode.path, regions_.data()},
                                          *flipped}
                         : Firing<Scalar>{event});
    });
  }

  void list_firings(double t, bool in_black_box) {
    const Events<Scalar>& events = parts_.events;
    firings_.clear();
    fired_ = 0;
    if (guards_.size() > 0) {
      guards_.collect(t, x_after_.data(), integrator_.rate(), in_black_box,
                      [&](const Firing<Scalar>& firing) { add_firing(firing); });
    }
    const bool any = !firings_.empty() || is_event_due(t, 0);
    for (; any && is_event_due(t, slack<Scalar>(span_, t)); ++at_.timed_event) {
      const Sample& sample = events.schedule()[at_.timed_event];
      add_firing({.event = sample.source, .row = sample.row, .moves = events[sample.source].times_move});
    }
  }

  void fire(const Firing<Scalar>& firing, bool has_rate) {
    const double t = time();
    end_arc(t + std::copysign(slack<Scalar>(span_, t), span_.end - span_.start), has_rate);
    if (parts_.events[firing.event].jump == nullptr) {
      at_.finished = true;
    } else {
      parts_.events.apply(firing, t, solution().start_of(solution().pieces().size() - 1), integrator_.y());
    }
    begin_arc(t, firing);
  }

  void limit_arcs(double t) const {
    if (parts_.history.bytes_of_arcs() > std::max<std::size_t>(parts_.settings.memory() / 4, 1 << 16)) {
      fail(ErrorKind::limit, "the list of ", at_.arcs, " switches and events up to t = ", t,
           " takes more than a quarter of Options::memory; raise it, or shorten the span");
    }
  }

  void limit_chatter(double t) {
    const Path<Scalar>& path = *parts_.flow.mode().path;
    const bool quick = std::abs(t - at_.arc_start) <= std::max(1e-9, 100 * epsilon<Scalar>) * span_.length();
    at_.quick_flips = quick ? at_.quick_flips + 1 : 0;
    if (at_.quick_flips > 1000 + 2 * path.switches().size()) {
      fail(ErrorKind::chattering, "chattering at t = ", t, ": ", path.describe_switch(flipped_.back()), " in ",
           parts_.flow.name(),
           " flips back and forth without end, because each side drives the state to the other; "
           "smooth the switch, with tanh for example");
    }
  }

  [[noreturn]] void report(const StepFailure& failure) {
    const double t = integrator_.time();
    const bool of_state = failure.entry < parts_.model.states();
    const char* const output = parts_.model.is_implicit() ? "h[" : "dxdt[";
    const char* const more_steps = parts_.settings.adaptive ? "" : ", or raise Options::steps";
    if (failure.kind == ErrorKind::blow_up) {
      fail(failure.kind, of_state ? text("x[", failure.entry, "]") : "the integral of running_cost",
           " blows up at t = ", t, ", where it is ", integrator_.y()[failure.entry],
           "; end the span earlier, or check the signs in the model and the values of p", more_steps);
    }
    if (failure.kind == ErrorKind::not_finite) {
      parts_.flow.set_strict(true);
      integrator_.jump_to(t);
      std::ignore = integrator_.force_step(parts_.flow, integrator_.next_time(), &solution());
      parts_.flow.set_strict(false);
      parts_.model.move_to(t, nullptr);
      parts_.model.fail_not_finite(parts_.flow.describe_not_finite(failure.entry), "", more_steps);
    }
    if (failure.kind == ErrorKind::no_convergence) {
      fail(failure.kind, "Newton's method fails in the step from t = ", t, ", worst in the equation for ", output,
           failure.entry, "]; the solution may end or turn singular there. End the span earlier", more_steps);
    }
    fail(failure.kind, "no step meets the tolerance at t = ", t,
         "; the model is singular there, or changes faster than time can be told apart. Look for a division by zero, "
         "loosen the tolerances, or start the span nearer to t = 0");
  }

  Parts<Scalar>& parts_;
  Integrator<Scalar> integrator_;
  SwitchWatch<Scalar> time_watch_;
  SwitchWatch<Scalar> state_watch_;
  GuardWatch<Scalar> guards_;
  PulseWatch<Scalar> pulses_;
  SignalScan<Scalar> signals_;
  Snapshot guards_before_step_;
  Span span_;
  Work earlier_work_;  // of passes that this one repeats
  Buffer<double> stops_;
  bool again_ = false;
  bool implicit_only_ = false;
  Position at_;
  Indices flipped_;
  std::vector<Firing<Scalar>> firings_;  // of this instant
  std::size_t fired_ = 0;                // of those
  Buffer<Scalar> regions_;
  Buffer<Scalar> x_after_;
  Buffer<Scalar> rate_;  // at the start of an arc
};

}  // namespace costate::detail
