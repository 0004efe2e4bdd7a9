// The samples on which a NeuralOde is trained or judged.
#pragma once

#include <Eigen/Core>

#include "costate/values.hpp"

namespace costate {

// A matrix with a row for each sample. It converts from an Eigen matrix of any type of number.
class SampleMatrix : public Eigen::MatrixXd {
 public:
  SampleMatrix() = default;

  template <class Derived>
  SampleMatrix(const Eigen::DenseBase<Derived>& rows) : Eigen::MatrixXd(rows.derived().template cast<double>()) {}
};

struct Dataset {
  SampleMatrix inputs{};
  SampleMatrix targets{};    // the targets for each time stand side by side, and NaN marks a missing one
  Values times{};            // when the output is compared with the targets; by default only at the final depth
  SampleMatrix own_times{};  // in place of `times`, a row of them for each sample; NaN marks one that is not used
};

}  // namespace costate
