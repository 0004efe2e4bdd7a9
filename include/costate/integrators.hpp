// The three steps of the adjoint method, for a program that takes them one by one:
//
//   forward.integrate(p);
//   const auto adjoint = AdjointIntegrator(forward).integrate();
//   gradient = adjoint.direct_gradient + forward.through_initial_state(adjoint.initial_costate);
#pragma once

#include <Eigen/Core>
#include <vector>

#include "costate/solver_base.hpp"

namespace costate {

// Solves for x(t0), integrates the dynamics, and keeps the solution for an AdjointIntegrator.
template <Precision Scalar>
class ForwardIntegrator : public SolverBase<Scalar> {
 public:
  template <int N, int M>
  explicit ForwardIntegrator(const Problem<N, M, Scalar>& problem)
      : SolverBase<Scalar>(detail::Access::inside(problem), {}) {}

  // This one also compiles the gradient methods that only options can ask for.
  template <int N, int M>
  explicit ForwardIntegrator(const Problem<N, M, Scalar>& problem, const Options& options)
      : SolverBase<Scalar>(detail::with_named_methods<Scalar>(detail::Access::inside(problem)), options) {}

  // Returns F(p).
  Scalar integrate(const Values& p);

  // These are of the latest solution.
  [[nodiscard]] Scalar value() const;
  [[nodiscard]] double final_time() const;
  [[nodiscard]] Trajectory<Scalar> state() const;
  [[nodiscard]] Eigen::MatrixX<Scalar> predictions() const;
  [[nodiscard]] std::vector<Event> events() const;
  [[nodiscard]] Stats stats() const;

  // Its gradient by forward sensitivities. With `keep` the result also gives state(t) and sensitivity(t).
  Gradient<Scalar> differentiate(bool keep);

  // (dx(t0)/dp)' costate: the part of the gradient that comes through the initial state.
  [[nodiscard]] Eigen::VectorX<Scalar> through_initial_state(const Eigen::VectorX<Scalar>& costate);
};

// Integrates the costate in reverse time along the latest solution of a ForwardIntegrator, under its options. The
// discrete adjoint may repeat that solution on a finer mesh.
template <Precision Scalar = double>
class AdjointIntegrator {
 public:
  // `forward` must outlive this object.
  explicit AdjointIntegrator(ForwardIntegrator<Scalar>& forward) : forward_(&forward) {}

  // For the problem's own costs.
  AdjointSolution<Scalar> integrate();

  // For a loss computed elsewhere, whose derivative with respect to x(times[k]) is row k of `cotangents`.
  template <class Derived>
  AdjointSolution<Scalar> integrate(const Values& times, const Eigen::DenseBase<Derived>& cotangents) {
    return integrate_table(times, detail::to_table(cotangents));
  }

 private:
  AdjointSolution<Scalar> integrate_table(const Values& times, detail::DataTable cotangents);

  ForwardIntegrator<Scalar>* forward_;
};

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/sensitivity/definitions/integrators.hpp"
#endif
