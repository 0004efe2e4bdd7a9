// The choice of a linear solver for implicit steps, and preconditioners. See docs/stiff.md.
#pragma once

#include <Eigen/Core>
#include <functional>

namespace costate {

enum class LinearSolver { automatic, dense, sparse, krylov };

// Stands for the matrix  shift * dh/dxdot + dh/dx,  which for explicit dynamics is  shift * I - d(rhs)/dx.
struct Linearization {
  double t;
  Eigen::Map<const Eigen::VectorXd> x;
  Eigen::Map<const Eigen::VectorXd> p;
  double shift;
  bool transposed;
};

// Replaces v by an approximation of the inverse of that matrix, or of its transpose, times v.
using Preconditioner = std::function<void(const Linearization& at, Eigen::Map<Eigen::VectorXd>& v)>;

}  // namespace costate
