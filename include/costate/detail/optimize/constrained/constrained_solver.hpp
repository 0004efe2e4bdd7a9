// Evaluates the objective F and the constraints g of a problem together, in double whatever its scalar.
#pragma once

#include <Eigen/Core>
#include <iterator>
#include <vector>

#include "costate/constrained_problem.hpp"
#include "costate/detail/optimize/bounds.hpp"
#include "costate/detail/optimize/objective/objective_engine.hpp"

namespace costate::detail {

class ConstrainedSolver {
 public:
  struct Linearized {
    double value = 0;
    Eigen::VectorXd gradient;
    Eigen::VectorXd constraints;
    Eigen::MatrixXd jacobian;  // a row for each constraint
  };

  template <Precision Scalar>
  ConstrainedSolver(const ConstrainedProblem<Scalar>& problem, const Options& options)
      : scalar_(problem_scalar<Scalar>()),
        exact_hessian_(exact_hessian<Scalar>),
        objective_(Access::inside(problem.objective()), scalar_, options),
        limits_(Bounds<double>::none(std::ssize(problem.constraints()))) {
    for (const auto& constraint : problem.constraints()) {
      limits_.lower[size()] = constraint.lower;
      limits_.upper[size()] = constraint.upper;
      constraints_.emplace_back(Access::inside(constraint.function), scalar_, options);
    }
  }

  [[nodiscard]] const ProblemScalar& scalar() const { return scalar_; }
  [[nodiscard]] Eigen::Index size() const { return static_cast<Eigen::Index>(constraints_.size()); }
  [[nodiscard]] const Bounds<double>& limits() const { return limits_; }
  ObjectiveEngine<double>& objective() { return objective_; }

  Linearized linearize(const Eigen::VectorXd& p) {
    Linearized at{0, {}, Eigen::VectorXd(size()), Eigen::MatrixXd(size(), p.size())};
    at.value = objective_.value_and_gradient(p, at.gradient);
    Eigen::VectorXd row;
    for (Eigen::Index k = 0; k < size(); ++k) {
      at.constraints[k] = constraints_[static_cast<std::size_t>(k)].value_and_gradient(p, row);
      at.jacobian.row(k) = row;
    }
    return at;
  }

  double constraint(Eigen::Index k, const Eigen::VectorXd& p) {
    return constraints_[static_cast<std::size_t>(k)].value(p);
  }

  // Returns  F + multipliers' g.
  double lagrangian(const Eigen::VectorXd& p, const Eigen::VectorXd& multipliers) {
    double sum = objective_.value(p);
    for (Eigen::Index k = 0; k < size(); ++k) {
      if (multipliers[k] != 0) {
        sum += multipliers[k] * constraint(k, p);
      }
    }
    return sum;
  }

  // Returns the Hessian of  weight * F + multipliers' g.
  Eigen::MatrixXd hessian(const Eigen::VectorXd& p, double weight, const Eigen::VectorXd& multipliers) {
    Eigen::MatrixXd sum = weight * objective_.hessian(p, exact_hessian_);
    for (Eigen::Index k = 0; k < size(); ++k) {
      if (multipliers[k] != 0) {
        sum += multipliers[k] * constraints_[static_cast<std::size_t>(k)].hessian(p, exact_hessian_);
      }
    }
    return sum;
  }

 private:
  ProblemScalar scalar_;
  ExactHessian exact_hessian_;
  ObjectiveEngine<double> objective_;
  std::vector<ObjectiveEngine<double>> constraints_;
  Bounds<double> limits_;
};

}  // namespace costate::detail
