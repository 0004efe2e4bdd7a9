// The choice of a linear solver by size and pattern.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <functional>
#include <memory>

#include "costate/core/compact_code.hpp"
#include "costate/core/lu.hpp"
#include "costate/integrate/method.hpp"

COSTATE_COMPACT_BEGIN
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

namespace detail {

// The matrices  shift * A + B,  known by their action.
template <Precision Scalar>
class ShiftedOperator {
 public:
  virtual ~ShiftedOperator() = default;
  // out = A a + B b
  virtual void apply(const Scalar* a, const Scalar* b, Scalar* out) = 0;
  // v <- roughly (shift * A + B)^-1 v
  virtual void precondition(double shift, Scalar* v) = 0;
};

template <Precision Scalar>
class IterativeSolver {
 public:
  virtual ~IterativeSolver() = default;
  // Like System::solve.
  virtual bool solve(ShiftedOperator<Scalar>& matrix, const Shifts<Scalar>& shifts, Scalar* b, std::size_t count,
                     std::size_t stride, const Scalar* weights) = 0;
  // Products with the matrix in a recent solve.
  [[nodiscard]] virtual double products() const = 0;
};

// An iterative solver works in a norm, which cannot weigh entries more unevenly than this.
template <Precision Scalar>
double iterative_resolution() {
  return std::sqrt(epsilon<Scalar>);
}

inline constexpr std::size_t largest_small_system = 64;

// The solvers for large systems are null for a problem of a small fixed size, which then does not compile them.
template <Precision Scalar>
struct LinearAlgebra {
  PivotSearch sparse_pivots = nullptr;
  double (*sparse_operations)(const Pattern&, double limit) = nullptr;
  std::unique_ptr<IterativeSolver<Scalar>> (*make_iterative)(std::size_t size) = nullptr;
  std::unique_ptr<StabilizedMethod<double>> (*make_stabilized)(Work& work) = nullptr;
  LinearSolver requested = LinearSolver::automatic;

  [[nodiscard]] LinearSolver direct_solver(const Pattern& pattern) const {
    if (requested == LinearSolver::dense || requested == LinearSolver::sparse) {
      return requested;
    }
    const std::size_t n = pattern.size();
    return sparse_pivots == nullptr || n <= largest_small_system || 4 * std::size_t{pattern.entries()} > n * n
               ? LinearSolver::dense
               : LinearSolver::sparse;
  }

  [[nodiscard]] PivotSearch pivot_search(const Pattern& pattern) const {
    return direct_solver(pattern) == LinearSolver::dense ? dense_pivots : sparse_pivots;
  }

  // The operations of one factorisation, or infinity where iterating is cheaper, as on a three-dimensional grid.
  [[nodiscard]] double expected_operations(const Pattern& pattern) const {
    const double n = pattern.size();
    const bool dense = direct_solver(pattern) == LinearSolver::dense;
    const double limit = dense ? 3e8 : 1500.0 * pattern.entries();
    const double operations = dense ? pattern.entries() * n / 3 : sparse_operations(pattern, limit);
    if (operations > limit) {
      return infinity;
    }
    return operations;
  }
};

}  // namespace detail
}  // namespace costate
COSTATE_COMPACT_END
