// Takes the solution forward one step at a time. It holds the mode fixed during each step, and cuts the step where a
// switch flips, a guard crosses zero or a pulse may hide. There it ends an arc, fires the events, and begins another.
// From a snapshot it takes the same steps again.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "costate/detail/forward/collocation_guide.hpp"
#include "costate/detail/forward/events/event_source.hpp"
#include "costate/detail/forward/mode_finder.hpp"
#include "costate/detail/forward/step_failure.hpp"
#include "costate/detail/forward/stops.hpp"
#include "costate/detail/forward/watches/edge_watch.hpp"
#include "costate/detail/forward/watches/pole_check.hpp"
#include "costate/detail/forward/watches/pulse_watch.hpp"
#include "costate/detail/forward/watches/side_watch.hpp"
#include "costate/detail/forward/watches/signal_scan.hpp"
#include "costate/detail/forward/watches/switch_watch.hpp"

namespace costate::detail {

template <Precision Scalar>
class HybridStepper {
 public:
  explicit HybridStepper(ForwardSolution<Scalar>& solution)
      : solution_(solution),
        model_(solution.model()),
        settings_(solution.settings()),
        span_(solution.span()),
        system_(model_, settings_),
        integrator_(settings_.methods, settings_.adaptive),
        guide_(solution, integrator_),
        modes_(solution, integrator_),
        stops_(solution),
        time_watch_(settings_, model_.states(), Watched::time, model_.lanes().own_switch_slots()),
        state_watch_(settings_, model_.states(), Watched::state, model_.lanes().own_switch_slots()),
        sides_(model_.lanes()),
        pulses_(model_.lanes()),
        poles_(solution),
        signals_(solution),
        edges_(solution),
        events_(model_.definition().events.empty()
                    ? nullptr
                    : model_.definition().template parts<Scalar>().make_events(solution)),
        x_after_(padded(model_.states())),
        rate_(x_after_.size()),
        slope_(model_.shape().width()) {}

  [[nodiscard]] bool has_finished() const { return at_.finished; }
  [[nodiscard]] double time() const { return integrator_.time(); }
  [[nodiscard]] const Scalar* y() const { return integrator_.y(); }
  [[nodiscard]] Work work() const { return Work(earlier_work_) += integrator_.work(); }
  [[nodiscard]] double excused_error() const { return integrator_.excused_error(); }
  [[nodiscard]] LinearSolver linear_solver() const { return system_.linear_solver(); }

  // For a new solve.
  void forget() {
    solution_.box_records().clear();
    earlier_work_ = {};
    edges_.forget();
    integrator_.reset();
  }

  // Steps will end at each of `stops`. Collocation is tried if there is a `purpose` for it.
  void plan(std::span<const double> stops, bool implicit_only, std::optional<Purpose> purpose) {
    purpose_ = purpose;
    implicit_only_ = implicit_only;
    stops_.plan(stops);
  }

  // Has steps without an observation leave no piece. Only a model without switches in its state or guards allows that.
  void skip_unobserved(bool skips) { skips_unobserved_ = skips; }

  // With `repeats`, the solution has the arcs already and gets only the pieces.
  void start(bool repeats) {
    repeats_ = repeats;
    at_ = {};
    stops_.start();
    earlier_work_ = work();
    integrator_.reset(implicit_only_);
    system_.set_strict(false);
    system_.matrix().begin_pass(repeats);
    std::fill(rate_.begin(), rate_.end(), 0);
    if (model_.is_implicit() && !repeats) {
      solution_.algebraic_part()->forget();
    }
    time_watch_.start(span_);
    state_watch_.start(span_);
    sides_.start();
    solution_.box_records().begin_pass(repeats);
    flipped_.clear();
    integrator_.reshape(model_.shape());
    std::copy_n(solution_.initial_state(), model_.states(), integrator_.y());
    solution_.summary().first_probed = repeats ? solution_.summary().first_probed : 0;
    solution_.summary().is_collocated =
        purpose_ && guide_.take_over(solution_.dynamics_at(span_.start, integrator_.y(), rate_.data()), *purpose_);
    begin_arc(span_.start, Turn::placement, {});
    if (events_) {
      events_->start(span_.start, integrator_.y());
    }
    integrator_.start(system_, span_.start,
                      {.rtol = (collocates() ? purpose_->share_of_rtol : 1) * settings_.rtol,
                       .atol = settings_.atol,
                       .span = span_,
                       .first_step = settings_.options.first_step,
                       .may_stabilize = !settings_.discrete && !stops_.are_given(),
                       .is_grid = dynamics().path().is_grid(),
                       .has_floors = solution_.summary().has_floors});
  }

