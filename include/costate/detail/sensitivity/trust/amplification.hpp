// How far the errors of the steps are amplified into a result. Both kinds of derivative pass can estimate that from
// what they hold anyway: see costate_growth.hpp and tangent_growth.hpp, which share what is here. The estimates only
// decide whether a second solve is worth its cost; see verification.hpp.
//
// Each class serves one trajectory, or several in lanes, with entry i of lane k at i * lanes + k.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>

#include "costate/detail/integrate/error_norm.hpp"
#include "costate/detail/integrate/excursion.hpp"

namespace costate::detail {

// The factors by which the relative error of one step can grow on its way into a result, for each cause.
struct Amplification {
  double growth = 0;       // the flow magnifies a disturbance, or the result is a small remainder of large numbers
  double timing = 0;       // the solution has fast transitions, and derivatives cancel across them
  double instability = 0;  // by how much the flow magnifies a disturbance, which tells those two kinds of growth apart

  // The sum over the costs of |dcost/dx|' times a size of the state, which is
  double cost_size = 0;    // its size where the cost reads it,
  double cost_origin = 0;  // the largest number that it has come from,
  double cost_balance =
      0;  // or its peak if it is held in balance. Only a verification finds this; see final_state.hpp.

  [[nodiscard]] double largest() const { return std::max({1.0, growth, timing}); }
};

// The error of a step is controlled through an estimate of lower order, and the true errors of the steps partly cancel.
// So each step adds about this share of rtol.
inline constexpr double error_per_step = 0.04;

// The scale on which a parameter is varied. One that is zero has none of its own.
inline double parameter_size(double value) { return value == 0 ? 1 : std::abs(value); }

// The largest change of a result when one parameter changes by its own size. Both vectors have this `stride`.
template <Precision Scalar>
double largest_response(const Scalar* p, const Scalar* derivatives, std::size_t count, std::size_t stride = 1) {
  double largest = 0;
  for (std::size_t i = 0; i < count * stride; i += stride) {
    largest = std::max(largest, parameter_size(p[i]) * std::abs(derivatives[i]));
  }
  return largest;
}

// Sums over the states, lane by lane.
struct LaneSums {
  std::size_t width = 0;
  std::size_t lanes = 1;

  // Calls use(|weights|' |x|, |weights|' |change of x|, first lane) with packs of lanes. A single trajectory fills a
  // pack.
  template <Precision Scalar, std::invocable<Pack<Scalar>, Pack<Scalar>, std::size_t> Use>
  [[gnu::always_inline]] void for_each_lane(const Scalar* weights, const StepOfState<Scalar>& x, Use use) const {
    for_each_processor_pack<Scalar>(padded(lanes), [=, *this]<class P>(P sizes, std::size_t first) {
      P changes;
      for (std::size_t i = first; i < width; i += padded(lanes)) {
        const P weight = magnitude(P::load(weights + i));
        sizes += weight * magnitude(P::load(x.start + i));
        changes += weight * magnitude(P::load(x.change + i));
      }
      lanes == 1 ? use(P((sizes + changes).sum()), P(changes.sum()), first) : use(sizes + changes, changes, first);
    });
  }
};

// What the costs read of the state: the sum over them of |dcost/dx|' times some size of the state.
template <Precision Scalar>
class CostSize {
 public:
  void start(std::size_t width, std::size_t lanes) {
    sums_ = {width, lanes};
    for (Buffer<Scalar>* per_lane : {&where_read_, &largest_term_, &with_rates_}) {
      per_lane->assign(padded(lanes), 0);
    }
    total_slopes_.assign(width, 0);
  }

  // `slopes` is dcost/dx at the time `elapsed` from the start of the span. It stands for a `duration` of a running
  // cost, or for that many observations.
  void add(const Scalar* slopes, const StepOfState<Scalar>& x, double elapsed, Scalar duration = 1) {
    const auto speed = static_cast<Scalar>(duration * std::abs(elapsed * x.inverse_length));
    sums_.for_each_lane(slopes, x, [&]<class P>(const P& size, const P& change, std::size_t k) {
      (P::load(&where_read_[k]) + duration * size).store(&where_read_[k]);
      larger(P::load(&largest_term_[k]), duration * size).store(&largest_term_[k]);
      (P::load(&with_rates_[k]) + speed * change).store(&with_rates_[k]);
    });
    for_each_processor_pack<Scalar>(sums_.width, [=, totals = total_slopes_.data()]<class P>(P, std::size_t i) {
      (P::load(totals + i) + duration * magnitude(P::load(slopes + i))).store(totals + i);
    });
  }

  // The sum of |dcost/dx| for each state.
  [[nodiscard]] const Buffer<Scalar>& slopes() const { return total_slopes_; }

  // For each lane, with each state at the size that it has where it is read.
  [[nodiscard]] const Buffer<Scalar>& where_read() const { return where_read_; }

  // How many terms of the size of the largest make up where_read().
  [[nodiscard]] double terms(std::size_t lane) const {
    return largest_term_[lane] > 0 ? where_read_[lane] / largest_term_[lane] : 1;
  }

  // For each lane, with |xdot| |t - t0| for the size.
  [[nodiscard]] const Buffer<Scalar>& with_rates() const { return with_rates_; }

  // With each state at another size, such as its peak.
  [[nodiscard]] double with(const Buffer<Scalar>& sizes, std::size_t lane) const {
    double sum = 0;
    for (std::size_t i = lane; i < sums_.width; i += sums_.lanes) {
      sum += static_cast<double>(total_slopes_[i]) * sizes[i];
    }
    return sum;
  }

  // With every state at the largest of these sizes.
  [[nodiscard]] double with_largest(const Buffer<Scalar>& sizes, std::size_t lane) const {
    double slopes = 0;
    double largest = 0;
    for (std::size_t i = lane; i < sums_.width; i += sums_.lanes) {
      slopes += total_slopes_[i];
      largest = std::max<double>(largest, sizes[i]);
    }
    return slopes * largest;
  }

 private:
  LaneSums sums_;
  Buffer<Scalar> where_read_;
  Buffer<Scalar> largest_term_;
  Buffer<Scalar> with_rates_;
  Buffer<Scalar> total_slopes_;
};

// The result of a pass in one lane, as far as its amplification depends on it.
struct ResultSize {
  double value;        // |F|
  double derivatives;  // the largest |p dF/dp|
  double moving_end;   // |dF/dT| times the length of the run, if the end moves
  std::size_t steps;   // of the forward pass
};

// The size of a result. Where the states barely move, as small changes on a large offset, a result that is small too
// can be known only as well as their changes are.
template <Precision Scalar>
double size_to_resolve(const CostSize<Scalar>& costs, const Excursion<Scalar>& states, const ResultSize& result,
                       std::size_t lane) {
  const double changes = std::max(costs.with(states.ranges(), lane), result.derivatives);
  const double size = std::min<double>(costs.where_read()[lane], changes) + result.moving_end;
  return size > 0 ? size : std::max<double>(costs.where_read()[lane], result.value);
}

}  // namespace costate::detail
