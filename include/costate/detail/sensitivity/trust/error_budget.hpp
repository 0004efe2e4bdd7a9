// Tells whether the steps of collocation have resolved the derivative for each parameter by itself. The probe and the
// costate cannot, since the effect of one parameter may be far smaller than that of the others.
//
// Each derivative adds up its estimated errors and its own size over the steps. It may thus be rough wherever it is
// negligible.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/sensitivity/trust/amplification.hpp"

namespace costate::detail {

class ErrorBudget {
 public:
  // The estimates have a wide margin, and only guard against a derivative that is far off.
  static constexpr double looser = 300;

  void start(std::size_t parameters) {
    errors_.assign(parameters, 0);
    sizes_.assign(parameters, 0);
  }

  void add(std::size_t parameter, double error, double size) {
    errors_[parameter] += error;
    sizes_[parameter] += size;
  }

  // The largest sum of sizes, when each parameter changes by its own size.
  template <Precision Scalar>
  [[nodiscard]] double largest_size(const Buffer<Scalar>& p) const {
    double largest = 0;
    for (std::size_t k = 0; k < p.size(); ++k) {
      largest = std::max(largest, parameter_size(p[k]) * sizes_[k]);
    }
    return largest;
  }

  // `duration` is the length of the span.
  template <Precision Scalar>
  [[nodiscard]] bool is_kept(const Buffer<Scalar>& p, double rtol, double duration) const {
    const double negligible = looser * rtol * largest_size(p);
    for (std::size_t k = 0; k < p.size(); ++k) {
      const double rate = std::abs(p[k]);
      const double excused = rate * duration > fast ? std::min(roughest * sizes_[k], negligible / rate) : 0;
      if (!(errors_[k] <= looser * rtol * sizes_[k] + excused)) {
        return false;
      }
    }
    return true;
  }

 private:
  // Stiff steps leave the derivative for a fast rate rough. So a parameter that is this many times 1 / duration may
  // have up to the following relative error, as long as that is negligible beside the effect of the others.
  static constexpr double fast = 1e3;
  static constexpr double roughest = 1e-4;

  Buffer<double> errors_;
  Buffer<double> sizes_;
};

}  // namespace costate::detail
