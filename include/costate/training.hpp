// The state of a training run, which train() returns and save_training() writes to a file.
#pragma once

#include <Eigen/Core>
#include <algorithm>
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
  std::vector<double> validation_losses{};  // one for each of the latest epochs that had the same validation samples
  Eigen::VectorXd best_parameters{};        // after the epoch with the least of those

  [[nodiscard]] int epochs() const { return static_cast<int>(losses.size()); }

  // That epoch, counted from 1. Without validation it is the last.
  [[nodiscard]] int best_epoch() const {
    const auto best = std::min_element(validation_losses.begin(), validation_losses.end());
    return epochs() - std::max(static_cast<int>(validation_losses.end() - best) - 1, 0);
  }
};

inline std::ostream& operator<<(std::ostream& out, const Training& run) {
  out << run.parameters.size() << " parameters";
  if (run.epochs() > 0) {
    out << ", " << run.epochs() << " epochs of " << run.optimizer << ", loss " << run.losses.front() << " -> "
        << run.losses.back();
  }
  if (!run.validation_losses.empty()) {
    out << ", least validation loss " << *std::min_element(run.validation_losses.begin(), run.validation_losses.end())
        << " in epoch " << run.best_epoch();
  }
  return out << (run.converged ? ", converged\n" : "\n");
}

}  // namespace costate
