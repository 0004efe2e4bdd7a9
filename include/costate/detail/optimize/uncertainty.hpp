// The covariance of the parameters at a minimum,
//
//   N^-1 (s^2 (N - K) + K) N^-1.
//
// N is the matrix of information.hpp. K is the part of it whose scale is known: that of data with a sigma, and of
// priors. s^2 is the sum of the other squares over their degrees of freedom. For K = 0 this is s^2 N^-1 (Bates and
// Watts, Nonlinear Regression Analysis and Its Applications, section 2.3). N is scaled to a unit diagonal, and a
// parameter that takes part in an eigenvector of eigenvalue zero is not determined.
#pragma once

#include <Eigen/Eigenvalues>
#include <algorithm>
#include <cmath>
#include <vector>

#include "costate/detail/optimize/information.hpp"
#include "costate/detail/optimize/null_basis.hpp"
#include "costate/minimize_options.hpp"
#include "costate/minimum.hpp"

namespace costate::detail {

template <Precision Scalar>
class Uncertainty {
  using Point = typename ObjectiveSolver<Scalar>::Point;
  using Working = typename Point::Scalar;
  using Square = typename ObjectiveSolver<Scalar>::Square;

 public:
  Uncertainty(Information<Scalar>& information, Eigen::Index parameters, const MinimizeOptions& options)
      : information_(information),
        m_(parameters),
        rtol_(effective_rtol<Scalar>(options.solver)),
        likelihood_(options.likelihood) {}

  // `held` has the gradient of each active constraint as a row.
  void add_to(Minimum<Scalar>& result, const Point& start, const Square& held) const {
    if (m_ > Information<Scalar>::most_for_jacobian) {
      result.standard_errors.setConstant(m_, static_cast<Scalar>(not_a_number));
      return;
    }
    Square covariance = Square::Constant(m_, m_, not_a_number);
    const Point p = result.parameters.template cast<double>();
    const bool meaningful = likelihood_ || information_.has_data() || information_.has_jacobian();
    if (meaningful && information_.is_affordable()) {
      succeeds([&] { covariance = estimate(information_.at(p), held, result); });
    }
    // A start at zero says nothing of a parameter's size.
    const auto size = [](double end, double first) {
      return first == 0 ? 0 : std::max(std::abs(end), std::abs(first));
    };
    report(covariance, p.binaryExpr(start, size), result);
  }

 private:
  struct Inverse {
    Square matrix;  // on the `rank` directions that are free and determined
    Eigen::Index rank = 0;
    std::vector<Eigen::Index> undetermined{};
  };

  // The covariance. Also sets the residual standard deviation.
  Square estimate(const typename Information<Scalar>::At& at, const Square& held, Minimum<Scalar>& result) const {
    const Inverse inverse = invert(at.matrix, held, result);
    const Square share = inverse.matrix * at.rest;
    const double freedom = information_.sample_size() - static_cast<double>(inverse.rank) + share.trace();
    result.residual_sd = freedom > 1e-6 ? std::sqrt(at.squares / freedom) : not_a_number;
    const double variance = likelihood_ || information_.knows_sigma() ? 1 : std::pow(result.residual_sd, 2);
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
    const double zero = information_.is_rough() ? std::clamp(10 * std::pow(rtol_, 0.7), 1e-8, 1e-3)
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

  Information<Scalar>& information_;
  Eigen::Index m_;
  double rtol_;
  bool likelihood_;
};

}  // namespace costate::detail
