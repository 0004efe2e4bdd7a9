// Small problems, guards and jumps for the tests of events.
#pragma once

#include <vector>

#include "support/checks.hpp"

namespace hybrid {

using costate::Crossing;

inline Real above_first_parameter(In x, In p, Real t) { return x[0] - p[0]; }

inline void add_first_parameter(In x, In p, Real t, Out after) { after[0] += p[0]; }

// x' = 2 from 0, and x <- 0 when it rises to p.
inline costate::Problem<> sawtooth(Crossing crossing = Crossing::rising) {
  costate::Problem<> problem(1, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << 2; });
  problem.initial_state(0);
  problem.span(0, 1);
  problem.event(above_first_parameter, crossing, [](In x, In p, Real t, Out after) { after << 0; });
  return problem;
}

inline costate::Problem<> ramp(int parameters, double end) {
  return scalar_problem(parameters, 0, end, [](Real x, In p, Real t) { return Real(1); });
}

inline std::vector<std::size_t> order_of(const std::vector<costate::Event>& events) {
  std::vector<std::size_t> indices;
  indices.reserve(events.size());
  for (const costate::Event& event : events) {
    indices.push_back(event.index);
  }
  return indices;
}

}  // namespace hybrid
