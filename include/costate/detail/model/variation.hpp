// What may change from one solve of a problem to the next without a new trace.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/model/definition.hpp"
#include "costate/sigma.hpp"

namespace costate::detail {

template <class Part, class Kind>
std::size_t place_in(const List<Part>& parts, const Handle<Kind>& handle) {
  const auto part = std::ranges::find(parts, handle, &Part::handle);
  if (part == parts.end()) {
    misuse("these ", std::same_as<Part, EventRule> ? "events" : "observations",
           " belong to another problem, or were added after the Solver was made");
  }
  return static_cast<std::size_t>(part - parts.begin());
}

inline void require_columns(const DataTable& data, const DataTable& before) {
  if (data.cols() != before.cols()) {
    misuse("the data have ", data.cols(), " columns, expected ", before.cols(), " as before");
  }
}

// Without `sigma`, the old one stays.
inline ObservationCost with_data(ObservationCost cost, const Values& times, DataTable data, const Sigma& sigma) {
  if (cost.likelihood && table_of(sigma, data.cols()).size() > 0) {
    misuse("a sigma was given for a likelihood, expected none; its callable states the noise");
  }
  require_columns(data, cost.data);
  cost.times = times;
  cost.data = std::move(data);
  if (DataTable given = table_of(sigma, cost.data.cols()); given.size() > 0) {
    cost.sigma = std::move(given);
    cost.sigma_is_absolute = sigma.is_absolute();
  }
  cost.validate();
  return cost;
}

inline EventRule with_data(EventRule event, const Values& times, DataTable data) {
  require_columns(data, event.data);
  event.times = times;
  event.data = std::move(data);
  if (!event.times_of_p) {
    event.validate(times.size());
  } else if (!times.empty()) {
    misuse("these events take their times from p, but were given ", times.size(), "; pass {} for the times");
  }
  return event;
}

// How one member of a batch differs from its problem. Each part is empty, or replaces all of the problem's.
struct Variation {
  Values initial_state{};
  List<Constants> constants{};
  List<ObservationCost> observation_costs{};
  List<EventRule> events{};
};

template <class Part>
const List<Part>& own_or(const List<Part>& own, const List<Part>& shared) {
  return own.empty() ? shared : own;
}

// Calls visit(index, value) for the blocks laid end to end.
template <std::invocable<std::size_t, double> Visit>
void for_each_constant(const List<Constants>& blocks, Visit visit) {
  std::size_t index = 0;
  for (const Constants& block : blocks) {
    for (const double value : block.initial_values()) {
      visit(index++, value);
    }
  }
}

}  // namespace costate::detail
