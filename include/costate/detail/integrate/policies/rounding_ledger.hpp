// Error control excuses the part of a step's error that is rounding, since no step size can remove it. This class keeps
// account of how much was excused, so that a result need not be trusted to a tolerance that was never met.
//
// Rounding that an error of rtol in the state would cause anyway is left out of the account. It is no further loss, and
// it is all that there is of a quantity that is zero in truth, such as the cost of a perfect fit.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>

#include "costate/detail/integrate/system.hpp"

namespace costate::detail {

template <Precision Scalar>
class RoundingLedger {
 public:
  // Starts a pass.
  void clear() {
    earlier_ = 0;
    peaks_.clear();
    largest_.clear();
  }

  void reshape(Shape shape) {
    earlier_ = excused_error();
    shape_ = shape;
    peaks_.assign(shape.width(), 0);
    largest_.clear();
  }

  // Updates the peak of each entry.
  void add_step(const Scalar* y, const Scalar* y_next) {
    for_each_processor_pack<Scalar>(peaks_.size(), [=, peaks = peaks_.data()]<class P>(P, std::size_t i) {
      larger(larger(magnitude(P::load(y + i)), magnitude(P::load(y_next + i))), P::load(peaks + i)).store(peaks + i);
    });
  }

  // Follows add_step(), for a step from (t, y) that had this allowance for rounding.
  [[gnu::noinline]] void add_allowance(System<Scalar>& system, double t, const Scalar* y, const Scalar* rate,
                                       const Scalar* allowance, double rtol) {
    largest_.resize(peaks_.size());
    bool is_record = false;
    for (std::size_t i = 0; i < peaks_.size(); ++i) {
      is_record = is_record || allowance[i] > std::max<double>(largest_[i], rtol * peaks_[i]);
    }
    if (!is_record) {
      return;
    }
    // An estimate below this is that of a slope which is exactly zero here, and says nothing of where rounding comes
    // from.
    const Scalar only_underflow = std::sqrt(std::numeric_limits<Scalar>::min());
    sample(system, t, y, rate, epsilon<Scalar>, of_rounding_);
    sample(system, t, y, rate, rtol, of_tolerance_);
    for (std::size_t i = 0; i < peaks_.size(); ++i) {
      // Rounding that less than doubles when y is uncertain by rtol comes from the formulas or from t.
      if (of_rounding_[i] > only_underflow && of_tolerance_[i] <= 2 * of_rounding_[i]) {
        largest_[i] = std::max(largest_[i], allowance[i]);
      }
    }
  }

  // The largest allowance that one step had in an entry, relative to the peak of that entry.
  [[nodiscard]] double excused_error() const {
    return largest_.empty()
               ? earlier_
               : std::max({earlier_, worst_of(0, shape_.states), worst_of(shape_.state_width(), shape_.width())});
  }

 private:
  // An entry that stays below this fraction of the largest may be zero in truth, so it is not measured against itself.
  static constexpr double perhaps_zero = 1e-6;

  // Writes how far the slopes can be off if the state is uncertain by this fraction.
  void sample(System<Scalar>& system, double t, const Scalar* y, const Scalar* rate, double fraction,
              Buffer<Scalar>& bound) {
    errors_.resize(peaks_.size());
    std::transform(y, y + errors_.size(), errors_.begin(),
                   [&](Scalar value) { return static_cast<Scalar>(fraction * std::abs(value)); });
    bound.assign(peaks_.size(), 0);
    system.rounding_error(t, y, rate, errors_.data(), static_cast<Scalar>(fraction), bound.data());
  }

  [[nodiscard]] double worst_of(std::size_t first, std::size_t last) const {
    const double least = perhaps_zero * largest_magnitude(peaks_.data() + first, last - first);
    if (!(least > 0)) {
      return 0;
    }
    double worst = 0;
    for (std::size_t i = first; i < last; ++i) {
      worst = std::max(worst, largest_[i] / std::max<double>(peaks_[i], least));
    }
    return worst;
  }

  Shape shape_;
  double earlier_ = 0;  // the excused error before the latest change of shape
  Buffer<Scalar> peaks_;
  Buffer<Scalar> largest_;  // allowance of each entry; empty until a step has had one
  Buffer<Scalar> errors_;
  Buffer<Scalar> of_rounding_;
  Buffer<Scalar> of_tolerance_;
};

}  // namespace costate::detail
