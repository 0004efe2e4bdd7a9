// minimize and maximize for a ConstrainedProblem. Link Ipopt, through the target costate::ipopt or pkg-config.
#pragma once

#include <Eigen/Core>
#include <ostream>

#include "costate/kkt.hpp"

namespace costate {

// The result of a constrained search. It has converged only if the necessary conditions of first and second order hold.
template <Precision Scalar = double>
struct ConstrainedOptimum : Minimum<Scalar> {
  Eigen::VectorXd multipliers{};  // of the constraints, in L = F + multipliers' g
  KktReport kkt{};
};

template <Precision Scalar>
std::ostream& operator<<(std::ostream& out, const ConstrainedOptimum<Scalar>& optimum) {
  return out << static_cast<const Minimum<Scalar>&>(optimum) << optimum.kkt;
}

// Finds a local minimum of F under the constraints, by Ipopt's interior-point method.
template <Precision Scalar>
ConstrainedOptimum<Scalar> minimize(const ConstrainedProblem<Scalar>& problem, const Values& start,
                                    const MinimizeOptions& options = {});

// Finds a local maximum in the same way.
template <Precision Scalar>
ConstrainedOptimum<Scalar> maximize(const ConstrainedProblem<Scalar>& problem, const Values& start,
                                    const MinimizeOptions& options = {});

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/optimize/constrained/ipopt_definitions.hpp"
#endif
