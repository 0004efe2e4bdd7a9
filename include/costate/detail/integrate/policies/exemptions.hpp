// Rounding, second of three policies: the entries whose error is ignored in a step as short as the rounding of time.
//
// This is the only rule that switches error control off. It serves errors that no step can bring within a relative
// tolerance, and that are harmless because the step is tiny:
//
// - An entry leaves zero like t^1.5, as under the square root of a state that starts at zero. Its relative error is
//   then the same for a step of any length.
// - The slope of an entry jumps where no switch says so, as inside a black box.
// - The solution changes within a few roundings of t, as in the jump of a relaxation oscillation late in a long span.
//   The shortest step must then serve, as long as its error is slight.
#pragma once

#include <cmath>
#include <cstddef>

#include "costate/detail/base/snapshot.hpp"
#include "costate/detail/integrate/current_step.hpp"

namespace costate::detail {

template <Precision Scalar>
class Exemptions {
 public:
  void start() { began_at_ = infinity; }
  void save_or_restore(Snapshot& snapshot) { snapshot(began_at_); }

  // Only a tiny step can have exemptions.
  [[nodiscard]] static bool is_tiny(const CurrentStep<Scalar>& step) {
    return std::abs(step.h) <= tiny_ticks * step.tick();
  }

  // Whether the step is tiny for a model that sees time as a Scalar, and no recent exemption explains why.
  [[nodiscard]] bool may_be_near_pole(const CurrentStep<Scalar>& step) const {
    const double model_tick = step.model_tick();
    return std::abs(step.h) <= tiny_ticks * model_tick && std::abs(step.t - began_at_) > explained_ticks * model_tick;
  }

  // Sets both estimates of the error to zero for each exempt entry of a tiny step. `rate` is y' at its start.
  [[gnu::noinline]] void apply(const CurrentStep<Scalar>& step, const Scalar* rate, Scalar* error,
                               Scalar* coarse_error) {
    for (std::size_t i = 0; i < step.y.size(); ++i) {
      if (error[i] != 0 && std::isfinite(step.y_next[i]) && is_exempt(step, rate, i)) {
        error[i] = 0;
        coarse_error[i] = 0;
        began_at_ = step.is_within_moment_of(began_at_) ? began_at_ : step.t;
      }
    }
  }

  // For a step that cannot be shortened, in a system whose rates explain that.
  [[gnu::noinline]] static void excuse_slight_errors(const CurrentStep<Scalar>& step, Scalar* error,
                                                     Scalar* coarse_error) {
    for (std::size_t i = 0; i < step.y.size(); ++i) {
      if (std::abs(error[i]) <= slight_change * std::max(std::abs(step.y[i]), std::abs(step.y_next[i]))) {
        error[i] = 0;
        coarse_error[i] = 0;
      }
    }
  }

 private:
  // The times of the stages of a step of at most so many ticks are visibly rounded.
  static constexpr double tiny_ticks = 64;
  // For so many ticks after an exemption, tiny steps are put down to its cause and not to a pole.
  static constexpr double explained_ticks = 1e5;
  // An entry that would change by less than this fraction at its old slope is not running into a pole.
  static constexpr double slight_change = 1e-6;

  [[nodiscard]] bool is_exempt(const CurrentStep<Scalar>& step, const Scalar* rate, std::size_t i) const {
    const double h = std::abs(step.h);
    const Scalar size = std::abs(step.y[i]);
    const bool slope_jumps = step.is_shortest() && std::abs(rate[i]) * h <= slight_change * size;
    // At its present slope, the entry would have grown from zero within a moment.
    const bool has_just_left_zero =
        step.is_within_moment_of(began_at_) && size * h <= step.moment() * std::abs(step.y_next[i] - step.y[i]);
    return size == 0 || slope_jumps || has_just_left_zero;
  }

  double began_at_ = infinity;  // the time of the first exemption of the latest run of them
};

}  // namespace costate::detail
