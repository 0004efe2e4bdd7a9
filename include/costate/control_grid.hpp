// A control given by its values at a list of times.
#pragma once

#include <Eigen/Core>
#include <algorithm>

#include "costate/table.hpp"

namespace costate {

// A control that is piecewise linear or constant. A time that is given twice is a jump, and after the last time the
// last value holds.
struct ControlGrid {
  Eigen::VectorXd times{};   // from the start of the span on, never falling
  Eigen::MatrixXd values{};  // a row for each time
  Interpolation interpolation = Interpolation::linear;

  // The time that the control takes to move from row k to the next, or 0 if it is held at row k.
  [[nodiscard]] double ramp(Eigen::Index k) const {
    return interpolation == Interpolation::linear && k + 1 < times.size() ? times[k + 1] - times[k] : 0;
  }

  [[nodiscard]] Eigen::VectorXd slope(Eigen::Index k) const {
    if (ramp(k) == 0) {
      return Eigen::VectorXd::Zero(values.cols());
    }
    return (values.row(k + 1) - values.row(k)).transpose() / ramp(k);
  }

  Eigen::VectorXd operator()(double t) const {
    const Eigen::Index k = std::upper_bound(times.begin() + 1, times.end(), t) - times.begin() - 1;
    return values.row(k).transpose() + std::max(t - times[k], 0.0) * slope(k);
  }
};

}  // namespace costate
