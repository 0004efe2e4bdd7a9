// The options of minimize and maximize.
#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "costate/options.hpp"
#include "costate/progress.hpp"
#include "costate/selection.hpp"

namespace costate {

// The state of a search after one of its steps.
struct Iteration {
  int start;  // counted from 0
  int iteration;
  double value;
  const Eigen::VectorXd& parameters;
};

struct MinimizeOptions {
  Values lower{};  // one for each parameter, or one for all
  Values upper{};
  Options solver{};
  int max_iterations = 1000;  // from each start
  std::vector<std::string> names{};
  Selection fixed{};      // these keep their starting values
  Selection log_scale{};  // these are positive, and are searched by their logarithms
  int starts = 1;         // the given start, and then random ones
  std::uint64_t seed = 0;
  std::function<bool(const Iteration&)> stop_if{};  // is called after each step; true ends the run
  Progress progress = Progress::on_terminal;
  bool likelihood = false;      // F is a negative log-likelihood, so its Hessian gives standard errors
  bool standard_errors = true;  // with hundreds of parameters they can take longer than the search
  // Draws a parameter of a random start, given its place and a uniform fraction. NaN leaves it to the usual rule.
  std::function<double(int, double)> start_quantile{};
};

}  // namespace costate
