// The callables of a problem's events as kernels, and the times of those that have no guard.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/model/timetable.hpp"

namespace costate::detail {

template <Precision Scalar>
class Events {
 public:
  // Each function is null if the rule has none.
  struct Kernels {
    const EventRule* rule;
    TracedFunction<Scalar>* guard;
    TracedFunction<Scalar>* times;
    TracedFunction<Scalar>* jump;
    std::size_t first_time;  // among the times that depend on p
    std::size_t count;
    bool times_move;
  };

  explicit Events(Model<Scalar>& model) : model_(model), kernels_(model.definition().events.size()) {
    Kernels* next = kernels_.data();
    for (const EventRule& rule : model.definition().events) {
      *next++ = {&rule,
                 model.add_if_given(rule.guard, model.states()),
                 model.add_if_given(rule.times_of_p, 0),
                 model.add_if_given(rule.jump, model.states(), static_cast<std::size_t>(rule.data.cols())),
                 0,
                 0,
                 false};
    }
  }

  [[nodiscard]] std::size_t size() const { return kernels_.size(); }
  [[nodiscard]] const Kernels& operator[](std::size_t event) const { return kernels_[event]; }
  [[nodiscard]] std::span<const Sample> schedule() const { return timetable_.samples(); }
  [[nodiscard]] std::size_t computed_times() const { return computed_times_; }

  // To be called when given times have changed.
  void read_data() { stale_ = true; }

  // For a new p.
  void begin(const Span& span) {
    if (stale_) {
      timetable_.clear();
      computed_times_ = 0;
      for (std::size_t event = 0; event < size(); ++event) {
        Kernels& kernels = kernels_[event];
        timetable_.add(kernels.times == nullptr ? kernels.rule->times : compute_times(kernels), event);
      }
      stale_ = computed_times_ > 0;
    }
    timetable_.fit_to<Scalar>(span, Timed::events);
  }

  // Sets the point for a jump, and returns it.
  TracedFunction<Scalar>& move_to(const Firing<Scalar>& firing, double t, const Scalar* x) {
    model_.read_row(kernels_[firing.event].rule->data, firing.row);
    model_.move_to(t, x);
    return *kernels_[firing.event].jump;
  }

  void apply(const Firing<Scalar>& firing, double t, const Scalar* x, Scalar* after) {
    TracedFunction<Scalar>& jump = move_to(firing, t, x);
    model_.evaluate(jump, after);
    model_.require_finite(jump, "after", after, model_.states());
  }

  // `bars` has the cotangent of each computed time.
  void pull_back_times(const Scalar* bars, Scalar* gradient) {
    for (const Kernels& kernels : kernels_) {
      const Scalar* const own = bars + kernels.first_time;
      if (kernels.times_move && std::any_of(own, own + kernels.count, [](Scalar bar) { return bar != 0; })) {
        model_.move_to(not_a_number, nullptr);
        model_.pull_back(*kernels.times, own, nullptr, gradient);
      }
    }
  }

 private:
  Values compute_times(Kernels& kernels) {
    model_.move_to(not_a_number, nullptr);
    Path<Scalar>& path = *model_.select(*kernels.times).path;
    times_.resize(path.graph().outputs[0].size());
    kernels.rule->validate(times_.size());
    model_.run(path.value(), times_.data());
    model_.require_finite(*kernels.times, "times", times_.data(), times_.size());
    kernels.first_time = computed_times_;
    kernels.count = times_.size();
    kernels.times_move = path.moves_with_p();
    computed_times_ += times_.size();
    return Buffer<double>(times_.data(), times_.data() + times_.size());
  }

  Model<Scalar>& model_;
  std::vector<Kernels> kernels_;
  Timetable timetable_;
  bool stale_ = true;
  std::size_t computed_times_ = 0;
  Buffer<Scalar> times_;
};

}  // namespace costate::detail
