// Hands the solves of a batch to ranks, threads and lanes. Which members share lanes depends on their places alone, and
// the results are passed on in order, so no bit depends on the number of threads or ranks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "costate/batch.hpp"
#include "costate/detail/base/list.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/base/threads.hpp"
#include "costate/detail/batch/group_planner.hpp"
#include "costate/detail/batch/member_solver.hpp"
#include "costate/detail/batch/ranks.hpp"
#include "costate/detail/model/settings.hpp"

namespace costate::detail {

// A number of jobs, each of which solves one member at one p and writes a row of numbers.
template <Precision Scalar>
struct Task {
  using Solve = std::function<Stats(Solver<Scalar>& solver, std::size_t member, const Values& p, double* row)>;

  InLanes in_lanes;
  std::size_t width;  // of each row
  std::size_t count;  // of the jobs
  std::function<std::size_t(std::size_t job)> member;
  std::span<const double> p;
  bool p_for_each;  // p holds the parameters of one job after another, and not one set for all
  Solve solve;      // does one job alone, on any thread
  std::function<void(std::size_t job, const double* row)> receive;  // is called in the order of the jobs
};

template <Precision Scalar>
class Dispatcher {
 public:
  Dispatcher(const BatchDefinition& batch, const Options& options)
      : batch_(Access::make<Batch<Scalar>>(batch)),
        problem_(batch.complete_problem()),
        settings_(options, problem_),
        threads_(thread_count(options.threads)) {}

  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher() = default;

  [[nodiscard]] const Batch<Scalar>& batch() const { return batch_; }
  [[nodiscard]] const Options& options() const { return settings_.options; }

  void forget_pivots() {
    for (Worker& worker : workers_) {
      if (worker.alone) {
        worker.alone->forget_pivots();
      }
    }
  }

  // Runs the task. `validate` is called first, and what it throws on one rank is thrown on all.
  BatchStats run(const Task<Scalar>& task, const std::function<void()>& validate) {
    const MaskedTraps traps;
    const Ranks* const ranks = Access::inside(batch_).ranks.get();
    const std::size_t round = std::max<std::size_t>(most_numbers_in_round / task.width / most_lanes, 1) * most_lanes;
    std::size_t first = 0;
    do {
      const std::size_t count = std::min(round, task.count - first);
      on_all_ranks(ranks, [&] {
        if (first == 0) {
          validate();
          begin(task);
        }
        solve_round(task, first, count);
        const std::string_view p(reinterpret_cast<const char*>(task.p.data()), task.p.size_bytes());
        return ranks == nullptr
                   ? 0
                   : std::hash<std::string>()(text(task.count, " ", task.width, " ", plan_.shape.lanes, " ", p));
      });
      if (ranks != nullptr) {
        ranks->sum(results_);
      }
      for (std::size_t k = 0; k < count; ++k) {
        task.receive(first + k, results_.data() + k * task.width);
      }
      first += count;
    } while (first < task.count);
    BatchStats stats;
    for (const Worker& worker : workers_) {
      stats += worker.stats;
    }
    return stats;
  }

 private:
  static constexpr std::size_t most_lanes = GroupPlanner<Scalar>::most_lanes;
  // The jobs are done in rounds whose rows take about this many numbers (32 MB), so that many members with long rows,
  // such as Hessians, need little memory.
  static constexpr std::size_t most_numbers_in_round = std::size_t{1} << 22U;

  // What one thread keeps between calls.
  struct Worker {
    std::unique_ptr<MemberSolver<Scalar>> alone;
    std::unique_ptr<GroupPlanner<Scalar>> together;
    BatchStats stats;
  };

  // Resets the workers, and decides how many members go side by side.
  void begin(const Task<Scalar>& task) {
    workers_.resize(std::max(workers_.size(), std::clamp<std::size_t>(task.count, 1, threads_)));
    for (Worker& worker : workers_) {
      worker.stats = {};
      if (!worker.together) {
        worker.together = std::make_unique<GroupPlanner<Scalar>>(problem_, settings_);
      }
      worker.together->expire();
    }
    plan_ = {};
    if (task.in_lanes != InLanes::nothing && task.count > 0) {
      const auto member = [&](std::size_t job) -> const Variation& {
        return Access::inside(batch_).variation(task.member(job));
      };
      plan_ = workers_[0].together->plan(task.in_lanes, member, task.p.data(), task.count, !task.p_for_each);
    }
  }

