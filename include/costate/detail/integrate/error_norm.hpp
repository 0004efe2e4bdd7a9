// The size of a step's error against the tolerance. It is the root mean square of  error_i / scale_i,  with
//
//   scale_i = atol_i + rtol * magnitude_i + allowance_i,
//
// taken over the states and over the integrals, whichever is larger. A state's magnitude is its size at the ends of the
// step, so control is relative and does not depend on units. An integral's magnitude is the largest that it has been.
// The allowance is what rounding does to the estimate, which no step size can remove. With two estimates e and E, of
// high and low order, the size is  |e|^2 / sqrt(|e|^2 + 0.01 |E|^2)  (Hairer, Norsett and Wanner, Solving Ordinary
// Differential Equations I, section II.10). With lanes, the size is that of the worst trajectory.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <span>
#include <utility>

#include "costate/detail/base/snapshot.hpp"
#include "costate/detail/integrate/step_control.hpp"
#include "costate/detail/integrate/system.hpp"

namespace costate::detail {

// Relative control holds down to this fraction of the largest state. It is the first of two floors, which a pass drops
// only if its costs need that; see forward/watches/floor_watch.hpp.
inline constexpr double least_resolved = 1e-100;
// An entry that starts at zero is costly to resolve relative to itself at once, as in a long chain of reactions. Until
// it has grown, it counts as this fraction of the largest entry.
inline constexpr double least_resolved_from_zero = 1e-30;

// The least absolute tolerance. Near the subnormal numbers an entry has too few digits for relative control.
template <Precision Scalar>
inline constexpr Scalar underflow = 16 * std::numeric_limits<Scalar>::min();

template <Precision Scalar>
struct TrialStep {
  const Scalar* y;
  const Scalar* y_next;
  const Scalar* error;
  const Scalar* coarse_error;  // zero if there is only one estimate
};

template <Precision Scalar>
class ErrorNorm {
 public:
  void start(Shape shape, const StepControl& control, const Scalar* y) {
    floor_ = std::max(control.floor, control.has_floors ? least_resolved : 0);
    sizes_.assign(shape.lanes, 0);
    shape_ = shape;
    lane_share_ = 1 / static_cast<Scalar>(shape.lanes);
    keeps_peak_ = control.neglects_decay;
    peak_ = 0;
    resolve_down_to(0);
    const double from_zero = control.is_grid ? grid_floor_from_zero : least_resolved_from_zero;
    floor_from_zero_ = static_cast<Scalar>(std::max(control.floor, control.has_floors ? from_zero : 0));
    rtol_ = static_cast<Scalar>(control.rtol);
    allowance_.assign(shape.width(), 0);
    has_allowance_ = false;
    highest_.assign(shape.width(), 0);
    atol_.assign(shape.width(), underflow<Scalar>);
    for (std::size_t i = 0; i < shape.state_width(); ++i) {
      atol_[i] += i < control.atol.size() ? static_cast<Scalar>(control.atol[i]) : 0;
      highest_[i] = y[i] == 0 ? 0 : std::numeric_limits<Scalar>::max();
    }
  }

  // Returns the size of the error, or NaN if the step is not finite.
  double operator()(const TrialStep<Scalar>& trial) {
    const double states =
        shape_.lanes > 1 ? worst_of_lanes(trial) : squared_size<true>(trial, 0, padded(shape_.states), shape_.states);
    if (has_integrals_in_lanes()) {
      return std::sqrt(states);
    }
    const double integrals = squared_size<false>(trial, shape_.state_width(), shape_.width(), shape_.integrals);
    return std::sqrt(integrals > states || std::isnan(integrals) ? integrals : states);
  }

  // The lane with the largest error in the latest step.
  [[nodiscard]] std::size_t worst_lane() const {
    const std::size_t lane = first_not_finite(sizes_.data(), sizes_.size());
    return lane < sizes_.size()
               ? lane
               : static_cast<std::size_t>(std::max_element(sizes_.begin(), sizes_.end()) - sizes_.begin());
  }

  // Writes 1 / scale for the states and the multipliers.
  void weigh(const Scalar* y, const Scalar* y_next, Scalar* weights) const {
    const std::size_t middle = padded(shape_.states);
    for (const auto& [first, last] : {std::pair{std::size_t{0}, middle}, std::pair{middle, shape_.state_width()}}) {
      const Scalar top = std::max(largest(y_next, first, last), first == 0 ? peak_ : 0);
      for (std::size_t i = first; i < last; i += pack_size) {
        (Scalar{1} / tolerances().template scale<true>(y, y_next, i, Pack<Scalar>(top))).store(weights + i);
      }
    }
  }