  // A repeated block must round as it did the first time, or it would take other steps. So a checkpoint holds
  // everything, down to the pivots.
  void save_or_restore(Snapshot& snapshot) {
    snapshot(at_);
    stops_.save_or_restore(snapshot);
    guide_.save_or_restore(snapshot);
    solution_.box_records().save_or_restore(snapshot);
    if (snapshot.restoring()) {
      repeats_ = true;
      enter_arc();
    }
    integrator_.save_or_restore(snapshot);
    system_.matrix().save_or_restore(snapshot, dynamics());
    time_watch_.save_or_restore(snapshot);
    state_watch_.save_or_restore(snapshot);
    if (events_) {
      events_->save_or_restore(snapshot);
    }
  }

  // Appends a step, or the points of a crossing, or both to the window of the solution.
  void step() {
    if (next_event_time() == time()) {
      cross_from_here(time());
    } else if (time() != span_.end) {
      const double target = span_.earlier(stops_.after(time()), next_event_time().value_or(span_.end));
      advance(target);
      if (collocates() && !repeats_ && !guide_.is_probed()) {
        solution_.summary().first_probed = solution_.end_piece();
      }
      at_.free_steps += time() == target ? 0U : 1U;
      settings_.limit_steps(at_.free_steps, "forward", span_, time());
    }
    if (at_.finished || (time() == span_.end && next_event_time() != time())) {
      at_.finished = true;
      sides_.give_up_strays();
      solution_.summary().moving_jump = solution_.box_records().moving_jump();
      end_arc(time(), integrator_.has_rate_of_step());
    }
  }

 private:
  // The steps that closed in on a crossing say nothing of those beyond it, which start from the span over this.
  static constexpr double fresh_steps_in_span = 64;
  // Early in a long step the solution has the rounding of the step's end, which may be far larger. So a step that
  // crosses within one part in this many is taken again, shorter.
  static constexpr double early_crossing = 16;
  // Steps that fail are taken across a switch that lies within 2^this roundings of the time.
  static constexpr int nudge_doublings = 12;
  // A switch chatters if it flips this many times, and twice more for each switch, in arcs below this share of the
  // span.
  static constexpr std::size_t most_quick_flips = 1000;
  // Chatter is the only sign that implicit dynamics slide, and each of their flips is costly.
  static constexpr std::size_t most_implicit_quick_flips = 64;
  // After this many, the state may be sliding, whatever a glance at its slope says.
  static constexpr std::size_t suspicious_quick_flips = 3;
  static constexpr double quick_arc = std::max(1e-9, 100 * epsilon<Scalar>);
  // After this many rattles at the edge of a root, implicit steps get a trial.
  static constexpr std::size_t stiff_rattles = 3;
  // The arcs may take this much even if Options::memory is tiny.
  static constexpr std::size_t least_bytes_for_arcs = 1 << 16;

  // Where the pass is, apart from the integrator and the watches.
  struct Position {
    std::size_t arcs = 0;
    std::size_t free_steps = 0;       // those that no stop asked for
    std::optional<Flip> time_flip{};  // the next change in time alone
    double searched_until = 0;        // for such a change
    double arc_start = 0;
    double dwell = 0;  // until this time the switches are not watched; see EdgeWatch
    std::size_t quick_flips = 0;
    std::size_t rattles = 0;  // in a row; see EdgeWatch
    std::size_t samples = 0;  // those that output_until() has passed
    bool finished = false;
  };

  [[nodiscard]] const Dynamics<Scalar>& dynamics() const { return system_.dynamics(); }
  [[nodiscard]] bool collocates() const { return solution_.summary().is_collocated; }
  DenseOutput<Scalar>& window() { return solution_.window(); }
  [[nodiscard]] double max_step() const { return settings_.max_step(span_); }
  [[nodiscard]] std::optional<double> next_event_time() const { return events_ ? events_->next_time() : std::nullopt; }

