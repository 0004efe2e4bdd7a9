// Profile likelihoods, and the confidence intervals that they give.
#pragma once

#include <iosfwd>

#include "costate/detail/base/linkage.hpp"
#include "costate/minimize.hpp"
#include "costate/profile_results.hpp"

namespace costate {

struct ProfileOptions {
  Selection parameters = Selection::all();  // without those that are fixed
  double level = 0.95;
};

// Moves each parameter away from `fit` in both directions, and fits the others again at each step. `options` are those
// that gave the fit.
template <Precision Scalar>
Profiles profile(const Objective<Scalar>& objective, const Minimum<Scalar>& fit, const MinimizeOptions& options = {},
                 const ProfileOptions& wanted = {});

template <int N, int M, Precision Scalar>
Profiles profile(const Problem<N, M, Scalar>& problem, const Minimum<Scalar>& fit, const MinimizeOptions& options = {},
                 const ProfileOptions& wanted = {}) {
  return profile(Objective<Scalar>(problem), fit, options, wanted);
}

template <Precision Scalar>
Profiles profile(const Batch<Scalar>& batch, const Minimum<Scalar>& fit, const MinimizeOptions& options = {},
                 const ProfileOptions& wanted = {}) {
  return profile(Objective<Scalar>(batch), fit, options, wanted);
}

// Prints a line for each interval.
COSTATE_INLINE std::ostream& operator<<(std::ostream& out, const Profiles& profiles);

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/optimize/profile/profile_definitions.hpp"
#endif
