// The step that an Integrator is working on, which its policies read, and the short lengths of time by which they judge
// it.
#pragma once

#include <algorithm>
#include <cmath>

#include "costate/detail/base/vectors.hpp"
#include "costate/detail/integrate/method.hpp"

namespace costate::detail {

template <Precision Scalar>
struct CurrentStep {
  double t = 0;
  double t_next = 0;
  double h = 0;            // signed; it differs from t_next - t only while time stands still
  double jumped_at = 0;    // when y or the system last changed from outside
  double span_length = 0;  // of the whole pass
  Buffer<Scalar> y{};
  Buffer<Scalar> y_next{};

  [[nodiscard]] StepTimes times() const { return {t, t_next, h}; }

  // The shortest step that is sure to change t.
  [[nodiscard]] double smallest_step() const {
    return 2 * epsilon<double> * std::max(std::abs(t), epsilon<double> * span_length);
  }

  // Whether this step is so short that a shorter one could round to the same end.
  [[nodiscard]] bool is_shortest() const {
    constexpr double smallest_steps = 3;
    return std::abs(h) <= smallest_steps * smallest_step();
  }

  // A tick is the rounding of t. Doubles are ever denser towards t = 0, where no step would then count as tiny, so a
  // tick is at least the rounding of a small share of the span.
  [[nodiscard]] double tick() const {
    constexpr double least_share_of_span = 1e-3;
    return epsilon<double> * std::max(std::abs(t), least_share_of_span * span_length);
  }

  // The rounding of t inside the model, which sees time as a Scalar.
  [[nodiscard]] double model_tick() const { return tick() * (epsilon<Scalar> / epsilon<double>); }

  // A moment is the time for which the policies on rounding treat what follows a jump or a kink as a part of it.
  [[nodiscard]] double moment() const {
    constexpr double ticks = 1e3;
    return ticks * tick();
  }

  [[nodiscard]] bool is_within_moment_of(double time) const { return std::abs(t - time) <= moment(); }
};

}  // namespace costate::detail
