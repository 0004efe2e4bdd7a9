// Fits the forces of constraints to what they must explain. An inequality can only push, so this is least squares with
// signs. Each round frees the force that would gain most, and then drops those that have turned negative (Lawson and
// Hanson, Solving Least Squares Problems, chapter 23).
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <vector>

#include "costate/detail/control/extent.hpp"
#include "costate/detail/control/nearest_solution.hpp"
#include "costate/detail/control/stack.hpp"

namespace costate::detail {

// Returns the weights with which the rows of `normals` come nearest to `target`. None is negative unless its entry of
// `can_pull`, which may be shorter, allows that.
inline VectorXd pushes_for(const VectorXd& target, const MatrixXd& normals, const std::vector<bool>& can_pull) {
  // A force that explains less than this share of the target is rounding.
  constexpr double least_gain = 1e-10;
  const auto pulls = [&](Index k) { return k < std::ssize(can_pull) && can_pull[k]; };
  const VectorXd lengths = normals.rowwise().norm().cwiseMax(least_divisor);
  const MatrixXd directions = (normals.array().colwise() / lengths.array()).transpose();
  VectorXd forces = VectorXd::Zero(normals.rows());
  VectorXd in_use = forces;
  for (Index round = 0; round < 2 * forces.size(); ++round) {
    const VectorXd gains = directions.transpose() * (target - directions * forces);
    Index best = 0;
    if (!(VectorXd::NullaryExpr(gains.size(), [&](Index k) {
            return pulls(k) ? std::abs(gains[k]) : gains[k];
          }).maxCoeff(&best) > least_gain * target.norm())) {
      break;
    }
    in_use[best] = 1;
    for (Index blocking = best; blocking >= 0;) {
      const VectorXd wanted = in_use.sum() == 1 ? VectorXd(in_use.cwiseProduct(directions.transpose() * target))
                                                : nearest_solution(directions * in_use.asDiagonal(), target);
      double share = 1;
      blocking = -1;
      for (Index k = 0; k < forces.size(); ++k) {
        if (in_use[k] > 0 && !pulls(k) && forces[k] + share * (wanted[k] - forces[k]) < 0) {
          share = forces[k] / (forces[k] - wanted[k]);
          blocking = k;
        }
      }
      forces += share * (wanted - forces);
      if (blocking >= 0) {
        in_use[blocking] = forces[blocking] = 0;
      }
    }
  }
  return forces.cwiseQuotient(lengths);
}

}  // namespace costate::detail
