// The choice of method. This holds the methods of an Integrator, and says after each step which of them should take the
// next. It weighs the evidence of stiffness_monitor.hpp with the costs of cost_model.hpp.
//
//   explicit  <-->  implicit          explicit  <-->  stabilised  -->  implicit
//
// The second way is taken where factorising is costly. A stabilised step of s stages is stable up to h rho = s^2 / 3,
// so on a grid it beats a sparse factorisation until the problem is very stiff.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>

#include "costate/detail/integrate/current_step.hpp"
#include "costate/detail/integrate/error_norm.hpp"
#include "costate/detail/integrate/methods.hpp"
#include "costate/detail/integrate/methods/radau.hpp"
#include "costate/detail/integrate/methods/runge_kutta.hpp"
#include "costate/detail/integrate/policies/cost_model.hpp"
#include "costate/detail/integrate/policies/stiffness_monitor.hpp"
#include "costate/detail/integrate/step_control.hpp"
#include "costate/detail/integrate/troubled_lanes.hpp"

namespace costate::detail {

template <Precision Scalar>
class MethodChoice {
 public:
  MethodChoice(const Methods& methods, bool adaptive, ErrorNorm<Scalar>& norm, Work& work) : norm_(norm) {
    if (methods.implicit_method) {
      current_ = &implicit_.emplace(methods.implicit_method, adaptive, norm, work);
    }
    if (methods.explicit_method) {
      current_ = &explicit_.emplace(methods.explicit_method, work);
    }
    // The stabilised method magnifies rounding too much for a float.
    if constexpr (std::same_as<Scalar, double>) {
      stabilized_ = methods.make_stabilized == nullptr ? nullptr : methods.make_stabilized(work);
    }
  }
  MethodChoice(const MethodChoice&) = delete;
  MethodChoice& operator=(const MethodChoice&) = delete;
  ~MethodChoice() = default;

  [[nodiscard]] Method<Scalar>& current() const { return *current_; }
  [[nodiscard]] bool is_implicit() const { return implicit_ && current_ == &*implicit_; }
  [[nodiscard]] bool is_stabilized() const { return current_ == stabilized_.get(); }

  // The implicit method, whether or not it is the current one. Null if there is none, or if there are lanes.
  [[nodiscard]] Radau<Scalar>* implicit_method() { return implicit_ && lanes_ == 1 ? &*implicit_ : nullptr; }

  void begin_pass(bool implicit_only) {
    stays_ = implicit_only && implicit_;
    monitor_.start();
    outrun_at_ = not_a_number;
    current_ = explicit_ && !stays_ ? static_cast<Method<Scalar>*>(&*explicit_) : &*implicit_;
  }

  // For the rest of the pass.
  void entrust_to(Method<Scalar>& method) {
    current_ = &method;
    stays_ = true;
  }

  // `errors` is where the methods will be asked to write their two estimates.
  void reshape(Shape shape, Scalar* errors) {
    current_->reshape(shape);
    lanes_ = shape.lanes;
    weights_.resize(shape.width());
    if (explicit_) {
      explicit_->expect_errors_at(errors);
    }
  }

  void start(const StepControl& control) {
    if (stabilized_) {
      stabilized_->start(control.rtol, control.linear, std::min(control.span.start, control.span.end),
                         std::max(control.span.start, control.span.end));
    }
  }

  // Covers which method is current, but not the state of that method.
  void save_or_restore(Snapshot& snapshot) { snapshot(current_, monitor_); }

  // The longest step for the current method, if the model may be sampled no further ahead than `longest`.
  [[nodiscard]] double longest_step(double longest) const {
    return is_stabilized() ? std::min(stabilized_share * longest, stabilized_->longest_step()) : longest;
  }

  // Estimates h * rho in an explicit step that has not been committed.
  double stiffness(System<Scalar>& system, const CurrentStep<Scalar>& step) {
    norm_.weigh(step.y.data(), step.y_next.data(), weights_.data());
    return explicit_->stiffness(system, weights_.data());
  }

  // The method for the step after this one, which has been accepted but not committed.
  Method<Scalar>& next(System<Scalar>& system, const CurrentStep<Scalar>& step, const StepControl& control,
                       double proposal) {
    if (!explicit_ || !implicit_ || stays_) {
      return *current_;
    }
    if (is_implicit() && step.t == step.t_next) {
      // Explicit steps could never grow enough to move the time again, so this trial cannot be lost; see
      // standstill.hpp.
      return *current_;
    }
    if (is_implicit()) {
      const double rho = system.fastest_rate();
      outrun_at_ = std::isfinite(rho) && rho * step.smallest_step() > 1 ? step.t_next : not_a_number;
      return after(monitor_.judge_implicit(std::abs(step.h), rho, implicit_step_cost(system)));
    }
    if (is_stabilized()) {
      return after(judge_stabilized(system, step, control, proposal));
    }
    return monitor_.is_due() ? after_measurement(system, step, control) : *current_;
  }

