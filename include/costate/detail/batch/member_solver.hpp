// Solves one member of a batch after another with one Solver.
#pragma once

#include <Eigen/Core>
#include <cstddef>

#include "costate/batch.hpp"
#include "costate/detail/sensitivity/engine.hpp"
#include "costate/solver.hpp"

namespace costate::detail {

template <Precision Scalar>
class MemberSolver {
 public:
  // `problem` must outlive this object, and so must each member.
  MemberSolver(const Definition& problem, const Options& options)
      : problem_(problem), solver_(Access::make<Solver<Scalar>>(problem, options)) {}

  Solver<Scalar>& of(const Variation& member) {
    if (&member != member_) {
      Access::inside(solver_).vary(problem_, member, *member_);
      member_ = &member;
    }
    return solver_;
  }

  // Pivots that are kept would make the last bits depend on what was solved before.
  void forget_pivots() { Access::inside(solver_).forget_pivots(); }

 private:
  const Definition& problem_;
  Solver<Scalar> solver_;
  Variation none_;
  const Variation* member_ = &none_;
};

}  // namespace costate::detail
