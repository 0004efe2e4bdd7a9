// Tells whether the steps of collocation have resolved the derivative for each parameter by itself. The probe and the
// costate cannot, since the effect of one parameter may be far smaller than that of the others.
//
// Each derivative adds up its estimated errors and its own size over the steps. It may thus be rough wherever it is
// negligible.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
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
    is_fast_.assign(parameters, false);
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

  // Asks about the parameters that are over their budget. share_of_rate(k) is what p_k contributes to a rate at which a
  // state drives itself, times the length of the span.
  template <std::invocable<std::size_t> Share>
  void find_fast_rates(double rtol, Share share_of_rate) {
    for (std::size_t k = 0; k < errors_.size(); ++k) {
      is_fast_[k] = is_fast_[k] || (errors_[k] > looser * rtol * sizes_[k] && share_of_rate(k) > fast);
    }
  }

  template <Precision Scalar>
  [[nodiscard]] bool is_kept(const Buffer<Scalar>& p, double rtol) const {
    const double negligible = looser * rtol * largest_size(p);
    for (std::size_t k = 0; k < p.size(); ++k) {
      const double excused = is_fast_[k] ? std::min(roughest * sizes_[k], negligible / std::abs(p[k])) : 0;
      if (!(errors_[k] <= looser * rtol * sizes_[k] + excused)) {
        return false;
      }
    }
    return true;
  }

  // For each parameter whose error passes rtol, the factor that would lift its effect well above the largest. The
  // others get 1.
  template <Precision Scalar>
  [[nodiscard]] Buffer<double> shortfalls(const Buffer<Scalar>& p, double rtol) const {
    // A size adds up every swing, so an effect that oscillates is far smaller than its size.
    constexpr double margin = 30;
    const double largest = margin * largest_size(p);
    Buffer<double> factors(p.size(), 1);
    for (std::size_t k = 0; k < p.size(); ++k) {
      const double factor = largest / (parameter_size(p[k]) * sizes_[k]);
      factors[k] = errors_[k] > rtol * sizes_[k] && std::isfinite(factor) ? factor : 1;
    }
    return factors;
  }

 private:
  // Stiff steps leave the derivative for a fast rate rough. So a parameter whose share of a rate passes this may
  // have up to the following relative error, as long as that is negligible beside the effect of the others.
  static constexpr double fast = 1e3;
  static constexpr double roughest = 1e-4;

  Buffer<double> errors_;
  Buffer<double> sizes_;
  List<bool> is_fast_;
};

}  // namespace costate::detail