  // Writes the scales of the states.
  void write_scales(const Scalar* y, const Scalar* y_next, Scalar* scales) const {
    const Pack<Scalar> top = std::max(largest(y_next, 0, padded(shape_.states)), peak_);
    for (std::size_t i = 0; i < shape_.states; i += pack_size) {
      tolerances().template scale<true>(y, y_next, i, top).store(scales + i);
    }
  }

  // Adds this rounding to the scales until further notice, unless it makes no difference. A `cap` that is not zero
  // limits it to that fraction of each entry.
  void allow_for_rounding(const Scalar* y, const Scalar* rounding, double cap) {
    has_allowance_ = false;
    for (std::size_t i = 0; i < shape_.width(); ++i) {
      allowance_[i] = cap == 0 ? rounding[i] : std::min(rounding[i], static_cast<Scalar>(cap) * std::abs(y[i]));
      has_allowance_ = has_allowance_ || allowance_[i] > rtol_ * std::abs(y[i]) * noticeable_share;
    }
  }

  // Replaces the absolute tolerance of one entry, until the next start.
  void resolve_entry_down_to(std::size_t i, double size) {
    atol_[i] = underflow<Scalar> + rtol_ * static_cast<Scalar>(size);
  }

  // Sets the fraction of the largest state below which the linear solver cannot tell entries apart.
  void resolve_down_to(double fraction) {
    negligible_ = static_cast<Scalar>(std::max({fraction, floor_, keeps_peak_ ? floor_below_peak : 0}));
  }

  // Whether StepControl::neglects_decay has left every state without relative control.
  [[nodiscard]] bool has_decayed(const Scalar* y) const {
    return keeps_peak_ && largest(y, 0, padded(shape_.states)) < negligible_ * peak_;
  }

  [[nodiscard]] bool allows_for_rounding() const { return has_allowance_; }
  [[nodiscard]] const Buffer<Scalar>& allowance() const { return allowance_; }
  void forget_rounding() { has_allowance_ = false; }

  void save_or_restore(Snapshot& snapshot) { snapshot(peak_, negligible_, highest_, allowance_, has_allowance_); }

 private:
  // A front that spreads over a grid always has entries that leave zero. They share their units, so the floor can be
  // higher.
  static constexpr double grid_floor_from_zero = 1e-12;
  // With StepControl::neglects_decay, the states are resolved down to this fraction of their peak.
  static constexpr double floor_below_peak = 1e-16;
  // Rounding below this share of the tolerance of every entry needs no allowance.
  static constexpr Scalar noticeable_share = 0.25;
  // The weight of the estimate of low order in the formula above.
  static constexpr double coarse_weight = 0.01;

  // Integrals that are sums over the lanes need not fill them, and are then measured as one vector.
  [[nodiscard]] bool has_integrals_in_lanes() const {
    return shape_.lanes > 1 && shape_.integrals > 0 && shape_.integrals % shape_.lanes == 0;
  }

  template <std::size_t Bytes = register_bytes>
  [[gnu::always_inline]] static Scalar largest(const Scalar* y, std::size_t first, std::size_t last) {
    using P = PackIn<Scalar, Bytes>;
    // There are two chains, since one would wait for each comparison.
    P front;
    P back;
    for (; first < last; first += pack_size, last -= pack_size) {
      front = larger(front, magnitude(P::load(y + first)));
      back = larger(back, magnitude(P::load(y + last - pack_size)));
    }
    return larger(front, back).largest();
  }

  // A loop holds a copy of these, so that the compiler need not read them again after each store.
  struct Tolerances {
    Scalar rtol;
    Scalar negligible;
    Scalar floor_from_zero;
    const Scalar* atol;
    const Scalar* highest;
    const Scalar* allowance;  // null if there is none

    template <bool OfStates, class P>
    [[gnu::always_inline]] P scale(const Scalar* y, const Scalar* y_next, std::size_t i, const P& top) const {
      const P now = larger(magnitude(P::load(y + i)), magnitude(P::load(y_next + i)));
      const P so_far = P::load(highest + i);
      const P least =
          OfStates ? larger(negligible * top, floor_from_zero * top - so_far) : larger(so_far, floor_from_zero * top);
      const P plain = P::load(atol + i) + rtol * larger(now, least);
      return allowance != nullptr ? plain + P::load(allowance + i) : plain;
    }
  };

  [[nodiscard, gnu::always_inline]] Tolerances tolerances() const {
    return {rtol_,        negligible_,     floor_from_zero_,
            atol_.data(), highest_.data(), has_allowance_ ? allowance_.data() : nullptr};
  }

