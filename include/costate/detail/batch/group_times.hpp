// The times at which a group stops, which are those of the observations and the events of all its members.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/detail/base/list.hpp"
#include "costate/detail/model/variation.hpp"

namespace costate::detail {

// The observation costs are numbered first, and then the events.
inline std::size_t count_schedules(const Definition& problem) {
  return problem.observation_costs.size() + problem.events.size();
}

inline const Values& times_of(const Definition& problem, const Variation& member, std::size_t schedule) {
  const std::size_t costs = problem.observation_costs.size();
  return schedule < costs ? own_or(member.observation_costs, problem.observation_costs)[schedule].times
                          : own_or(member.events, problem.events)[schedule - costs].times;
}

inline std::size_t count_times(const Definition& problem, const Variation& member) {
  std::size_t count = 0;
  for (std::size_t k = 0; k < count_schedules(problem); ++k) {
    count += times_of(problem, member, k).size();
  }
  return count;
}

inline bool are_equal(const Values& a, const Values& b) { return &a == &b || std::ranges::equal(a, b); }

inline bool are_alike(const Definition& problem, const Variation& first, const Variation& second) {
  for (std::size_t k = 0; k < count_schedules(problem); ++k) {
    if (!are_equal(times_of(problem, first, k), times_of(problem, second, k))) {
      return false;
    }
  }
  return true;
}

// An order in which members with the same times stand together.
inline bool has_earlier_times(const Definition& problem, const Variation& first, const Variation& second) {
  for (std::size_t k = 0; k < count_schedules(problem); ++k) {
    const Values& a = times_of(problem, first, k);
    const Values& b = times_of(problem, second, k);
    if (!are_equal(a, b)) {
      return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end());
    }
  }
  return false;
}

// The sorted times of one schedule, each as often as any member has it.
class MergedTimes {
 public:
  // The times must outlive this object.
  void add(const Values& times) {
    if (latest_ != nullptr && are_equal(times, *latest_)) {
      return;
    }
    latest_ = &times;
    own_.assign(times.begin(), times.end());
    std::sort(own_.begin(), own_.end());
    both_.resize(all_.size() + own_.size());
    all_.assign(both_.begin(), std::set_union(all_.begin(), all_.end(), own_.begin(), own_.end(), both_.begin()));
  }

  [[nodiscard]] const Buffer<double>& all() const { return all_; }

 private:
  const Values* latest_ = nullptr;
  Buffer<double> all_;
  Buffer<double> own_;
  Buffer<double> both_;
};

}  // namespace costate::detail
