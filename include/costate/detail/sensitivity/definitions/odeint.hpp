// The members of OdeintProblem.
#pragma once

#include <Eigen/Core>
#include <memory>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/sensitivity/pointwise_equations.hpp"
#include "costate/odeint.hpp"

namespace costate {

template <Precision Scalar>
OdeintProblem<Scalar>::OdeintProblem(const detail::Definition& definition, const Values& p) {
  const detail::MaskedTraps traps;
  equations_ = std::make_shared<detail::PointwiseEquations<Scalar>>(definition, p);
}

template <Precision Scalar>
double OdeintProblem<Scalar>::start_time() const {
  return equations_->span().start;
}

template <Precision Scalar>
double OdeintProblem<Scalar>::end_time() const {
  return equations_->span().end;
}

template <Precision Scalar>
std::vector<Scalar> OdeintProblem<Scalar>::initial_state() const {
  return equations_->initial_state();
}

template <Precision Scalar>
Scalar OdeintProblem<Scalar>::value_of(const State& final_state) const {
  const detail::MaskedTraps traps;
  return equations_->names().use_in_errors([&] { return equations_->value(final_state); });
}

template <Precision Scalar>
std::vector<Scalar> OdeintProblem<Scalar>::final_adjoint_of(const State& final_state) const {
  const detail::MaskedTraps traps;
  return equations_->names().use_in_errors([&] { return equations_->final_adjoint(final_state); });
}

template <Precision Scalar>
Eigen::VectorX<Scalar> OdeintProblem<Scalar>::gradient_of(const State& initial_adjoint) const {
  const detail::MaskedTraps traps;
  return equations_->names().use_in_errors([&] { return equations_->gradient(initial_adjoint); });
}

template <Precision Scalar>
void OdeintProblem<Scalar>::evaluate_dynamics(double t, const State& y, State& dydt) const {
  const detail::MaskedTraps traps;
  equations_->names().use_in_errors([&] { equations_->dynamics(t, y, dydt); });
}

template <Precision Scalar>
void OdeintProblem<Scalar>::evaluate_adjoint(double t, const State& y, const State& z, State& dzdt) const {
  const detail::MaskedTraps traps;
  equations_->names().use_in_errors([&] { equations_->adjoint(t, y, z, dzdt); });
}

}  // namespace costate
