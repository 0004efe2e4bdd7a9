// The amplification of errors as the costate w shows it; see amplification.hpp. A step leaves an error of about rtol |x|
// in the state, and w says what that does to F. So the relative error of F is about rtol times
//
//   the sum over the steps of  |w|' |x|,    divided by the sum over the costs of  |dcost/dx|' |x|
//
// (Cao and Petzold, A posteriori error estimation and global error control for ordinary differential equations by the
// adjoint method, SIAM Journal on Scientific Computing 26, 2004). The gradient is taken along the perturbed solution, so it
// is no better, and in two cases it is worse:
//
// - The costs may be blind, by chance, to the direction in which disturbances grow. Then w first shrinks on its way back,
//   so its growth is measured from the least that it has been.
// - The terms of  w' xdot  may be huge and cancel, as in the jumps of a relaxation oscillation.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/trust/amplification.hpp"

namespace costate::detail {

template <Precision Scalar>
class CostateGrowth {
 public:
  void start(std::size_t width, std::size_t lanes) {
    costs_.start(width, lanes);
    sums_ = {width, lanes};
    for (Buffer<Scalar>* per_lane : {&effects_, &growths_, &troughs_, &counted_costs_, &peak_rates_}) {
      per_lane->assign(padded(lanes), 0);
    }
    steps_ = 0;
  }

  CostSize<Scalar>& costs() { return costs_; }

  // After each reverse step, at the time `elapsed` from the start of the span.
  void add_step(const Scalar* costate, const StepOfState<Scalar>& x, double elapsed) {
    const auto speed = static_cast<Scalar>(std::abs(elapsed * x.inverse_length));
    sums_.for_each_lane(costate, x, [&]<class P>(const P& effect, const P& change, std::size_t k) {
      const P costs = P::load(costs_.where_read().data() + k);
      const P raised = P::load(&troughs_[k]) + (costs - P::load(&counted_costs_[k]));
      const P trough = larger(smaller(raised, effect), deepest_trough * costs);
      trough.store(&troughs_[k]);
      costs.store(&counted_costs_[k]);
      (P::load(&effects_[k]) + effect).store(&effects_[k]);
      (P::load(&growths_[k]) + effect / (trough + underflow<Scalar>)).store(&growths_[k]);
      larger(P::load(&peak_rates_[k]), speed * change).store(&peak_rates_[k]);
    });
    ++steps_;
  }

  [[nodiscard]] Amplification amplification(const Excursion<Scalar>& states, const ResultSize& result,
                                            std::size_t lane) const {
    const double size = size_to_resolve(costs_, states, result, lane);
    if (steps_ == 0 || size == 0) {
      return {};
    }
    const double mean_effect = effects_[lane] / static_cast<double>(steps_);
    // The costate may also have sources that are not counted, as where a cost jumps. So growth is not taken further than
    // the deepest trough allows.
    const double mean_growth = std::min(growths_[lane] / static_cast<double>(steps_), mean_effect / size / deepest_trough);
    return {.growth = error_per_step * static_cast<double>(result.steps) * std::max(mean_effect / size, mean_growth),
            .timing = peak_rates_[lane] / (size + result.derivatives + costs_.with_rates()[lane]),
            .cost_size = costs_.where_read()[lane] + result.moving_end,
            .cost_origin = std::min(mean_effect, costs_.with_largest(states.peaks(), lane))};
  }

 private:
  // A costate that has fallen below this share of the costs has decayed, and its later growth does not matter.
  static constexpr Scalar deepest_trough = 1e-3F;

  CostSize<Scalar> costs_;
  LaneSums sums_;
  // For each lane:
  Buffer<Scalar> effects_;        // the sum of |w|' |x|
  Buffer<Scalar> growths_;        // the same, with each term divided by the trough before it
  Buffer<Scalar> troughs_;        // the least effect so far, plus the costs since then
  Buffer<Scalar> counted_costs_;  // those that the trough has taken in
  Buffer<Scalar> peak_rates_;     // of |w|' |xdot| |t - t0|
  std::size_t steps_ = 0;
};

}  // namespace costate::detail
