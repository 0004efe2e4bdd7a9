// A table of data, with a row for each time.
#pragma once

#include <Eigen/Core>

namespace costate::detail {

using DataTable = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class Derived>
DataTable to_table(const Eigen::DenseBase<Derived>& data) {
  return data.derived().matrix().template cast<double>();
}

}  // namespace costate::detail
