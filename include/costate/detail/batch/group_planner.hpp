// Decides which members of a batch are solved together, and in how many lanes. The choice depends on the jobs alone.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <limits>
#include <list>
#include <span>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/batch/group_solver.hpp"

namespace costate::detail {

// Which result of a task the SIMD lanes can compute. Whatever they cannot is left to Task::solve.
enum class InLanes {
  nothing,
  value,
  gradient,
  normal_matrix,  // F, its gradient and J' J, of a problem whose costs are all least squares
};

// What all threads need to know about a task.
struct GroupPlan {
  InLanes wanted = InLanes::nothing;
  GroupShape shape{};  // of a full block. It has one lane if the jobs cannot be solved together.
  // All members of a group pay for the stops that each adds. Joining saves a member as much as this many cost.
  std::size_t stops_for_each = 2;
};

// One thread has one of these.
template <Precision Scalar>
class GroupPlanner {
 public:
  // A wide group spreads the cost of step control over more members. One variable of a group fills between one and
  // eight cache lines, each of which is also one register of AVX-512.
  static constexpr std::size_t most_lanes = 8 * line_size<Scalar>;

  // The arguments must outlive this object.
  GroupPlanner(const Definition& problem, const Settings<Scalar>& settings) : problem_(problem), settings_(settings) {}

  // To be called before each task.
  void expire() {
    for (GroupSolver<Scalar>& solver : solvers_) {
      solver.expire();
    }
  }

  // For `count` jobs, of which job k is for member(k).
  template <std::invocable<std::size_t> Member>
  GroupPlan plan(InLanes wanted, Member member, const double* first_p, std::size_t count, bool has_one_p) {
    Job first{&member(0), first_p, nullptr};
    GroupPlan plan{wanted, choose_shape(wanted, first, count, has_one_p)};
    if (plan.shape.lanes == 1 || !settings_.adaptive || count < fewest_jobs_to_count_steps ||
        count_times(problem_, member(0)) > 2 * most_stops_for_each) {
      return plan;
    }
    for (std::size_t k = 1; k < fewest_jobs_to_count_steps; ++k) {
      if (!are_alike(problem_, member(0), member(k))) {
        const std::size_t steps = solver_for(plan.shape).count_steps(first);
        plan.stops_for_each = std::clamp(steps / steps_for_a_stop, plan.stops_for_each, most_stops_for_each);
        break;
      }
    }
    return plan;
  }

  // Marks the jobs that it has done.
  void run(std::span<Job> block, const GroupPlan& plan, BatchStats& stats) {
    waiting_.clear();
    for (Job& job : block) {
      if (!problem_.initial.is_condition() || !job.member->initial_state.empty()) {
        waiting_.push_back(&job);
      }
    }
    const auto is_earlier = [&](const Job* a, const Job* b) {
      return has_earlier_times(problem_, *a->member, *b->member);
    };
    const auto has_same_times = [&](const Job* job) { return are_alike(problem_, *job->member, *waiting_[0]->member); };
    const bool is_one_group = 2 * waiting_.size() > block.size() && std::ranges::all_of(waiting_, has_same_times);
    if (!is_one_group) {
      std::stable_sort(waiting_.begin(), waiting_.end(), is_earlier);
    }
    for (std::span<Job* const> rest = waiting_; rest.size() > 1;) {
      const auto [count, pays] = is_one_group ? Choice{rest.size(), true} : find_group(rest, block.size(), plan);
      if (pays) {
        // Each width needs kernels of its own, so a narrower one is taken only for a small part of a block.
        const std::size_t width = 2 * count > block.size() ? plan.shape.lanes : std::bit_ceil(count);
        solver_for({width, plan.shape.shares_parameters}).run(rest.first(count), plan.wanted != InLanes::value, stats);
        if (plan.wanted == InLanes::normal_matrix) {
          add_matrices(rest.first(count), width, stats);
        }
      }
      rest = rest.subspan(count);
    }
  }

 private:
  // A small batch gets narrower groups, so that there are at least this many to share among threads and ranks.
  static constexpr std::size_t fewest_blocks = 8;
  // With so few states and parameters, most of a step of the narrowest group is its control. So the next is taken.
  static constexpr std::size_t most_numbers_in_tiny_member = 8;
  // Products of matrices gain more from wide groups.
  static constexpr std::size_t fewest_shared_blocks = 2;
  // A large model gets narrower groups too, so that the states and parameters of a group stay in the cache.
  static constexpr std::size_t most_numbers_in_group = 8 * most_lanes;
  // With more than this, even the narrowest group outgrows the cache. The loops of one member then fill the lanes.
  static constexpr std::size_t most_numbers_in_member = 1024;

  // A member alone costs at least as much as one stop of a group for so many of its steps.
  static constexpr std::size_t steps_for_a_stop = 8;
  // That does not hold for ever more steps, since a member alone may then take implicit ones.
  static constexpr std::size_t most_stops_for_each = 16;
  // Counting the steps takes a solve, which must be a small part of the task.
  static constexpr std::size_t fewest_jobs_to_count_steps = 32;

  struct Choice {
    std::size_t count;
    bool pays;  // to solve those jobs together
  };

