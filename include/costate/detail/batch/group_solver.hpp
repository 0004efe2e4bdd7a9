// Solves a group of members side by side, with the forward and the reverse pass of a single problem; see
// group_problem.hpp. They share their steps, and a step passes only if it meets the tolerance of every one. A member
// that fails, is stiff or has a doubtful gradient is left to be solved alone, and so is a group that fails as a whole.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <utility>

#include "costate/batch_results.hpp"
#include "costate/detail/base/list.hpp"
#include "costate/detail/batch/group_problem.hpp"
#include "costate/detail/batch/group_times.hpp"
#include "costate/detail/batch/lane_graphs.hpp"
#include "costate/detail/batch/normal_problem.hpp"
#include "costate/detail/compile/array_kernel.hpp"
#include "costate/detail/sensitivity/reverse_pass.hpp"

namespace costate::detail {

// One solve of one member.
struct Job {
  const Variation* member;
  const double* p;
  double* result;  // F, and then what else was asked for
  bool done = false;
};

struct GroupShape {
  std::size_t lanes = 1;
  bool shares_parameters = false;  // The members then have one p, and only the sum of their gradients is found.
  bool is_normal = false;          // The group then solves its NormalProblem, for jobs that have their gradients.

  bool operator==(const GroupShape&) const = default;
};

template <Precision Scalar>
class GroupSolver {
 public:
  // The problem and the settings must outlive this object.
  GroupSolver(const Definition& problem, const Settings<Scalar>& settings, const GroupShape& shape)
      : problem_(problem),
        shape_(shape),
        normal_(problem),
        group_(problem, make_lanes()),
        settings_(for_lanes(settings)),
        model_(make_definition(), settings.options.backend, settings.adaptive, make_lanes()),
        solution_(model_, settings_),
        forward_(solution_, nullptr),
        reverse_(solution_, forward_),
        p_(model_.parameters()),
        loaded_(count_schedules(problem), List<const DataTable*>(shape.lanes, nullptr)) {}

  [[nodiscard]] const GroupShape& shape() const { return shape_; }

  // Has the callables traced again when they are next needed, since what they capture may have changed.
  void expire() { model_.expire(); }

  // Whether the dynamics suit this shape, as they are at the start of the job. Sharing p pays only for a matrix in it.
  bool suits(Job& job) {
    active_.assign(1, &job);
    try {
      load();
      solution_.begin(p_);
      const Dynamics<Scalar> dynamics =
          solution_.dynamics_at(solution_.span().start, solution_.initial_state(), nullptr);
      has_pulses_ = settings_.adaptive && !dynamics.path().pulses().empty();
      const auto is_own = [&](const Switch& one) { return one.depends_on(model_.lanes().own_switch_slots()); };
      has_own_switches_ = std::ranges::any_of(dynamics.path().switches(), is_own);
      const auto is_product = [](const Call& call) { return call.rule->is_product(); };
      return !shape_.shares_parameters || std::ranges::any_of(dynamics.path().graph().calls, is_product);
    } catch (...) {
      expire();
      return false;
    }
  }

  // After suits(): whether the dynamics may have narrow pulses, for which each member needs steps of its own.
  [[nodiscard]] bool has_pulses() const { return has_pulses_; }

  // Likewise: whether a member may leave because one of its switches flips.
  [[nodiscard]] bool has_own_switches() const { return has_own_switches_; }

  // Returns how many steps the job takes, or zero if it fails.
  std::size_t count_steps(Job& job) {
    active_.assign(1, &job);
    try {
      load();
      forward_.solve(p_, {Storage::nothing});
      return forward_.work().steps;
    } catch (...) {
      expire();
      return 0;
    }
  }

  // Marks the jobs that it has done. There are no more than lanes.
  void run(std::span<Job* const> jobs, bool with_gradient, BatchStats& stats) {
    active_.assign(jobs.data(), jobs.data() + jobs.size());
    for (std::size_t attempt = 0; is_worth(attempt, jobs.size()); ++attempt) {
      try {
        solve(with_gradient, stats);
        stats.together += shape_.is_normal ? deliver_matrices() : deliver(with_gradient);
      } catch (const TroubledLanes& trouble) {
        stats.forward += forward_.work();
        for (const std::size_t lane : trouble.lanes) {
          active_[lane % active_.size()] = nullptr;
        }
        active_.resize(
            static_cast<std::size_t>(std::remove(active_.begin(), active_.end(), nullptr) - active_.begin()));
      } catch (...) {
        expire();
        return;  // A solve of one member reports it, if it gets there.
      }
    }
  }

