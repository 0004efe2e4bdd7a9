// The covariance of the parameters at a minimum,  s^2 N^-1.  For least squares N = J' J, and otherwise the Hessian of
// F. s^2 is 1 if every sigma was given, and else the sum of squares over the degrees of freedom (Bates and Watts,
// Nonlinear Regression Analysis and Its Applications, section 2.3). N is scaled to a unit diagonal, and a parameter
// that takes part in an eigenvector of eigenvalue zero is not determined.
#pragma once

#include <Eigen/Eigenvalues>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "costate/optimize/coordinates.hpp"
#include "costate/optimize/minimum.hpp"
#include "costate/optimize/null_basis.hpp"
#include "costate/optimize/objective_solver.hpp"

namespace costate::detail::inline COSTATE_ABI {

template <Precision Scalar>
class Uncertainty {
  using Point = typename ObjectiveSolver<Scalar>::Point;
  using Square = typename ObjectiveSolver<Scalar>::Square;

 public:
  // Beyond these sizes the Jacobian, and the Hessian, cost too much.
  static constexpr Eigen::Index most_for_jacobian = 1000;
  static constexpr Eigen::Index most_for_hessian = 64;

  Uncertainty(const Objective<Scalar>& objective, const MinimizeOptions& options)
      : m_(objective.parameters()), rtol_(effective_rtol<Scalar>(options.solver)), likelihood_(options.likelihood) {
    for (const auto& term : objective.terms()) {
      const Definition& definition = term.definition;
      const auto entries =
          static_cast<double>(definition.parameters) *
          static_cast<double>(definition.states + static_cast<std::size_t>(definition.count_residuals()));
      has_jacobian_ =
          has_jacobian_ && definition.is_least_squares() && entries <= ForwardSensitivities<Scalar>::max_entries;
      (term.is_experiment ? data_ : other_residuals_) += definition.count_residuals();
      for (const ObservationCost& cost : definition.observation_costs) {
        knows_sigma_ = knows_sigma_ && (!term.is_experiment || !cost.least_squares || cost.sigma_is_absolute);
      }
    }
    has_jacobian_ = has_jacobian_ && m_ <= most_for_jacobian;
  }

  // Whether F is a sum of squares whose Jacobian can be formed.
  [[nodiscard]] bool has_jacobian() const { return has_jacobian_; }

  // `held` has the gradient of each active constraint as a row.
  void add_to(Minimum<Scalar>& result, ObjectiveSolver<Scalar>& solver, const Point& start, const Square& held) const {
    if (m_ > most_for_jacobian) {
      result.standard_errors.setConstant(m_, static_cast<Scalar>(not_a_number));
      return;
    }
    Square covariance = Square::Constant(m_, m_, not_a_number);
    const Point p = result.parameters.template cast<double>();
    const bool meaningful = likelihood_ || data_ > 0 || (has_jacobian_ && other_residuals_ > 0);
    if (meaningful && (has_jacobian_ || m_ <= most_for_hessian)) {
      succeeds([&] { covariance = estimate(result, solver, held); });
    }
    report(covariance, p.cwiseAbs().cwiseMax(start.cwiseAbs()), result);
  }

 private:
  // The covariance. Also sets the residual standard deviation.
  Square estimate(Minimum<Scalar>& result, ObjectiveSolver<Scalar>& solver, const Square& held) const {
    const Point p = result.parameters.template cast<double>();
    const Square information = has_jacobian_ ? solver.normal_equations(p).matrix : solver.hessian_by_differences(p);
    Square inverse;
    const Eigen::Index rank = invert(information, held, result, inverse);
    const double squares = data_ > 0 ? solver.sum_of_squares(p) : 2 * result.value;
    const Eigen::Index freedom = (data_ > 0 ? data_ : other_residuals_) - rank;
    result.residual_sd =
        freedom > 0 && (data_ > 0 || has_jacobian_) ? std::sqrt(squares / static_cast<double>(freedom)) : not_a_number;
    const double variance = likelihood_ || (data_ > 0 && knows_sigma_) ? 1 : std::pow(result.residual_sd, 2);
    return inverse.unaryExpr([&](double entry) { return std::isinf(entry) ? entry : variance * entry; });
  }

  // Returns the number of directions that are determined. An undetermined parameter gets an infinite variance.
  Eigen::Index invert(const Square& information, const Square& held, const Minimum<Scalar>& result,
                      Square& inverse) const {
    const Point unit =
        information.diagonal().unaryExpr([](double entry) { return entry > 0 ? 1 / std::sqrt(entry) : 1; });
    Square pinned = Square::Zero(held.rows() + std::ssize(result.fixed) + std::ssize(result.at_bound), m_);
    Eigen::Index row = held.rows();
    pinned.topRows(row) = held * unit.asDiagonal();
    for (const std::vector<int>* list : {&result.fixed, &result.at_bound}) {
      for (const int i : *list) {
        pinned(row++, i) = 1;
      }
    }
    const Square basis = null_basis(pinned);
    inverse.setZero(m_, m_);
    if (basis.cols() == 0) {
      return 0;
    }
    const Square scaled = unit.asDiagonal() * information * unit.asDiagonal();
    const Eigen::SelfAdjointEigenSolver<Square> modes(Square(basis.transpose() * scaled * basis));
    const Square directions = basis * modes.eigenvectors();
    const double zero = has_jacobian_ ? std::clamp(std::pow(100 * rtol_, 2), 1e-12, 1e-6)
                                      : std::clamp(10 * std::pow(rtol_, 0.7), 1e-8, 1e-3);
    const Eigen::Index lost = (modes.eigenvalues().array() <= zero).count();
    const Eigen::Index rank = basis.cols() - lost;
    const Square kept = unit.asDiagonal() * directions.rightCols(rank);
    inverse = kept * modes.eigenvalues().tail(rank).cwiseInverse().asDiagonal() * kept.transpose();
    for (Eigen::Index i = 0; i < m_; ++i) {
      if (directions.row(i).head(lost).norm() > 1e-3) {
        erase(inverse, i);
        inverse(i, i) = infinity;
      }
    }
    return rank;
  }

  static void erase(Square& matrix, Eigen::Index i) {
    matrix.row(i).setConstant(not_a_number);
    matrix.col(i).setConstant(not_a_number);
  }

  // A parameter whose error is a thousand times its `size` is as good as undetermined.
  void report(Square& covariance, const Point& size, Minimum<Scalar>& result) const {
    for (const std::vector<int>* list : {&result.fixed, &result.at_bound}) {
      for (const int i : *list) {
        erase(covariance, i);
      }
    }
    const Point errors = covariance.diagonal().cwiseSqrt();
    for (int i = 0; i < m_; ++i) {
      if (std::isinf(errors[i]) || (size[i] > 0 && errors[i] > 1e3 * size[i])) {
        result.undetermined.push_back(i);
      }
    }
    result.standard_errors = errors.template cast<Scalar>();
    result.covariance = covariance.template cast<Scalar>();
    result.correlations = covariance.cwiseQuotient(errors * errors.transpose()).template cast<Scalar>();
  }

  Eigen::Index m_;
  double rtol_;
  bool likelihood_;
  bool has_jacobian_ = true;
  bool knows_sigma_ = true;
  Eigen::Index data_ = 0;             // residuals of experiments
  Eigen::Index other_residuals_ = 0;  // in p alone
};

}  // namespace costate::detail::inline COSTATE_ABI
