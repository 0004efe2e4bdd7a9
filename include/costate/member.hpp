// One member of a Batch: the batch's problem with an initial state, constants and data of its own.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "costate/detail/base/access.hpp"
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
    detail::offset_of(constants.key(), problem_->constants);  // refuses the constants of another problem
    for (Constants& block : own_copy(variation_.constants, problem_->constants)) {
      if (block.key() == constants.key()) {
        block = block.with(values);
      }
    }
    return *this;
  }

  // Replaces the data, and keeps their times.
  template <class Data>
  Member& set(const Observations& observations, const Eigen::DenseBase<Data>& data) {
    return set(observations, Values(find(observations).times), data);
  }

  // Replaces the times and the data. If no sigma is given, the old one stays.
  template <class Data>
  Member& set(const Observations& observations, const Values& times, const Eigen::DenseBase<Data>& data,
              const Sigma& sigma = {}) {
    find(observations) = detail::with_data(find(observations), times, detail::to_table(data), sigma);
    return *this;
  }

  // Replaces the times of the events, and keeps their data.
  Member& set(const Schedule& schedule, const Values& times) {
    find(schedule) = detail::with_data(find(schedule), times, find(schedule).data);
    return *this;
  }

  template <class Data>
  Member& set(const Schedule& schedule, const Values& times, const Eigen::DenseBase<Data>& data) {
    find(schedule) = detail::with_data(find(schedule), times, detail::to_table(data));
    return *this;
  }

 private:
  friend detail::Access;

  explicit Member(std::shared_ptr<const detail::Definition> problem) : problem_(std::move(problem)) {}

  [[nodiscard]] const detail::Variation& inside() const { return variation_; }

  // A member shares each list of the problem until it first changes an entry of that list.
  template <class Entry>
  static std::vector<Entry>& own_copy(std::vector<Entry>& own, const std::vector<Entry>& shared) {
    if (own.empty()) {
      own = shared;
    }
    return own;
  }

  detail::ObservationCost& find(const Observations& handle) {
    const std::size_t place = detail::place_in(problem_->observation_costs, handle);
    return own_copy(variation_.observation_costs, problem_->observation_costs)[place];
  }

  detail::EventRule& find(const Schedule& handle) {
    const std::size_t place = detail::place_in(problem_->events, handle);
    return own_copy(variation_.events, problem_->events)[place];
  }

  std::shared_ptr<const detail::Definition> problem_;
  detail::Variation variation_;
};

}  // namespace costate
