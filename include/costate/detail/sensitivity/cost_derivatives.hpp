// The derivatives of the observation costs, which make the costate jump:  w += dl/dx  and  G += dl/dp.
#pragma once

#include <Eigen/Core>
#include <cstddef>

#include "costate/detail/sensitivity/function_derivatives.hpp"

namespace costate::detail {

template <Precision Scalar>
class CostDerivatives {
 public:
  CostDerivatives(ForwardSolution<Scalar>& solution, FunctionDerivatives<Scalar>& functions)
      : solution_(solution), functions_(functions) {}

  void add_observation(const Sample& sample, const Scalar* x, Adjoint<Scalar>& adjoint) {
    if (const MemberLanes& lanes = solution_.model().lanes(); lanes.is_group()) {
      seed_.resize(lanes.count, 1);  // Each cost of a group is one number in each lane, so the seeds never change.
    } else {
      solution_.costs().write_seeds(sample, seed_);
    }
    add(sample, x, adjoint);
  }

  // Of one residual of a least-squares cost.
  void add_residual(const Sample& sample, Eigen::Index column, const Scalar* x, Adjoint<Scalar>& adjoint) {
    const ObservationCost& cost = solution_.costs().cost_of(sample);
    seed_.assign(static_cast<std::size_t>(cost.data.cols()), 0);
    seed_.data()[column] = static_cast<Scalar>(1 / cost.sigma_of(sample.row, column));
    add(sample, x, adjoint);
  }

 private:
  void add(const Sample& sample, const Scalar* x, Adjoint<Scalar>& adjoint) {
    functions_.pull_back(solution_.model().observation_cost(sample.source),
                         solution_.costs().inputs_of(sample, solution_.fixed_inputs(), x), seed_.data(),
                         adjoint.costate.data(), adjoint.gradient.data());
  }

  ForwardSolution<Scalar>& solution_;
  FunctionDerivatives<Scalar>& functions_;
  Buffer<Scalar> seed_;
};

}  // namespace costate::detail
