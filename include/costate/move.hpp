// The result of a step of Mpc.
#pragma once

#include <Eigen/Core>
#include <memory>

#include "costate/detail/base/short_text.hpp"
#include "costate/minimum.hpp"

namespace costate {

// What a step expects to happen over its horizon.
struct Plan {
  Eigen::VectorXd times{};     // of the nodes, from the present on
  Eigen::MatrixXd states{};    // a row for each node
  Eigen::MatrixXd controls{};  // a row for each interval
};

// Later steps do not change it.
struct Move {
  static constexpr int max_controls = 64;

  // It is always finite and within the bounds. The vector holds its numbers in itself, and so allocates nothing.
  Eigen::Matrix<double, Eigen::Dynamic, 1, Eigen::DontAlign, max_controls, 1> control{};
  bool converged = false;
  Stop stop = Stop::stalled;
  detail::ShortText reason{};  // in words
  int iterations = 0;
  double value = 0;             // the cost of the plan, with the penalties of soft constraints
  double constraint_error = 0;  // the largest violation of a hard constraint in the plan
  std::shared_ptr<const Plan> plan{};
};

}  // namespace costate
