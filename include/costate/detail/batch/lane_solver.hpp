// Solves members of a batch side by side, one in each SIMD lane. They share their steps, and a step passes only if it
// meets the tolerance of every one. A member that makes trouble, or whose gradient is doubtful, is left to be solved
// alone.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include "costate/batch_results.hpp"
#include "costate/detail/base/list.hpp"
#include "costate/detail/batch/bundle_adjoint.hpp"
#include "costate/detail/model/variation.hpp"
#include "costate/detail/sensitivity/lanes/lane_bundle.hpp"
#include "costate/detail/sensitivity/trust/costate_growth.hpp"
#include "costate/detail/sensitivity/trust/fastest_rate.hpp"

namespace costate::detail {

// One solve of one member.
struct Job {
  const Variation* member;
  const double* p;
  double* result;  // F, and then what else was asked for
  bool done = false;
};

template <Precision Scalar>
class LaneSolver final : public LaneBundle<Scalar, DifferentiableBundle<Scalar>> {
  using Base = LaneBundle<Scalar, DifferentiableBundle<Scalar>>;
  using Base::course;
  using Base::forward;
  using Base::fused;
  using Base::model;
  using Base::x0;

 public:
  // The arguments must outlive this object.
  LaneSolver(const Definition& problem, const Settings<Scalar>& settings, std::size_t lanes)
      : Base(problem, settings, lanes),
        problem_(problem),
        settings_(settings),
        gradient_(problem.parameters * lanes),
        scratch_(x0().size() + gradient_.size()),
        ones_(lanes, 1),
        zeros_(x0().size()),
        adjoint_(*this, course(), settings, forward()) {}

  // Marks the jobs that it has done. There are no more than lanes.
  void run(std::span<Job> jobs, bool with_gradient, BatchStats& stats) {
    waiting_.clear();
    for (Job& job : jobs) {
      waiting_.push_back(&job);
    }
    // Those with the same times of observation go together.
    while (waiting_.size() > 1 && model().plan(*waiting_[0]->member, course())) {
      active_.clear();
      std::size_t left = 0;
      for (std::size_t k = 0; k < waiting_.size(); ++k) {
        if (model().admits(*waiting_[k]->member)) {
          active_.push_back(waiting_[k]);
        } else if (k > 0) {
          waiting_[left++] = waiting_[k];
        }
      }
      waiting_.resize(left);
      run_active(with_gradient, stats);
    }
  }

 private:
  // Each attempt that fails loses one member. After this many, trouble is likely to be common to them all.
  static constexpr int most_attempts = 3;
  static constexpr Scalar one = 1;

  void run_active(bool with_gradient, BatchStats& stats) {
    for (int attempt = 0; attempt < most_attempts && active_.size() > 1; ++attempt) {
      const std::optional<Trouble> trouble = solve(with_gradient);
      stats += {.forward = forward().work(), .bytes = forward().bytes()};
      if (!trouble) {
        stats.reverse += with_gradient ? adjoint_.work() : Work();
        stats.together += deliver(with_gradient);
        return;
      }
      active_[trouble->lane % active_.size()] = active_.back();
      active_.pop_back();
    }
  }

  [[nodiscard]] Graph reversed(const LaneFunction<Scalar>& function, Products products) const {
    List<Target> targets{{Slot::state, Indices(problem_.states)}, {Slot::parameters, Indices(problem_.parameters)}};
    for (Target& target : targets) {
      std::iota(target.indices.begin(), target.indices.end(), 0U);
    }
    return detail::pull_back(function.graph(), targets, products);
  }

  Kernel<Scalar>& pullback(LaneFunction<Scalar>& function) {
    return function.kernel({KernelKind::pullback}, [&] { return reversed(function, function.products()); });
  }

  // Spare lanes repeat the jobs.
  [[nodiscard]] const Job& job_in(std::size_t lane) const { return *active_[lane % active_.size()]; }

