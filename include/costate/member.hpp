// One member of a Batch: the batch's problem with an initial state, constants and data of its own.
#pragma once

#include <Eigen/Core>
#include <concepts>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "costate/detail/base/access.hpp"
#include "costate/detail/base/value_checks.hpp"
#include "costate/detail/model/variation.hpp"
#include "costate/problem.hpp"

namespace costate {

// A member is the batch's problem, except for what is set here. The calls are those of a Solver, and they chain.
class Member {
 public:
  Member& initial_state(const Values& x0) {
    detail::require_size(x0, problem_->states, "the initial state");
    detail::require_finite(x0, "the initial state");
    variation_.initial_state = x0;
    return *this;
  }

  Member& set(const Constants& constants, const Values& values) {
    if (variation_.constants.empty()) {
      variation_.constants = problem_->constants;
    }
    detail::set_block(variation_.constants, constants, values);
    return *this;
  }

  // Replaces the data, and keeps their times.
  template <class Data>
  Member& set(const Observations& observations, const Eigen::DenseBase<Data>& data) {
    const Values times = own_entry(variation_.observation_costs, problem_->observation_costs, observations).times;
    return set(observations, times, data);
  }

  // Replaces the times and the data. If no sigma is given, the old one stays.
  template <class Data>
  Member& set(const Observations& observations, const Values& times, const Eigen::DenseBase<Data>& data,
              const Sigma& sigma = {}) {
    detail::ObservationCost& cost = own_entry(variation_.observation_costs, problem_->observation_costs, observations);
    cost = detail::with_data(cost, times, detail::to_table(data), sigma);
    return *this;
  }

  // Replaces the times of the events, and keeps their data.
  template <std::convertible_to<Values> Times = Values>
  Member& set(const Schedule& schedule, const Times& times) {
    detail::EventRule& events = own_entry(variation_.events, problem_->events, schedule);
    events = detail::with_data(events, times, events.data);
    return *this;
  }

  template <class Data>
  Member& set(const Schedule& schedule, const Values& times, const Eigen::DenseBase<Data>& data) {
    detail::EventRule& events = own_entry(variation_.events, problem_->events, schedule);
    events = detail::with_data(events, times, detail::to_table(data));
    return *this;
  }

 private:
  friend detail::Access;

  explicit Member(std::shared_ptr<const detail::Definition> problem) : problem_(std::move(problem)) {}

  [[nodiscard]] const detail::Variation& inside() const { return variation_; }
  detail::Variation& inside() { return variation_; }

  // Finds the entry that the handle names. A member shares each list of the problem until it first changes an entry of
  // that list, and then takes a copy.
  template <class Entry, class Handle>
  static Entry& own_entry(detail::List<Entry>& own, const detail::List<Entry>& shared, const Handle& handle) {
    const std::size_t place = detail::place_in(shared, handle);
    if (own.empty()) {
      own = shared;
    }
    return own[place];
  }

  std::shared_ptr<const detail::Definition> problem_;
  detail::Variation variation_;
};

}  // namespace costate
