// The function through which users reach indirect shooting.
#pragma once

#include <cmath>

#include "costate/control/shooting.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/control/shooting/multiple_shooting.hpp"

namespace costate::detail {

// Supplies what a guess leaves out. The result may refer to `problem`.
inline Candidate completed_guess(const ControlModel& problem, const Options& options, Candidate guess) {
  // A missing state or costate is integrated under the control, sampled on this many intervals. It is only a start for
  // Newton's method.
  constexpr Index intervals = 100;
  if (std::isnan(guess.final_time) || !problem.has_free_end()) {
    guess.final_time = problem.end;
  }
  require_rising_times(problem, guess);
  if (!guess.control) {
    guess.control = [&problem](double t) { return problem.first_control(t); };
  }
  if (!guess.state || !guess.costate) {
    const ControlGradient simulated = Access::make<GridSolver>(problem, options)
                                          .gradient(sample_control(problem, guess.control, guess.final_time, intervals),
                                                    {.final_time = guess.final_time});
    guess.state = guess.state ? guess.state : simulated.state;
    guess.costate = guess.costate ? guess.costate : simulated.costate;
  }
  return guess;
}

COSTATE_INLINE ControlSolution run_indirect_shooting(const ControlDefinition& definition, const Candidate& guess,
                                                     const Options& options) {
  const MaskedTraps traps;
  const ControlModel problem(definition);
  problem.require_plain_paths("indirect_shooting");
  Hamiltonian hamiltonian(problem);
  const Candidate completed = completed_guess(problem, options, guess);
  return MultipleShooting(problem, hamiltonian, completed, options).run();
}

}  // namespace costate::detail
