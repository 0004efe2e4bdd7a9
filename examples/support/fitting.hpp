// What the fitting examples share: their data, and Ctrl-C.
#pragma once

#include <costate/costate.hpp>
#include <csignal>
#include <filesystem>
#include <functional>
#include <stdexcept>

namespace example {

// The file named on the command line, or else the synthetic one that ships with the examples.
inline std::filesystem::path data_file(int argc, char** argv, const char* shipped) {
  return argc > 1 ? argv[1] : std::filesystem::path(EXAMPLES_DATA_DIR) / shipped;
}

// The logarithm of a negative number would pass for a missing value.
inline Eigen::MatrixXd logarithms(const Eigen::MatrixXd& counts) {
  if ((counts.array() <= 0).any()) {
    throw std::invalid_argument("the fit is to logarithms, so each count must be positive; leave the others empty");
  }
  return counts.array().log();
}

// For MinimizeOptions::stop_if. The first Ctrl-C ends the search at its best point, and a second the program.
inline std::function<bool(const costate::Iteration&)> on_interrupt() {
  static volatile std::sig_atomic_t interrupted = 0;
  std::signal(SIGINT, [](int) {
    interrupted = 1;
    std::signal(SIGINT, SIG_DFL);
  });
  return [](const costate::Iteration&) { return interrupted != 0; };
}

}  // namespace example
