// The step loop: try a step, measure its error, and shrink it until it passes. The caller says where each step must
// stop, and may shorten a step before it commits to it:
//
//   reset(), reshape(), fill y(), start(), and then try_step() and commit() in turn.
//
// A Method takes the steps, and an ErrorNorm measures them. Every other decision is made in policies/:
//
//   step control       step_controller.hpp
//   choice of method   method_choice.hpp
//   rounding           rounding_allowance.hpp, exemptions.hpp and standstill.hpp
//   failure            diagnosis.hpp
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>

#include "costate/detail/integrate/current_step.hpp"
#include "costate/detail/integrate/dense_output.hpp"
#include "costate/detail/integrate/error_norm.hpp"
#include "costate/detail/integrate/methods.hpp"
#include "costate/detail/integrate/policies/diagnosis.hpp"
#include "costate/detail/integrate/policies/exemptions.hpp"
#include "costate/detail/integrate/policies/method_choice.hpp"
#include "costate/detail/integrate/policies/rounding_allowance.hpp"
#include "costate/detail/integrate/policies/standstill.hpp"
#include "costate/detail/integrate/policies/step_controller.hpp"
#include "costate/detail/integrate/step_control.hpp"

namespace costate::detail {

template <Precision Scalar>
class Integrator {
 public:
  // Unless `adaptive` is set, each step goes straight to its stop.
  Integrator(const Methods& methods, bool adaptive) : adaptive_(adaptive), methods_(methods, adaptive, norm_, work_) {}
  Integrator(const Integrator&) = delete;
  Integrator& operator=(const Integrator&) = delete;
  ~Integrator() = default;

  // Finds a step towards `stop` that meets the tolerance, and appends it to `output` if there is one.
  [[nodiscard]] std::optional<StepFailure> try_step(System<Scalar>& system, double stop, double longest,
                                                    DenseOutput<Scalar>* output) {
    if (!adaptive_) {
      return force_step(system, stop, output);
    }
    bool was_last_resort = false;
    for (std::size_t tries = 1;; ++tries) {
      aim(stop, longest);
      const bool solved = run_method(system);
      const double error = measure_error(system, solved, output != nullptr, tries);
      if (error <= 1 && interpolate(system, output)) {
        controller_.accept(std::abs(step_.h), rounding_.error_for_control(step_, error), method().error_exponent(),
                           method().pace());
        return std::nullopt;
      }
      // A step that counts as the shortest can be a few times the smallest, so a finite error earns that one a try.
      const bool is_last_resort =
          step_.is_shortest() && !standstill_.may_shorten(system, step_, methods_, control_.linear);
      if (is_last_resort && (!std::isfinite(error) || std::exchange(was_last_resort, true))) {
        return diagnose(system, step_, methods_, solved);
      }
      controller_.reject(std::abs(step_.h), error > 1 ? error : not_a_number, method().error_exponent(),
                         method().pace());
      controller_.amend(is_last_resort ? step_.smallest_step() : std::min(proposal(), method().longest_retry()));
      rounding_.count_rejection();
      ++work_.rejected_steps;
    }
  }

  // Takes a step without error control. It may also replace one that has not been committed.
  [[nodiscard]] std::optional<StepFailure> force_step(System<Scalar>& system, double stop,
                                                      DenseOutput<Scalar>* output) {
    step_.t_next = stop;
    step_.h = stop - step_.t;
    if (!adaptive_) {
      norm_.forget_rounding();
    }
    bool solved = run_method(system);
    if (!solved) {
      rounding_.measure(system, method(), y(), control_.rtol, false);
      solved = run_method(system);
    }
    if (solved && all_finite(step_.y_next.data(), step_.y_next.size()) && interpolate(system, output)) {
      return std::nullopt;
    }
    return diagnose(system, step_, methods_, solved);
  }

  // Moves to the end of the step that was found.
  void commit(System<Scalar>& system) {
    rounding_.record(system, method(), step_, control_.rtol, work_.steps);
    standstill_.record(step_);
    Method<Scalar>& next = methods_.next(system, step_, control_, controller_.proposal());
    method().carry_on();
    controller_.amend(method().settle(controller_.proposal()));
    work_.implicit_steps += method().is_implicit() ? 1U : 0U;
    work_.stabilized_steps += methods_.is_stabilized() ? 1U : 0U;
    ++work_.steps;
    step_.t = step_.t_next;
    step_.y.swap(step_.y_next);
    if (adaptive_ && system.is_implicit()) {
      rounding_.note_next_length(proposal() / std::abs(step_.h));
      system.remove_drift(step_.t, y(), control_.rtol);
    }
    if (&next != &method()) {
      change_to(next);
    }
  }

