// Evaluates an Objective and its derivatives, for an optimiser of the user's choice.
#pragma once

#include <Eigen/Core>
#include <concepts>
#include <memory>

#include "costate/check_gradient.hpp"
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

// Compares the gradient of the whole sum with finite differences.
template <std::same_as<double> Scalar>
GradientCheck check_gradient(const Objective<Scalar>& objective, const Values& p, const Options& options = {}) {
  const detail::MakeDifferentiable make = [&](const Options& chosen) {
    const auto solver = std::make_shared<ObjectiveSolver<Scalar>>(objective, chosen);
    const auto gradient = [solver](const Values& at) {
      Eigen::VectorXd result;
      (*solver)(at, result);
      return result;
    };
    return detail::Differentiable{[solver](const Values& at) { return solver->value(at); }, gradient};
  };
  // The tightest tolerance of collocation. A tighter one would take a study of many stiff experiments minutes.
  constexpr double tight_rtol = 1e-12;
  return detail::check_against_differences<Scalar>(make, detail::Access::inside(objective).names(), p, options,
                                                   make(options).gradient(p), tight_rtol);
}

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/optimize/objective/objective_solver_definitions.hpp"
#endif
