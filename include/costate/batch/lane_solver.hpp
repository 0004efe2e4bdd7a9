// Solves members of a batch side by side, one in each SIMD lane. They share their steps, and a step passes only if it
// meets the tolerance of every one. A member that makes trouble is left to be solved alone.
#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <numeric>
#include <optional>
#include <span>

#include "costate/batch/bundle_adjoint.hpp"
#include "costate/batch/results.hpp"
#include "costate/problem/variation.hpp"
#include "costate/sensitivity/lane_model.hpp"

namespace costate::detail::inline COSTATE_ABI {

// One solve of one member.
struct Job {
  const Variation* member;
  const double* p;
  double* result;  // F, and then what else was asked for
  bool done = false;
};

template <Precision Scalar>
class LaneSolver final : private DifferentiableBundle<Scalar> {
 public:
  // The arguments must outlive this object.
  LaneSolver(const Definition& problem, const Settings<Scalar>& settings, std::size_t lanes)
      : problem_(problem),
        model_(problem, settings, {lanes, set_of(Slot::time, Slot::second_seed)}),
        lanes_(lanes),
        x0_(problem.states * lanes),
        values_(lanes),
        gradient_(problem.parameters * lanes),
        scratch_(x0_.size() + gradient_.size() + lanes),
        course_{.span = {problem.start.time, problem.end.time},
                .shape = {x0_.size(), problem.running_costs.empty() ? 0 : lanes, 0, lanes},
                .tape = x0_.size()},
        forward_(*this, course_, settings),
        adjoint_(*this, course_, settings, forward_) {
    for (const double tolerance : settings.atol) {
      course_.atol.resize(course_.atol.size() + lanes, tolerance);
    }
  }

  [[nodiscard]] std::size_t lanes() const { return lanes_; }

  // Once for each call on the batch: whether the callables, as they are now, suit lanes.
  bool refresh() {
    const bool suits = model_.refresh();
    fused_.enter(problem_.states, model_.flow().graph().size(), suits && value(model_.flow()).is_native());
    return suits;
  }

  // Marks the jobs that it has done. There are no more than lanes.
  void run(std::span<Job> jobs, bool with_gradient, BatchStats& stats) {
    active_.clear();
    if (!model_.plan(*jobs[0].member, course_)) {
      return;
    }
    for (Job& job : jobs) {
      if (model_.admits(*job.member)) {
        active_.push_back(&job);
      }
    }
    for (int attempt = 0; attempt < 3 && active_.size() > 1; ++attempt) {
      const std::optional<Trouble> trouble = solve(with_gradient);
      stats += {.forward = forward_.work(), .bytes = forward_.bytes()};
      if (!trouble) {
        stats.reverse += with_gradient ? adjoint_.work() : Work();
        stats.together += deliver(with_gradient);
        return;
      }
      active_[trouble->lane % active_.size()] = active_.back();
      active_.pop_back();
    }
  }

 private:
  // The keys of a function's kernels, beyond those of its fused stages.
  enum Key : std::size_t { of_value = 1 << 16, of_value_rounding, of_pullback, of_pullback_rounding };

  static LaneKernel<Scalar>& value(LaneFunction<Scalar>& function) {
    return function.kernel(of_value, [&]() -> const Graph& { return function.graph(); });
  }

  [[nodiscard]] Graph reversed(const LaneFunction<Scalar>& function, Products products) const {
    List<Target> targets{{Slot::state, Indices(problem_.states)}, {Slot::parameters, Indices(problem_.parameters)}};
    for (Target& target : targets) {
      std::iota(target.indices.begin(), target.indices.end(), 0U);
    }
    return detail::pull_back(function.graph(), targets, products);
  }

  LaneKernel<Scalar>& pullback(LaneFunction<Scalar>& function) {
    return function.kernel(of_pullback, [&] { return reversed(function, function.products()); });
  }

  // Spare lanes repeat the jobs.
  [[nodiscard]] const Job& job_in(std::size_t lane) const { return *active_[lane % active_.size()]; }

  std::optional<Trouble> solve(bool with_gradient) {
    bool computes_x0 = false;
    for (std::size_t lane = 0; lane < lanes_; ++lane) {
      model_.load(lane, job_in(lane).p, *job_in(lane).member);
      computes_x0 = computes_x0 || job_in(lane).member->initial_state.empty();
    }
    computes_x0 = computes_x0 && model_.initial() != nullptr;
    if (computes_x0) {
      model_.run(value(*model_.initial()), course_.span.start, x0_.data(), x0_.data());
    }
    for_each_given_state([&](std::size_t entry, double given) { x0_[entry] = static_cast<Scalar>(given); });
    std::fill(values_.begin(), values_.end(), 0);
    std::fill(gradient_.begin(), gradient_.end(), 0);
    if (const auto trouble = forward_.run(x0_.data(), with_gradient ? Retain::solution : Retain::nothing)) {
      return trouble;
    }
    add_scaled(values_.data(), 1, forward_.integrals(), course_.shape.integrals);
    if (const auto trouble = with_gradient ? adjoint_.run() : std::nullopt) {
      return trouble;
    }
    if (with_gradient && computes_x0) {
      seed_.assign(adjoint_.initial_costate(), adjoint_.initial_costate() + x0_.size());
      for_each_given_state([&](std::size_t entry, double /*given*/) { seed_[entry] = 0; });
      add_pullback(*model_.initial(), course_.span.start, x0_.data(), seed_.data(), scratch_.data(), gradient_.data());
    }
    return std::nullopt;
  }

