// The options of optimal_control, ControlSolver and extremal.
#pragma once

#include <Eigen/Core>
#include <cstddef>

#include "costate/options.hpp"

namespace costate {

struct ControlOptions {
  double tolerance = 1e-7;           // the relative error allowed in the cost and the constraints
  bool polish = true;                // whether to finish by indirect shooting, where that applies
  Eigen::Index intervals = 40;       // of the first mesh
  std::size_t max_intervals = 2000;  // of any mesh
  int max_iterations = 500;          // of Ipopt on one mesh
  Options solver{};                  // for the accurate integrations
};

}  // namespace costate
