// The covariance of the parameters at a minimum,
//
//   N^-1 (s^2 (N - K) + K) N^-1.
//
// N is the matrix of objective/curvature.hpp. K is the part of it whose scale is known: that of data with a sigma, and
// of priors. s^2 is the sum of the other squares over their degrees of freedom. For K = 0 this is s^2 N^-1 (Bates and
// Watts, Nonlinear Regression Analysis and Its Applications, section 2.3). N is scaled to a unit diagonal, and a
// parameter that takes part in an eigenvector of eigenvalue zero is not determined.
#pragma once

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "costate/detail/optimize/null_basis.hpp"
#include "costate/detail/optimize/objective/curvature.hpp"
#include "costate/minimize_options.hpp"
#include "costate/minimum.hpp"

namespace costate::detail {

inline bool wants_covariance(const MinimizeOptions& options, Eigen::Index parameters) {
  // The matrix is dense, and beyond this it would take far longer than the fit.
  constexpr Eigen::Index most_parameters = 1000;
  return options.standard_errors && parameters <= most_parameters;
}

template <Precision Working>
class Uncertainty {
  using VectorX = Eigen::VectorX<Working>;
  using MatrixX = Eigen::MatrixX<Working>;

 public:
  Uncertainty(Curvature<Working>& curvature, Eigen::Index parameters, double rtol, bool likelihood)
      : curvature_(curvature), m_(parameters), rtol_(rtol), likelihood_(likelihood) {}

  void add_to(Minimum<Working>& result, const VectorX& start, const MatrixX& held) const {
    MatrixX covariance = MatrixX::Constant(m_, m_, not_a_number);
    const VectorX& p = result.parameters;
    const bool meaningful =
        likelihood_ || ((curvature_.has_data() || curvature_.has_jacobian()) && !curvature_.is_averaged());
    if (meaningful) {
      succeeds([&] { covariance = estimate(curvature_.at(p, Information::fisher), held, result); });
    }
    // A start at zero says nothing of a parameter's size.
    const auto size = [](double end, double first) {
      return first == 0 ? 0 : std::max(std::abs(end), std::abs(first));
    };
    report(covariance, p.binaryExpr(start, size), result);
  }

 private:
  // Priors make the degrees of freedom a fraction. Fewer than this are none at all, up to rounding.
  static constexpr double least_freedom = 1e-6;
  // A parameter takes part in the directions that the data do not determine if more than this much of it lies in them.
  static constexpr double least_part = 1e-3;
  // A parameter whose standard error is this many times its size is as good as undetermined.
  static constexpr double hopeless_error = 1e3;

  struct Inverse {
    MatrixX matrix;  // inverts N on the `rank` directions that are free and determined, and is zero on the others
    Eigen::Index rank = 0;
    std::vector<Eigen::Index> undetermined{};
    MatrixX open{};  // the directions that are not determined, each so long that v' N v is at most 1
  };

  // An eigenvalue of the scaled N counts as zero up to this size, which allows for the error of N.
  [[nodiscard]] double largest_zero_eigenvalue() const {
    if (curvature_.is_differenced()) {
      // Central differences keep about two thirds of the digits of the gradient, and their error enters N directly.
      constexpr double kept_digits = 0.7;
      constexpr double margin = 10;
      constexpr double least = 1e-8;
      constexpr double most = 1e-3;
      return std::clamp(margin * std::pow(rtol_, kept_digits), least, most);
    }
    // Along a direction that J does not feel, J' J holds only the square of the error of J. At the default tolerance
    // the lower limit applies: a change that moves the predictions by a millionth of what each of its parts does.
    constexpr double margin = 100;
    constexpr double least = 1e-12;
    constexpr double most = 1e-6;
    return std::clamp(std::pow(margin * rtol_, 2), least, most);
  }

  // Returns the covariance, and sets the residual standard deviation.
  MatrixX estimate(const typename Curvature<Working>::AtPoint& at, const MatrixX& held,
                   Minimum<Working>& result) const {
    const Inverse inverse = invert(at.matrix, held, result);
    // K is zero in most fits, and the products with it are then not worth forming.
    const bool has_known = (at.outside_sample.array() != 0).any();
    const MatrixX share = has_known ? MatrixX(inverse.matrix * at.outside_sample) : at.outside_sample;
    const double freedom = curvature_.sample_size() - static_cast<double>(inverse.rank) + share.trace();
    result.residual_sd = freedom > least_freedom ? std::sqrt(at.sample_squares / freedom) : not_a_number;
    const double variance = likelihood_ || curvature_.knows_sigma() ? 1 : std::pow(result.residual_sd, 2);
    if (curvature_.has_likelihood() && curvature_.knows_sigma()) {
      result.residual_sd = not_a_number;
    }
    const MatrixX known = has_known ? MatrixX(share * inverse.matrix) : share;
    MatrixX covariance = variance * (inverse.matrix - known) + known;
    result.degrees_of_freedom = likelihood_ || curvature_.knows_sigma() ? infinity : freedom;
    result.determined_covariance = covariance;
    result.open_directions = std::sqrt(variance) * inverse.open;
    for (const Eigen::Index i : inverse.undetermined) {
      erase(covariance, i);
      covariance(i, i) = infinity;
    }
    return covariance;
  }

