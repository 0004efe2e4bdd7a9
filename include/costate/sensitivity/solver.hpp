#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <concepts>
#include <type_traits>
#include <utility>
#include <vector>

#include "costate/sensitivity/adjoint_integrator.hpp"

namespace costate::inline COSTATE_ABI {

// Solves one problem many times. It copies the problem and keeps kernels and memory between calls, so each thread needs
// its own. Results stay valid after later calls.
template <Precision Scalar = double>
class Solver : private ForwardIntegrator<Scalar> {
  using Forward = ForwardIntegrator<Scalar>;

 public:
  template <int N, int M>
  explicit Solver(const Problem<N, M, Scalar>& problem, const Options& options = {}) : Forward(problem, options) {}

  Solver(const detail::Definition& definition, const Options& options, const detail::LinearAlgebra<Scalar>& algebra)
      : Forward(definition, options, algebra) {}

  using Forward::initial_state;
  using Forward::options;
  using Forward::set;

  // F alone.
  Scalar value(const Values& p) { return Forward::integrate(p); }

  Solution<Scalar> solve(const Values& p) {
    return {Forward::integrate(p), Forward::state(), Forward::predictions(), Forward::stats()};
  }

  Gradient<Scalar> gradient(const Values& p) {
    Forward& forward = *this;
    // 1. Solve for x(t0) and integrate forward.
    forward.integrate(p);
    if (options().method == GradientMethod::forward_sensitivities) {
      Forward::require_cost();
      return forward.differentiate(options().keep_trajectory);
    }
    // 2. Integrate the costate backward, and with it the gradient integral.
    AdjointSolution<Scalar> adjoint = AdjointIntegrator(forward).integrate();
    // 3. Add what comes through the initial state.
    adjoint.direct_gradient += forward.through_initial_state(adjoint.initial_costate);

    return {forward.value(), std::move(adjoint.direct_gradient),
            options().keep_trajectory ? forward.state() : Trajectory<Scalar>(), std::move(adjoint.costate),
            std::move(adjoint.stats)};
  }

  // x(t) and dx(t)/dp, and with them F and its gradient, which are zero if the problem has no cost.
  Gradient<Scalar> sensitivities(const Values& p) {
    Forward::integrate(p);
    return Forward::differentiate(true);
  }

  // The gradient of a loss computed elsewhere, whose derivative with respect to x(times[k]) is row k of `cotangents`.
  // The problem's own costs take no part.
  template <class Derived>
  Eigen::VectorX<Scalar> pullback(const Values& p, const Values& times, const Eigen::DenseBase<Derived>& cotangents) {
    Forward& forward = *this;
    forward.integrate(p);
    const AdjointSolution<Scalar> adjoint = AdjointIntegrator(forward).integrate(times, cotangents);
    return adjoint.direct_gradient + forward.through_initial_state(adjoint.initial_costate);
  }

  // Returns F and writes dF/dp, as optimisers expect. A vector that can be resized is.
  template <class Output>
    requires requires(Output& output) { output[0] = Scalar{}; }
  Scalar operator()(const Values& p, Output&& gradient_out) {
    const Gradient<Scalar> result = gradient(p);
    using Plain = std::remove_cvref_t<Output>;
    if constexpr (std::same_as<Plain, Eigen::VectorX<Scalar>> || std::same_as<Plain, std::vector<Scalar>>) {
      gradient_out.resize(static_cast<decltype(gradient_out.size())>(p.size()));
    }
    if (std::cmp_not_equal(gradient_out.size(), p.size())) {
      detail::misuse("the vector for the gradient has ", gradient_out.size(), " entries, expected ", p.size());
    }
    std::ranges::copy(result.gradient, gradient_out.begin());
    return result.value;
  }
};

template <int N, int M, Precision Scalar>
Solution<Scalar> solve(const Problem<N, M, Scalar>& problem, const Values& p, const Options& options = {}) {
  return Solver(problem, options).solve(p);
}

template <int N, int M, Precision Scalar>
Gradient<Scalar> gradient(const Problem<N, M, Scalar>& problem, const Values& p, const Options& options = {}) {
  return Solver(problem, options).gradient(p);
}

template <int N, int M, Precision Scalar>
Gradient<Scalar> sensitivities(const Problem<N, M, Scalar>& problem, const Values& p, const Options& options = {}) {
  return Solver(problem, options).sensitivities(p);
}

}  // namespace costate::inline COSTATE_ABI
