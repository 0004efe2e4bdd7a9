// minimize without constraints: local searches from one start or several, and the uncertainty of the best result.
#pragma once

#include "costate/batch.hpp"
#include "costate/minimize_options.hpp"
#include "costate/minimum.hpp"
#include "costate/objective.hpp"
#include "costate/objective_solver.hpp"

namespace costate {

// Finds a local minimum of F near `start`, by Levenberg-Marquardt for least squares and by L-BFGS otherwise. The search
// backs away from points where the solve fails. If it fails at every start, that failure is thrown.
template <Precision Scalar>
Minimum<Scalar> minimize(const Objective<Scalar>& objective, const Values& start, const MinimizeOptions& options = {});

template <int N, int M, Precision Scalar>
Minimum<Scalar> minimize(const Problem<N, M, Scalar>& problem, const Values& start,
                         const MinimizeOptions& options = {}) {
  return minimize(Objective<Scalar>(problem), start, options);
}

template <Precision Scalar>
Minimum<Scalar> minimize(const Batch<Scalar>& batch, const Values& start, const MinimizeOptions& options = {}) {
  return minimize(Objective<Scalar>(batch), start, options);
}

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/optimize/minimize_definitions.hpp"
#endif
