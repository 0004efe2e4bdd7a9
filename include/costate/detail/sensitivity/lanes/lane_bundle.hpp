// A problem in SIMD lanes, as far as the forward pass needs it.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <optional>

#include "costate/detail/forward/watches/pole_search.hpp"
#include "costate/detail/model/fused_stages.hpp"
#include "costate/detail/sensitivity/lanes/bundle_pass.hpp"
#include "costate/detail/sensitivity/lanes/lane_cancellation.hpp"
#include "costate/detail/sensitivity/lanes/lane_model.hpp"
#include "costate/detail/sensitivity/trust/conditioning.hpp"

namespace costate::detail {

template <Precision Scalar, std::derived_from<Bundle<Scalar>> Interface>
class LaneBundle : public Interface {
 public:
  [[nodiscard]] std::size_t lanes() const { return course_.shape.lanes; }

  // Once for each call of the user's: whether the callables, as they are now, suit lanes.
  bool refresh() {
    const bool suits = model_.refresh();
    fused_.enter(course_.shape.states / lanes(), model_.dynamics().graph().size(),
                 suits && value(model_.dynamics()).is_native());
    course_.is_grid = suits && model_.dynamics().is_grid();
    return suits;
  }

 protected:
  // The arguments must outlive this object.
  LaneBundle(const Definition& problem, const Settings<Scalar>& settings, std::size_t lanes)
      : model_(problem, settings, lanes),
        values_(lanes),
        x0_(problem.states * values_.size()),
        costs_(values_.size()),
        cancellation_(lanes),
        course_{.span = {problem.start.time, problem.end.time},
                .shape = {x0_.size(), problem.running_costs.empty() ? 0 : values_.size(), 0, lanes},
                .tape = x0_.size()},
        forward_(*this, course_, settings),
        pulses_(lanes, lanes) {
    for (const double tolerance : settings.atol) {
      course_.atol.resize(course_.atol.size() + lanes, tolerance);
    }
  }

  static Kernel<Scalar>& value(LaneFunction<Scalar>& function) {
    return function.kernel({KernelKind::value}, [&]() -> const Graph& { return function.graph(); });
  }

  LaneModel<Scalar>& model() { return model_; }
  Course& course() { return course_; }
  BundlePass<Scalar>& forward() { return forward_; }
  FusedStages<Scalar>& fused() { return fused_; }
  LaneCancellation<Scalar>& cancellation() { return cancellation_; }
  Buffer<Scalar>& x0() { return x0_; }

  // F in each lane, after run().
  [[nodiscard]] const Buffer<Scalar>& values() const { return values_; }

  void compute_x0() { run(value(*model_.initial()), model_.at(course_.span.start, x0_.data()), x0_.data()); }

  // With `inspects`, it also looks for formulas that cancel.
  std::optional<Trouble> run_forward(Retain retain, bool inspects) {
    inspects_ = inspects;
    steps_ = 0;
    cancellation_.start(x0_.data(), x0_.size());
    if (inspects && model_.initial() != nullptr && model_.initial()->may_cancel()) {
      cancellation_.inspect(*model_.initial(), model_.at(course_.span.start, x0_.data()));
    }
    std::fill(values_.begin(), values_.end(), 0);
    const std::optional<Trouble> trouble = forward_.run(x0_.data(), retain);
    add_scaled(values_.data(), 1, forward_.integrals(), course_.shape.integrals);
    return trouble;
  }

  void arrive(double t, const Scalar* x) final {
    const std::size_t step = steps_++;
    const bool is_last = t == course_.span.end;
    if (inspects_ && (step % sampling_in_lanes == 0 || is_last)) {
      cancellation_.add_state(x);
    }
    if (inspects_ && (step % steps_between_inspections == 0 || is_last) && model_.dynamics().may_cancel()) {
      cancellation_.inspect(model_.dynamics(), model_.at(t, x));
    }
  }

  // Whether the size of the state is measured at this observation. It then stands for sampling_in_lanes of them.
  [[nodiscard]] bool is_sampled(std::size_t observation) const {
    return (course_.observations.size() - 1 - observation) % sampling_in_lanes == 0;
  }

  void observe(std::size_t observation, const Scalar* x) override {
    LaneFunction<Scalar>& cost = model_.cost(observation);
    const Inputs<Scalar> inputs = model_.at_observation(observation, x);
    run(value(cost), inputs, costs_.data());
    add_scaled(values_.data(), 1, costs_.data(), costs_.size());
    if (inspects_ && cost.may_cancel()) {
      cancellation_.inspect(cost, inputs);
    }
  }

 private:
  void run(Kernel<Scalar>& kernel, const Inputs<Scalar>& inputs, Scalar* out) { kernel(inputs, {out}); }

  // Only an estimate of rounding reads the `errors`.
  void run_dynamics(Kernel<Scalar>& kernel, double t, const Scalar* x, Scalar* out, const Scalar* errors = nullptr) {
    kernel(model_.at(t, x), {{Slot::state_error, errors}},
           {out, course_.shape.integrals == 0 ? costs_.data() : out + x0_.size()});
  }

  void slope(double t, const Scalar* x, Scalar* dydt, Scalar* tape) final {
    if (tape != nullptr) {
      std::copy_n(x, x0_.size(), tape);
    }
    run_dynamics(value(model_.dynamics()), t, x, dydt);
  }

  [[nodiscard]] bool fuses(const StageRun<Scalar>& run) const final { return fused_.applies(run); }

  void slopes(const StageRun<Scalar>& run) final {
    fused_(model_.dynamics(), run, model_.at(run.t, run.y), {Slot::state, run.y},
           [&]() -> const Graph& { return model_.dynamics().graph(); });
  }

  void rounding_error(double t, const Scalar* x, const Scalar* errors, Scalar* noise) final {
    run_dynamics(model_.dynamics().kernel({KernelKind::value_rounding},
                                          [&] { return estimate_rounding<Scalar>(model_.dynamics().graph()); }),
                 t, x, noise, errors);
  }

  PulseWatch<Scalar>* watch_pulses() final {
    pulses_.enter(model_.dynamics().pulses(), model_.at(not_a_number, nullptr));
    return pulses_.is_active() ? &pulses_ : nullptr;
  }

  // Whether a suspect is a pole is left to a solve without lanes.
  std::optional<std::size_t> lane_with_pole(const Scalar* x0) final {
    Poles& poles = model_.dynamics().poles();
    if (poles.empty()) {
      return std::nullopt;
    }
    const Span& span = course_.span;
    first_slope_.resize(course_.shape.width());
    slope(span.start, x0, first_slope_.data(), nullptr);
    const Inputs<Scalar> anchor = model_.at(span.start, x0).at(span.start, x0, first_slope_.data());
    for (std::size_t lane = 0; lane < lanes(); ++lane) {
      PoleSearch<Scalar> search;
      search.start(poles, span, span.start);
      if (search.next(anchor, span.end, {lane, lanes()})) {
        return lane;
      }
    }
    return std::nullopt;
  }

  LaneModel<Scalar> model_;
  Buffer<Scalar> values_;
  Buffer<Scalar> x0_;
  Buffer<Scalar> costs_;
  Buffer<Scalar> first_slope_;
  LaneCancellation<Scalar> cancellation_;
  bool inspects_ = false;
  std::size_t steps_ = 0;
  FusedStages<Scalar> fused_;
  Course course_;
  BundlePass<Scalar> forward_;
  PulseWatch<Scalar> pulses_;
};

}  // namespace costate::detail