  // Where the next step towards `stop` leaves its piece, if anything will read it.
  DenseOutput<Scalar>* output_until(double stop) {
    if (!skips_unobserved_ || pulses_.is_active() || sides_.is_active()) {
      return &window();
    }
    const std::span<const Sample> samples = solution_.costs().samples();
    while (at_.samples < samples.size() && span_.before(samples[at_.samples].time, time())) {
      ++at_.samples;
    }
    const bool is_observed =
        at_.samples < samples.size() && !span_.before(integrator_.reach(stop, max_step()), samples[at_.samples].time);
    return is_observed ? &window() : nullptr;
  }

  // One step towards `target`, or up to a crossing and across it.
  void advance(double target) {
    const double t = time();
    edges_.inspect(dynamics(), integrator_);
    if (edges_.arrives(dynamics(), t, integrator_.y(), integrator_.rate(), x_after_.data())) {
      cross(t);
      return;
    }
    target = span_.before(t, at_.dwell) ? span_.earlier(target, at_.dwell) : target;
    if (collocates()) {
      target = guide_.plan_step(target, max_step());
    }
    double stop = look_ahead(target);
    if (at_.time_flip && at_.time_flip->before == t) {
      cross_from_here(at_.time_flip->after);
      return;
    }
    GuardSearch found;
    bool is_too_long = true;
    bool was_crossing = false;
    while (is_too_long) {
      if (const auto failure = integrator_.try_step(system_, stop, max_step(), output_until(stop))) {
        if (!nudge_across()) {
          report_failure(*failure, integrator_, system_, solution_);
        }
        integrator_.propose(span_.length() / fresh_steps_in_span);
        return;
      }
      if (!pulses_.shorten(window(), stop)) {
        found = search_step();
        was_crossing = was_crossing || found.crossing;
        is_too_long = shorten_step(found, stop);
      }
    }
    if (found.crossing) {
      step_across(*found.crossing);
      return;
    }
    commit();
    // That crossing was the error of a longer step, and the next such step would show it again.
    if (was_crossing) {
      integrator_.propose(early_crossing * std::abs(time() - t));
    }
    // Collocation keeps no slope that would be out of date, and would take the move for the start of a transient.
    if (modes_.correct(dynamics().mode()) && !collocates()) {
      integrator_.jump_to(time());
    }
    if (found.may_land || time() == at_.dwell) {
      cross_from_here(time());
    }
  }

  // Steps that are repeated have been checked before, and fixed ones are the map that the user asked for.
  [[nodiscard]] bool checks_poles() const { return settings_.adaptive && !repeats_; }

  void check_poles(double until) {
    if (checks_poles()) {
      poles_.check_step(dynamics(), span_.clamp(until));
    }
  }

  void commit() {
    integrator_.commit(system_);
    check_poles(time());
    if (sides_.is_active() && !repeats_) {
      sides_.check_step(window());
    }
    edges_.require_above_atol(dynamics(), integrator_);
  }

  // Looks for what happens in time alone during the next step towards `target`, and returns where that must stop.
  double look_ahead(double target) {
    const double t = time();
    const auto before_flip = [&] { return at_.time_flip ? span_.earlier(at_.time_flip->before, target) : target; };
    if (const double reach = integrator_.reach(target, max_step());
        !at_.time_flip && span_.before(at_.searched_until, reach)) {
      at_.time_flip = time_watch_.find(at_.searched_until, reach, window());
      at_.searched_until = reach;
    }
    if (!signals_.is_needed(dynamics()) || before_flip() == t) {
      return before_flip();
    }
    // Black boxes are scanned only now, since one may be undefined beyond a switch.
    const double reach = integrator_.reach(before_flip(), max_step());
    const Flip sight = signals_.look_along(dynamics(), {t, reach});
    // The search above may have missed a pulse in a black box. Up to here there is none.
    if (const std::optional<Flip> flip = time_watch_.find(t, sight.after, window())) {
      at_.time_flip = flip;
    } else if (sight.before != sight.after) {
      at_.time_flip = sight;
    }
    return sight.before == reach ? before_flip() : span_.earlier(sight.before, before_flip());
  }