  // Does this rank's share of the jobs. The rows of the other ranks stay zero, so that a sum over the ranks fills them.
  void solve_round(const Task<Scalar>& task, std::size_t first, std::size_t count) {
    const Ranks* const ranks = Access::inside(batch_).ranks.get();
    results_.assign(count * task.width, 0);
    jobs_.clear();
    for (std::size_t k = 0; k < count; ++k) {
      if (ranks == nullptr || k / plan_.shape.lanes % ranks->size() == ranks->rank()) {
        jobs_.push_back({&Access::inside(batch_).variation(task.member(first + k)),
                         task.p.data() + (task.p_for_each ? (first + k) * problem_.parameters : 0),
                         results_.data() + k * task.width});
      }
    }
    if (plan_.shape.lanes > 1) {
      solve_in_lanes();
    }
    pool_.run(jobs_.size(), threads_, [&](std::size_t thread, std::size_t k) {
      const auto job = first + static_cast<std::size_t>(jobs_[k].result - results_.data()) / task.width;
      solve_alone(task, jobs_[k], job, workers_[thread]);
    });
  }

  // Removes the jobs that the lanes have finished. The others are left to be solved alone.
  void solve_in_lanes() {
    pool_.run((jobs_.size() + plan_.shape.lanes - 1) / plan_.shape.lanes, threads_,
              [&](std::size_t thread, std::size_t k) {
                const std::span<Job> block(&jobs_[k * plan_.shape.lanes],
                                           std::min(plan_.shape.lanes, jobs_.size() - k * plan_.shape.lanes));
                workers_[thread].together->run(block, plan_, workers_[thread].stats);
              });
    const auto is_done = [](const Job& job) { return job.done; };
    jobs_.resize(static_cast<std::size_t>(std::remove_if(jobs_.begin(), jobs_.end(), is_done) - jobs_.begin()));
  }

  void solve_alone(const Task<Scalar>& task, const Job& job, std::size_t index, Worker& worker) {
    if (!worker.alone) {
      worker.alone = std::make_unique<MemberSolver<Scalar>>(problem_, settings_.options);
    }
    // Where there are several members or rows, a message names the one that failed. Its pivots are then found afresh,
    // because they would otherwise depend on which job this thread did before.
    const bool is_named = batch_.size() > 1 || task.p_for_each;
    if (is_named) {
      worker.alone->forget_pivots();
    }
    const std::size_t member = task.member(index);
    const std::size_t number = batch_.size() > 1 ? member : index;
    const auto name = [&] {
      return batch_.size() > 1 ? text("in member #", number, " of the batch: ")
                               : text("for row ", number, " of the parameters: ");
    };
    std::fill_n(job.result, task.width, 0);  // A group may have written a part of the row.
    try {
      const Stats stats = task.solve(worker.alone->of(*job.member), member,
                                     Buffer<double>(job.p, job.p + problem_.parameters), job.result);
      worker.stats += {.alone = 1, .forward = stats.forward, .reverse = stats.reverse, .bytes = stats.bytes};
    } catch (const Error& error) {
      if (!is_named) {
        throw;
      }
      throw MemberError(error.kind(), name() + error.cause(), number);
    } catch (const Unsupported& error) {
      if (!is_named) {
        throw;
      }
      unsupported(name(), error.what() + message_prefix.size());
    } catch (const std::invalid_argument& error) {
      // An exception without the library's prefix was thrown by the user's model, and passes unchanged.
      const std::string_view message = error.what();
      if (!is_named || !message.starts_with(message_prefix)) {
        throw;
      }
      misuse(name(), message.substr(message_prefix.size()));
    }
  }

  Batch<Scalar> batch_;
  Definition problem_;
  Settings<Scalar> settings_;
  std::size_t threads_;
  GroupPlan plan_;
  List<Worker> workers_;
  List<Job> jobs_;
  Buffer<double> results_;
  ThreadPool pool_;
};

}  // namespace costate::detail
