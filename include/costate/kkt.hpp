// Constrained problems, and the check of their optimality conditions at any point. Needs no Ipopt.
#pragma once

#include "costate/constrained_problem.hpp"
#include "costate/costate.hpp"
#include "costate/kkt_report.hpp"

namespace costate {

// Checks the Karush-Kuhn-Tucker conditions of first and second order at p, and finds the multipliers.
template <Precision Scalar>
KktReport check_kkt(const ConstrainedProblem<Scalar>& problem, const Values& p, const KktOptions& options = {});

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/optimize/constrained/kkt_definitions.hpp"
#endif
