#pragma once

#include <Eigen/Core>
#include <string>
#include <vector>

namespace costate {

// Where a training run stands. It holds all that train() needs to go on.
struct Training {
  Eigen::VectorXd parameters{};
  std::vector<double> losses{};  // of each epoch so far
  bool converged = false;        // the loss no longer falls; only without minibatches
  std::string optimizer{};
  std::vector<double> optimizer_state{};

  [[nodiscard]] int epochs() const { return static_cast<int>(losses.size()); }
};

}  // namespace costate
