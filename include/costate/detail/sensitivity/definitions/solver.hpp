// The members of Solver. Each turns floating-point traps off, and hands its work to the engine.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/sensitivity/checks/error_bars.hpp"
#include "costate/detail/sensitivity/gradient.hpp"
#include "costate/detail/sensitivity/hessian.hpp"
#include "costate/detail/sensitivity/residuals.hpp"
#include "costate/solver.hpp"

namespace costate {

template <Precision Scalar>
Scalar Solver<Scalar>::value(const Values& p) {
  const detail::MaskedTraps traps;
  return this->inside().solve(p, detail::Changes::none);
}

template <Precision Scalar>
Solution<Scalar> Solver<Scalar>::solve(const Values& p) {
  const detail::MaskedTraps traps;
  detail::Engine<Scalar>& engine = this->inside();
  return {.value = engine.solve(p, {.storage = detail::Storage::what_fits, .reads_trajectory = true}),
          .state = engine.state(),
          .predictions = engine.solution().costs().predictions(),
          .stats = engine.stats(),
          .events = engine.events(),
          .final_time = engine.solution().end_time()};
}

template <Precision Scalar>
Gradient<Scalar> Solver<Scalar>::gradient(const Values& p) {
  const detail::MaskedTraps traps;
  return detail::compute_gradient(this->inside(), p);
}

template <Precision Scalar>
GradientWithError<Scalar> Solver<Scalar>::gradient_with_error(const Values& p) {
  const detail::MaskedTraps traps;
  return detail::gradient_with_error_bars(this->inside(), p);
}

template <Precision Scalar>
GradientWithError<Scalar> Solver<Scalar>::gradient_within(const Values& p, const Accuracy& accuracy) {
  const detail::MaskedTraps traps;
  return detail::gradient_to_accuracy(this->inside(), p, accuracy);
}

template <Precision Scalar>
Eigen::VectorX<Scalar> Solver<Scalar>::hessian_product(const Values& p, const Values& v) {
  const detail::MaskedTraps traps;
  detail::require_size(v, this->inside().definition().parameters, "v");
  detail::require_finite<Scalar>(v, "v");
  return detail::hessian_product(this->inside(), p, v);
}

template <Precision Scalar>
Eigen::MatrixX<Scalar> Solver<Scalar>::hessian(const Values& p) {
  const detail::MaskedTraps traps;
  return detail::hessian_matrix(this->inside(), p);
}

template <Precision Scalar>
Gradient<Scalar> Solver<Scalar>::sensitivities(const Values& p) {
  const detail::MaskedTraps traps;
  this->inside().solve(p, {detail::Storage::everything, detail::Changes::of_parameters, true});
  return detail::differentiate_forward(this->inside(), true);
}

template <Precision Scalar>
Residuals<Scalar> Solver<Scalar>::residuals(const Values& p, Jacobian jacobian) {
  const detail::MaskedTraps traps;
  return detail::compute_residuals(this->inside(), p, jacobian);
}

template <Precision Scalar>
Eigen::VectorX<Scalar> Solver<Scalar>::pull_back_table(const Values& p, const Values& times,
                                                       detail::DataTable cotangents) {
  const detail::MaskedTraps traps;
  detail::Engine<Scalar>& engine = this->inside();
  engine.solve(p, detail::Changes::by_adjoint, true);
  const detail::ExternalLoss loss = detail::external_loss(engine.solution(), times, std::move(cotangents));
  const detail::AdjointSteps steps(engine, &loss);
  engine.differentiate(steps, detail::Doubt::verify);
  return detail::to_eigen(steps.reverse().gradient().data(), p.size());
}

}  // namespace costate
