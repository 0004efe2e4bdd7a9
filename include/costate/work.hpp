// The counters of the work that a solve does.
#pragma once

#include <cstddef>

namespace costate {

// The work of one pass over the span.
struct Work {
  std::size_t steps = 0;           // accepted ones
  std::size_t implicit_steps = 0;  // counted in `steps` too
  std::size_t rejected_steps = 0;
  std::size_t evaluations = 0;       // of the right-hand side or the residual
  std::size_t factorizations = 0;    // each with a new Jacobian
  std::size_t stabilized_steps = 0;  // counted in `steps` too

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
