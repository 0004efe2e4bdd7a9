// The covariance of the parameters at a minimum,
//
//   N^-1 (s^2 (N - K) + K) N^-1.
//
// N sums J' J over the terms that are least squares, and the Hessians of the others. K is the part of N whose scale is
// known: that of data with a sigma, and of priors. s^2 is the sum of the other squares over their degrees of freedom.
// For K = 0 this is s^2 N^-1 (Bates and Watts, Nonlinear Regression Analysis and Its Applications, section 2.3). N is
// scaled to a unit diagonal, and a parameter that takes part in an eigenvector of eigenvalue zero is not determined.
#pragma once

#include <Eigen/Eigenvalues>
#include <algorithm>
#include <array>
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
      : terms_(objective.terms()),
        m_(objective.parameters()),
        rtol_(effective_rtol<Scalar>(options.solver)),
        likelihood_(options.likelihood) {
    has_jacobian_ = m_ <= most_for_jacobian && std::ranges::all_of(terms_, is_squares);
    has_data_ = std::ranges::any_of(terms_, [](const Term& term) { return term.is_experiment && count(term).all > 0; });
    for (const Term& term : terms_) {
      has_residuals_ = has_residuals_ || count(term).all > 0;
      knows_sigma_ = knows_sigma_ && !(is_data(term) && count(term).without_sigma > 0);
    }
    if (has_jacobian_ && !has_residuals_) {
      misuse("all data are missing or have no weight, so there is nothing to fit");
    }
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
    const bool meaningful = likelihood_ || has_data_ || has_jacobian_;
    if (meaningful && (has_jacobian_ || m_ <= most_for_hessian)) {
      succeeds([&] { covariance = estimate(result, solver, held); });
    }
    // A start at zero says nothing of a parameter's size.
    report(covariance,
           p.binaryExpr(start, [](double end,
                                  double first) { return first == 0 ? 0 : std::max(std::abs(end), std::abs(first)); }),
           result);
  }

 private:
  using Term = typename Objective<Scalar>::Term;

  struct Information {
    Square all;
    Square rest;  // from all but the `count` residuals that give residual_sd
    double squares = 0;
    double count = 0;
  };

  struct Inverse {
    Square matrix;  // on the `rank` directions that are free and determined
    Eigen::Index rank = 0;
    std::vector<Eigen::Index> undetermined{};
  };

  struct Count {
    double all = 0;
    double without_sigma = 0;
    double most = 0;  // in one member
  };

  // Of the residuals.
  static Count count(const Term& term) {
    Count sum;
    for (std::size_t member = 0; member < term.batch.size(); ++member) {
      const double before = sum.all;
      for (const ObservationCost& cost : term.batch.observation_costs(member)) {
        const auto residuals = static_cast<double>(cost.count_residuals());
        sum.all += residuals;
        sum.without_sigma += term.batch.knows_sigma(cost) ? 0 : residuals;
      }
      sum.most = std::max(sum.most, sum.all - before);
    }
    return sum;
  }

  static bool is_squares(const Term& term) {
    const Definition& definition = term.batch.definition();
    const double entries =
        static_cast<double>(definition.parameters) * (static_cast<double>(definition.states) + count(term).most);
    return definition.is_least_squares() && entries <= ForwardSensitivities<Scalar>::max_entries;
  }

  // Squares in p alone are the data only where no experiment has any.
  [[nodiscard]] bool is_data(const Term& term) const { return term.is_experiment || !has_data_; }

  // The residuals of a term that give residual_sd.
  [[nodiscard]] double counted(const Term& term) const {
    const double residuals = knows_sigma_ ? count(term).all : count(term).without_sigma;
    return is_data(term) ? residuals : 0;
  }

  Information gather(ObjectiveSolver<Scalar>& solver, const Point& p) const {
    using Sum = typename ObjectiveSolver<Scalar>::Sum;
    List<Sum> rests(terms_.size());
    const Sum all = solver.sum(p, [&](std::size_t k, BatchSolver<Scalar>& part, const Values& own) {
      const Term& term = terms_[k];
      const bool squares = is_squares(term);
      const auto [relative, absolute] =
          count(term).all == 0 ? std::array<Sum, 2>() : part.squares(own, squares ? Jacobian::rough : Jacobian::none);
      Sum sum{.matrix = squares ? Square(relative.matrix + absolute.matrix) : hessian_by_differences(part, own)};
      if (counted(term) == 0) {
        rests[k] = sum;
      } else {
        sum.value = 2 * (relative.value + (knows_sigma_ ? absolute.value : 0));
        rests[k].matrix = knows_sigma_ ? Square() : absolute.matrix;
      }
      return sum;
    });
    const Sum rest = solver.sum(p, [&](std::size_t k, BatchSolver<Scalar>&, const Values&) { return rests[k]; });
    const auto or_zero = [&](const Square& matrix) { return matrix.size() > 0 ? matrix : Square::Zero(m_, m_); };
    Information information{or_zero(all.matrix), or_zero(rest.matrix), all.value};
    for (const Term& term : terms_) {
      information.count += counted(term);
    }
    return information;
  }

  // The covariance. Also sets the residual standard deviation.
  Square estimate(Minimum<Scalar>& result, ObjectiveSolver<Scalar>& solver, const Square& held) const {
    const Information information = gather(solver, result.parameters.template cast<double>());
    const Inverse inverse = invert(information.all, held, result);
    const Square share = inverse.matrix * information.rest;
    const double freedom = information.count - static_cast<double>(inverse.rank) + share.trace();
    result.residual_sd = freedom > 1e-6 ? std::sqrt(information.squares / freedom) : not_a_number;
    const double variance = likelihood_ || knows_sigma_ ? 1 : std::pow(result.residual_sd, 2);
    const Square known = share * inverse.matrix;
    Square covariance = variance * (inverse.matrix - known) + known;
    for (const Eigen::Index i : inverse.undetermined) {
      erase(covariance, i);
      covariance(i, i) = infinity;
    }
    return covariance;
  }

  [[nodiscard]] Inverse invert(const Square& information, const Square& held, const Minimum<Scalar>& result) const {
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
    if (basis.cols() == 0) {
      return {Square::Zero(m_, m_)};
    }
    const Square scaled = unit.asDiagonal() * information * unit.asDiagonal();
    const Eigen::SelfAdjointEigenSolver<Square> modes(Square(basis.transpose() * scaled * basis));
    const Square directions = basis * modes.eigenvectors();
    const bool differenced = std::ranges::any_of(
        terms_, [&](const Term& term) { return !is_squares(term) && (term.is_experiment || !has_data_); });
    const double zero = differenced ? std::clamp(10 * std::pow(rtol_, 0.7), 1e-8, 1e-3)
                                    : std::clamp(std::pow(100 * rtol_, 2), 1e-12, 1e-6);
    const Eigen::Index lost = (modes.eigenvalues().array() <= zero).count();
    const Eigen::Index rank = basis.cols() - lost;
    const Square kept = unit.asDiagonal() * directions.rightCols(rank);
    Inverse inverse{kept * modes.eigenvalues().tail(rank).cwiseInverse().asDiagonal() * kept.transpose(), rank};
    for (Eigen::Index i = 0; i < m_; ++i) {
      if (directions.row(i).head(lost).norm() > 1e-3) {
        inverse.undetermined.push_back(i);
      }
    }
    return inverse;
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

  const List<Term>& terms_;
  Eigen::Index m_;
  double rtol_;
  bool likelihood_;
  bool has_jacobian_ = false;
  bool has_data_ = false;  // in experiments
  bool has_residuals_ = false;
  bool knows_sigma_ = true;
};

}  // namespace costate::detail::inline COSTATE_ABI
