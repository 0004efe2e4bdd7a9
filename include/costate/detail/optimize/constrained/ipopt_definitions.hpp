// Defines what costate/ipopt.hpp declares, by running a ConstrainedSearch.
#pragma once

#include <utility>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/optimize/cast_minimum.hpp"
#include "costate/detail/optimize/constrained/constrained_search.hpp"
#include "costate/ipopt.hpp"

namespace costate {
namespace detail {

// `sign` is -1 to maximise.
template <Precision Scalar>
ConstrainedOptimum<Scalar> find_optimum(const ConstrainedProblem<Scalar>& problem, const Values& start,
                                        const MinimizeOptions& options, double sign) {
  const MaskedTraps traps;
  auto [minimum, kkt] = ConstrainedSearch(problem, start, options, sign).run();
  return {cast_minimum<Scalar>(std::move(minimum)), kkt.multipliers, kkt};
}

}  // namespace detail

template <Precision Scalar>
ConstrainedOptimum<Scalar> minimize(const ConstrainedProblem<Scalar>& problem, const Values& start,
                                    const MinimizeOptions& options) {
  return detail::find_optimum(problem, start, options, 1);
}

template <Precision Scalar>
ConstrainedOptimum<Scalar> maximize(const ConstrainedProblem<Scalar>& problem, const Values& start,
                                    const MinimizeOptions& options) {
  return detail::find_optimum(problem, start, options, -1);
}

}  // namespace costate
