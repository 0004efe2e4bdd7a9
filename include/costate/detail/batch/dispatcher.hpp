// Hands the solves of a batch to ranks, threads and lanes. Which members share lanes depends on their places alone, and
// the results are passed on in order, so no bit depends on the number of threads or ranks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/base/threads.hpp"
#include "costate/detail/batch/lane_solver.hpp"
#include "costate/detail/batch/member_solver.hpp"
#include "costate/detail/batch/ranks.hpp"

namespace costate::detail {

// What lanes can do of a task.
enum class InLanes { nothing, value, gradient };

template <Precision Scalar>
struct Task {
  InLanes in_lanes;
  std::size_t width;  // of each result
  std::size_t count;
  std::function<std::size_t(std::size_t job)> member;
  std::span<const double> p;
  bool p_for_each;
  std::function<Stats(Solver<Scalar>& solver, std::size_t member, const Values& p, double* result)> solve;
  std::function<void(std::size_t job, const double* result)> receive;
};

template <Precision Scalar>
class Dispatcher {
 public:
  Dispatcher(const Batch<Scalar>& batch, const Options& options)
      : batch_(batch),
        problem_(Access::inside(batch).complete_problem()),
        settings_(options, problem_),
        threads_(thread_count(options.threads)) {}

  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher();

  [[nodiscard]] const Batch<Scalar>& batch() const { return batch_; }
  [[nodiscard]] const Options& options() const { return settings_.options; }

  void forget_pivots() {
    for (Worker& worker : workers_) {
      if (worker.alone) {
        worker.alone->forget_pivots();
      }
    }
  }

  // On all ranks, with the same outcome. `work` returns a digest of what must be the same on all.
  static void together(const Ranks* ranks, const std::function<std::size_t()>& work) {
    ranks != nullptr ? ranks->together(work) : static_cast<void>(work());
  }

  // `validate` is called first, and may throw.
  BatchStats run(const Task<Scalar>& task, const std::function<void()>& validate) {
    const MaskedTraps traps;
    const Ranks* const ranks = Access::inside(batch_).ranks.get();
    // In rounds, so that many members with long results need little memory.
    const std::size_t round = std::max<std::size_t>((1U << 22U) / task.width / most_lanes, 1) * most_lanes;
    std::size_t first = 0;
    do {
      const std::size_t count = std::min(round, task.count - first);
      together(ranks, [&] {
        if (first == 0) {
          validate();
          begin(task);
        }
        solve_round(task, first, count);
        const std::string_view p(reinterpret_cast<const char*>(task.p.data()), task.p.size_bytes());
        return ranks == nullptr ? 0 : std::hash<std::string>()(text(task.count, " ", task.width, " ", lanes_, " ", p));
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
  static constexpr std::size_t most_lanes = 512 / sizeof(Scalar);

  struct Worker {
    std::unique_ptr<MemberSolver<Scalar>> alone;
    std::list<LaneSolver<Scalar>> lane_solvers;  // of each width
    LaneSolver<Scalar>* in_lanes = nullptr;      // once it has been checked in this call
    BatchStats stats;
  };

  void begin(const Task<Scalar>& task) {
    workers_.resize(std::max(workers_.size(), std::clamp<std::size_t>(task.count, 1, threads_)));
    for (Worker& worker : workers_) {
      worker.in_lanes = nullptr;
      worker.stats = {};
    }
    // Wide groups spread the cost of step control, as long as they stay in the cache and there are enough of them.
    lanes_ = most_lanes;
    while (lanes_ > most_lanes / 8 &&
           (8 * lanes_ > task.count || lanes_ * (problem_.states + problem_.parameters) > 8 * most_lanes)) {
      lanes_ /= 2;
    }
    const GradientMethod method = settings_.options.method;
    const bool usual =
        method == GradientMethod::automatic ||
        method == (settings_.adaptive ? GradientMethod::continuous_adjoint : GradientMethod::discrete_adjoint);
    if (task.in_lanes == InLanes::nothing || task.count < 2 || !usual || !may_use_lanes(problem_, settings_) ||
        lanes_of(workers_[0]) == nullptr) {
      lanes_ = 1;
    }
  }

  LaneSolver<Scalar>* lanes_of(Worker& worker) {
    if (worker.in_lanes == nullptr) {
      auto& known = worker.lane_solvers;
      const auto found =
          std::find_if(known.begin(), known.end(), [&](const auto& one) { return one.lanes() == lanes_; });
      LaneSolver<Scalar>& solver = found != known.end() ? *found : known.emplace_back(problem_, settings_, lanes_);
      worker.in_lanes = solver.refresh() ? &solver : nullptr;
    }
    return worker.in_lanes;
  }

  // The results of other ranks stay zero.
  void solve_round(const Task<Scalar>& task, std::size_t first, std::size_t count) {
    const Ranks* const ranks = Access::inside(batch_).ranks.get();
    results_.assign(count * task.width, 0);
    jobs_.clear();
    for (std::size_t k = 0; k < count; ++k) {
      if (ranks == nullptr || k / lanes_ % ranks->size() == ranks->rank()) {
        jobs_.push_back({&Access::inside(batch_).variation(task.member(first + k)),
                         task.p.data() + (task.p_for_each ? (first + k) * problem_.parameters : 0),
                         results_.data() + k * task.width});
      }
    }
    in_parallel(lanes_ > 1 ? (jobs_.size() + lanes_ - 1) / lanes_ : 0, threads_,
                [&](std::size_t thread, std::size_t group) {
                  if (LaneSolver<Scalar>* const solver = lanes_of(workers_[thread])) {
                    solver->run({&jobs_[group * lanes_], std::min(lanes_, jobs_.size() - group * lanes_)},
                                task.in_lanes == InLanes::gradient, workers_[thread].stats);
                  }
                });
    jobs_.resize(static_cast<std::size_t>(
        std::remove_if(jobs_.begin(), jobs_.end(), [](const Job& job) { return job.done; }) - jobs_.begin()));
    in_parallel(jobs_.size(), threads_, [&](std::size_t thread, std::size_t k) {
      const auto job = first + static_cast<std::size_t>(jobs_[k].result - results_.data()) / task.width;
      solve_alone(task, jobs_[k], job, workers_[thread]);
    });
  }

  void solve_alone(const Task<Scalar>& task, const Job& job, std::size_t index, Worker& worker) {
    if (!worker.alone) {
      worker.alone = std::make_unique<MemberSolver<Scalar>>(problem_, settings_.options);
    }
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
    try {
      const Stats stats = task.solve(worker.alone->of(*job.member), member,
                                     Buffer<double>(job.p, job.p + problem_.parameters), job.result);
      worker.stats += {.alone = 1, .forward = stats.forward, .reverse = stats.reverse, .bytes = stats.bytes};
    } catch (const Error& error) {
      is_named ? throw MemberError(error.kind(), name() + error.cause(), number) : throw;
    } catch (const Unsupported& error) {
      is_named ? unsupported(name(), error.what() + message_prefix.size()) : throw;
    } catch (const std::invalid_argument& error) {
      const std::string_view message = error.what();
      is_named&& message.starts_with(message_prefix) ? misuse(name(), message.substr(message_prefix.size())) : throw;
    }
  }

  Batch<Scalar> batch_;
  Definition problem_;
  Settings<Scalar> settings_;
  std::size_t threads_;
  std::size_t lanes_ = 1;
  std::vector<Worker> workers_;
  std::vector<Job> jobs_;
  Buffer<double> results_;
};

template <Precision Scalar>
Dispatcher<Scalar>::~Dispatcher() = default;

}  // namespace costate::detail
