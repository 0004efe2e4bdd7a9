// A problem in a few of its parameters, with the others held at given values.
#pragma once

#include <cstddef>
#include <utility>

#include "costate/detail/model/definition.hpp"

namespace costate::detail {

// Parameter k of the result is p[free[k]].
inline Definition with_free_parameters(Definition problem, const Buffer<double>& p, const Indices& free) {
  const auto narrow = [&](Callable& callable) {
    if (!callable) {
      return;
    }
    callable = {callable.name, [run = callable.run, p, free](const Arguments& given) {
                  Reals all(p.begin(), p.end());
                  for (std::size_t k = 0; k < free.size(); ++k) {
                    all[free[k]] = given[Slot::parameters][k];
                  }
                  Arguments arguments = given;
                  arguments[Slot::parameters] = std::move(all);
                  return run(arguments);
                }};
  };
  for (Callable* const callable :
       {&problem.dynamics, &problem.initial.callable, &problem.start.callable, &problem.end.callable}) {
    narrow(*callable);
  }
  for (List<Callable>* const costs : {&problem.running_costs, &problem.terminal_costs}) {
    for (Callable& cost : *costs) {
      narrow(cost);
    }
  }
  for (ObservationCost& cost : problem.observation_costs) {
    narrow(cost.callable);
  }
  for (EventRule& event : problem.events) {
    for (Callable* const callable : {&event.guard, &event.times_of_p, &event.jump}) {
      narrow(*callable);
    }
  }
  problem.parameters = free.size();
  problem.names.parameters = EntryNames(
      "p", [names = problem.names.parameters, free](std::size_t k) { return names[k < free.size() ? free[k] : k]; });
  return problem;
}

}  // namespace costate::detail
