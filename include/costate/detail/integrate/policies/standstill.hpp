// Rounding, third of three policies: steps in which time stands still.
//
// After a jump, the adjoint or a tangent of a very stiff system may have a transient that is over before t can change.
// Its errors are real, so they must not be exempted. The coefficients of such linear equations change slowly, so the
// transient is followed by steps that have their true length but leave t as it is.
#pragma once

#include <cmath>
#include <optional>

#include "costate/detail/base/snapshot.hpp"
#include "costate/detail/integrate/current_step.hpp"
#include "costate/detail/integrate/policies/method_choice.hpp"

namespace costate::detail {

template <Precision Scalar>
class Standstill {
 public:
  // To be called after each jump.
  void start() {
    too_fast_.reset();
    steps_ = 0;
  }

  void save_or_restore(Snapshot& snapshot) { snapshot(too_fast_, steps_); }

  // Whether steps are tiny because the system has rates to match. The answer is kept until the steps have grown.
  [[gnu::noinline]] bool check_too_fast(System<Scalar>& system, const CurrentStep<Scalar>& step,
                                        MethodChoice<Scalar>& methods) {
    if (!too_fast_.has_value() && methods.implicit_method() != nullptr && !system.is_implicit()) {
      system.linearize(step.t, step.y.data(), methods.current().rate());
      methods.implicit_method()->forget_factors();
      too_fast_ = std::isfinite(system.fastest_rate()) && system.fastest_rate() * step.tick() > fast_change_per_tick;
    }
    return is_too_fast();
  }

  [[nodiscard]] bool is_too_fast() const { return too_fast_ == true; }

  // Whether time may stand still in this step. See StepControl for `linear`.
  [[nodiscard]] bool is_allowed(const CurrentStep<Scalar>& step, bool linear) const {
    return linear && is_too_fast() && step.is_within_moment_of(step.jumped_at) && steps_ < most_steps;
  }

  // Whether a rejected step that time can barely resolve may be tried again, shorter still.
  bool may_shorten(System<Scalar>& system, const CurrentStep<Scalar>& step, MethodChoice<Scalar>& methods,
                   bool linear) {
    return check_too_fast(system, step, methods) && is_allowed(step, linear) &&
           std::abs(step.h) > least_share * step.smallest_step();
  }

  // Takes note of an accepted step.
  void record(const CurrentStep<Scalar>& step) {
    steps_ += step.t == step.t_next ? 1 : 0;
    if (std::abs(step.h) > step.moment()) {
      too_fast_.reset();
    }
  }

 private:
  // A mode that changes by more than this fraction in one tick is fast enough to explain tiny steps.
  static constexpr double fast_change_per_tick = 1e-4;
  // These two end a standstill that gets nowhere: its number of steps, and their length against the smallest step.
  static constexpr int most_steps = 10'000;
  static constexpr double least_share = 1e-80;

  std::optional<bool> too_fast_;  // empty until it has been checked
  int steps_ = 0;                 // in which time stood still since the last jump
};

}  // namespace costate::detail
