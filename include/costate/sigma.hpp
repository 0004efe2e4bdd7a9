// The standard deviations, or the weights, of the data in a least-squares cost.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <concepts>
#include <initializer_list>

#include "costate/detail/base/access.hpp"
#include "costate/detail/base/data_table.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/base/vectors.hpp"
#include "costate/values.hpp"

namespace costate {

// Standard deviations of data: one number, one for each column, or one for each datum.
class Sigma {
 public:
  Sigma() = default;
  Sigma(std::initializer_list<double> values) : Sigma(Values(values)) {}

  template <std::convertible_to<Values> T>
  Sigma(const T& values) {
    if constexpr (requires { values.cols(); }) {
      table_ = detail::to_table(values);
    } else {
      const Values& list = values;
      table_ = detail::to_eigen(list.begin(), list.size());
    }
  }

  // Weights w count each square w times. Unlike standard deviations, they leave the size of the noise to be estimated.
  static Sigma from_weights(Sigma weights) {
    const detail::MaskedTraps traps;
    for (Eigen::Index i = 0; i < weights.table_.size(); ++i) {
      double& entry = weights.table_.data()[i];
      if (entry < 0 || std::isinf(entry)) {
        detail::misuse("a weight is ", entry, ", expected a finite number that is not negative");
      }
      entry = 1 / std::sqrt(std::abs(entry));
    }
    weights.relative_ = true;
    return weights;
  }

  [[nodiscard]] bool is_absolute() const { return table_.size() > 0 && !relative_; }

 private:
  friend detail::Access;

  [[nodiscard]] const detail::DataTable& inside() const { return table_; }

  detail::DataTable table_;
  bool relative_ = false;
};

}  // namespace costate
