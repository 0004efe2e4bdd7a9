// The functions through which users and solvers reach Pontryagin's check.
#pragma once

#include <algorithm>

#include "costate/check_pontryagin.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/control/pontryagin.hpp"
#include "costate/detail/control/pontryagin_check.hpp"

namespace costate::detail {

COSTATE_INLINE PontryaginReport check_principle(const ControlModel& problem, Hamiltonian& hamiltonian,
                                                const Candidate& candidate) {
  return PontryaginCheck(problem, hamiltonian, candidate).run(pontryagin_tolerance);
}

COSTATE_INLINE Leaps find_leaps(const ControlModel& problem, Hamiltonian& hamiltonian, const Candidate& candidate) {
  return SampledCandidate(problem, hamiltonian, candidate).leaps();
}

COSTATE_INLINE void require_rising_times(const ControlModel& problem, const Candidate& candidate) {
  const VectorXd times = stack(problem.start, to_eigen(candidate.switch_times.data(), candidate.switch_times.size()),
                               candidate.final_time);
  if (!times.allFinite() || !std::is_sorted(times.begin(), times.end())) {
    misuse("the switch times must rise from ", problem.start, " to a finite final time, which is ",
           candidate.final_time);
  }
}

COSTATE_INLINE PontryaginReport run_pontryagin_check(const ControlDefinition& definition, const Candidate& candidate,
                                                     double tolerance) {
  const MaskedTraps traps;
  const ControlModel problem(definition);
  problem.require_plain_paths("check_pontryagin");
  require_rising_times(problem, candidate);
  Hamiltonian hamiltonian(problem);
  return PontryaginCheck(problem, hamiltonian, candidate).run(tolerance);
}

}  // namespace costate::detail
