#pragma once

#include <vector>

#include "costate/detail/optimize/bounds.hpp"
#include "costate/detail/optimize/constrained/constraints.hpp"
#include "costate/detail/optimize/objective_solver.hpp"

namespace costate::detail {

// Evaluates the objective and the constraints of a problem together.
template <Precision Scalar>
class ConstrainedSolver {
 public:
  using Point = typename ObjectiveSolver<Scalar>::Point;
  using Working = typename Point::Scalar;
  using Square = typename ObjectiveSolver<Scalar>::Square;

  struct Linearized {
    double value = 0;
    Point gradient;
    Point constraints;
    Square jacobian;  // a row for each constraint
  };

  ConstrainedSolver(const ConstrainedProblem<Scalar>& problem, const Options& options)
      : objective_(problem.objective(), options),
        limits_{Point(problem.constraints().size()), Point(problem.constraints().size())} {
    for (const auto& constraint : problem.constraints()) {
      limits_.lower[size()] = constraint.lower;
      limits_.upper[size()] = constraint.upper;
      constraints_.push_back(ObjectiveSolver<Scalar>(constraint.function, options));
    }
  }

  [[nodiscard]] Eigen::Index size() const { return static_cast<Eigen::Index>(constraints_.size()); }
  [[nodiscard]] const Bounds<Working>& limits() const { return limits_; }
  ObjectiveSolver<Scalar>& objective() { return objective_; }

  Linearized linearize(const Point& p) {
    Linearized at{0, {}, Point(size()), Square(size(), p.size())};
    at.value = objective_(p, at.gradient);
    Point row;
    for (Eigen::Index k = 0; k < size(); ++k) {
      at.constraints[k] = constraints_.data()[k](p, row);
      at.jacobian.row(k) = row;
    }
    return at;
  }

  // F + multipliers' g
  double lagrangian(const Point& p, const Point& multipliers) {
    double sum = objective_.value(p);
    for (Eigen::Index k = 0; k < size(); ++k) {
      if (multipliers[k] != 0) {
        sum += multipliers[k] * constraints_.data()[k].value(p);
      }
    }
    return sum;
  }

  // Of  weight * F + multipliers' g.
  Square hessian(const Point& p, double weight, const Point& multipliers) {
    Square sum = weight * objective_.hessian(p);
    for (Eigen::Index k = 0; k < size(); ++k) {
      if (multipliers[k] != 0) {
        sum += multipliers[k] * constraints_.data()[k].hessian(p);
      }
    }
    return sum;
  }

 private:
  ObjectiveSolver<Scalar> objective_;
  std::vector<ObjectiveSolver<Scalar>> constraints_;
  Bounds<Working> limits_;
};

}  // namespace costate::detail
