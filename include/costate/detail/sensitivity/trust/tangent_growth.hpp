// The amplification of errors as forward sensitivities show it; see amplification.hpp. A disturbance of the states that
// p reaches grows as S = dx/dp does, so the measure is the peak of  |p S| / |x|.  S says nothing of the other states.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

#include "costate/detail/sensitivity/trust/amplification.hpp"

namespace costate::detail {

// Where the entries of S = dx/dp lie: S_ik at i + k * column_stride.
struct TangentLayout {
  std::size_t states = 0;
  std::size_t parameters = 0;
  std::size_t column_stride = 1;
};

template <Precision Scalar>
class TangentGrowth {
 public:
  void start(TangentLayout layout, std::span<const Scalar> x, std::span<const Scalar> tangents) {
    layout_ = layout;
    states_.start(x.data(), x.size());
    tangents_.start(tangents.data(), tangents.size());
    costs_.start(x.size(), 1);
    early_.clear();
  }

  CostSize<Scalar>& costs() { return costs_; }
  [[nodiscard]] const CostSize<Scalar>& costs() const { return costs_; }

  // After each step, or every few. `progress` runs from 0 to 1.
  void add_step(const StepOfState<Scalar>& x, const Scalar* tangents, double progress) {
    states_.add(x);
    tangents_.add(tangents);
    if (progress >= early_share && early_.empty()) {
      measure(early_);
    }
  }

  // `tangents` is S at the end. The derivatives of `result` are ignored. `is_affine` says that the dynamics are affine
  // in x.
  Amplification amplification(const Scalar* p, const Scalar* tangents, ResultSize result, bool is_affine) {
    measure(peak_);
    early_.resize(peak_.size());
    double peak = 0;
    double early = 0;
    double last = 0;
    double growth_from_zero = 0;
    for (std::size_t k = 0; k < layout_.parameters; ++k) {
      peak = std::max(peak, std::abs(p[k]) * peak_[k]);
      early = std::max(early, std::abs(p[k]) * early_[k]);
      last = std::max(last, parameter_size(p[k]) * relative_to_states(tangents, k));
      growth_from_zero = std::max(growth_from_zero, p[k] != 0 ? 0 : peak_[k] / (early_[k] > 0 ? early_[k] : 1));
    }
    // Parameters that are small beside their own scale show the growth only against what it started from.
    double growth = std::max(peak / (early > 0 ? std::min(early, 1.0) : 1), growth_from_zero);
    // In an affine oscillator S grows in proportion to t because p sets the frequency, but a disturbance does not grow.
    if (is_affine && std::max(peak / early, growth_from_zero) <= 2 / early_share) {
      growth = 1;
    }
    const double steps = error_per_step * static_cast<double>(result.steps);
    result.derivatives = costs_.with(responses(p), 0);
    const double size = size_to_resolve(costs_, states_, result, 0);
    const double remainder = size > 0 ? share_that_stays * costs_.with(states_.peaks(), 0) / size : 0;
    const bool has_passed = last < passing * peak;
    return {.growth = std::max(has_passed ? 0 : steps * growth, remainder),
            .timing = has_passed ? steps * growth : 0,
            .instability = has_passed ? 0 : growth,
            .cost_size = costs_.where_read()[0] + result.moving_end,
            .cost_origin = costs_.with(states_.peaks(), 0)};
  }

  // After amplification(): 1 for each state that has moved and that no parameter has reached, and 0 for the others.
  // Empty if there is none.
  [[nodiscard]] Buffer<Scalar> unreached_states() const {
    Buffer<Scalar> unreached;
    for (std::size_t i = 0; i < layout_.states; ++i) {
      if (responses_[i] == 0 && states_.ranges()[i] > 0) {
        unreached.resize(padded(layout_.states));
        unreached[i] = 1;
      }
    }
    return unreached;
  }

 private:
  // Growth is measured from this share of the run on.
  static constexpr double early_share = 0.125;
  // A peak of S of which less than this share is left at the end came from a fast transition, and not from chaos.
  static constexpr double passing = 0.01;
  // A state that has shrunk may keep the errors that it got when it was large. Without a costate that cannot be told,
  // so this share of them is assumed to stay.
  static constexpr double share_that_stays = 0.1;

  // The largest entry of a column, each against the peak of its state.
  [[nodiscard]] double relative_to_states(const Scalar* tangents, std::size_t column) const {
    double largest = 0;
    for (std::size_t i = 0; i < layout_.states; ++i) {
      const double peak = states_.peaks()[i];
      largest = std::max(largest, peak > 0 ? std::abs(tangents[i + column * layout_.column_stride]) / peak : 0);
    }
    return largest;
  }

  // The most that each state changes when one parameter changes by its own size.
  const Buffer<Scalar>& responses(const Scalar* p) {
    responses_.assign(states_.peaks().size(), 0);
    for (std::size_t k = 0; k < layout_.parameters; ++k) {
      for (std::size_t i = 0; i < layout_.states; ++i) {
        const double response = parameter_size(p[k]) * tangents_.peaks()[i + k * layout_.column_stride];
        responses_[i] = std::max(responses_[i], static_cast<Scalar>(response));
      }
    }
    return responses_;
  }

  void measure(Buffer<double>& columns) {
    states_.measure();
    tangents_.measure();
    columns.resize(layout_.parameters);
    for (std::size_t k = 0; k < layout_.parameters; ++k) {
      columns[k] = relative_to_states(tangents_.peaks().data(), k);
    }
  }

  TangentLayout layout_;
  Excursion<Scalar> states_;
  Excursion<Scalar> tangents_;
  CostSize<Scalar> costs_;
  Buffer<double> early_;  // the peak of each column until early_share
  Buffer<double> peak_;
  Buffer<Scalar> responses_;
};

}  // namespace costate::detail
