// Defines what costate/member.hpp declares.
#pragma once

#include "costate/detail/base/value_checks.hpp"
#include "costate/member.hpp"

namespace costate {

COSTATE_INLINE Member& Member::initial_state(const Values& x0) {
  detail::require_size(x0, problem_->states, "the initial state");
  detail::require_finite(x0, "the initial state");
  variation_.initial_state = x0;
  return *this;
}

COSTATE_INLINE Member& Member::set(const Constants& constants, const Values& values) {
  detail::offset_of(constants.key(), problem_->constants);  // refuses the constants of another problem
  if (variation_.constants.empty()) {
    variation_.constants = problem_->constants;
  }
  for (Constants& block : variation_.constants) {
    if (block.key() == constants.key()) {
      block = block.with(values);
    }
  }
  return *this;
}

COSTATE_INLINE Member& Member::set(const Schedule& schedule, const Values& times) {
  detail::EventRule& events = own_entry(variation_.events, problem_->events, schedule);
  events = detail::with_data(events, times, events.data);
  return *this;
}

}  // namespace costate
