// What a Batch has been told. Nothing here depends on the scalar in which its members are solved.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <memory>
#include <span>

#include "costate/detail/base/list.hpp"
#include "costate/member.hpp"

namespace costate::detail {

class Ranks;

struct BatchDefinition {
  std::shared_ptr<const Definition> problem{};
  bool is_mean = false;                  // F is the mean over the members, and not their sum
  std::deque<Member> members{};          // a deque, so that adding a member does not move the others
  std::shared_ptr<const Ranks> ranks{};  // null unless the batch is sharded

  Member& add() { return members.emplace_back(Access::make<Member>(problem)); }

  [[nodiscard]] std::size_t size() const { return members.size(); }
  [[nodiscard]] const Variation& variation(std::size_t member) const { return Access::inside(members[member]); }

  [[nodiscard]] const List<ObservationCost>& observation_costs(std::size_t member) const {
    return own_or(variation(member).observation_costs, problem->observation_costs);
  }

  // Whether the size of the noise in these data is known. A mean weighs each square by 1 / size(), so there it has to
  // be estimated even if sigma was given.
  [[nodiscard]] bool knows_sigma(const ObservationCost& cost) const {
    return cost.sigma_is_absolute && (!is_mean || size() == 1);
  }

  // Whether any cost of any member has a sigma that `is_known`, or one that is not.
  [[nodiscard]] bool has_sigma(bool is_known) const {
    for (std::size_t k = 0; k < size(); ++k) {
      if (std::ranges::any_of(observation_costs(k),
                              [&](const ObservationCost& cost) { return knows_sigma(cost) == is_known; })) {
        return true;
      }
    }
    return false;
  }

  // The problem in a form that can be solved. If it has no initial state, it borrows that of the first member.
  [[nodiscard]] Definition complete_problem() const {
    if (members.empty()) {
      misuse("the batch has no members; call add()");
    }
    Definition complete = *problem;
    if (!complete.initial.callable && complete.initial.values.empty()) {
      for (std::size_t k = 0; k < size(); ++k) {
        if (variation(k).initial_state.empty()) {
          misuse("neither the problem nor member #", k, " has an initial state; call initial_state() on one of them");
        }
      }
      complete.initial.values = variation(0).initial_state;
    }
    return complete;
  }
};

// A batch whose only member is the problem as it stands.
inline BatchDefinition batch_of_one(const Definition& problem) {
  BatchDefinition batch{std::make_shared<const Definition>(problem)};
  batch.add();
  return batch;
}

// Checks a selection from `count` members or samples. A null pointer selects them all.
inline void require_members(const std::span<const std::size_t>* members, std::size_t count) {
  if (members != nullptr && (members->empty() || *std::max_element(members->begin(), members->end()) >= count)) {
    misuse("the selection is empty or has a place that is too large, expected some of 0 to ", count - 1);
  }
}

}  // namespace costate::detail