  std::optional<Trouble> solve(bool with_gradient) {
    bool computes_x0 = false;
    for (std::size_t lane = 0; lane < this->lanes(); ++lane) {
      model().load(lane, job_in(lane).p, *job_in(lane).member);
      computes_x0 = computes_x0 || job_in(lane).member->initial_state.empty();
    }
    computes_x0 = computes_x0 && model().initial() != nullptr;
    if (computes_x0) {
      this->compute_x0();
    }
    for_each_given_state([&](std::size_t entry, double given) { x0()[entry] = static_cast<Scalar>(given); });

    std::fill(gradient_.begin(), gradient_.end(), 0);
    if (const auto trouble = this->run_forward(with_gradient ? Retain::solution : Retain::nothing, with_gradient)) {
      return trouble;
    }
    growth_.start(x0().size(), this->lanes());
    fastest_.start(x0().size(), x0().size(), this->lanes());
    inspected_at_ = course().span.end;
    steps_back_ = 0;
    step_rate_ = 0;
    if (const auto trouble = with_gradient ? adjoint_.run() : std::nullopt) {
      return trouble;
    }
    if (with_gradient && computes_x0) {
      seed_.assign(adjoint_.initial_costate(), adjoint_.initial_costate() + x0().size());
      for_each_given_state([&](std::size_t entry, double /*given*/) { seed_[entry] = 0; });
      add_pullback(*model().initial(), model().at(course().span.start, x0().data()), 0, seed_.data(), scratch_.data(),
                   gradient_.data());
    }
    return std::nullopt;
  }

  template <std::invocable<std::size_t, double> Visit>
  void for_each_given_state(Visit visit) const {
    for (std::size_t lane = 0; lane < this->lanes(); ++lane) {
      const Values& own = job_in(lane).member->initial_state;
      const Values& given = own.empty() ? problem_.initial.values : own;
      for (std::size_t i = 0; i < given.size(); ++i) {
        visit(i * this->lanes() + lane, given[i]);
      }
    }
  }

  void arrive_back(double t, const Scalar* costate, const StepOfState<Scalar>& x) override {
    if (steps_back_ % sampling_in_lanes == 0) {
      growth_.add_step(costate, x, t - course().span.start);
    }
    if (steps_back_++ % steps_between_inspections != 0 && t != course().span.start) {
      return;
    }
    const double duration = std::abs(t - std::exchange(inspected_at_, t));
    if (!problem_.running_costs.empty()) {
      adjoint_slope(t, x.start, zeros_.data(), scratch_.data());
      growth_.costs().add(scratch_.data(), x, t - course().span.start, static_cast<Scalar>(duration));
    }
    if (!settings_.adaptive) {
      const double rate = fastest_.measure([&](const Scalar* v, Scalar* out) {
        run_pullback(model().dynamics(), model().at(t, x.start), 0, v, {out, scratch_.data()});
      });
      step_rate_ = std::max(step_rate_, rate * course().span.length() / static_cast<double>(settings_.steps));
    }
  }

  [[nodiscard]] bool is_trusted(std::size_t lane, const Excursion<Scalar>& states, double excused) {
    const ResultSize size{.value = std::abs(this->values()[lane]),
                          .derivatives = largest_response(model().at(0, nullptr).parameters + lane,
                                                          gradient_.data() + lane, problem_.parameters, this->lanes()),
                          .moving_end = 0,
                          .steps = forward().work().steps};
    const Conditioning conditioning{.amplification = growth_.amplification(states, size, lane),
                                    .tolerance = settings_.adaptive ? settings_.rtol : epsilon<Scalar>,
                                    .excused = excused,
                                    .step_rate = step_rate_};
    return !conditioning.is_doubtful(settings_.rtol) && !this->cancellation().is_suspect(lane);
  }

