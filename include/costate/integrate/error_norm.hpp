// The size of a step's error against the tolerance: the root mean square of  error_i / scale_i,  with
//
//   scale_i = atol_i + rtol * magnitude_i + |h| * noise_i,
//
// taken over the states and over the integrals, whichever is larger. A state's magnitude is its size at the ends of the
// step, so control is relative and does not depend on units. An integral's is the largest that it has been. The noise
// is what rounding does to the slope, which no step size can remove. With two estimates e and E, of high and low order,
// the size is  |e|^2 / sqrt(|e|^2 + 0.01 |E|^2)  (Hairer, Norsett and Wanner I, section II.10).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <span>

#include "costate/integrate/system.hpp"

namespace costate::detail {

template <Precision Scalar>
struct Trial {
  double h;
  const Scalar* y;
  const Scalar* y_next;
  const Scalar* error;
  const Scalar* coarse_error;  // zero if there is only one estimate
};

template <Precision Scalar>
class ErrorNorm {
 public:
  // `atol` is for the states, and may be empty.
  void start(Shape shape, double rtol, std::span<const double> atol, const Scalar* y) {
    shape_ = shape;
    rtol_ = static_cast<Scalar>(rtol);
    slack_.assign(shape.width(), 0);
    slack_in_use_ = false;
    memory_.assign(shape.width(), 0);
    atol_.assign(shape.state_width(), underflow);
    for (std::size_t i = 0; i < shape.states; ++i) {
      atol_[i] += atol.empty() ? 0 : static_cast<Scalar>(atol[i]);
      memory_[i] = y[i] == 0 ? std::numeric_limits<Scalar>::max() : std::abs(y[i]);
    }
  }

  // NaN if the step is not finite.
  double operator()(const Trial<Scalar>& trial) {
    const double states = size<true>(trial, 0, shape_.state_width(), shape_.states);
    const double integrals = size<false>(trial, shape_.state_width(), shape_.width(), shape_.integrals);
    slack_in_use_ = false;
    return integrals > states || std::isnan(integrals) ? integrals : states;
  }

  // Adds gain * |h| * noise, up to `cap` times the magnitude, in the next call. Returns whether that makes a
  // difference.
  bool allow_for_noise(const Trial<Scalar>& trial, const Scalar* noise, double gain, double cap) {
    for (std::size_t i = 0; i < shape_.width(); ++i) {
      const double magnitude = std::max(std::abs(trial.y[i]), std::abs(trial.y_next[i]));
      slack_[i] = static_cast<Scalar>(std::min(gain * std::abs(trial.h) * noise[i], cap * magnitude));
      slack_in_use_ = slack_in_use_ || slack_[i] > rtol_ * magnitude / 4;
    }
    return slack_in_use_;
  }

  // Ignores, in the next call, the entries that start the step at zero.
  void exempt_zeros(const Trial<Scalar>& trial) {
    for (std::size_t i = 0; i < shape_.width(); ++i) {
      const Scalar kept = slack_in_use_ ? slack_[i] : 0;
      slack_[i] = trial.y[i] == 0 ? std::numeric_limits<Scalar>::max() / 2 : kept;
    }
    slack_in_use_ = true;
  }

 private:
  static constexpr Scalar underflow = 16 * std::numeric_limits<Scalar>::min();
  // An entry this far below the largest, and below its own start, is not followed further down.
  static constexpr auto negligible = static_cast<Scalar>(1e-30);

  template <bool OfStates>
  double size(const Trial<Scalar>& trial, std::size_t first, std::size_t last, std::size_t count) {
    if (count == 0) {
      return 0;
    }
    Pack<Scalar> largest;
    Pack<Scalar> fine;
    for (std::size_t i = first; i < last; i += pack_size) {
      largest = larger(largest, magnitude(load(trial.y_next + i)));
      fine += Scalar{0} * load(trial.y_next + i);
    }
    const Pack<Scalar> top = largest.largest();
    Pack<Scalar> coarse;
    for (std::size_t i = first; i < last; i += pack_size) {
      const Pack<Scalar> at_start = magnitude(load(trial.y + i));
      const Pack<Scalar> at_end = magnitude(load(trial.y_next + i));
      const Pack<Scalar> memory = load(memory_.data() + i);
      Pack<Scalar> scale;
      if constexpr (OfStates) {
        scale = load(atol_.data() + i) + rtol_ * larger(larger(at_start, at_end), negligible * smaller(memory, top));
      } else {
        larger(memory, at_start).store(memory_.data() + i);
        scale = underflow + rtol_ * larger(larger(at_start, at_end), larger(memory, negligible * top));
      }
      const Pack<Scalar> inverse = Scalar{1} / (slack_in_use_ ? scale + load(slack_.data() + i) : scale);
      const Pack<Scalar> ratio = load(trial.error + i) * inverse;
      const Pack<Scalar> coarse_ratio = load(trial.coarse_error + i) * inverse;
      fine += ratio * ratio;
      coarse += coarse_ratio * coarse_ratio;
    }
    const double e = fine.sum();
    const double tempered = e + 0.01 * coarse.sum();
    if (std::isinf(tempered)) {
      return infinity;
    }
    return tempered == 0 ? 0 : e / std::sqrt(tempered * static_cast<double>(count));
  }

  Shape shape_;
  Scalar rtol_ = 0;
  Buffer<Scalar> atol_;
  Buffer<Scalar> memory_;  // a state's magnitude at the start, an integral's largest
  Buffer<Scalar> slack_;
  bool slack_in_use_ = false;
};

}  // namespace costate::detail
