// Error control excuses the part of a step's error that is rounding, since no step size can remove it. This keeps
// account of how much was excused, so that a result need not be trusted to a tolerance that was never met.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/integrate/system.hpp"

namespace costate::detail {

template <Precision Scalar>
class NoiseLedger {
 public:
  // Starts a pass.
  void clear() {
    earlier_ = 0;
    peaks_.clear();
    noise_.clear();
  }

  void reshape(Shape shape) {
    earlier_ = excused_error();
    shape_ = shape;
    peaks_.assign(shape.width(), 0);
    noise_.clear();
  }

  // `noise` is null if the step was allowed none.
  void add_step(const Scalar* y, const Scalar* y_next, const Scalar* noise) {
    raise(peaks_, y, y_next);
    if (noise != nullptr) {
      noise_.resize(peaks_.size());
      raise(noise_, noise, noise);
    }
  }

  // The most noise that one step was allowed in an entry, relative to the peak of that entry.
  [[nodiscard]] double excused_error() const {
    return noise_.empty()
               ? earlier_
               : std::max({earlier_, worst_of(0, shape_.states), worst_of(shape_.state_width(), shape_.width())});
  }

 private:
  // An entry that stays below this fraction of the largest may be zero in truth, so it is not measured against itself.
  static constexpr double perhaps_zero = 1e-6;

  static void raise(Buffer<Scalar>& peaks, const Scalar* a, const Scalar* b) {
    for_each_pack<Scalar>(peaks.size(), [=, first = peaks.data()]<class P>(P, std::size_t i) {
      larger(larger(magnitude(P::load(a + i)), magnitude(P::load(b + i))), P::load(first + i)).store(first + i);
    });
  }

  [[nodiscard]] double worst_of(std::size_t first, std::size_t last) const {
    const double least = perhaps_zero * largest_magnitude(peaks_.data() + first, last - first);
    double worst = 0;
    for (std::size_t i = first; least > 0 && i < last; ++i) {
      worst = std::max(worst, noise_[i] / std::max<double>(peaks_[i], least));
    }
    return worst;
  }

  Shape shape_;
  double earlier_ = 0;  // before the latest change of shape
  Buffer<Scalar> peaks_;
  Buffer<Scalar> noise_;  // empty until a step was allowed some
};

}  // namespace costate::detail
