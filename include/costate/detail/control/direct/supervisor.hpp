// Watches one search for an optimal control. It counts the steps, shows the progress, and ends the search when the user
// asks for that or the time is up.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>

#include "costate/control_options.hpp"
#include "costate/detail/control/ending.hpp"
#include "costate/detail/io/progress.hpp"

namespace costate::detail {

class Supervisor {
 public:
  explicit Supervisor(const ControlOptions& options) : options_(options), line_(options.progress) {}

  [[nodiscard]] int iterations() const { return iterations_; }
  [[nodiscard]] bool has_interrupted() const { return stop_.has_value(); }
  [[nodiscard]] double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  // Is called before each step. Once it has returned true, it always does.
  bool interrupts(std::size_t intervals, double value, double violation) {
    if (!stop_ && options_.stop_if && options_.stop_if({iterations_, intervals, value, violation})) {
      stop_ = Stop::requested;
    } else if (!stop_ && seconds() >= options_.time_limit) {
      stop_ = Stop::time_limit;
    }
    line_.update([&] {
      return text("optimal_control: iteration ", iterations_, " on ", intervals, " intervals, cost ", value,
                  ", violation ", violation);
    });
    iterations_ += stop_ ? 0 : 1;
    return has_interrupted();
  }

  // Records the interruption in a solution that has not converged.
  void explain(ControlSolution& solution) const {
    if (stop_ && !solution.converged) {
      end_with(solution, *stop_,
               *stop_ == Stop::requested
                   ? "stop_if ended the search"
                   : text("the time limit of ", options_.time_limit, " s was reached; raise time_limit"));
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  const ControlOptions& options_;
  ProgressLine line_;
  Clock::time_point start_ = Clock::now();
  int iterations_ = 0;
  std::optional<Stop> stop_;
};

}  // namespace costate::detail
