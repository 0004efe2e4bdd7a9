// The members of SolverBase.
#pragma once

#include <memory>
#include <utility>

#include "costate/detail/sensitivity/engine.hpp"
#include "costate/solver_base.hpp"

namespace costate {

template <Precision Scalar>
SolverBase<Scalar>::SolverBase(const detail::Definition& definition, const Options& options)
    : engine_(std::make_unique<detail::Engine<Scalar>>(definition, options)) {}

template <Precision Scalar>
SolverBase<Scalar>::SolverBase(const SolverBase& other) : SolverBase(other.engine_->definition(), other.options()) {
  engine_->take_constants(other.engine_->constants());
}

template <Precision Scalar>
SolverBase<Scalar>::SolverBase(SolverBase&& other) noexcept = default;

template <Precision Scalar>
SolverBase<Scalar>& SolverBase<Scalar>::operator=(const SolverBase& other) {
  if (this != &other) {
    *this = SolverBase(other);
  }
  return *this;
}

template <Precision Scalar>
SolverBase<Scalar>& SolverBase<Scalar>::operator=(SolverBase&& other) noexcept = default;

template <Precision Scalar>
SolverBase<Scalar>::~SolverBase() = default;

template <Precision Scalar>
const Options& SolverBase<Scalar>::options() const {
  return engine_->options();
}

template <Precision Scalar>
void SolverBase<Scalar>::set(const Constants& constants, const Values& values) {
  engine_->set(constants, values);
}

template <Precision Scalar>
void SolverBase<Scalar>::initial_state(const Values& x0) {
  engine_->set_initial_state(x0);
}

template <Precision Scalar>
void SolverBase<Scalar>::replace(const Observations& observations, const Values* times, detail::DataTable data,
                                 const Sigma& sigma) {
  engine_->set(observations, times, std::move(data), sigma);
}

template <Precision Scalar>
void SolverBase<Scalar>::replace(const Schedule& schedule, const Values& times, const detail::DataTable* data) {
  engine_->set(schedule, times, data);
}

}  // namespace costate
