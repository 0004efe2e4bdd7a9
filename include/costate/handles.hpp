// Handles that name a part of a problem, so that Solver::set can give it other times or data.
#pragma once

#include <memory>

namespace costate {

// Copies of a handle are equal, and no others are.
template <class Kind>
class Handle {
 public:
  bool operator==(const Handle&) const = default;

 private:
  std::shared_ptr<const char> key_ = std::make_shared<const char>();
};

// One observation or least-squares cost.
using Observations = Handle<struct ObservationsKind>;

// The timed events of one call of event_at.
using Schedule = Handle<struct ScheduleKind>;

}  // namespace costate
