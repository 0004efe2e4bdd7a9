// Indirect shooting, as the direct method calls it. The function is only declared here, so that the compiled form holds
// it once, and not again beside Ipopt.
#pragma once

#include "costate/control_solution.hpp"
#include "costate/detail/base/linkage.hpp"
#include "costate/detail/control/hamiltonian.hpp"
#include "costate/options.hpp"

namespace costate::detail {

// The guess must be complete.
COSTATE_INLINE ControlSolution shoot(const ControlModel& problem, Hamiltonian& hamiltonian, const Candidate& guess,
                                     const Options& options);

}  // namespace costate::detail

#ifndef COSTATE_COMPILED
#include "costate/detail/control/shooting/shooting_definitions.hpp"
#endif
