// A loss as a Network, whose inputs are the output y followed by the targets, and the checks of those targets. The
// standard losses are  |y - target|^2  and  log(sum_j exp(y_j)) - y_class.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>

#include "costate/dataset.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/loss.hpp"

namespace costate::detail {

// A missing target adds nothing.
inline Real squared_error(const Vector<>& y, const Vector<>& target) {
  Real sum;
  for (Eigen::Index j = 0; j < y.size(); ++j) {
    const Real error = where(target[j] <= infinity, y[j] - target[j], 0);
    sum += error * error;
  }
  return sum;
}

// The outputs are measured from that of the class, and the largest is taken out of the sum. So no exponential
// overflows, and a small loss keeps its digits. The loss does not depend on what is taken out, so that is held fixed.
inline Real cross_entropy(const Vector<>& y, const Real& label) {
  Real of_class;
  for (Eigen::Index j = 0; j < y.size(); ++j) {
    of_class += where(label == j, y[j], 0);
  }
  Real largest = y[0];
  for (const Real& score : y.tail(y.size() - 1)) {
    largest = max(largest, score);
  }
  const Real top = Recorder::record(Op::held, largest - of_class);
  Real others;
  for (Eigen::Index j = 0; j < y.size(); ++j) {
    others += where(label == j, 0, exp(y[j] - of_class - top));
  }
  return top + log1p(expm1(-top) + others);
}

inline Network loss_network(const LossFunction& loss, Eigen::Index outputs) {
  LossDefinition own = Access::inside(loss);
  if (own.standard) {
    const bool is_squared = loss == Loss::squared_error;
    own.targets = is_squared ? outputs : 1;
    own.formula = [=](const auto& y, const auto& target, const auto& /*theta*/, const Real& /*t*/) {
      return is_squared ? squared_error(y, target) : cross_entropy(y, target[0]);
    };
  }
  if (own.targets < 0 || own.targets > Network::max_parameters) {
    misuse("the loss reads ", own.targets, " targets, expected 0 to ", Network::max_parameters);
  }
  const auto formula = [=](const auto& x, const auto& theta, const Real& t, auto& value) {
    value[0] = own.formula(x.head(outputs), x.tail(own.targets), theta, t);
  };
  return Access::make<Network>(NetworkDefinition{outputs + own.targets, 1, own.weights, formula, true, !own.standard});
}

inline void require_some_target(const Dataset& data) {
  if (data.own_times.size() > 0 && data.own_times.array().isNaN().all()) {
    misuse("every entry of own_times is NaN, which marks one that is not used; expected at least one time");
  }
  if (data.targets.size() > 0 && data.targets.array().isNaN().all()) {
    misuse("every target is NaN, which marks a missing one; expected at least one number");
  }
}

// Returns one of the targets. Unless `classes` is 0, it must be the number of one of that many.
template <Precision Scalar>
double checked_target(const Dataset& data, Eigen::Index row, Eigen::Index column, Eigen::Index classes) {
  const double target = data.targets(row, column);
  const bool is_valid = classes > 0
                            ? target >= 0 && target < static_cast<double>(classes) && target == std::floor(target)
                            : std::abs(target) <= std::numeric_limits<Scalar>::max();
  if (!is_valid && !std::isnan(target)) {
    misuse("targets(", row, ", ", column, ") is ", target, ", expected ",
           classes > 0 ? text("a class from 0 to ", classes - 1) : "a finite number", ", or NaN for a missing one");
  }
  return target;
}

}  // namespace costate::detail
