// The choice of a linear solver by the size and the pattern of the matrix.
#pragma once

#include <cstddef>

#include "costate/detail/linear/lu.hpp"
#include "costate/detail/model/definition.hpp"
#include "costate/linear_solver.hpp"

namespace costate::detail {

class LinearAlgebra {
 public:
  LinearAlgebra(LinearSolver requested, const LargeSystemSolvers& large) : requested_(requested), large_(large) {}

  [[nodiscard]] LinearSolver requested() const { return requested_; }

  // Null if the problem has a small fixed size.
  [[nodiscard]] PivotSearch sparse_pivots() const { return large_.sparse_pivots; }

  // Whether GMRES may take the place of a factorisation that would cost too much.
  [[nodiscard]] bool may_iterate() const { return requested_ == LinearSolver::automatic && sparse_pivots() != nullptr; }

  [[nodiscard]] LinearSolver direct_solver(const Pattern& pattern) const {
    if (requested_ == LinearSolver::dense || requested_ == LinearSolver::sparse) {
      return requested_;
    }
    const std::size_t n = pattern.size();
    const bool is_full = sparsity * pattern.entries() > n * n;
    return sparse_pivots() == nullptr || n <= largest_small_system || is_full ? LinearSolver::dense
                                                                              : LinearSolver::sparse;
  }

  // Both direct solvers keep their factors sparse, and differ only in how they find the pivots. For a small matrix the
  // dense search already chooses them for little fill-in, so it also serves there when `sparse` is asked for.
  [[nodiscard]] PivotSearch pivot_search(const Pattern& pattern) const {
    return searches_densely(pattern) ? dense_pivots : sparse_pivots();
  }

  // The operations of one factorisation, or infinity where iterating is cheaper, as on a three-dimensional grid.
  [[nodiscard]] double expected_operations(const Pattern& pattern) const {
    const double n = pattern.size();
    const bool dense = searches_densely(pattern);
    const double limit = dense ? most_dense_operations : most_operations_per_entry * pattern.entries();
    const double operations = dense ? pattern.entries() * n / 3 : large_.sparse_operations(pattern, limit);
    if (operations > limit) {
      return infinity;
    }
    return operations;
  }

 private:
  // A matrix counts as sparse if at most one entry in this many is not zero.
  static constexpr std::size_t sparsity = 4;
  // This is the work for a full matrix of about a thousand rows.
  static constexpr double most_dense_operations = 3e8;
  // The fill-in of a large grid in two dimensions stays below this, and that of one in three does not.
  static constexpr double most_operations_per_entry = 1500;

  [[nodiscard]] bool searches_densely(const Pattern& pattern) const {
    return sparse_pivots() == nullptr || direct_solver(pattern) == LinearSolver::dense;
  }

  LinearSolver requested_;
  LargeSystemSolvers large_;
};

}  // namespace costate::detail