  // Finds the first switch or guard that is crossed in the step that has not been committed.
  GuardSearch search_step() {
    const Span step{time(), integrator_.next_time()};
    const std::optional<Flip> flip =
        span_.before(step.start, at_.dwell) ? std::nullopt : state_watch_.find(step.start, step.end, window());
    GuardSearch found = events_ ? events_->search(dynamics(), step, flip ? flip->after : step.end) : GuardSearch();
    found.crossing = found.crossing ? found.crossing : flip;
    return found;
  }

  // Drops that step and moves `stop` nearer, if the step rushes a soft landing or crosses early.
  bool shorten_step(const GuardSearch& found, double& stop) {
    if (!settings_.adaptive || !(found.crossing || found.is_too_long)) {
      return false;
    }
    const double t = time();
    const double way = (found.crossing ? found.crossing->after : integrator_.next_time()) - t;
    if (found.is_too_long) {
      stop = t + way / 2;
    } else if (early_crossing * std::abs(way) <= std::abs(integrator_.step_length()) &&
               std::abs(way) > slack<double>(span_, t)) {
      stop = t + 2 * way;
    } else {
      return false;
    }
    window().drop_last();
    if (events_) {
      events_->undo_search();
    }
    return true;
  }

  // Replaces that step by one that ends just before the crossing, and crosses.
  void step_across(const Flip& crossing) {
    window().evaluate(window().pieces().size() - 1, crossing.after, x_after_.data());
    window().drop_last();
    if (crossing.before != time()) {
      if (const auto failure = integrator_.force_step(system_, crossing.before, &window())) {
        // A step that ends at the edge of a root may fail though a longer one did not.
        const double way = std::abs(crossing.before - time());
        if (!edges_.is_active() || way <= slack<double>(span_, time())) {
          report_failure(*failure, integrator_, system_, solution_);
        }
        if (events_) {
          events_->undo_search();
        }
        integrator_.propose(way / 2);
        return;
      }
      commit();
    }
    cross(crossing.after);
  }

  // A branch that is undefined beyond its own switch, as in x > 0 ? sqrt(x) : 0, lets steps come near but never across.
  // So does a model that is undefined beyond a guard. Returns whether there was such a crossing to take.
  bool nudge_across() {
    const double t = time();
    state_watch_.drop_margins();
    dynamics().slope(t, integrator_.y(), integrator_.rate(), slope_.data());
    const double tick = std::copysign(epsilon<Scalar> * std::max(std::abs(t), span_.length()), span_.end - t);
    check_poles(t + std::ldexp(tick, nudge_doublings));
    if (at_.time_flip && std::abs(at_.time_flip->after - t) <= std::ldexp(std::abs(tick), nudge_doublings)) {
      cross_from_here(at_.time_flip->after);
      return true;
    }
    const int tries = all_finite(slope_.data(), x_after_.size()) ? nudge_doublings : 0;
    for (int doublings = 0; doublings < tries; ++doublings) {
      for (std::size_t i = 0; i < x_after_.size(); ++i) {
        x_after_[i] = integrator_.y()[i] + static_cast<Scalar>(std::ldexp(tick, doublings)) * slope_[i];
      }
      flipped_.clear();
      if (state_watch_.list_flipped(t, x_after_.data(), flipped_)) {
        cross(t);
        return true;
      }
    }
    return events_ && events_->has_guards() && cross_from_here(t);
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
    const bool flips_in_state = state_watch_.list_flipped(t, x_after_.data(), flipped_);
    edges_.require_care(dynamics().path(), flipped_, t);
    count_quick_flips(t, flips_in_state);
    at_.rattles = edges_.rattles(dynamics().path(), flipped_, std::abs(t - at_.arc_start)) ? at_.rattles + 1 : 0;
    const std::optional<std::size_t> flipped =
        flipped_.empty() ? std::nullopt : std::optional<std::size_t>(flipped_[0]);
    const bool in_black_box = !flipped && at_.time_flip && at_.time_flip->after == t;
    const bool fires =
        events_ && events_->begin_instant(dynamics(), t, x_after_.data(), integrator_.rate(), in_black_box);
    const bool changes_mode = flipped || in_black_box || (!fires && t != time());
    if (!changes_mode && !fires) {
      return false;
    }
    const std::size_t trigger = at_.arcs - 1;
    const bool has_rate = integrator_.has_rate_of_step();
    if (collocates() && dynamics().path().jump_moves(flipped_)) {
      guide_.move_time();
    }
    if (changes_mode) {
      end_arc(std::nextafter(t, span_.before(0, 1) ? -infinity : infinity), has_rate);
    }
    std::copy(x_after_.begin(), x_after_.end(), integrator_.y());
    if (at_.rattles >= stiff_rattles) {
      integrator_.suspect_stiffness();
    }
    integrator_.jump_to(t);
    if (flipped || fires) {
      limit_opening_step(t);
    }
    if (collocates()) {
      guide_.after_jump();
    }
    if (changes_mode) {
      begin_arc(t, at_.quick_flips < suspicious_quick_flips ? Turn::flip : Turn::quick_flip, {});
    }
    if (events_ && model_.is_implicit() && (flipped || in_black_box)) {
      events_->add_switched(t, integrator_.y(), solution_.arcs().mode(trigger), flipped);
    }
    const bool has_fired = events_ && fire_events(trigger, has_rate);
    return flipped || has_fired;
  }

