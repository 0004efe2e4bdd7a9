// Defines what costate/objective_solver.hpp declares, by passing each call on to an ObjectiveEngine.
#pragma once

#include <Eigen/Core>
#include <memory>
#include <utility>

#include "costate/detail/optimize/objective/objective_engine.hpp"
#include "costate/objective_solver.hpp"

namespace costate {

template <Precision Scalar>
ObjectiveSolver<Scalar>::ObjectiveSolver(const Objective<Scalar>& objective, const Options& options)
    : engine_(std::make_unique<detail::ObjectiveEngine<double>>(detail::Access::inside(objective),
                                                                detail::problem_scalar<Scalar>(), options)) {}

template <Precision Scalar>
ObjectiveSolver<Scalar>::ObjectiveSolver(const ObjectiveSolver& other)
    : engine_(std::make_unique<detail::ObjectiveEngine<double>>(*other.engine_)) {}

template <Precision Scalar>
ObjectiveSolver<Scalar>::ObjectiveSolver(ObjectiveSolver&& other) noexcept = default;

template <Precision Scalar>
ObjectiveSolver<Scalar>& ObjectiveSolver<Scalar>::operator=(ObjectiveSolver other) noexcept {
  engine_ = std::move(other.engine_);
  return *this;
}

template <Precision Scalar>
ObjectiveSolver<Scalar>::~ObjectiveSolver() = default;

template <Precision Scalar>
double ObjectiveSolver<Scalar>::value(const Values& p) {
  return engine_->value(p);
}

template <Precision Scalar>
double ObjectiveSolver<Scalar>::operator()(const Values& p, Eigen::VectorXd& gradient) {
  return engine_->value_and_gradient(p, gradient);
}

template <Precision Scalar>
Eigen::MatrixXd ObjectiveSolver<Scalar>::hessian(const Values& p) {
  return engine_->hessian(p, detail::exact_hessian<Scalar>);
}

}  // namespace costate
