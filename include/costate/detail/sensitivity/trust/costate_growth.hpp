// The amplification of errors as the costate w shows it; see amplification.hpp. A step leaves an error of about rtol
// |x| in the state, and w says what that does to F. So the relative error of F is about rtol times
//
//   the sum over the steps of  |w|' |x|,    divided by the sum over the costs of  |dcost/dx|' |x|
//
// (Cao and Petzold, A posteriori error estimation and global error control for ordinary differential equations by the
// adjoint method, SIAM Journal on Scientific Computing 26, 2004). The gradient is taken along the perturbed solution,
// so it is no better, and it is known to be worse in three cases:
//
// - Where disturbances grow, the gradient comes mostly from the last costs and is only as good as the state there. F
//   shows less of that error, since it is spread over all costs, and since a cost may be nearly blind to it.
// - The run may end at a turning point of an oscillation. A shift of phase then leaves F alone, and so w shows nothing,
//   but it changes the gradient.
// - The terms of  w' xdot  may be huge and cancel, as in the jumps of a relaxation oscillation.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>

#include "costate/detail/sensitivity/trust/amplification.hpp"

namespace costate::detail {

template <Precision Scalar>
class CostateGrowth {
 public:
  void start(std::size_t width, std::size_t lanes) {
    costs_.start(width, lanes);
    sums_ = {width, lanes};
    effects_.assign(padded(lanes), 0);
    peak_rates_.assign(padded(lanes), 0);
    final_bends_.assign(padded(lanes), 0);
    steps_ = 0;
  }

  CostSize<Scalar>& costs() { return costs_; }
  [[nodiscard]] const CostSize<Scalar>& costs() const { return costs_; }

  // After each reverse step or every few, at the time `elapsed` from the start of the span. A change of p is
  // taken to shift a transition by that time, unless the terms that this gives are known to be at `most` this large.
  void add_step(const Scalar* costate, const StepOfState<Scalar>& x, double elapsed,
                Scalar most = std::numeric_limits<Scalar>::infinity()) {
    const auto speed = static_cast<Scalar>(std::abs(elapsed * x.inverse_length));
    sums_.for_each_lane(costate, x, [&]<class P>(const P& effect, const P& change, std::size_t k) {
      (P::load(&effects_[k]) + effect).store(&effects_[k]);
      larger(P::load(&peak_rates_[k]), smaller(P(most), speed * change)).store(&peak_rates_[k]);
    });
    if (steps_++ == 0 && x.bend != nullptr) {
      measure_turning(x);
      final_steps_ = speed;
    }
  }

  // For a single trajectory: the sum over the steps of |w|' |x|.
  [[nodiscard]] double effect() const { return effects_[0]; }

  // For a single trajectory: a further value of |w|' |xdot| times a time.
  void add_rates(double size) { peak_rates_[0] = std::max(peak_rates_[0], static_cast<Scalar>(size)); }

  [[nodiscard]] Amplification amplification(const Excursion<Scalar>& states, const ResultSize& result,
                                            std::size_t lane) const {
    const double size = size_to_resolve(costs_, states, result, lane);
    if (steps_ == 0 || size == 0) {
      return {};
    }
    const double mean_effect = effects_[lane] / static_cast<double>(steps_);
    const double growth = mean_effect / size;
    // A second derivative grows at most as the square of the first.
    const double hidden = std::clamp(growth, 1.0, blindness * costs_.terms(lane));
    // The error of the phase and its derivative with respect to p both grow with the length of the run, unless
    // disturbances decay. A long rest before the oscillation does not count, and shows in how few steps were taken.
    const auto steps = static_cast<double>(result.steps);
    const double length = std::min(final_steps_, uneven_steps * steps);
    const double of_phase = std::min(growth, 1.0) * length * length * final_bends_[lane] / (size + result.derivatives);
    return {.growth = error_per_step * steps * std::max(growth * hidden, of_phase),
            .timing = peak_rates_[lane] / (size + result.derivatives + costs_.with_rates()[lane]),
            .instability = mean_effect / std::max(costs_.with(states.peaks(), lane), size),
            .cost_size = costs_.where_read()[lane] + result.moving_end,
            .cost_origin = std::min(mean_effect, costs_.with_largest(states.peaks(), lane))};
  }

 private:
  // A single cost is taken to see at least one part in this many of a growing disturbance.
  static constexpr double blindness = 10;
  // The bend of a step is more than this share of its bend and change together only within three steps of a turning
  // point.
  static constexpr double near_turning = 0.125;

  // The last step of an oscillation is at most this many times shorter than the mean.
  static constexpr double uneven_steps = 10;

  // In the first reverse step, when only the last costs have been counted.
  void measure_turning(const StepOfState<Scalar>& x) {
    sums_.for_each_lane(costs_.slopes().data(), {x.change, x.bend, 0},
                        [&]<class P>(const P& both, const P& bend, std::size_t k) {
                          for (std::size_t i = 0; i < P::size; ++i) {
                            final_bends_[k + i] = bend[i] > near_turning * both[i] ? 2 * bend[i] : 0;
                          }
                        });
  }

  CostSize<Scalar> costs_;
  LaneSums sums_;
  // For each lane:
  Buffer<Scalar> effects_;      // the sum of |w|' |x|
  Buffer<Scalar> peak_rates_;   // of |w|' |xdot| |t - t0|
  Buffer<Scalar> final_bends_;  // h^2 |dcost/dx|' |xddot| at the end, if that is near a turning point
  double final_steps_ = 0;      // the length of the run over that step h
  std::size_t steps_ = 0;
};

}  // namespace costate::detail
