// Defines what costate/batch_solver.hpp and squares.hpp declare, by passing each call on to a BatchEngine.
#pragma once

#include <Eigen/Core>
#include <memory>
#include <utility>

#include "costate/batch_solver.hpp"
#include "costate/detail/batch/batch_engine.hpp"
#include "costate/detail/batch/ranks.hpp"
#include "costate/detail/batch/squares.hpp"

namespace costate {

template <Precision Scalar>
BatchSolver<Scalar>::BatchSolver(const detail::BatchDefinition& batch, const Options& options) {
  detail::on_all_ranks(batch.ranks.get(), [&] {
    batch.problem->require_cost();
    engine_ = std::make_unique<detail::BatchEngine<Scalar>>(batch, options);
    return batch.size();
  });
}

template <Precision Scalar>
BatchSolver<Scalar>::BatchSolver(const BatchSolver& other) : BatchSolver(other.batch(), other.options()) {}

template <Precision Scalar>
BatchSolver<Scalar>::BatchSolver(BatchSolver&& other) noexcept = default;

template <Precision Scalar>
BatchSolver<Scalar>& BatchSolver<Scalar>::operator=(BatchSolver other) noexcept {
  engine_ = std::move(other.engine_);
  return *this;
}

template <Precision Scalar>
BatchSolver<Scalar>::~BatchSolver() = default;

template <Precision Scalar>
const Batch<Scalar>& BatchSolver<Scalar>::batch() const {
  return engine_->batch();
}

template <Precision Scalar>
const Options& BatchSolver<Scalar>::options() const {
  return engine_->options();
}

template <Precision Scalar>
double BatchSolver<Scalar>::value(const Values& p) {
  return engine_->value(p);
}

template <Precision Scalar>
BatchGradient BatchSolver<Scalar>::gradient(const Values& p) {
  return engine_->gradient(p, nullptr);
}

template <Precision Scalar>
BatchGradient BatchSolver<Scalar>::gradient(const Values& p, Subset members) {
  return engine_->gradient(p, &members.indices);
}

template <Precision Scalar>
Eigen::MatrixXd BatchSolver<Scalar>::hessian(const Values& p) {
  return engine_->hessian(p);
}

template <Precision Scalar>
double BatchSolver<Scalar>::operator()(const Values& p, Eigen::VectorXd& gradient_out) {
  BatchGradient result = gradient(p);
  gradient_out = std::move(result.gradient);
  return result.value;
}

template <Precision Scalar>
Gradients BatchSolver<Scalar>::gradients_of_rows(const detail::DataTable& rows) {
  return engine_->gradients(rows);
}

template <Precision Scalar>
void BatchSolver<Scalar>::forget_pivots() {
  engine_->forget_pivots();
}

namespace detail {

template <Precision Working, Precision Scalar>
QuadraticPair<Working> sum_squares(BatchSolver<Scalar>& solver, const Values& p, Jacobian jacobian) {
  return Access::inside(solver).template squares<Working>(p, jacobian);
}

}  // namespace detail
}  // namespace costate
