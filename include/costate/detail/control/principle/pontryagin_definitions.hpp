// The functions through which users and solvers reach Pontryagin's check.
#pragma once

#include <algorithm>
#include <vector>

#include "costate/check_pontryagin.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/control/phases/lowering.hpp"
#include "costate/detail/control/principle/pontryagin.hpp"
#include "costate/detail/control/principle/pontryagin_check.hpp"

namespace costate::detail {

COSTATE_INLINE PontryaginReport check_principle(Phases phases, const Candidate& candidate) {
  return PontryaginCheck(phases, candidate).run(pontryagin_tolerance);
}

COSTATE_INLINE Leaps find_leaps(Phases phases, const Candidate& candidate) {
  return SampledCandidate(phases, candidate).leaps();
}

COSTATE_INLINE void require_rising_times(const ControlModel& problem, const Candidate& candidate) {
  for (const std::vector<double>* inner : {&candidate.switch_times, &candidate.phase_times}) {
    const VectorXd times = stack(problem.start, to_eigen(inner->data(), inner->size()), candidate.final_time);
    if (!times.allFinite() || !std::is_sorted(times.begin(), times.end())) {
      misuse("the switch times and the phase times must rise from ", problem.start,
             " to a finite final time, which is ", candidate.final_time);
    }
  }
}

COSTATE_INLINE PontryaginReport run_pontryagin_check(const ControlDefinition& definition, const Candidate& candidate,
                                                     double tolerance) {
  const MaskedTraps traps;
  const ControlModel problem(definition);
  const Lowering lowering(problem, Kinks::hidden);
  require_rising_times(problem, candidate);
  const Candidate revealed = lowering.reveal(candidate);
  return PontryaginCheck(lowering.phases(), revealed).run(tolerance);
}

}  // namespace costate::detail