  // The usual case needs no eigenvectors, which take ten times as long as a factorisation. It is recognised by the
  // trace of the inverse, which bounds the least eigenvalue.
  [[nodiscard]] std::optional<Inverse> invert_if_regular(const MatrixX& matrix, VectorX unit,
                                                         const Minimum<Working>& result) const {
    for (const std::vector<int>* list : {&result.fixed, &result.at_bound}) {
      for (const int i : *list) {
        unit[i] = 0;
      }
    }
    MatrixX scaled = unit.asDiagonal() * matrix * unit.asDiagonal();
    for (Eigen::Index i = 0; i < m_; ++i) {
      scaled(i, i) = unit[i] == 0 ? 1 : scaled(i, i);
    }
    const Eigen::LDLT<MatrixX> factors(scaled);
    if (!(factors.vectorD().minCoeff() > largest_zero_eigenvalue())) {
      return std::nullopt;
    }
    const MatrixX inverse = factors.solve(MatrixX::Identity(m_, m_));
    if (!(inverse.trace() * largest_zero_eigenvalue() < 1)) {
      return std::nullopt;
    }
    return Inverse{unit.asDiagonal() * inverse * unit.asDiagonal(),
                   m_ - std::ssize(result.fixed) - std::ssize(result.at_bound)};
  }

  [[nodiscard]] Inverse invert(const MatrixX& matrix, const MatrixX& held, const Minimum<Working>& result) const {
    const VectorX unit = matrix.diagonal().unaryExpr([](double entry) { return entry > 0 ? 1 / std::sqrt(entry) : 1; });
    if (std::optional<Inverse> regular =
            held.rows() == 0 && m_ > 0 ? invert_if_regular(matrix, unit, result) : std::nullopt) {
      return std::move(*regular);
    }
    // Each row is a direction in which p cannot move: a constraint, a fixed parameter, or one at a bound.
    MatrixX pinned = MatrixX::Zero(held.rows() + std::ssize(result.fixed) + std::ssize(result.at_bound), m_);
    Eigen::Index row = held.rows();
    pinned.topRows(row) = held * unit.asDiagonal();
    for (const std::vector<int>* list : {&result.fixed, &result.at_bound}) {
      for (const int i : *list) {
        pinned(row++, i) = 1;
      }
    }
    const MatrixX basis = null_basis(pinned);
    if (basis.cols() == 0) {
      return {MatrixX::Zero(m_, m_)};
    }
    const MatrixX scaled = unit.asDiagonal() * matrix * unit.asDiagonal();
    const Eigen::SelfAdjointEigenSolver<MatrixX> modes(MatrixX(basis.transpose() * scaled * basis));
    const MatrixX directions = basis * modes.eigenvectors();
    const Eigen::Index lost = (modes.eigenvalues().array() <= largest_zero_eigenvalue()).count();
    const Eigen::Index rank = basis.cols() - lost;
    const MatrixX kept = unit.asDiagonal() * directions.rightCols(rank);
    Inverse inverse{kept * modes.eigenvalues().tail(rank).cwiseInverse().asDiagonal() * kept.transpose(), rank};
    inverse.open = unit.asDiagonal() * directions.leftCols(lost) / std::sqrt(largest_zero_eigenvalue());
    for (Eigen::Index i = 0; i < m_; ++i) {
      if (directions.row(i).head(lost).norm() > least_part) {
        inverse.undetermined.push_back(i);
      }
    }
    return inverse;
  }

  static void erase(MatrixX& matrix, Eigen::Index i) {
    matrix.row(i).setConstant(not_a_number);
    matrix.col(i).setConstant(not_a_number);
  }

  void report(MatrixX& covariance, const VectorX& size, Minimum<Working>& result) const {
    for (const std::vector<int>* list : {&result.fixed, &result.at_bound}) {
      for (const int i : *list) {
        erase(covariance, i);
      }
    }
    const VectorX errors = covariance.diagonal().cwiseSqrt();
    for (int i = 0; i < m_; ++i) {
      if (std::isinf(errors[i]) || (size[i] > 0 && errors[i] > hopeless_error * size[i])) {
        result.undetermined.push_back(i);
      }
    }
    result.standard_errors = errors;
    result.covariance = covariance;
    result.correlations = covariance.cwiseQuotient(errors * errors.transpose());
  }

  Curvature<Working>& curvature_;
  Eigen::Index m_;  // the number of parameters
  double rtol_;
  bool likelihood_;
};

// Fills in the standard errors, the covariance and what goes with them, for a search that began at `start`. `held` has
// the gradient of each active constraint as a row.
template <Precision Working>
void add_uncertainty(Curvature<Working>& curvature, const ProblemScalar& scalar, const MinimizeOptions& options,
                     const Eigen::VectorX<Working>& start, const Eigen::MatrixX<Working>& held,
                     Minimum<Working>& result) {
  if (!wants_covariance(options, start.size())) {
    result.standard_errors.setConstant(start.size(), not_a_number);
    return;
  }
  Uncertainty<Working>(curvature, start.size(), scalar.rtol(options.solver), options.likelihood)
      .add_to(result, start, held);
}

#ifdef COSTATE_COMPILED
// The part of the compiled form that needs Ipopt is built apart, and would otherwise compile this a second time.
extern template void add_uncertainty(Curvature<double>&, const ProblemScalar&, const MinimizeOptions&,
                                     const Eigen::VectorXd&, const Eigen::MatrixXd&, Minimum<double>&);
#endif

}  // namespace costate::detail
