#pragma once

#include <Eigen/Core>
#include <ostream>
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

inline std::ostream& operator<<(std::ostream& out, const Training& run) {
  out << run.parameters.size() << " parameters";
  if (run.epochs() > 0) {
    out << ", " << run.epochs() << " epochs of " << run.optimizer << ", loss " << run.losses.front() << " -> "
        << run.losses.back();
  }
  return out << (run.converged ? ", converged\n" : "\n");
}

}  // namespace costate
