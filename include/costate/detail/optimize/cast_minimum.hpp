// Converts the result of a search, which works in double, to the scalar of the problem.
#pragma once

#include <concepts>
#include <utility>

#include "costate/minimum.hpp"

namespace costate::detail {

template <Precision Scalar, Precision Working>
LocalMinimum<Scalar> cast_local_minimum(const LocalMinimum<Working>& local) {
  return {local.parameters.template cast<Scalar>(),
          static_cast<Scalar>(local.value),
          local.converged,
          local.stop,
          local.reason,
          local.iterations,
          local.feasible};
}

template <Precision Scalar, Precision Working>
Minimum<Scalar> cast_minimum(Minimum<Working> minimum) {
  if constexpr (std::same_as<Scalar, Working>) {
    return minimum;
  } else {
    Minimum<Scalar> result{cast_local_minimum<Scalar>(minimum),
                           minimum.evaluations,
                           std::move(minimum.algorithm),
                           {},
                           std::move(minimum.names),
                           std::move(minimum.fixed),
                           std::move(minimum.at_bound),
                           std::move(minimum.undetermined),
                           minimum.standard_errors.template cast<Scalar>(),
                           minimum.covariance.template cast<Scalar>(),
                           minimum.correlations.template cast<Scalar>(),
                           minimum.residual_sd,
                           minimum.degrees_of_freedom,
                           minimum.determined_covariance.template cast<Scalar>(),
                           minimum.open_directions.template cast<Scalar>()};
    for (const LocalMinimum<Working>& start : minimum.starts) {
      result.starts.push_back(cast_local_minimum<Scalar>(start));
    }
    return result;
  }
}

}  // namespace costate::detail
