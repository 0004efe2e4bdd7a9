// Pontryagin's check, as the solvers call it. These functions are only declared here, so that the compiled form holds
// the check once.
#pragma once

#include "costate/control_solution.hpp"
#include "costate/detail/base/linkage.hpp"
#include "costate/detail/control/hamiltonian.hpp"
#include "costate/detail/control/principle/leaps.hpp"

namespace costate::detail {

// The solvers judge their results by the tolerance that check_pontryagin has by default.
inline constexpr double pontryagin_tolerance = PontryaginReport::default_tolerance;

COSTATE_INLINE PontryaginReport check_principle(Phases phases, const Candidate& candidate);

// Searches the whole span for distant controls that make H lower.
COSTATE_INLINE Leaps find_leaps(Phases phases, const Candidate& candidate);

// Refuses a candidate whose times are out of order.
COSTATE_INLINE void require_rising_times(const ControlModel& problem, const Candidate& candidate);

}  // namespace costate::detail

#ifndef COSTATE_COMPILED
#include "costate/detail/control/principle/pontryagin_definitions.hpp"
#endif
