// Turns a problem with steady states into an ordinary one, whose callables use the operation of rest_rule.hpp. Steady
// states are computed in double, whatever the precision of the problem.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <type_traits>
#include <utility>

#include "costate/detail/sensitivity/steady/rest_rule.hpp"

namespace costate::detail {

// This is double. It depends on Scalar so that nothing is instantiated in a program without steady states.
template <Precision Scalar>
using RestScalar = std::common_type_t<Scalar, double>;

inline Definition definition_of_flow(const Definition& problem, std::size_t parameters, Callable rates,
                                     Callable start) {
  return {.states = problem.states,
          .parameters = parameters,
          .dynamics = std::move(rates),
          .initial = {{}, std::move(start)},
          .constants = problem.constants,
          .large_systems = problem.large_systems,
          .optional_parts = problem.optional_parts};
}

template <Precision Scalar>
void start_at_rest(Definition& definition, Callable rates, InitialState start, Callable jump) {
  constexpr const char* name = "initial_steady_state";
  if (!start.callable) {
    require_size(start.values, definition.states, "the start of initial_steady_state");
    require_finite(start.values, "the start of initial_steady_state");
    start.callable = {name, [x = start.values](const Arguments&) { return Reals(x.begin(), x.end()); }};
  }
  const RestRecorder<RestScalar<Scalar>> rest(
      definition_of_flow(definition, definition.parameters, std::move(rates), std::move(start.callable)), name,
      definition.parameters);
  const auto initial_state = [rest, jump = std::move(jump)](const Arguments& given) {
    Arguments arguments = given;
    arguments[Slot::state] = rest(given[Slot::parameters], 0);
    return jump ? jump.run(arguments) : arguments[Slot::state];
  };
  definition.initial = {{}, {name, initial_state}};
  bring_observations_at_rest<Scalar>(definition);
}

inline void require_plain_flow(const Definition& problem) {
  if (problem.implicit) {
    unsupported("an observation at t = infinity does not support implicit_dynamics; observe at a late time instead");
  }
  // EventTimes checks the events that have no guard, since their times can change.
  if (std::any_of(problem.events.begin(), problem.events.end(),
                  [](const EventRule& event) { return static_cast<bool>(event.guard); })) {
    unsupported(
        "an observation at t = infinity does not support event or stop_when, which may fire after the end of the span; "
        "observe at a late time instead");
  }
}

// An observation at infinity is made at the end of the span, but its callable is told the true time. The dynamics run
// on from there, with the state at the end as further parameters.
template <Precision Scalar>
void observe_at_rest(Definition& definition) {
  const std::size_t m = definition.parameters;
  const auto rates = [m, run = definition.dynamics.run](const Arguments& given) {
    Arguments arguments = given;
    arguments[Slot::parameters].resize(m);
    return run(arguments);
  };
  const auto start = [m](const Arguments& arguments) {
    return Reals(arguments[Slot::parameters].begin() + m, arguments[Slot::parameters].end());
  };
  const RestRecorder<RestScalar<Scalar>> rest(
      definition_of_flow(definition, m + definition.states, {"dynamics", rates}, {"dynamics", start}),
      "the observation at t = infinity", m);
  for (ObservationCost& cost : definition.observation_costs) {
    if (!cost.may_be_at_rest) {
      continue;
    }
    require_plain_flow(definition);
    cost.callable = {cost.callable.name, [rest, run = cost.callable.run, end = definition.end](const Arguments& given) {
                       if (given[Slot::time][0] <= std::numeric_limits<float>::max()) {
                         return run(given);
                       }
                       Reals parameters = given[Slot::parameters];
                       append(parameters, given[Slot::state]);
                       Arguments arguments = given;
                       arguments[Slot::state] = rest(parameters, end.callable ? end.callable.run(given)[0] : end.time);
                       return run(arguments);
                     }};
  }
}

template <Precision Scalar>
void bring_observations_at_rest(Definition& definition) {
  definition.observe_at_rest = observe_at_rest<Scalar>;
}

}  // namespace costate::detail