  void limit_opening_step(double t) {
    if (edges_.opening_step(t) < integrator_.proposal()) {
      integrator_.propose(edges_.opening_step(t));
    }
  }

  // Fires the listed events, and those that their jumps set off, each in an arc of its own. `trigger` is the arc that
  // ended here. Returns whether there were any.
  bool fire_events(std::size_t trigger, bool has_rate) {
    const double t = time();
    bool has_fired = false;
    while (const std::optional<Firing<Scalar>> firing = events_->take_next()) {
      has_fired = true;
      end_arc(t + std::copysign(slack<Scalar>(span_, t), span_.end - span_.start), has_rate && at_.arcs == trigger + 1);
      if (model_.event(firing->event).jump == nullptr) {
        at_.finished = true;
      } else {
        jump(*firing, t);
      }
      const std::size_t arc = at_.arcs;
      begin_arc(t, at_.finished ? Turn::stop : Turn::placement, *firing);
      if (firing->guard.path != nullptr && !repeats_) {
        solution_.arcs()[trigger].triggered = arc;
      }
      if (!at_.finished) {
        events_->add_consequences(*firing, solution_.arcs().timed_by(arc), t, integrator_.y());
      }
    }
    if (!at_.finished) {
      events_->end_instant(t, integrator_.y(), has_fired);
    }
    return has_fired;
  }

  // From the end of the arc before, which the window holds.
  void jump(const Firing<Scalar>& firing, double t) {
    TracedFunction<Scalar>& function = *model_.event(firing.event).jump;
    const Inputs<Scalar> before =
        solution_.fixed_inputs()
            .at(t, window().start_of(window().pieces().size() - 1))
            .with_data(read_row(model_.definition().events[firing.event].data, firing.row, row_));
    evaluate_finite(function, before, "after", std::span(integrator_.y(), model_.states()));
    modes_.note_jump(dynamics().mode(), function, before);
    if (collocates() && firing.moves) {
      guide_.move_time();
    }
    if (collocates()) {
      guide_.push_through(function, before);
    }
  }

  // Arcs of no length follow for the surfaces on which the state begins to slide.
  void begin_arc(double t, Turn turn, const Firing<Scalar>& firing) {
    const Mode<Scalar> before = at_.arcs == 0 ? Mode<Scalar>() : dynamics().mode();
    add_arc(t, modes_.find(t, turn, before, rate_.data(), flipped_), firing);
    while (modes_.is_entering()) {
      end_arc(t, false);
      add_arc(t, modes_.next(flipped_), {});
    }
  }