 private:
  [[nodiscard]] std::size_t lanes() const { return shape_.lanes; }

  // Each attempt that fails loses at least one member. After a few, or once most members have gone, trouble is likely
  // to be common to them all.
  [[nodiscard]] bool is_worth(std::size_t attempt, std::size_t jobs) const {
    return attempt < 2 + lanes() / line_size<Scalar> && active_.size() > 1 && 2 * active_.size() >= jobs;
  }

  [[nodiscard]] MemberLanes make_lanes() const {
    MemberLanes made = member_lanes(shape_.lanes, shape_.shares_parameters);
    made.sums = shape_.is_normal ? normal_.sums() : 1;
    return made;
  }

  [[nodiscard]] Definition make_definition() const {
    Definition definition = group_.definition();
    definition.parts<Scalar>().loop_compiler = &loop_tools<Scalar>;
    return shape_.is_normal ? normal_.definition(std::move(definition), problem_) : definition;
  }

  [[nodiscard]] Settings<Scalar> for_lanes(Settings<Scalar> settings) const {
    const Buffer<double> atol = std::exchange(settings.atol, {});
    for (const double tolerance : atol) {
      settings.atol.resize(settings.atol.size() + lanes(), tolerance);
    }
    if (shape_.is_normal) {
      settings.atol.resize(normal_.states() * lanes(), 0);
      settings.rtol = settings.rtol < rough_standard ? rough_rtol : settings.rtol;
    }
    settings.options.keep_trajectory = false;
    settings.methods.make_stabilized = nullptr;
    return settings;
  }

  // Spare lanes repeat the jobs.
  [[nodiscard]] const Job& job_in(std::size_t lane) const {
    return *active_[lane < active_.size() ? lane : lane % active_.size()];
  }

  void solve(bool with_gradient, BatchStats& stats) {
    load();
    forward_.solve(p_, with_gradient ? Purpose{Storage::for_gradient, Changes::by_adjoint} : Purpose{Storage::nothing});
    if (with_gradient) {
      reverse_.expect_like_observations(has_like_observations());
      reverse_.integrate(nullptr, Decay::followed);
      reverse_.add_initial_state();
      stats.reverse += reverse_.work();
    }
    stats += {.forward = forward_.work(), .bytes = forward_.peak_bytes()};
  }

  [[nodiscard]] bool has_like_observations() const {
    const auto has_all_times = [&](const Job* job) {
      return times_of(problem_, *job->member, 0).size() == model_.definition().observation_costs[0].times.size();
    };
    return problem_.observation_costs.size() == 1 && std::ranges::all_of(active_, has_all_times);
  }

  void load() {
    const std::size_t stride = model_.lanes().count_in(Slot::parameters);
    for (std::size_t lane = 0; lane < lanes(); ++lane) {
      const Job& job = job_in(lane);
      for (std::size_t k = 0; lane < stride && k < problem_.parameters; ++k) {
        p_[k * stride + lane] = job.p[k];
      }
      group_.write_constants(*job.member, lane >= active_.size(), lane, model_.constants());
    }
    Definition& own = model_.definition();
    if (load(own.observation_costs, &Variation::observation_costs, problem_.observation_costs, 0)) {
      solution_.costs().read_data();
    }
    if (load(own.events, &Variation::events, problem_.events, own.observation_costs.size())) {
      solution_.event_times().read_data();
    }
  }

