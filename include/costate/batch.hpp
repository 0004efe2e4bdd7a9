// One problem over many initial states, constants and data sets:  F(p) = the sum or the mean of the members' F_k(p).
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <deque>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "costate/detail/batch/ranks.hpp"
#include "costate/detail/model/large_systems.hpp"
#include "costate/detail/model/variation.hpp"

namespace costate {

enum class Reduction { sum, mean };

// A member is the batch's problem, except for what is set here. The calls are those of a Solver.
class Member {
 public:
  explicit Member(std::shared_ptr<const detail::Definition> problem) : problem_(std::move(problem)) {}

  Member& initial_state(const Values& x0) {
    detail::require_size(x0, problem_->states, "the initial state");
    detail::require_finite(x0, "the initial state");
    own_.initial_state = x0;
    return *this;
  }

  Member& set(const Constants& constants, const Values& values) {
    detail::offset_of(constants.key(), problem_->constants);
    for (Constants& block : own(own_.constants, problem_->constants)) {
      block = block.key() == constants.key() ? block.with(values) : block;
    }
    return *this;
  }

  template <class Data>
  Member& set(const Observations& observations, const Eigen::DenseBase<Data>& data) {
    return set(observations, Values(find(observations).times), data);
  }

  template <class Data>
  Member& set(const Observations& observations, const Values& times, const Eigen::DenseBase<Data>& data,
              const Sigma& sigma = {}) {
    find(observations) = detail::with_data(find(observations), times, detail::to_table(data), sigma);
    return *this;
  }

  Member& set(const Schedule& schedule, const Values& times) {
    return set(schedule, times, detail::DataTable(find(schedule).data));
  }

  template <class Data>
  Member& set(const Schedule& schedule, const Values& times, const Eigen::DenseBase<Data>& data) {
    find(schedule) = detail::with_data(find(schedule), times, detail::to_table(data));
    return *this;
  }

  [[nodiscard]] const detail::Variation& variation() const { return own_; }

 private:
  template <class Part>
  static std::vector<Part>& own(std::vector<Part>& parts, const std::vector<Part>& shared) {
    return parts.empty() ? parts = shared : parts;
  }

  detail::ObservationCost& find(const Observations& handle) {
    const std::size_t place = detail::place_in(problem_->observation_costs, handle);
    return own(own_.observation_costs, problem_->observation_costs)[place];
  }

  detail::EventRule& find(const Schedule& handle) {
    const std::size_t place = detail::place_in(problem_->events, handle);
    return own(own_.events, problem_->events)[place];
  }

  std::shared_ptr<const detail::Definition> problem_;
  detail::Variation own_;
};

template <Precision Scalar = double>
class Batch {
 public:
  // Copies the problem, which needs no initial state if every member has one.
  template <int N, int M>
  explicit Batch(const Problem<N, M, Scalar>& problem, Reduction reduction = Reduction::sum)
      : Batch(detail::Access::inside(problem), reduction) {}

  Batch(const detail::Definition& definition, Reduction reduction)
      : problem_(std::make_shared<const detail::Definition>(definition)), reduction_(reduction) {}

  // The reference stays valid as long as the batch.
  Member& add() { return members_.emplace_back(problem_); }

  [[nodiscard]] std::size_t size() const { return members_.size(); }
  [[nodiscard]] Reduction reduction() const { return reduction_; }

  [[nodiscard]] const detail::Definition& definition() const { return *problem_; }
  [[nodiscard]] const detail::Variation& variation(std::size_t member) const { return members_[member].variation(); }
  [[nodiscard]] const std::vector<detail::ObservationCost>& observation_costs(std::size_t member) const {
    return detail::own_or(variation(member).observation_costs, problem_->observation_costs);
  }
  [[nodiscard]] const detail::Ranks* ranks() const { return ranks_.get(); }
  void share(std::shared_ptr<const detail::Ranks> ranks) { ranks_ = std::move(ranks); }

  // A mean weighs each square by 1 / size(), which leaves the size of the noise to be estimated.
  [[nodiscard]] bool knows_sigma(const detail::ObservationCost& cost) const {
    return cost.sigma_is_absolute && (reduction_ == Reduction::sum || size() == 1);
  }

 private:
  std::shared_ptr<const detail::Definition> problem_;
  Reduction reduction_;
  std::deque<Member> members_;
  std::shared_ptr<const detail::Ranks> ranks_;
};

namespace detail {

// `members` is null for all.
inline void require_members(const std::span<const std::size_t>* members, std::size_t count) {
  if (members != nullptr && (members->empty() || *std::max_element(members->begin(), members->end()) >= count)) {
    misuse("the selection is empty or has a place that is too large, expected some of 0 to ", count - 1);
  }
}

template <Precision Scalar>
Batch<Scalar> batch_of_one(const Definition& definition) {
  Batch<Scalar> batch(definition, Reduction::sum);
  batch.add();
  return batch;
}

}  // namespace detail
}  // namespace costate
