// The members of ForwardIntegrator and AdjointIntegrator.
#pragma once

#include <Eigen/Core>
#include <utility>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/sensitivity/forward_gradient.hpp"
#include "costate/detail/sensitivity/gradient.hpp"
#include "costate/integrators.hpp"

namespace costate {

namespace detail {

// `loss` is null for the problem's own costs.
template <Precision Scalar>
AdjointSolution<Scalar> integrate_adjoint(Engine<Scalar>& engine, const ExternalLoss* loss) {
  const AdjointSteps steps(engine, loss);
  engine.differentiate(steps, Doubt::verify);
  const ReversePass<Scalar>& reverse = steps.reverse();
  return {.initial_costate = to_eigen(reverse.adjoint().costate.data(), engine.definition().states),
          .direct_gradient = to_eigen(reverse.adjoint().gradient.data(), engine.definition().parameters),
          .costate = costate_of(engine, reverse),
          .stats = engine.stats(reverse.method(), reverse.work(), reverse.linear_solver())};
}

}  // namespace detail

template <Precision Scalar>
Scalar ForwardIntegrator<Scalar>::integrate(const Values& p) {
  const detail::MaskedTraps traps;
  return this->inside().solve(p, detail::Changes::of_start_too, true);
}

template <Precision Scalar>
Scalar ForwardIntegrator<Scalar>::value() const {
  return this->inside().value();
}

template <Precision Scalar>
double ForwardIntegrator<Scalar>::final_time() const {
  return this->inside().solution().end_time();
}

template <Precision Scalar>
Trajectory<Scalar> ForwardIntegrator<Scalar>::state() const {
  return this->inside().state();
}

template <Precision Scalar>
Eigen::MatrixX<Scalar> ForwardIntegrator<Scalar>::predictions() const {
  return this->inside().solution().costs().predictions();
}

template <Precision Scalar>
std::vector<Event> ForwardIntegrator<Scalar>::events() const {
  return this->inside().events();
}

template <Precision Scalar>
Stats ForwardIntegrator<Scalar>::stats() const {
  return this->inside().stats();
}

template <Precision Scalar>
Gradient<Scalar> ForwardIntegrator<Scalar>::differentiate(bool keep) {
  const detail::MaskedTraps traps;
  return detail::differentiate_forward(this->inside(), keep);
}

template <Precision Scalar>
Eigen::VectorX<Scalar> ForwardIntegrator<Scalar>::through_initial_state(const Eigen::VectorX<Scalar>& costate) {
  const detail::MaskedTraps traps;
  const detail::Definition& definition = this->inside().definition();
  if (std::cmp_not_equal(costate.size(), definition.states)) {
    detail::misuse("the costate has ", costate.size(), " entries, expected ", definition.states);
  }
  Eigen::VectorX<Scalar> gradient = Eigen::VectorX<Scalar>::Zero(static_cast<Eigen::Index>(definition.parameters));
  detail::FunctionDerivatives functions(this->inside().solution());
  detail::BoundaryDerivatives boundary(this->inside().solution(), functions);
  definition.names.use_in_errors([&] { boundary.add_initial_state(costate.data(), gradient.data()); });
  return gradient;
}

template <Precision Scalar>
AdjointSolution<Scalar> AdjointIntegrator<Scalar>::integrate() {
  const detail::MaskedTraps traps;
  detail::Engine<Scalar>& engine = detail::Access::inside(*forward_);
  engine.definition().require_cost();
  return detail::integrate_adjoint(engine, nullptr);
}

template <Precision Scalar>
AdjointSolution<Scalar> AdjointIntegrator<Scalar>::integrate_table(const Values& times, detail::DataTable cotangents) {
  const detail::MaskedTraps traps;
  detail::Engine<Scalar>& engine = detail::Access::inside(*forward_);
  const detail::ExternalLoss loss = detail::external_loss(engine.solution(), times, std::move(cotangents));
  return detail::integrate_adjoint(engine, &loss);
}

}  // namespace costate