  // Starts a trial of the implicit method, for a reason that the steps do not show. Returns that method, or null if
  // there is nothing to try.
  Method<Scalar>* try_implicit(double h) {
    if (!explicit_ || !implicit_ || stays_ || current_ != &*explicit_) {
      return nullptr;
    }
    monitor_.start_trial(h);
    return &*implicit_;
  }

  // Whether implicit steps have just been given up at the time t, though no explicit one can be stable there.
  [[nodiscard]] bool is_outrun_at(double t) const { return !is_implicit() && t == outrun_at_; }

  // The caller must then reshape the method.
  void change_to(Method<Scalar>& method) { current_ = &method; }

 private:
  // The last stage of a stabilised step lies beyond its end, so the step takes only this share of what is allowed.
  static constexpr double stabilized_share = 0.9;
  // The stabilised method is tried only if it could afford more stages than this.
  static constexpr double fewest_affordable_stages = 20;
  // Its trial needs no factorisation. The price is not zero only because zero stands for unknown.
  static constexpr double price_of_stabilized_trial = 1e-3;
  // So many further lanes make a step cost about twice as much.
  static constexpr double lanes_in_a_step = 32;
  // Very stiff diffusion should go to implicit steps, whatever the cost model says. Either error control asks for
  // steps this many times as long as the stabilised method can take,
  static constexpr double most_held_back = 8;
  // or rounding keeps the steps above this share of that limit, and more than so many of them are left.
  static constexpr double near_limit = 0.7;
  static constexpr double most_steps_near_limit = 5000;

  Method<Scalar>& after(MethodChange change) {
    if (change == MethodChange::none) {
      return *current_;
    }
    return change == MethodChange::to_explicit ? static_cast<Method<Scalar>&>(*explicit_) : *implicit_;
  }

  Method<Scalar>& after_measurement(System<Scalar>& system, const CurrentStep<Scalar>& step,
                                    const StepControl& control) {
    const auto price = [&] {
      if (lanes_ > 1) {
        give_up_stiff_lanes(system);
      }
      system.linearize(step.t, step.y.data(), current_->rate());
      return may_stabilize(system, control) ? price_of_stabilized_trial
                                            : system.factor_cost() / evaluations_per_explicit_step;
    };
    // Lanes share what their steps cost, so giving them up pays only if more steps are to come.
    const auto lanes = static_cast<double>(lanes_);
    const double remaining = std::abs(control.span.end - step.t_next) * (1 + (lanes - 1) / lanes_in_a_step) / lanes;
    if (lanes_ > 1 && StiffnessMonitor::is_too_late(std::abs(step.h), remaining)) {
      return *current_;
    }
    if (!monitor_.should_start_trial(std::abs(step.h), stiffness(system, step), remaining, price)) {
      return *current_;
    }
    return may_stabilize(system, control) ? static_cast<Method<Scalar>&>(*stabilized_) : *implicit_;
  }

  // Follows a measurement. The lane that limits the steps goes in any case.
  [[noreturn, gnu::cold]] void give_up_stiff_lanes(System<Scalar>& system) {
    TroubledLanes trouble(norm_.worst_lane());
    for (std::size_t lane = 0; lane < lanes_; ++lane) {
      if (StiffnessMonitor::is_near_edge(explicit_->stiffness(system, weights_.data(), lane, lanes_))) {
        trouble.lanes.push_back(lane);
      }
    }
    throw std::move(trouble);
  }

  MethodChange judge_stabilized(const System<Scalar>& system, const CurrentStep<Scalar>& step,
                                const StepControl& control, double proposal) {
    const double h = std::abs(step.h);
    const double remaining = std::abs(control.span.end - step.t_next);
    const double limit = stabilized_->longest_step();
    const double held_back = std::max(1.0, proposal / limit);
    const auto stages = static_cast<double>(stabilized_->stages());
    const bool crawls = held_back > most_held_back || (h > near_limit * limit && remaining > most_steps_near_limit * h);
    const double against_implicit = crawls ? infinity : held_back * stages / break_even_stages(system, control.rtol);
    return monitor_.judge_stabilized(h, stages / evaluations_per_explicit_step, against_implicit);
  }

  [[nodiscard]] bool may_stabilize(const System<Scalar>& system, const StepControl& control) const {
    return stabilized_ && control.may_stabilize && monitor_.may_stabilize() && std::isfinite(system.fastest_rate()) &&
           break_even_stages(system, control.rtol) > fewest_affordable_stages;
  }

  const ErrorNorm<Scalar>& norm_;
  std::optional<RungeKutta<Scalar>> explicit_;
  std::optional<Radau<Scalar>> implicit_;
  std::unique_ptr<StabilizedMethod<Scalar>> stabilized_;
  Method<Scalar>* current_ = nullptr;
  bool stays_ = false;
  double outrun_at_ = not_a_number;
  std::size_t lanes_ = 1;
  StiffnessMonitor monitor_;
  Buffer<Scalar> weights_;
};

}  // namespace costate::detail
