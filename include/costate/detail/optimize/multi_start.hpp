// Runs a local search from each start, reports its progress, and keeps the results.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/base/threads.hpp"
#include "costate/detail/io/progress.hpp"
#include "costate/detail/optimize/coordinates.hpp"
#include "costate/detail/optimize/objective/term_solver.hpp"
#include "costate/minimum.hpp"

namespace costate::detail {

template <Precision Working>
class MultiStart {
  using VectorX = Eigen::VectorX<Working>;

 public:
  // `sign` is -1 to look for the largest value.
  MultiStart(const Coordinates<Working>& coordinates, const MinimizeOptions& options, double sign = 1)
      : coordinates_(coordinates), options_(options), sign_(sign), line_(options.progress) {
    if (options.starts < 1 || options.max_iterations < 0) {
      misuse("starts is ", options.starts, " and max_iterations is ", options.max_iterations,
             ", expected positive numbers");
    }
  }

  // The local search calls this after each step. It shows the progress, and asks stop_if.
  bool should_stop(int iteration, double value, const VectorX& z) {
    const std::lock_guard lock(mutex_);
    best_ = std::min(best_, sign_ * value);
    line_.update([&] {
      return text(options_.starts == 1
                      ? ""
                      : text("start ", start_ + 1, " of ", options_.starts, ", best F = ", sign_ * best_, ", "),
                  "iteration ", iteration, ", F = ", value);
    });
    if (options_.stop_if) {
      stopped_ = options_.stop_if({start_, iteration, value, coordinates_.to_p(z)});
    }
    return stopped_;
  }

  // Calls search(thread, z). A start at which the solve fails is passed over. If all are, the first failure is thrown.
  template <std::invocable<std::size_t, const VectorX&> Search>
  void run(Search search, std::size_t threads, Minimum<Working>& result) {
    std::mt19937_64 random(options_.seed);
    std::exception_ptr failure;
    // Feasible ends come first, and among them the best. Equal ones stay in the order of their starts.
    std::multimap<std::pair<bool, double>, LocalMinimum<Working>> ranked;
    const auto starts = static_cast<std::size_t>(options_.starts);
    for (std::size_t first = 0; first < starts && !stopped_;) {
      std::vector<VectorX> points(std::min<std::size_t>(threads == 1 ? 1 : starts_in_round, starts - first));
      for (std::size_t k = 0; k < points.size(); ++k) {
        points[k] = first + k == 0 ? coordinates_.to_z(coordinates_.start_of_p()) : coordinates_.random_z(random);
      }
      std::vector<std::optional<LocalMinimum<Working>>> ends(points.size());
      ThreadPool().run(points.size(), threads, [&](std::size_t thread, std::size_t k) {
        announce(static_cast<int>(first + k));
        std::exception_ptr own = failure_of([&] { ends[k] = search(thread, points[k]); });
        if (first + k == 0) {
          failure = std::move(own);
        }
      });
      for (std::optional<LocalMinimum<Working>>& end : ends) {
        if (end) {
          const std::pair<bool, double> rank(!end->feasible, sign_ * end->value);
          ranked.emplace(rank, std::move(*end));
        }
      }
      first += points.size();
    }
    if (ranked.empty()) {
      std::rethrow_exception(failure);
    }
    for (auto& entry : ranked) {
      result.starts.push_back(std::move(entry.second));
    }
  }

  [[nodiscard]] bool has_stopped() const { return stopped_; }

  // Makes the best start the result, and lists its parameters that are fixed or at a bound.
  void report_best(const ProblemScalar& scalar, Minimum<Working>& result) const {
    static_cast<LocalMinimum<Working>&>(result) = result.starts[0];
    if (stopped_ && result.stop != Stop::requested) {
      result.stop = Stop::requested;
      result.reason += text("; stop_if ended the search at start ", start_ + 1, " of ", options_.starts);
    }
    result.names = coordinates_.names();
    const Bounds<Working>& bounds = coordinates_.bounds_of_p();
    for (int i = 0; i < result.parameters.size(); ++i) {
      const double p = result.parameters[i];
      if (p == scalar.round(bounds.lower[i]) || p == scalar.round(bounds.upper[i])) {
        std::vector<int>& list = coordinates_.is_fixed(i) ? result.fixed : result.at_bound;
        list.push_back(i);
      }
    }
  }

 private:
  // With several threads the random starts are drawn in rounds of this many. That keeps the threads busy, and yet a
  // huge number of starts is never held in memory at once.
  static constexpr std::size_t starts_in_round = 4096;

  void announce(int start) {
    const std::lock_guard lock(mutex_);
    start_ = start;
  }

  // Returns the exception with which the trial fails, or null. What does not count as a failed trial is thrown.
  template <std::invocable Trial>
  static std::exception_ptr failure_of(Trial trial) {
    std::exception_ptr failure;
    succeeds([&] {
      try {
        trial();
      } catch (...) {
        failure = std::current_exception();
        throw;
      }
    });
    return failure;
  }

  const Coordinates<Working>& coordinates_;
  const MinimizeOptions& options_;
  double sign_;
  std::mutex mutex_;
  ProgressLine line_;
  int start_ = 0;  // the start that began last
  double best_ = infinity;
  bool stopped_ = false;
};

}  // namespace costate::detail