  // To be called between steps, by a caller that has its own signs of stiffness.
  void suspect_stiffness() {
    if (Method<Scalar>* const implicit = methods_.try_implicit(std::abs(step_.h))) {
      change_to(*implicit);
    }
  }

  // Begins a pass. With `implicit_only` it takes no explicit steps, if it has the choice.
  void reset(bool implicit_only = false) {
    work_ = {};
    rounding_.begin_pass();
    methods_.begin_pass(implicit_only);
  }

  // Has a method of the caller's take all steps of this pass. It shares norm() and counters().
  void entrust_to(Method<Scalar>& method) { methods_.entrust_to(method); }
  ErrorNorm<Scalar>& norm() { return norm_; }
  Work& counters() { return work_; }

  // Sets y to zero. The caller fills it, and then calls start().
  void reshape(Shape shape) {
    shape_ = shape;
    step_.y.assign(shape.width(), 0);
    step_.y_next.assign(shape.width(), 0);
    errors_.assign(2 * shape.width(), 0);
    first_slope_.resize(shape.width());
    methods_.reshape(shape, errors_.data());
    rounding_.reshape(shape);
  }

  void start(System<Scalar>& system, double t, const StepControl& control) {
    control_ = control;
    step_.span_length = control.span.length();
    methods_.start(control);
    jump_to(t);
    exemptions_.start();
    norm_.start(shape_, control, y());
    const bool estimate = adaptive_ && control.first_step == 0 && step_.span_length > 0;
    controller_.start(estimate ? estimate_first_step(system) : control.first_step);
  }

  // To be called when the time, y or the system has changed from outside.
  void jump_to(double t) {
    step_.t = t;
    step_.jumped_at = t;
    standstill_.start();
    method().restart();
  }

  // To be called between steps. It covers all that later steps depend on, apart from the system, because steps that are
  // repeated from a checkpoint must round as they did the first time.
  void save_or_restore(Snapshot& snapshot) {
    snapshot(controller_, step_.t, step_.jumped_at);
    methods_.save_or_restore(snapshot);
    standstill_.save_or_restore(snapshot);
    rounding_.save_or_restore(snapshot);
    exemptions_.save_or_restore(snapshot);
    snapshot(step_.y);
    if (snapshot.restoring()) {
      prepare_method();
    }
    norm_.save_or_restore(snapshot);
    method().save_or_restore(snapshot);
  }

  [[nodiscard]] double time() const { return step_.t; }
  [[nodiscard]] double next_time() const { return step_.t_next; }
  [[nodiscard]] double step_length() const { return step_.h; }
  [[nodiscard]] Scalar* y() { return step_.y.data(); }
  [[nodiscard]] const Scalar* y() const { return step_.y.data(); }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const Work& work() const { return work_; }
  [[nodiscard]] std::size_t worst_lane() const { return norm_.worst_lane(); }
  [[nodiscard]] bool has_decayed() const { return norm_.has_decayed(y()); }

  // The length that the next step should have.
  [[nodiscard]] double proposal() const { return controller_.proposal(); }
  void propose(double step) { controller_.start(step); }

  // Where a step towards `stop` would end.
  [[nodiscard]] double reach(double stop, double longest) const {
    return adaptive_ ? end_of_step(step_, proposal(), stop, methods_.longest_step(longest), control_.linear) : stop;
  }

  // This is y'. An implicit system must be given it after each jump. For an explicit one it is valid after a failure.
  [[nodiscard]] const Scalar* rate() const { return method().rate(); }
  void set_rate(const Scalar* rate) { method().set_rate(rate); }

  // Whether rate() is that at the end of an implicit step.
  [[nodiscard]] bool has_rate_of_step() const { return method().has_rate_of_step(); }

  // The step that has not been committed changes the integrals by its length times the sum of these.
  [[nodiscard]] std::span<const WeightedSlope<Scalar>> quadrature() const { return method().quadrature(); }

  // The largest relative error of a step that rounding has excused in this pass, where it was more than the tolerance.
  [[nodiscard]] double excused_error() const { return rounding_.excused_error(); }

  // After a failure, this tells whether finite rates of the system explain the tiny steps.
  [[nodiscard]] bool is_too_fast_for_time() const { return standstill_.is_too_fast(); }

