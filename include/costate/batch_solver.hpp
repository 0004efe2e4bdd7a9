// Solves a batch: its value, gradient and Hessian, or one gradient for each of many sets of parameters.
#pragma once

#include <Eigen/Core>
#include <memory>

#include "costate/batch.hpp"
#include "costate/batch_results.hpp"
#include "costate/detail/base/access.hpp"
#include "costate/options.hpp"

namespace costate {
namespace detail {
template <Precision Scalar>
class BatchEngine;
}

// Solves a batch many times. It copies the batch, and keeps kernels and memory between calls. Sums are in double, also
// for a problem in float.
template <Precision Scalar = double>
class BatchSolver {
 public:
  explicit BatchSolver(const Batch<Scalar>& batch, const Options& options = {})
      : BatchSolver(detail::Access::inside(batch), options) {}

  // Treats the problem as a batch of one member, which is of use for gradients().
  template <int N, int M>
  explicit BatchSolver(const Problem<N, M, Scalar>& problem, const Options& options = {})
      : BatchSolver(detail::batch_of_one(detail::Access::inside(problem)), options) {}

  BatchSolver(const BatchSolver& other);
  BatchSolver(BatchSolver&& other) noexcept;
  BatchSolver& operator=(BatchSolver other) noexcept;
  ~BatchSolver();

  [[nodiscard]] const Batch<Scalar>& batch() const;
  [[nodiscard]] const Options& options() const;

  double value(const Values& p);
  BatchGradient gradient(const Values& p);
  Eigen::MatrixXd hessian(const Values& p);

  // Takes the sum or the mean over these members alone. A member may be listed more than once.
  BatchGradient gradient(const Values& p, Subset members);

  // Returns F and writes dF/dp, as optimisers expect.
  double operator()(const Values& p, Eigen::VectorXd& gradient_out);

  // Row k of the parameters is for member k. If the batch has only one member, all rows are for that one.
  template <class Derived>
  Gradients gradients(const Eigen::DenseBase<Derived>& parameters) {
    return gradients_of_rows(detail::to_table(parameters));
  }

  // Drops the pivots that were kept from earlier calls, so that no later result depends on them even in its last bits.
  void forget_pivots();

 private:
  friend detail::Access;

  BatchSolver(const detail::BatchDefinition& batch, const Options& options);

  detail::BatchEngine<Scalar>& inside() { return *engine_; }
  Gradients gradients_of_rows(const detail::DataTable& rows);

  std::unique_ptr<detail::BatchEngine<Scalar>> engine_;
};

// Returns F and its gradient for the whole batch.
template <Precision Scalar>
BatchGradient gradient(const Batch<Scalar>& batch, const Values& p, const Options& options = {}) {
  return BatchSolver<Scalar>(batch, options).gradient(p);
}

// Returns F and its gradient for each row of the parameters.
template <int N, int M, Precision Scalar, class Derived>
Gradients gradients(const Problem<N, M, Scalar>& problem, const Eigen::DenseBase<Derived>& parameters,
                    const Options& options = {}) {
  return BatchSolver<Scalar>(problem, options).gradients(parameters);
}

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/batch/batch_solver_definitions.hpp"
#endif
