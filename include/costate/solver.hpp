// Solves a problem, and differentiates it. Each function below the class is one call of a new Solver.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <concepts>
#include <utility>
#include <vector>

#include "costate/solver_base.hpp"

namespace costate {

// Solves one problem many times. Results stay valid after later calls, and the solver after an exception.
template <Precision Scalar>
class Solver : public SolverBase<Scalar> {
 public:
  template <int N, int M>
  explicit Solver(const Problem<N, M, Scalar>& problem) : SolverBase<Scalar>(detail::Access::inside(problem), {}) {}

  // This one also compiles the gradient methods that only options can ask for.
  template <int N, int M>
  explicit Solver(const Problem<N, M, Scalar>& problem, const Options& options)
      : SolverBase<Scalar>(detail::with_named_methods<Scalar>(detail::Access::inside(problem)), options) {}

  // F alone.
  Scalar value(const Values& p);

  Solution<Scalar> solve(const Values& p);

  // F and dF/dp. The adjoint method is in detail/sensitivity/gradient.hpp.
  Gradient<Scalar> gradient(const Values& p);

  // With an estimate of the error in F and in each entry of the gradient, for about four times the work.
  GradientWithError<Scalar> gradient_with_error(const Values& p);

  // Finds the tolerance. An entry that no tolerance resolves, as when its terms cancel, is held to the accuracy of the
  // largest.
  GradientWithError<Scalar> gradient_within(const Values& p, const Accuracy& accuracy);

  // The Hessian of F times v, for about three times the work of a gradient.
  Eigen::VectorX<Scalar> hessian_product(const Values& p, const Values& v);

  // One product for each parameter, made symmetric.
  Eigen::MatrixX<Scalar> hessian(const Values& p);

  // x(t) and dx(t)/dp, and with them F and its gradient, which are zero if the problem has no cost.
  Gradient<Scalar> sensitivities(const Values& p);

  // Of the least-squares costs. The Jacobian comes from forward sensitivities.
  Residuals<Scalar> residuals(const Values& p, Jacobian jacobian = Jacobian::accurate);

  // The gradient of a loss computed elsewhere, whose derivative with respect to x(times[k]) is row k of `cotangents`.
  // The problem's own costs take no part.
  template <class Derived>
  Eigen::VectorX<Scalar> pullback(const Values& p, const Values& times, const Eigen::DenseBase<Derived>& cotangents) {
    return pull_back_table(p, times, detail::to_table(cotangents));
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

 private:
  friend detail::Access;

  Solver(const detail::Definition& definition, const Options& options)
      : SolverBase<Scalar>(detail::with_named_methods<Scalar>(definition), options) {}

  Eigen::VectorX<Scalar> pull_back_table(const Values& p, const Values& times, detail::DataTable cotangents);
};

template <int N, int M, Precision Scalar>
Solution<Scalar> solve(const Problem<N, M, Scalar>& problem, const Values& p) {
  return Solver(problem).solve(p);
}

template <int N, int M, Precision Scalar>
Solution<Scalar> solve(const Problem<N, M, Scalar>& problem, const Values& p, const Options& options) {
  return Solver(problem, options).solve(p);
}

template <int N, int M, Precision Scalar>
Gradient<Scalar> gradient(const Problem<N, M, Scalar>& problem, const Values& p) {
  return Solver(problem).gradient(p);
}

template <int N, int M, Precision Scalar>
Gradient<Scalar> gradient(const Problem<N, M, Scalar>& problem, const Values& p, const Options& options) {
  return Solver(problem, options).gradient(p);
}

template <int N, int M, Precision Scalar>
GradientWithError<Scalar> gradient_with_error(const Problem<N, M, Scalar>& problem, const Values& p,
                                              const Options& options = {}) {
  return Solver(problem, options).gradient_with_error(p);
}

template <int N, int M, Precision Scalar>
GradientWithError<Scalar> gradient_within(const Problem<N, M, Scalar>& problem, const Values& p,
                                          const Accuracy& accuracy, const Options& options = {}) {
  return Solver(problem, options).gradient_within(p, accuracy);
}

template <int N, int M, Precision Scalar>
Eigen::VectorX<Scalar> hessian_product(const Problem<N, M, Scalar>& problem, const Values& p, const Values& v,
                                       const Options& options = {}) {
  return Solver(problem, options).hessian_product(p, v);
}

template <int N, int M, Precision Scalar>
Eigen::MatrixX<Scalar> hessian(const Problem<N, M, Scalar>& problem, const Values& p, const Options& options = {}) {
  return Solver(problem, options).hessian(p);
}

template <int N, int M, Precision Scalar>
Gradient<Scalar> sensitivities(const Problem<N, M, Scalar>& problem, const Values& p, const Options& options = {}) {
  return Solver(problem, options).sensitivities(p);
}

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/sensitivity/definitions/solver.hpp"
#endif
