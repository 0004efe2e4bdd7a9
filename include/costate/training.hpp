// The state of a training run, which train() returns and save_training() writes to a file.
#pragma once

#include <Eigen/Core>
#include <ostream>
#include <string>
#include <vector>

namespace costate {

// Holds all that train() needs to resume a run.
struct Training {
  Eigen::VectorXd parameters{};
  std::vector<double> losses{};  // one for each epoch so far
  bool converged = false;        // whether the loss has stopped falling, which only runs without minibatches can tell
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
