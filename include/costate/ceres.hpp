// The least-squares costs of a problem as one residual block of Ceres. Link Ceres. The compiled library knows nothing
// of Ceres, so this adapter is compiled into the program in both forms.
#pragma once

#include <Eigen/Core>
#include <ceres/cost_function.h>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "costate/costate.hpp"

namespace costate {

// Its one parameter block is p. Where the solve fails it returns false, and Ceres backs away. One cost may serve
// several residual blocks, and several threads at once.
class CeresCost final : public ceres::CostFunction {
 public:
  template <int N, int M>
  explicit CeresCost(const Problem<N, M>& problem, const Options& options = {}) : original_(problem, options) {
    const detail::Definition& definition = detail::Access::inside(problem);
    if (!definition.is_least_squares() || definition.count_residuals() == 0) {
      detail::misuse("CeresCost takes a problem with data whose costs are all least_squares; for others use minimize");
    }
    set_num_residuals(static_cast<int>(definition.count_residuals()));
    mutable_parameter_block_sizes()->push_back(static_cast<std::int32_t>(definition.parameters));
  }

  bool Evaluate(const double* const* parameters, double* residuals, double** jacobians) const override {
    const Eigen::Index m = parameter_block_sizes()[0];
    const bool with_jacobian = jacobians != nullptr && jacobians[0] != nullptr;
    Solver<> solver = borrow_solver();
    const bool solved = detail::succeeds([&] {
      const Residuals<> result =
          solver.residuals(Eigen::VectorXd::Map(parameters[0], m), with_jacobian ? Jacobian::accurate : Jacobian::none);
      Eigen::VectorXd::Map(residuals, num_residuals()) = result.values;
      if (with_jacobian) {
        detail::DataTable::Map(jacobians[0], num_residuals(), m) = result.jacobian;
      }
    });
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(solver));
    return solved;
  }

 private:
  // A Solver serves one thread at a time, so there are as many as have ever been needed at once.
  Solver<> borrow_solver() const {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) {
      return original_;
    }
    Solver<> solver = std::move(idle_.back());
    idle_.pop_back();
    return solver;
  }

  Solver<> original_;  // never solves, so that any thread may copy it
  mutable std::mutex mutex_;
  mutable std::vector<Solver<>> idle_;
};

}  // namespace costate