  // Takes up again the jobs that have got their gradients.
  void add_matrices(std::span<Job* const> jobs, std::size_t width, BatchStats& stats) {
    List<Job*> sound;
    for (Job* const job : jobs) {
      if (std::exchange(job->done, false)) {
        sound.push_back(job);
      }
    }
    stats.together -= sound.size();
    solver_for({.lanes = width, .is_normal = true}).run(sound, false, stats);
  }

  GroupShape choose_shape(InLanes wanted, Job& first, std::size_t count, bool has_one_p) {
    // Events cost a group as much as several members alone.
    const std::size_t fewest = problem_.events.empty() ? 2 : line_size<Scalar>;
    if (count < fewest || !has_suitable_problem() || !has_suitable_options()) {
      return {};
    }
    const bool is_normal = wanted == InLanes::normal_matrix;
    const NormalProblem normal(problem_);
    const std::size_t numbers = is_normal ? normal.states() + normal.sums() : problem_.states + problem_.parameters;
    if (has_one_p && !is_normal && problem_.states <= most_numbers_in_member && may_share_parameters()) {
      const GroupShape shared{fit_lanes(count / fewest_shared_blocks, most_numbers_in_member / problem_.states), true};
      if (solver_for(shared).suits(first)) {
        return shared;
      }
    }
    const GroupShape usual{fit_lanes(count / fewest_blocks, most_numbers_in_group / numbers)};
    const bool is_tiny = numbers <= most_numbers_in_tiny_member && count > line_size<Scalar>;
    const GroupShape own{std::max(usual.lanes, is_tiny ? 2 * line_size<Scalar> : 0)};
    if (numbers > most_numbers_in_member || !solver_for(own).suits(first) ||
        (is_normal && !solver_for({.lanes = own.lanes, .is_normal = true}).suits(first))) {
      return {};
    }
    // A few members cannot afford a forward pass that they may all leave.
    if (solver_for(own).has_own_switches() && count < line_size<Scalar>) {
      return {};
    }
    return solver_for(own).has_pulses() ? usual : own;
  }

  static std::size_t fit_lanes(std::size_t for_threads, std::size_t for_cache) {
    return std::clamp(std::bit_floor(std::min(for_threads, for_cache)), line_size<Scalar>, most_lanes);
  }

  // A gradient for each member is most of the work if the parameters far outnumber the states. That is so earlier in
  // adaptive steps, which also measure its error.
  [[nodiscard]] bool may_share_parameters() const {
    constexpr std::size_t fewest_in_adaptive_steps = 320;
    constexpr std::size_t for_each_state = 4;
    const std::size_t fewest = settings_.adaptive ? fewest_in_adaptive_steps : most_numbers_in_member - problem_.states;
    return problem_.parameters > std::max(fewest, for_each_state * problem_.states);
  }

  [[nodiscard]] bool has_suitable_problem() const {
    const auto moves = [](const EventRule& event) { return event.guard || event.times_of_p; };
    const auto is_special = [](const ObservationCost& cost) { return cost.may_be_at_rest || cost.given.cols() > 0; };
    return problem_.has_cost() && !problem_.start.callable && !problem_.end.callable &&
           std::ranges::none_of(problem_.events, moves) && std::ranges::none_of(problem_.observation_costs, is_special);
  }

  [[nodiscard]] bool has_suitable_options() const {
    const GradientMethod usual =
        settings_.adaptive ? GradientMethod::continuous_adjoint : GradientMethod::discrete_adjoint;
    const GradientMethod method = settings_.options.method;
    return settings_.methods.explicit_method && settings_.options.checkpoints == 0 &&
           (method == GradientMethod::automatic || method == usual);
  }

  // Chooses the first few of these sorted jobs, which are what is left of a block.
  [[nodiscard]] Choice find_group(std::span<Job* const> jobs, std::size_t block_size, const GroupPlan& plan) const {
    List<MergedTimes> merged(count_schedules(problem_));
    std::size_t fewest_stops = std::numeric_limits<std::size_t>::max();
    std::size_t best = 0;
    std::size_t count = 0;
    while (count < jobs.size()) {
      std::size_t own = 0;
      std::size_t all = 0;
      for (std::size_t k = 0; k < merged.size(); ++k) {
        const Values& times = times_of(problem_, *jobs[count]->member, k);
        merged[k].add(times);
        own += times.size();
        all += merged[k].all().size();
      }
      fewest_stops = std::min(fewest_stops, own);
      // Fixed steps end at each stop, so there the times of another member would change the result.
      const auto affords = [&](std::size_t members) {
        return all - fewest_stops <= (settings_.adaptive ? plan.stops_for_each * members + fewest_stops / 2 : 0);
      };
      if (!affords(jobs.size())) {
        break;
      }
      ++count;
      const bool fills_lanes = count >= line_size<Scalar> && 4 * count >= 3 * std::bit_ceil(count);
      best = affords(count) && count > 1 && (fills_lanes || 2 * count > block_size) ? count : best;
    }
    return best > 0 ? Choice{best, true} : Choice{(count + 1) / 2, false};
  }

  GroupSolver<Scalar>& solver_for(const GroupShape& shape) {
    const auto found = std::ranges::find(solvers_, shape, &GroupSolver<Scalar>::shape);
    return found != solvers_.end() ? *found : solvers_.emplace_back(problem_, settings_, shape);
  }

  const Definition& problem_;
  const Settings<Scalar>& settings_;
  std::list<GroupSolver<Scalar>> solvers_;
  List<Job*> waiting_;
};

}  // namespace costate::detail
