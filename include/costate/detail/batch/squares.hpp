// The least-squares costs of a batch as a quadratic model, which is what a fit needs of them.
#pragma once

#include <Eigen/Core>
#include <array>

#include "costate/concepts.hpp"
#include "costate/results.hpp"
#include "costate/values.hpp"

namespace costate {

template <Precision Scalar>
class BatchSolver;

namespace detail {

// A function at one point. For residuals r with the Jacobian J, the three members are r' r / 2, J' r and J' J. A
// gradient or a matrix that nobody has asked for is empty.
template <Precision Working>
struct Quadratic {
  Working value = 0;
  Eigen::VectorX<Working> gradient{};
  Eigen::MatrixX<Working> matrix{};
};

// Two parts of one function, which the caller needs to keep apart.
template <Precision Working>
using QuadraticPair = std::array<Quadratic<Working>, 2>;

// The first part holds the costs whose noise is to be estimated, and the second those with a known sigma.
template <Precision Working, Precision Scalar>
QuadraticPair<Working> sum_squares(BatchSolver<Scalar>& solver, const Values& p, Jacobian jacobian);

}  // namespace detail
}  // namespace costate
