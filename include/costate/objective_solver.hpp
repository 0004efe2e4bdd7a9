// Evaluates an Objective and its derivatives, for an optimiser of the user's choice.
#pragma once

#include <Eigen/Core>
#include <memory>

#include "costate/objective.hpp"
#include "costate/options.hpp"

namespace costate {
namespace detail {
template <Precision Working>
class ObjectiveEngine;
}

// Evaluates an Objective many times. It copies the objective and keeps kernels and memory between calls, so each thread
// needs its own. Sums are in double, also for problems in float.
template <Precision Scalar = double>
class ObjectiveSolver {
 public:
  explicit ObjectiveSolver(const Objective<Scalar>& objective, const Options& options = {});

  ObjectiveSolver(const ObjectiveSolver& other);
  ObjectiveSolver(ObjectiveSolver&& other) noexcept;
  ObjectiveSolver& operator=(ObjectiveSolver other) noexcept;
  ~ObjectiveSolver();

  double value(const Values& p);

  // Returns F and writes dF/dp, as optimisers expect.
  double operator()(const Values& p, Eigen::VectorXd& gradient);

  // A term whose second derivatives are not supported, as across an event, gets differences of its gradient.
  Eigen::MatrixXd hessian(const Values& p);

 private:
  std::unique_ptr<detail::ObjectiveEngine<double>> engine_;
};

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/optimize/objective/objective_solver_definitions.hpp"
#endif
