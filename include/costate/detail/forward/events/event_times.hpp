// The times of the events that have no guard. They are given, or computed from p.
#pragma once

#include <cstddef>
#include <span>

#include "costate/detail/base/list.hpp"
#include "costate/detail/model/compiled_model.hpp"
#include "costate/detail/model/functions/evaluation.hpp"
#include "costate/detail/model/timetable.hpp"

namespace costate::detail {

template <Precision Scalar>
class EventTimes {
 public:
  // The times that the callable of one event has computed.
  struct Computed {
    std::size_t first = 0;  // among those of all events
    std::size_t count = 0;
    bool move_with_p = false;
  };

  [[nodiscard]] std::span<const Sample> schedule() const { return timetable_.samples(); }
  [[nodiscard]] const Computed& computed(std::size_t event) const { return computed_[event]; }
  [[nodiscard]] std::size_t count_computed() const { return count_computed_; }

  // To be called when given times have changed.
  void read_data() { is_stale_ = true; }

  // For a new p.
  void evaluate(const CompiledModel<Scalar>& model, const Inputs<Scalar>& fixed, const Span& span) {
    if (is_stale_) {
      const List<EventRule>& rules = model.definition().events;
      timetable_.clear();
      computed_.resize(rules.size());
      count_computed_ = 0;
      for (std::size_t event = 0; event < rules.size(); ++event) {
        TracedFunction<Scalar>* const times = model.event(event).times;
        timetable_.add(times == nullptr ? rules[event].times : compute(rules[event], *times, fixed, computed_[event]),
                       event);
      }
      is_stale_ = count_computed_ > 0;
    }
    timetable_.fit_to<Scalar>(span, Timed::events);
    if (timetable_.latest() >= span.end - slack<Scalar>(span, span.end)) {
      refuse_late_event(model.definition(), span);
    }
  }

 private:
  // The flow that runs on to rest from the end of the span knows no events.
  void refuse_late_event(const Definition& problem, const Span& span) const {
    for (const ObservationCost& cost : problem.observation_costs) {
      if (cost.may_be_at_rest && cost.has_infinite_time()) {
        unsupported("an observation at t = infinity needs all events before the end of the span, but one is at t = ",
                    timetable_.latest(), " and the span ends at ", span.end, "; make the span longer");
      }
    }
  }

  Values compute(const EventRule& rule, TracedFunction<Scalar>& function, const Inputs<Scalar>& fixed,
                 Computed& computed) {
    const Path<Scalar>& path = *function.select(fixed).path;
    times_.resize(path.graph().outputs[0].size());
    rule.validate(times_.size());
    evaluate_finite(function, fixed, "times", std::span(times_));
    computed = {.first = count_computed_, .count = times_.size(), .move_with_p = path.moves_with_p()};
    count_computed_ += times_.size();
    return times_;
  }

  Timetable timetable_;
  bool is_stale_ = true;
  List<Computed> computed_;
  std::size_t count_computed_ = 0;
  Buffer<Scalar> times_;
};

}  // namespace costate::detail
