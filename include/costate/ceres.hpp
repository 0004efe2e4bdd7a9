// The least-squares costs of a problem as one residual block of Ceres. Link Ceres.
#pragma once

#include <Eigen/Core>
#include <ceres/cost_function.h>
#include <cstdint>

#include "costate/costate.hpp"

namespace costate::inline COSTATE_ABI {

// Its one parameter block is p. Where the solve fails it returns false, and Ceres backs away.
class CeresCost final : public ceres::CostFunction {
 public:
  template <int N, int M>
  explicit CeresCost(const Problem<N, M>& problem, const Options& options = {}) : solver_(problem, options) {
    const detail::Definition& definition = problem.definition();
    if (!definition.is_least_squares() || definition.count_residuals() == 0) {
      detail::misuse("CeresCost takes a problem with data whose costs are all least_squares; for others use minimize");
    }
    set_num_residuals(static_cast<int>(definition.count_residuals()));
    mutable_parameter_block_sizes()->push_back(static_cast<std::int32_t>(definition.parameters));
  }

  bool Evaluate(const double* const* parameters, double* residuals, double** jacobians) const override {
    const Eigen::Index m = parameter_block_sizes()[0];
    const bool with_jacobian = jacobians != nullptr && jacobians[0] != nullptr;
    return detail::succeeds([&] {
      const Residuals<> result = solver_.residuals(Eigen::VectorXd::Map(parameters[0], m),
                                                   with_jacobian ? Jacobian::accurate : Jacobian::none);
      Eigen::VectorXd::Map(residuals, num_residuals()) = result.values;
      if (with_jacobian) {
        detail::DataTable::Map(jacobians[0], num_residuals(), m) = result.jacobian;
      }
    });
  }

 private:
  mutable Solver<> solver_;  // so each residual block needs its own CeresCost
};

}  // namespace costate::inline COSTATE_ABI
