// Linear least squares for matrices of any rank. Its decomposition is slow to compile, so the compiled form holds it
// once.
#pragma once

#include <Eigen/Core>

#include "costate/detail/base/linkage.hpp"

namespace costate::detail {

// Returns the shortest x that makes |matrix x - vector| least.
COSTATE_INLINE Eigen::VectorXd nearest_solution(const Eigen::MatrixXd& matrix, const Eigen::VectorXd& vector);

}  // namespace costate::detail

#ifndef COSTATE_COMPILED
#include "costate/detail/control/nearest_solution_definitions.hpp"
#endif
