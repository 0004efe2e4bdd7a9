// The options of Mpc.
#pragma once

#include <Eigen/Core>
#include <limits>

namespace costate {

struct MpcOptions {
  Eigen::Index intervals = 20;                                  // of equal length; the control is held on each
  int max_iterations = 300;                                     // in one step
  double time_limit = std::numeric_limits<double>::infinity();  // for one step, in seconds
  double tolerance = 1e-6;                                      // of the plan and the constraints, relative
  double accuracy = 1e-5;                                       // of the integration over one interval, relative
  bool check_captures = true;  // Each step runs the callables once, to see whether what they capture has changed.
};

}  // namespace costate
