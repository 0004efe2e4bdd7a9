// The loss of one sample at one time, from the output y:  |y - target|^2,  or  log(sum_j exp(y_j)) - y_class.
#pragma once

#include <algorithm>
#include <cmath>

#include "costate/architecture.hpp"
#include "costate/concepts.hpp"
#include "costate/dataset.hpp"
#include "costate/detail/base/messages.hpp"

namespace costate::detail {

inline void require_some_target(const Dataset& data) {
  if (std::all_of(data.targets.data(), data.targets.data() + data.targets.size(),
                  [](double y) { return std::isnan(y); })) {
    misuse("every target is NaN, which marks a missing one; expected at least one number");
  }
}

class SampleLoss {
 public:
  SampleLoss(Loss kind, Eigen::Index outputs) : kind_(kind), outputs_(outputs) {}

  // How many columns of the targets belong to one time.
  [[nodiscard]] Eigen::Index columns() const { return kind_ == Loss::squared_error ? outputs_ : 1; }

  // Returns the loss, and writes its gradient with respect to y to `bar` unless that is null. A missing target adds
  // nothing, and leaves its entries of `bar` as they were.
  template <Precision Scalar>
  double operator()(const Scalar* y, const Dataset& data, Eigen::Index sample, Eigen::Index time, Scalar* bar) const {
    double sum = 0;
    for (Eigen::Index j = 0; j < columns(); ++j) {
      const double target = data.targets(sample, time * columns() + j);
      if (std::isnan(target)) {
        continue;
      }
      require_valid(target, sample, time * columns() + j);
      if (kind_ == Loss::cross_entropy) {
        return cross_entropy(y, static_cast<Eigen::Index>(target), bar);
      }
      sum += (y[j] - target) * (y[j] - target);
      if (bar != nullptr) {
        bar[j] = static_cast<Scalar>(2 * (y[j] - target));
      }
    }
    return sum;
  }

  void require_valid(double target, Eigen::Index row, Eigen::Index column) const {
    const bool is_class = target >= 0 && target < static_cast<double>(outputs_) && target == std::floor(target);
    if (kind_ == Loss::cross_entropy ? !is_class : std::isinf(target)) {
      misuse("targets(", row, ", ", column, ") is ", target, ", expected ",
             kind_ == Loss::cross_entropy ? text("a class from 0 to ", outputs_ - 1) : "a finite number",
             ", or NaN for a missing one");
    }
  }

 private:
  // The largest output is taken out of the sum, so that no exponential overflows and a small loss keeps its digits.
  template <Precision Scalar>
  double cross_entropy(const Scalar* y, Eigen::Index label, Scalar* bar) const {
    const Scalar* const top = std::max_element(y, y + outputs_);
    double others = 0;
    for (const Scalar* entry = y; entry != y + outputs_; ++entry) {
      others += entry == top ? 0 : std::exp(static_cast<double>(*entry) - *top);
    }
    const double log_sum = std::log1p(others);
    if (bar != nullptr) {
      for (Eigen::Index j = 0; j < outputs_; ++j) {
        const double log_share = static_cast<double>(y[j]) - *top - log_sum;
        bar[j] = static_cast<Scalar>(j == label ? std::expm1(log_share) : std::exp(log_share));
      }
    }
    return log_sum + (static_cast<double>(*top) - y[label]);
  }

  Loss kind_;
  Eigen::Index outputs_;
};

}  // namespace costate::detail