  void add_arc(double t, const Mode<Scalar>& mode, const Firing<Scalar>& firing) {
    ArcList<Scalar>& arcs = solution_.arcs();
    if (!repeats_) {
      arcs.begin_arc(t, solution_.end_piece(), mode, flipped_, firing, rate_.data());
      limit_arcs(t);
    } else if (at_.arcs == arcs.size() || arcs[at_.arcs].first_piece != solution_.end_piece()) {
      fail_to_repeat(t);
    }
    ++at_.arcs;
    enter_arc();
    if (checks_poles()) {
      poles_.enter(dynamics(), t, integrator_.y());
    }
    if (model_.lanes().is_group() && !repeats_) {
      sides_.enter(dynamics(), t, integrator_.y());
    }
    if (collocates() && model_.is_implicit()) {
      guide_.make_probe_consistent(dynamics(), t, integrator_.y(), rate_.data());
    }
    flipped_.clear();
    at_.time_flip.reset();
    if (at_.arcs == 2 && t == at_.dwell) {
      edges_.require_bounded_start(t, integrator_.y());
    }
    at_.dwell = edges_.dwell(t, integrator_.y());
    at_.searched_until = at_.dwell;
    at_.arc_start = t;
  }

  void enter_arc() {
    system_.enter(solution_.dynamics(at_.arcs - 1));
    if (collocates()) {
      guide_.enter(dynamics());
    }
    time_watch_.enter(dynamics());
    state_watch_.enter(dynamics());
    if (settings_.adaptive) {
      pulses_.enter(dynamics().path().pulses(), dynamics().at(not_a_number, nullptr, rate_.data()));
    }
  }

  // Observations up to the `horizon` read this arc.
  void end_arc(double horizon, bool has_rate) {
    ArcList<Scalar>& arcs = solution_.arcs();
    if (!repeats_) {
      const double latest = arcs.size() == 1 ? horizon : span_.later(horizon, arcs[arcs.size() - 2].horizon);
      arcs.end_arc(time(), solution_.end_piece(), latest, integrator_.rate(), has_rate);
    }
    window().append_point(time(), integrator_.y());
    std::copy_n(integrator_.rate(), rate_.size(), rate_.begin());
  }

  void limit_arcs(double t) const {
    if (solution_.arcs().bytes() > std::max(settings_.memory() / 4, least_bytes_for_arcs)) {
      fail(ErrorKind::limit, "the list of ", at_.arcs, " switches and events up to t = ", t,
           " takes more than a quarter of Options::memory; raise it, or shorten the span");
    }
  }

  // An arc that has some length ends the count, whatever ends that arc.
  void count_quick_flips(double t, bool flips_in_state) {
    const Path<Scalar>& path = dynamics().path();
    const bool is_quick = std::abs(t - at_.arc_start) <= quick_arc * span_.length();
    at_.quick_flips = is_quick ? at_.quick_flips + (flips_in_state ? 1 : 0) : 0;
    const std::size_t most = model_.is_implicit() ? most_implicit_quick_flips : most_quick_flips;
    if (flips_in_state && at_.quick_flips > most + 2 * path.switches().size()) {
      report_chatter(model_, path, flipped_.back(), t);
    }
  }

  ForwardSolution<Scalar>& solution_;
  const CompiledModel<Scalar>& model_;
  const Settings<Scalar>& settings_;
  const Span& span_;
  DynamicsSystem<Scalar> system_;
  Integrator<Scalar> integrator_;
  CollocationGuide<Scalar> guide_;
  ModeFinder<Scalar> modes_;
  Stops<Scalar> stops_;
  SwitchWatch<Scalar> time_watch_;
  SwitchWatch<Scalar> state_watch_;
  SideWatch<Scalar> sides_;
  PulseWatch<Scalar> pulses_;
  PoleCheck<Scalar> poles_;
  SignalScan<Scalar> signals_;
  EdgeWatch<Scalar> edges_;
  std::unique_ptr<EventSource<Scalar>> events_;  // null if the problem has none
  Work earlier_work_;                            // of passes that this one repeats
  bool repeats_ = false;
  bool implicit_only_ = false;
  bool skips_unobserved_ = false;
  std::optional<Purpose> purpose_;
  Position at_;
  Indices flipped_;         // the switches that flip at this instant
  Buffer<Scalar> x_after_;  // just beyond a crossing
  Buffer<Scalar> rate_;     // at the start of an arc
  Buffer<Scalar> slope_;
  Buffer<Scalar> row_;  // the data of an event
};

}  // namespace costate::detail
