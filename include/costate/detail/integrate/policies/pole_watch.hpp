// Tells whether the steps are close to a pole in t. There the rounding of t alone changes the slope by any amount, so
// an allowance for rounding would let a step pass over the pole, and return a number where there is no solution.
//
// Let f be the slope of an entry y, and d = f / (df/dt) the time in which f grows by its own size while y is held.
// Before a pole d is tiny, and shorter than the time y / f in which y grows by its own size. An entry that leaves zero
// like a power of t has a tiny d as well, but a shorter y / f.
#pragma once

#include <cmath>
#include <cstddef>

#include "costate/detail/base/snapshot.hpp"
#include "costate/detail/integrate/current_step.hpp"
#include "costate/detail/integrate/system.hpp"

namespace costate::detail {

template <Precision Scalar>
class PoleWatch {
 public:
  void begin_pass() { seen_at_ = infinity; }
  void save_or_restore(Snapshot& snapshot) { snapshot(seen_at_); }

  // A pole that has been seen counts as near on both of its sides, since a switch can take the steps across it.
  [[gnu::noinline]] bool is_near(System<Scalar>& system, const CurrentStep<Scalar>& step, double rtol) {
    // Farther from a pole, the rounding of t leaves the slope half of its digits.
    const double reach = step.model_tick() / std::sqrt(epsilon<Scalar>);
    if (std::abs(step.h) <= reach && !system.is_implicit() && sees_pole(system, step, reach, rtol)) {
      seen_at_ = step.t;
    }
    return std::abs(step.t - seen_at_) <= reach;
  }

 private:
  // The slopes are compared so many ticks apart, at which the rounding of t hardly disturbs their difference.
  static constexpr double ticks_apart = 16;

  bool sees_pole(System<Scalar>& system, const CurrentStep<Scalar>& step, double reach, double rtol) {
    const double apart = ticks_apart * step.model_tick();
    if (std::abs(step.t - step.jumped_at) < apart) {
      return false;
    }
    earlier_.assign(step.y.size(), 0);
    now_.assign(step.y.size(), 0);
    system.slope(step.t - std::copysign(apart, step.h), step.y.data(), earlier_.data(), true);
    system.slope(step.t, step.y.data(), now_.data(), true);
    for (std::size_t i = 0; i < now_.size(); ++i) {
      const double slope = std::abs(now_[i]);
      const double size = std::abs(step.y[i]);
      const double distance = apart * slope / (slope - std::abs(earlier_[i]));
      if (distance > 0 && distance <= reach && slope * distance < size && slope * distance > rtol * size) {
        return true;
      }
    }
    return false;
  }

  double seen_at_ = infinity;
  Buffer<Scalar> earlier_;
  Buffer<Scalar> now_;
};

}  // namespace costate::detail
