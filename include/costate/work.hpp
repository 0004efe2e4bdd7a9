// What a solve counts.
#pragma once

#include <cstddef>

namespace costate {

// The work of one pass over the span.
struct Work {
  std::size_t steps = 0;
  std::size_t implicit_steps = 0;  // among them
  std::size_t rejected_steps = 0;
  std::size_t evaluations = 0;
  std::size_t factorizations = 0;    // each with a new Jacobian
  std::size_t stabilized_steps = 0;  // among the steps

  Work& operator+=(const Work& other) {
    steps += other.steps;
    implicit_steps += other.implicit_steps;
    rejected_steps += other.rejected_steps;
    evaluations += other.evaluations;
    factorizations += other.factorizations;
    stabilized_steps += other.stabilized_steps;
    return *this;
  }
};

}  // namespace costate
