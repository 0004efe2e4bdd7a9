// Rounding, first of three policies: how much of an error estimate is excused because it is rounding.
//
// Step control is relative, since any default atol would be wrong in some units. Relative control cannot be met by an
// entry that is all rounding, such as the difference of two equal forces. So the method estimates the rounding of its
// step, and the error norm adds that to the tolerance. An estimate costs as much as a step, and most rejections have
// nothing to do with rounding, so this class decides when to make one.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/integrate/current_step.hpp"
#include "costate/detail/integrate/error_norm.hpp"
#include "costate/detail/integrate/method.hpp"
#include "costate/detail/integrate/policies/rounding_ledger.hpp"

namespace costate::detail {

template <Precision Scalar>
class RoundingAllowance {
 public:
  explicit RoundingAllowance(ErrorNorm<Scalar>& norm) : norm_(norm) {}

  void begin_pass() {
    ledger_.clear();
    rejections_ = 0;
    rejections_needed_ = first_rejections_needed;
    unmeasured_steps_ = 0;
  }

  void reshape(Shape shape) {
    ledger_.reshape(shape);
    rounding_.resize(shape.width());
  }

  void save_or_restore(Snapshot& snapshot) { snapshot(rejections_, unmeasured_steps_, rejections_needed_, is_capped_); }

  [[nodiscard]] double excused_error() const { return ledger_.excused_error(); }

  // Counts a step, and returns whether to measure in it whatever its error. An allowance in force is renewed each time.
  bool is_due() { return norm_.allows_for_rounding() || ++unmeasured_steps_ >= most_unmeasured_steps; }

  // Whether the failure of this try at a step calls for a measurement. An error that outlasts a shorter step may be
  // rounding, which would go on to shrink the step by decades. So the second try is measured, and then every few.
  [[nodiscard]] bool is_due_after_failure(std::size_t tries) const {
    return tries % tries_between_measurements == 2 || rejections_ + 1 >= rejections_needed_;
  }

  void count_rejection() { ++rejections_; }

  // The rounding of an algebraic variable is the same at any length. Just within the tolerance, it shrinks the steps by
  // decades without a rejection. So the step after a sharp cut is measured.
  void note_next_length(double ratio) {
    unmeasured_steps_ = ratio < sharp_cut ? most_unmeasured_steps : unmeasured_steps_;
  }

  // An error that is all rounding stays the same share of the allowance at any length, and steps that aim at that share
  // never grow. So the error of a minute step that was accepted counts for less, unless a pole may be ahead.
  [[nodiscard]] double error_for_control(const CurrentStep<Scalar>& step, double error) const {
    const bool is_minute =
        norm_.allows_for_rounding() && !is_capped_ && std::abs(step.h) < minute_step * step.span_length;
    return is_minute ? minute_discount * error : error;
  }

  // Measures the rounding of the latest step of `method`, and has the norm allow for it. Near a pole the slope is all
  // rounding too, but the pole must not be stepped over, so the allowance is capped there.
  [[gnu::noinline]] void measure(System<Scalar>& system, Method<Scalar>& method, const Scalar* y, double rtol,
                                 bool may_be_near_pole) {
    std::fill(rounding_.begin(), rounding_.end(), 0);  // the padding too, which no kernel writes
    method.measure_rounding(system, rtol, rounding_.data());
    is_capped_ = may_be_near_pole;
    norm_.allow_for_rounding(y, rounding_.data(), may_be_near_pole ? std::sqrt(rtol) : 0);
    rejections_needed_ = norm_.allows_for_rounding() ? fewest_rejections_needed
                                                     : std::min(2 * rejections_needed_, most_rejections_needed);
    unmeasured_steps_ = 0;
    rejections_ = 0;
  }

  // Enters an accepted step in the ledger. `index` counts the steps of the pass.
  void record(System<Scalar>& system, const Method<Scalar>& method, const CurrentStep<Scalar>& step, double rtol,
              std::size_t index) {
    if (norm_.allows_for_rounding() || index % steps_between_peaks == 0) {
      ledger_.add_step(step.y.data(), step.y_next.data());
    }
    if (norm_.allows_for_rounding()) {
      ledger_.add_allowance(system, step.t, step.y.data(), method.rate(), norm_.allowance().data(), rtol);
    }
  }

  // Each method has rounding of its own. If the old one needed an allowance, the new one is measured at once, because
  // a trial that began by shrinking its steps would be lost.
  void change_method() {
    if (norm_.allows_for_rounding()) {
      unmeasured_steps_ = most_unmeasured_steps;
    }
    norm_.forget_rounding();
  }

 private:
  // Rounding can keep steps short without any being rejected, so it is measured at least this often.
  static constexpr std::size_t most_unmeasured_steps = 128;
  static constexpr double sharp_cut = 0.5;
  // Steps below this share of the span could never finish it. Their discount lets one of order 8 grow by 40%.
  static constexpr double minute_step = 1e-9;
  static constexpr double minute_discount = 1.0 / 16;
  static constexpr std::size_t tries_between_measurements = 4;
  // Scattered rejections lead to a measurement too. Their number doubles after each one that finds nothing.
  static constexpr std::size_t fewest_rejections_needed = 4;
  static constexpr std::size_t first_rejections_needed = 8;
  static constexpr std::size_t most_rejections_needed = 32;
  // The ledger needs the peaks of y only roughly.
  static constexpr std::size_t steps_between_peaks = 4;

  ErrorNorm<Scalar>& norm_;
  RoundingLedger<Scalar> ledger_;
  Buffer<Scalar> rounding_;
  std::size_t rejections_ = 0;  // since the last measurement
  std::size_t rejections_needed_ = 0;
  std::size_t unmeasured_steps_ = 0;
  bool is_capped_ = false;  // whether the latest measurement capped the allowance
};

}  // namespace costate::detail
