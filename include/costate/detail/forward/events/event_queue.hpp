// The events of a problem: finds those that fire at one instant, puts them in order, and applies their jumps
// x+ = J(x-, p, t). For what a jump does to derivatives see sensitivity/jumps/event_jump.hpp.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <tuple>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/forward/events/event_source.hpp"
#include "costate/detail/forward/events/guard_watch.hpp"

namespace costate::detail {

template <Precision Scalar>
class EventQueue final : public EventSource<Scalar> {
 public:
  explicit EventQueue(ForwardSolution<Scalar>& solution)
      : solution_(solution), model_(solution.model()), guards_(solution) {}

  void start(double t, const Scalar* x) override {
    next_timed_ = 0;
    guards_.start(t, x);
  }

  void save_or_restore(Snapshot& snapshot) override {
    snapshot(next_timed_);
    guards_.save_or_restore(snapshot);
  }

  [[nodiscard]] std::optional<double> next_time() const override {
    return next_timed_ < schedule().size() ? std::optional(schedule()[next_timed_].time) : std::nullopt;
  }

  GuardSearch search(const Dynamics<Scalar>& dynamics, const Span& step, double until) override {
    return has_guards() ? guards_.search(dynamics, step, until) : GuardSearch();
  }

  void undo_search() override { guards_.undo_search(); }

  [[nodiscard]] bool has_guards() const override { return guards_.size() > 0; }

  bool begin_instant(const Dynamics<Scalar>& dynamics, double t, const Scalar* x, const Scalar* rate,
                     bool in_black_box) override {
    firings_.clear();
    fired_ = 0;
    if (has_guards()) {
      guards_.collect(dynamics, t, x, rate, in_black_box, [&](const Firing<Scalar>& firing) { add(firing); });
    }
    if (firings_.empty() && !is_due(t, 0)) {
      return false;
    }
    // Timed events that are due within the slack fire too, so that rounding does not decide their order.
    for (; is_due(t, slack<Scalar>(solution_.span(), t)); ++next_timed_) {
      const Sample& sample = schedule()[next_timed_];
      add({.event = sample.source,
           .row = sample.row,
           .moves = solution_.event_times().computed(sample.source).move_with_p});
    }
    return true;
  }

  // Such a guard takes its time from the switch. That of a black box is fixed.
  void add_switched(double t, const Scalar* x, const Mode<Scalar>& before,
                    std::optional<std::size_t> flipped) override {
    regions_.assign(before.regions, before.regions + before.path->switches().size());
    guards_.collect_switched(t, x, [&](std::size_t event) {
      Firing<Scalar> firing{event};
      if (flipped) {
        firing.moves = before.path->switches()[*flipped].moves_with_p();
        firing.guard = {before.path, regions_.data()};
        firing.guard_switch = *flipped;
      }
      add(firing);
    });
  }

  std::optional<Firing<Scalar>> take_next() override {
    return fired_ < firings_.size() ? std::optional(firings_[fired_++]) : std::nullopt;
  }

  void add_consequences(const Firing<Scalar>& firing, std::size_t origin, double t, const Scalar* x) override {
    guards_.collect_carried(t, x, firing.event, [&](std::size_t event) {
      limit_cascade(firing, event, t);
      const auto is_same = [&](const Firing<Scalar>& waiting) { return waiting.event == event; };
      if (std::none_of(firings_.begin() + static_cast<std::ptrdiff_t>(fired_), firings_.end(), is_same)) {
        add({.event = event, .moves = firing.moves, .cause = origin, .generation = firing.generation + 1});
      }
    });
  }

  void end_instant(double t, const Scalar* x, bool after_event) override { guards_.settle(t, x, after_event); }

 private:
  // A chain of events that is longer than one for each guard by this many is taken to have no end.
  static constexpr std::size_t longest_cascade = 1000;

  [[nodiscard]] std::span<const Sample> schedule() const { return solution_.event_times().schedule(); }

  [[nodiscard]] bool is_due(double t, double slack) const {
    return next_timed_ < schedule().size() && std::abs(schedule()[next_timed_].time - t) <= slack;
  }

  // Causes come before their consequences, and otherwise events fire in the order declared. The run ends last.
  void add(const Firing<Scalar>& firing) {
    const auto rank = [&](std::size_t k) {
      const Firing<Scalar>& listed = firings_[k];
      return std::tuple(model_.event(listed.event).jump == nullptr, listed.generation, listed.event, listed.row);
    };
    firings_.push_back(firing);
    for (std::size_t k = firings_.size() - 1; k > fired_ && rank(k) < rank(k - 1); --k) {
      std::swap(firings_[k], firings_[k - 1]);
    }
  }

  // The jump of `firing` has just carried the guard of `event` across zero.
  void limit_cascade(const Firing<Scalar>& firing, std::size_t event, double t) const {
    if (firing.generation > longest_cascade + guards_.size()) {
      fail(ErrorKind::chattering, "events set each other off without end at t = ", t, ": ",
           model_.event(firing.event).jump->name(), " carries ", model_.event(event).guard->name(),
           " across zero, after ", firing.generation,
           " jumps that did the same; let a jump leave the state where no other guard has been crossed, or give the "
           "guards the direction in which they should fire");
    }
  }

  ForwardSolution<Scalar>& solution_;
  const CompiledModel<Scalar>& model_;
  GuardWatch<Scalar> guards_;
  std::size_t next_timed_ = 0;    // in the schedule
  List<Firing<Scalar>> firings_;  // of this instant
  std::size_t fired_ = 0;         // of those
  Buffer<Scalar> regions_;
};

}  // namespace costate::detail
