// The boundary between the problem's scalar and the optimisers. A problem is solved in float or in double, but every
// search works in double. This file hides the difference, so that no optimiser is compiled twice.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <limits>
#include <memory>
#include <optional>

#include "costate/batch_solver.hpp"
#include "costate/detail/base/vectors.hpp"
#include "costate/detail/batch/squares.hpp"
#include "costate/detail/model/settings.hpp"
#include "costate/detail/optimize/objective/likelihood_rows.hpp"
#include "costate/options.hpp"

namespace costate::detail {

// Solves one term of an objective. Here p holds that term's own parameters.
class TermSolver {
 public:
  virtual ~TermSolver() = default;
  [[nodiscard]] virtual std::unique_ptr<TermSolver> clone() const = 0;
  [[nodiscard]] virtual double rtol() const = 0;

  virtual double value(const Values& p) = 0;
  virtual double value_and_gradient(const Values& p, Eigen::VectorXd& gradient) = 0;
  // See sum_squares. A likelihood adds its value, its gradient and the information that `kind` names.
  virtual QuadraticPair<double> squares(const Values& p, Jacobian jacobian, Information kind) = 0;
  virtual void forget_pivots() = 0;
};

template <Precision Scalar>
class BatchTermSolver final : public TermSolver {
 public:
  BatchTermSolver(const BatchDefinition& batch, const Options& options)
      : solver_(Access::make<BatchSolver<Scalar>>(batch, options)), has_likelihood_(has_likelihood(*batch.problem)) {}

  [[nodiscard]] std::unique_ptr<TermSolver> clone() const override { return std::make_unique<BatchTermSolver>(*this); }
  [[nodiscard]] double rtol() const override { return effective_rtol<Scalar>(solver_.options()); }

  double value(const Values& p) override {
    if (!has_likelihood_) {
      return solver_.value(p);
    }
    if (valued_at_.empty() || !std::equal(p.begin(), p.end(), valued_at_.begin())) {
      value_ = solver_.value(p);
      valued_at_ = p;
    }
    return value_;
  }

  double value_and_gradient(const Values& p, Eigen::VectorXd& gradient) override { return solver_(p, gradient); }

  QuadraticPair<double> squares(const Values& p, Jacobian jacobian, Information kind) override {
    if (!has_likelihood_) {
      return sum_squares<double>(solver_, p, jacobian);
    }
    // The value comes first, since its failure names the cause in the user's terms.
    const double total = value(p);
    if (!rows_ || kind != kind_) {
      rows_ = Access::make<BatchSolver<Scalar>>(with_likelihoods_as_rows(Access::inside(solver_.batch()), kind),
                                                solver_.options());
      kind_ = kind;
    }
    QuadraticPair<double> parts = sum_squares<double>(*rows_, p, jacobian);
    parts[1].value = total - parts[0].value;
    return parts;
  }

  void forget_pivots() override {
    solver_.forget_pivots();
    valued_at_ = {};
    if (rows_) {
      rows_->forget_pivots();
    }
  }

  Eigen::MatrixXd hessian(const Values& p) { return solver_.hessian(p); }

 private:
  BatchSolver<Scalar> solver_;
  bool has_likelihood_;
  std::optional<BatchSolver<Scalar>> rows_;    // of the batch with its likelihoods as rows
  Information kind_ = Information::of_search;  // of those rows
  // A search asks for the rows where it has just asked for the value, so the value of a likelihood is kept.
  Values valued_at_;
  double value_ = 0;
};

// The exact Hessian is no virtual function of TermSolver, because every program that minimises would then compile it.
// A caller that needs it passes exact_hessian<Scalar>, for the scalar with which the solver was made.
using ExactHessian = Eigen::MatrixXd (*)(TermSolver& solver, const Values& p);

template <Precision Scalar>
Eigen::MatrixXd exact_hessian(TermSolver& solver, const Values& p) {
  return static_cast<BatchTermSolver<Scalar>&>(solver).hessian(p);
}

// All that a search needs to know about the scalar in which its problem is solved.
struct ProblemScalar {
  double epsilon;
  double lowest;
  double (*round)(double value);  // to the nearest number that the scalar can hold
  double (*rtol)(const Options& options);
  double (*noise)(const Options& options);  // the relative error of F
  std::unique_ptr<TermSolver> (*make_solver)(const BatchDefinition& batch, const Options& options);
};

template <Precision Scalar>
ProblemScalar problem_scalar() {
  return {.epsilon = epsilon<Scalar>,
          .lowest = std::numeric_limits<Scalar>::lowest(),
          .round = [](double value) -> double { return static_cast<Scalar>(value); },
          .rtol = effective_rtol<Scalar>,
          .noise = noise_of_objective<Scalar>,
          .make_solver = [](const BatchDefinition& batch, const Options& options) -> std::unique_ptr<TermSolver> {
            return std::make_unique<BatchTermSolver<Scalar>>(batch, options);
          }};
}

}  // namespace costate::detail