  // Returns how many have a result that is finite and not doubtful.
  std::size_t deliver(bool with_gradient) {
    const Excursion<Scalar>& states = this->cancellation().excursion();
    const double excused = std::max(forward().excused_error(), adjoint_.excused_error());
    const std::size_t count = with_gradient ? problem_.parameters : 0;
    std::size_t done = 0;
    for (std::size_t lane = 0; lane < active_.size(); ++lane) {
      Job& job = *active_[lane];
      job.result[0] = this->values()[lane];
      for (std::size_t k = 0; k < count; ++k) {
        job.result[1 + k] = gradient_[k * this->lanes() + lane];
      }
      job.done =
          first_not_finite(job.result, 1 + count) > count && (!with_gradient || is_trusted(lane, states, excused));
      done += job.done ? 1U : 0U;
    }
    return done;
  }

  // `weight` multiplies the running cost, if the function has one.
  void run_pullback(LaneFunction<Scalar>& function, const Inputs<Scalar>& inputs, Scalar weight, const Scalar* seed,
                    const Outputs<Scalar>& outputs) {
    pullback(function)(inputs, {{Slot::seed, seed}, {Slot::second_seed, &weight}}, outputs);
  }

  void add_pullback(LaneFunction<Scalar>& function, const Inputs<Scalar>& inputs, Scalar weight, const Scalar* seed,
                    Scalar* state_bar, Scalar* gradient) {
    Scalar* const parameter_bar = scratch_.data() + x0().size();
    run_pullback(function, inputs, weight, seed, {state_bar, parameter_bar});
    add_scaled(gradient, 1, parameter_bar, gradient_.size());
  }

  [[nodiscard]] std::size_t gradient_size() const override { return gradient_.size(); }

  void pull_back(double t, const Scalar* tape, const Scalar* seed, Scalar weight, Scalar* state_bar,
                 Scalar* gradient) override {
    add_pullback(model().dynamics(), model().at(t, tape), weight, seed, state_bar, gradient);
  }

  void adjoint_slope(double t, const Scalar* x, const Scalar* w, Scalar* out) override {
    run_pullback(model().dynamics(), model().at(t, x), 1, w, {out, out + x0().size()});
  }

  void adjoint_slopes(const StageRun<Scalar>& run, const Scalar* states) override {
    fused()(model().dynamics(), run, model().at(run.t, states), {Slot::second_seed, &one},
            [&] { return reversed(model().dynamics(), model().dynamics().products()); });
  }

  void adjoint_noise(double t, const Scalar* x, const Scalar* x_errors, const Scalar* w, const Scalar* w_errors,
                     Scalar* noise) override {
    const auto rounding = [&] { return estimate_rounding<Scalar>(reversed(model().dynamics(), Products::masked)); };
    model().dynamics().kernel({KernelKind::pullback_rounding}, rounding)(
        model().at(t, x),
        {{Slot::seed, w}, {Slot::second_seed, &one}, {Slot::state_error, x_errors}, {Slot::seed_error, w_errors}},
        {noise, noise + x0().size()});
  }

  void pull_back_observation(std::size_t observation, const Scalar* x, Scalar* costate) override {
    add_pullback(model().cost(observation), model().at_observation(observation, x), 0, ones_.data(), scratch_.data(),
                 gradient_.data());
    add_scaled(costate, 1, scratch_.data(), x0().size());
    if (this->is_sampled(observation)) {
      growth_.costs().add(scratch_.data(), {x, x, 0}, 0,
                          static_cast<Scalar>(std::min(observation + 1, sampling_in_lanes)));
    }
  }

  void collect(std::size_t /*segment*/, const Scalar* gradient) override {
    add_scaled(gradient_.data(), 1, gradient, gradient_.size());
  }

  const Definition& problem_;
  const Settings<Scalar>& settings_;
  List<Job*> waiting_;
  List<Job*> active_;
  Buffer<Scalar> gradient_;
  Buffer<Scalar> scratch_;
  Buffer<Scalar> seed_;
  Buffer<Scalar> ones_;
  Buffer<Scalar> zeros_;
  CostateGrowth<Scalar> growth_;
  FastestRate<Scalar> fastest_;
  double inspected_at_ = 0;
  std::size_t steps_back_ = 0;
  double step_rate_ = 0;  // of fixed steps; see Conditioning
  BundleAdjoint<Scalar> adjoint_;
};

}  // namespace costate::detail