  template <std::invocable<std::size_t, double> Visit>
  void for_each_given_state(Visit visit) const {
    for (std::size_t lane = 0; lane < lanes_; ++lane) {
      const Values& own = job_in(lane).member->initial_state;
      const Values& given = own.empty() ? problem_.initial.values : own;
      for (std::size_t i = 0; i < given.size(); ++i) {
        visit(i * lanes_ + lane, given[i]);
      }
    }
  }

  // Returns how many have a finite result.
  std::size_t deliver(bool with_gradient) {
    const std::size_t count = with_gradient ? problem_.parameters : 0;
    std::size_t done = 0;
    for (std::size_t lane = 0; lane < active_.size(); ++lane) {
      Job& job = *active_[lane];
      job.result[0] = values_[lane];
      for (std::size_t k = 0; k < count; ++k) {
        job.result[1 + k] = gradient_[k * lanes_ + lane];
      }
      job.done = first_not_finite(job.result, 1 + count) > count;
      done += job.done ? 1U : 0U;
    }
    return done;
  }

  void add_pullback(LaneFunction<Scalar>& function, double t, const Scalar* x, const Scalar* seed, Scalar* state_bar,
                    Scalar* gradient) {
    Scalar* const parameter_bar = scratch_.data() + x0_.size();
    model_.frame().bind(Slot::seed, seed);
    model_.run(pullback(function), t, x, state_bar, parameter_bar);
    add_scaled(gradient, 1, parameter_bar, gradient_.size());
  }

  void run_flow(LaneKernel<Scalar>& kernel, double t, const Scalar* x, Scalar* out) {
    model_.run(kernel, t, x, out, course_.shape.integrals == 0 ? scratch_.data() : out + x0_.size());
  }

  void slope(double t, const Scalar* x, Scalar* dydt, Scalar* tape) override {
    std::copy_n(x, tape == nullptr ? 0 : x0_.size(), tape);
    run_flow(value(model_.flow()), t, x, dydt);
  }

  bool slopes(const StageRun<Scalar>& run) override {
    if (fused_.applies(run)) {
      fused_(model_.flow(), run, model_.frame(), Slot::state, [&]() -> const Graph& { return model_.flow().graph(); });
    }
    return fused_.applies(run);
  }

  void noise(double t, const Scalar* x, const Scalar* errors, Scalar* noise) override {
    model_.frame().bind(Slot::state_error, errors);
    run_flow(model_.flow().kernel(of_value_rounding, [&] { return estimate_rounding<Scalar>(model_.flow().graph()); }),
             t, x, noise);
  }

  void observe(std::size_t observation, const Scalar* x) override {
    model_.run(value(model_.cost(observation)), course_.observations[observation], x, scratch_.data());
    add_scaled(values_.data(), 1, scratch_.data(), lanes_);
  }

  [[nodiscard]] std::size_t gradient_size() const override { return gradient_.size(); }

  void pull_back(double t, const Scalar* tape, const Scalar* seed, Scalar weight, Scalar* state_bar,
                 Scalar* gradient) override {
    weigh_cost(weight);
    add_pullback(model_.flow(), t, tape, seed, state_bar, gradient);
  }

  void weigh_cost(Scalar weight) {
    weight_ = weight;
    model_.frame().bind(Slot::second_seed, &weight_);
  }

  void adjoint_slope(double t, const Scalar* x, const Scalar* w, Scalar* out) override {
    weigh_cost(1);
    model_.frame().bind(Slot::seed, w);
    model_.run(pullback(model_.flow()), t, x, out, out + x0_.size());
  }

  bool adjoint_slopes(const StageRun<Scalar>& run, const Scalar* states) override {
    if (fused_.applies(run)) {
      weigh_cost(1);
      model_.frame().bind(Slot::state, states);
      fused_(model_.flow(), run, model_.frame(), Slot::seed,
             [&] { return reversed(model_.flow(), model_.flow().products()); });
    }
    return fused_.applies(run);
  }

  void adjoint_noise(double t, const Scalar* x, const Scalar* x_errors, const Scalar* w, const Scalar* w_errors,
                     Scalar* noise) override {
    weigh_cost(1);
    model_.frame().bind(Slot::state_error, x_errors);
    model_.frame().bind(Slot::seed, w);
    model_.frame().bind(Slot::seed_error, w_errors);
    const auto rounding = [&] { return estimate_rounding<Scalar>(reversed(model_.flow(), Products::masked)); };
    model_.run(model_.flow().kernel(of_pullback_rounding, rounding), t, x, noise, noise + x0_.size());
  }

  void pull_back_observation(std::size_t observation, const Scalar* x, Scalar* costate) override {
    add_pullback(model_.cost(observation), course_.observations[observation], x, ones_.data(), scratch_.data(),
                 gradient_.data());
    add_scaled(costate, 1, scratch_.data(), x0_.size());
  }

  void collect(std::size_t /*piece*/, const Scalar* gradient) override {
    add_scaled(gradient_.data(), 1, gradient, gradient_.size());
  }

  const Definition& problem_;
  LaneModel<Scalar> model_;
  std::size_t lanes_;
  List<Job*> active_;
  Buffer<Scalar> x0_;
  Buffer<Scalar> values_;
  Buffer<Scalar> gradient_;
  Buffer<Scalar> scratch_;
  Buffer<Scalar> seed_;
  Buffer<Scalar> ones_ = Buffer<Scalar>(lanes_, 1);
  Scalar weight_ = 1;
  FusedStages<Scalar> fused_;
  Course course_;
  BundlePass<Scalar> forward_;
  BundleAdjoint<Scalar> adjoint_;
};

}  // namespace costate::detail::inline COSTATE_ABI