  // Fills the observations or the events of the group, whose schedules are numbered from `first` on. Returns whether
  // any times have changed.
  template <class Part>
  bool load(List<Part>& parts, List<Part> Variation::*own, const List<Part>& shared, std::size_t first) {
    bool has_changed = false;
    for (std::size_t k = 0; k < parts.size(); ++k) {
      const auto part_in = [&](std::size_t lane) -> const Part& {
        return own_or(job_in(lane).member->*own, shared)[k];
      };
      List<const DataTable*>& loaded = loaded_[first + k];
      bool is_loaded = true;
      for (std::size_t lane = 0; lane < lanes(); ++lane) {
        is_loaded = std::exchange(loaded[lane], &part_in(lane).data) == &part_in(lane).data && is_loaded;
      }
      if (is_loaded) {
        continue;
      }
      Part& all = parts[k];
      MergedTimes merged;
      for (std::size_t lane = 0; lane < active_.size(); ++lane) {
        merged.add(part_in(lane).times);
      }
      if (!std::ranges::equal(merged.all(), all.times)) {
        all.times = merged.all();
        has_changed = true;
      }
      all.data.setZero(static_cast<Eigen::Index>(all.times.size()), all.data.cols());
      for (std::size_t lane = 0; lane < lanes(); ++lane) {
        load_rows(part_in(lane), lane, all);
      }
    }
    return has_changed;
  }

  // Rows that have the same time keep their order.
  template <class Part>
  void load_rows(const Part& own, std::size_t lane, Part& all) {
    const bool has_all_times = are_equal(own.times, all.times);
    rows_taken_.assign(has_all_times ? 0 : all.times.size(), 0);
    for (std::size_t row = 0; row < own.times.size(); ++row) {
      std::size_t place = row;
      if (!has_all_times) {
        place = static_cast<std::size_t>(std::ranges::lower_bound(all.times, own.times[row]) - all.times.begin());
        place += rows_taken_[place]++;
      }
      group_.write_row(own, static_cast<Eigen::Index>(row), &all.data(static_cast<Eigen::Index>(place), 0) + lane);
    }
  }

  // Passes on the results that are finite and not doubtful, and returns how many. Members that share p have only the
  // sum of their gradients, which the first receives. If one of them is left out, the others stay for another attempt.
  std::size_t deliver(bool with_gradient) {
    const std::size_t count = with_gradient ? problem_.parameters : 0;
    const std::size_t stride = model_.lanes().count_in(Slot::parameters);
    const List<bool> is_doubtful = with_gradient ? reverse_.doubtful_lanes() : List<bool>(lanes(), false);
    std::size_t sound = 0;
    for (std::size_t lane = 0; lane < active_.size(); ++lane) {
      Job& job = *active_[lane];
      job.result[0] = forward_.values_of_lanes()[lane];
      for (std::size_t k = 0; k < count; ++k) {
        job.result[1 + k] = lane < stride ? reverse_.gradient()[k * stride + lane] : 0;
      }
      if (all_finite(job.result, 1 + count) && !is_doubtful[lane]) {
        active_[sound++] = &job;
      }
    }
    const bool is_spoilt = with_gradient && shape_.shares_parameters && sound < active_.size();
    active_.resize(sound);
    if (is_spoilt) {
      return 0;
    }
    for (; !active_.empty(); active_.pop_back()) {
      active_.back()->done = true;
    }
    return sound;
  }

  // Completes the jobs whose matrices can be trusted, and returns how many.
  std::size_t deliver_matrices() {
    // The comparison sees the error of the Jacobian in only one direction.
    constexpr double margin = 10;
    const double tolerance = wanted_accuracy(std::max(settings_.options.rtol, rough_standard)) / margin;
    std::size_t sound = 0;
    for (std::size_t lane = 0; lane < active_.size(); ++lane) {
      Job& job = *active_[lane];
      job.done = normal_.write_matrix(&forward_.values_of_lanes()[lane], lanes(), tolerance, job.result);
      sound += job.done ? 1 : 0;
    }
    active_.clear();
    return sound;
  }

  const Definition& problem_;
  GroupShape shape_;
  NormalProblem normal_;
  GroupProblem group_;
  Settings<Scalar> settings_;
  CompiledModel<Scalar> model_;
  ForwardSolution<Scalar> solution_;
  ForwardPass<Scalar> forward_;
  ReversePass<Scalar> reverse_;
  Buffer<double> p_;
  List<Job*> active_;
  List<List<const DataTable*>> loaded_;  // the data that each lane of each schedule holds
  Indices rows_taken_;
  bool has_pulses_ = false;
  bool has_own_switches_ = false;
};

}  // namespace costate::detail