  // The sums of the squares of both estimates over the packs from `first` on, `stride` apart.
  template <bool OfStates, class P>
  [[gnu::always_inline]] std::pair<P, P> sum_squares(const TrialStep<Scalar> trial, std::size_t first, std::size_t last,
                                                     std::size_t stride, const P& top) {
    P fine;
    P coarse;
    const Tolerances tolerances = this->tolerances();
    Scalar* const highest = highest_.data();
    for (std::size_t i = first; i < last; i += stride) {
      const P inverse = Scalar{1} / tolerances.template scale<OfStates>(trial.y, trial.y_next, i, top);
      const P ratio = P::load(trial.error + i) * inverse;
      const P coarse_ratio = P::load(trial.coarse_error + i) * inverse;
      fine += ratio * ratio + Scalar{0} * P::load(trial.y_next + i);
      coarse += coarse_ratio * coarse_ratio;
      larger(P::load(highest + i), magnitude(P::load(trial.y + i))).store(highest + i);
    }
    return {fine, coarse};
  }

  template <bool OfStates>
  double squared_size(const TrialStep<Scalar>& trial, std::size_t first, std::size_t last, std::size_t count) {
    if (count == 0) {
      return 0;
    }
    double e = 0;
    double tempered = 0;
    const auto loop = [&]<std::size_t Bytes>(Width<Bytes>) {
      peak_ = OfStates && keeps_peak_ ? std::max(peak_, largest<Bytes>(trial.y, first, last)) : peak_;
      const Scalar top = std::max(largest<Bytes>(trial.y_next, first, last), OfStates ? peak_ : 0);
      const auto [fine, coarse] = sum_squares<OfStates>(trial, first, last, pack_size, PackIn<Scalar, Bytes>(top));
      e = fine.sum();
      tempered = e + coarse_weight * coarse.sum();
    };
    at_processor_width<avx2_bytes>(loop, bytes_for(count));
    if (std::isinf(tempered)) {
      return infinity;
    }
    return tempered == 0 ? 0 : e * (e / (tempered * static_cast<double>(count)));
  }

  // The squared size of the error in each lane of one pack. It is NaN where the estimate overflows.
  template <bool OfStates, class P>
  [[gnu::always_inline]] P squared_sizes(const TrialStep<Scalar>& trial, std::size_t first, std::size_t count) {
    P top;
    for (std::size_t i = first; i < first + count; i += shape_.lanes) {
      top = larger(top, magnitude(P::load(trial.y_next + i)));
    }
    const auto [fine, coarse] = sum_squares<OfStates>(trial, first, first + count, shape_.lanes, top);
    const P tempered = fine + static_cast<Scalar>(coarse_weight) * coarse;
    return fine * (fine / (static_cast<Scalar>(count) * lane_share_ * tempered + underflow<Scalar>));
  }

  [[gnu::noinline]] Scalar worst_of_lanes(const TrialStep<Scalar>& trial) {
    Scalar worst = 0;
    // The lanes fill whole cache lines. Each pack is one long chain of operations, so it takes two registers if it can.
    at_processor_width([&]<std::size_t Bytes>(Width<Bytes>) {
      using Long = Pack<Scalar, 2 * Bytes / sizeof(Scalar), Bytes>;
      if constexpr (Bytes == avx512_bytes) {
        if (shape_.lanes % Long::size != 0) {
          worst = worst_of<WidePack<Scalar, Bytes>>(trial);
          return;
        }
      }
      worst = worst_of<Long>(trial);
    });
    return worst;
  }

  template <class P>
  [[gnu::always_inline]] Scalar worst_of(const TrialStep<Scalar>& trial) {
    P worst;
    P nan_if_not_finite;
    const bool with_integrals = has_integrals_in_lanes();
    for (std::size_t first = 0; first < shape_.lanes; first += P::size) {
      const P states = squared_sizes<true, P>(trial, first, shape_.states);
      const P integrals =
          with_integrals ? squared_sizes<false, P>(trial, shape_.state_width() + first, shape_.integrals) : P();
      (states + integrals).store(sizes_.data() + first);
      worst = larger(worst, larger(states, integrals));
      nan_if_not_finite += Scalar{0} * (states + integrals);
    }
    return worst.largest() + nan_if_not_finite.sum();
  }

  Shape shape_;
  Scalar lane_share_ = 1;  // of one lane in the entries
  Scalar rtol_ = 0;
  double floor_ = 0;
  Buffer<Scalar> sizes_;        // of the error in each lane
  bool keeps_peak_ = false;     // the floors refer to the peak of the pass, and not to the current step
  Scalar peak_ = 0;             // the largest that any state has been
  Scalar negligible_ = 0;       // relative control holds down to this fraction of the largest state
  Scalar floor_from_zero_ = 0;  // the same for an entry that has yet to grow from zero
  Buffer<Scalar> atol_;
  Buffer<Scalar> highest_;  // the largest that each entry has been; huge for a state that did not start at zero
  Buffer<Scalar> allowance_;
  bool has_allowance_ = false;
};

}  // namespace costate::detail