  // Whether the caller may jump to `stop` after a failure, leaving y as it is.
  [[nodiscard]] bool can_skip_to(double stop) const { return is_harmless_sliver(step_, rate(), stop, control_.rtol); }

  // In a group, throws for the member that caused the failure. Solved alone, it can mend that or name the cause.
  void blame_lane(const StepFailure& failure) const {
    if (shape_.lanes > 1) {
      throw TroubledLanes(failure.kind == ErrorKind::step_too_small ? worst_lane() : failure.entry % shape_.lanes);
    }
  }

 private:
  [[nodiscard]] Method<Scalar>& method() const { return methods_.current(); }
  Scalar* coarse_error() { return errors_.data() + step_.y.size(); }

  // Chooses the end and the length of the next try.
  void aim(double stop, double longest) {
    if (standstill_.is_allowed(step_, control_.linear) && proposal() < step_.smallest_step()) {
      step_.t_next = step_.t;
      step_.h = std::copysign(proposal(), stop - step_.t);
    } else {
      step_.t_next = reach(stop, longest);
      step_.h = step_.t_next - step_.t;
    }
  }

  bool run_method(System<Scalar>& system) { return method().step(system, step_.times(), y(), step_.y_next.data()); }

  // The error of the latest try against the tolerance, after what rounding excuses. NaN if it has no estimate.
  double measure_error(System<Scalar>& system, bool solved, bool dense, std::size_t tries) {
    if (!solved) {
      if (suspects_rounding(tries)) {
        allow_for_rounding(system);
      }
      return not_a_number;
    }
    method().estimate_error(system, dense, errors_.data(), coarse_error());
    if (!rounding_.is_due()) {
      if (const double error = size_of_error(); error <= 1 || !suspects_rounding(tries)) {
        return error;
      }
    }
    allow_for_rounding(system);
    if (Exemptions<Scalar>::is_tiny(step_) && !standstill_.check_too_fast(system, step_, methods_)) {
      exemptions_.apply(step_, rate(), errors_.data(), coarse_error());
    } else if (step_.is_shortest() && !control_.linear) {
      Exemptions<Scalar>::excuse_slight_errors(step_, errors_.data(), coarse_error());
    }
    return size_of_error();
  }

  double size_of_error() {
    const double own = norm_({y(), step_.y_next.data(), errors_.data(), coarse_error()});
    const double further = method().further_error(own <= 1);
    return further > own || std::isnan(further) ? further : own;
  }

  // Whether rounding may be why the latest try failed.
  bool suspects_rounding(std::size_t tries) {
    return Exemptions<Scalar>::is_tiny(step_) || rounding_.is_due_after_failure(tries) ||
           (methods_.is_implicit() && methods_.implicit_method()->met_rounding());
  }

  void allow_for_rounding(System<Scalar>& system) {
    rounding_.measure(system, method(), y(), control_.rtol, !control_.linear && exemptions_.may_be_near_pole(step_));
  }

  // Appends the step to `output`, if there is one. Returns false if its polynomial is not finite.
  bool interpolate(System<Scalar>& system, DenseOutput<Scalar>* output) {
    if (output == nullptr || method().interpolate(system, output->append(step_.t, step_.t_next, method().degree(),
                                                                         method().is_implicit()))) {
      return true;
    }
    output->drop_last();
    return false;
  }

  double estimate_first_step(System<Scalar>& system) {
    if (!system.is_implicit()) {
      system.slope(step_.t, y(), first_slope_.data(), false);
    }
    return first_step_length(step_, system.is_implicit() ? rate() : first_slope_.data(), shape_.states, control_.rtol,
                             method().error_exponent());
  }

  void prepare_method() {
    method().reshape(shape_);
    std::fill(errors_.begin(), errors_.end(), 0);
  }

  void change_to(Method<Scalar>& next) {
    methods_.change_to(next);
    prepare_method();
    rounding_.change_method();
    norm_.resolve_down_to(0);
    controller_.start(proposal());
  }

  bool adaptive_;
  StepControl control_;
  Shape shape_;
  Work work_;
  CurrentStep<Scalar> step_;
  Buffer<Scalar> errors_;  // the estimate, and then the coarse one
  Buffer<Scalar> first_slope_;
  ErrorNorm<Scalar> norm_;

  StepController controller_;
  MethodChoice<Scalar> methods_;
  RoundingAllowance<Scalar> rounding_{norm_};
  Exemptions<Scalar> exemptions_;
  Standstill<Scalar> standstill_;
};

}  // namespace costate::detail
