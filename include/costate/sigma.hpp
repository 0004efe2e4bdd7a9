#pragma once

#include <Eigen/Core>
#include <cmath>
#include <concepts>
#include <initializer_list>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/model/definition.hpp"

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

  // A vector is for the columns, unless the data are a single column.
  [[nodiscard]] detail::DataTable for_columns(Eigen::Index columns) const {
    detail::DataTable table = table_;
    if (table.cols() == 1 && columns > 1) {
      table.resize(1, table.rows());  // keeps the entries, since their number stays
    }
    return table;
  }

 private:
  detail::DataTable table_;
  bool relative_ = false;
};

}  // namespace costate
