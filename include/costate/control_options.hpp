// The options of optimal_control, ControlSolver and extremal.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <functional>

#include "costate/options.hpp"
#include "costate/progress.hpp"

namespace costate {

// The state of a search for an optimal control before one of its steps.
struct ControlIteration {
  int iteration;  // counted over all meshes, from 0
  std::size_t intervals;
  double value;
  double violation;  // of the dynamics and the constraints, relative
};

struct ControlOptions {
  double tolerance = 1e-7;               // the relative error allowed in the cost and the constraints
  bool polish = true;                    // whether to finish with a solve of higher order, where that gains digits
  Eigen::Index intervals = 12;           // of the first mesh
  std::size_t max_intervals = 2000;      // of any mesh
  int max_iterations = 500;              // on one mesh
  Options solver{};                      // for the integration of a guess
  double time_limit = detail::infinity;  // in seconds
  std::function<bool(const ControlIteration&)> stop_if{};  // true ends the search
  Progress progress = Progress::on_terminal;
};

}  // namespace costate
