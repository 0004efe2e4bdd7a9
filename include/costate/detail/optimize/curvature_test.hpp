// Tests whether F curves upwards in every direction, without forming its Hessian H. Conjugate gradients solve H x = b
// for a generic b, and each product H d is a difference of two gradients. While every direction has d' H d > 0, the
// method cannot shrink the part of the residual that lies along an eigenvector whose eigenvalue is zero or negative. So
// either the residual falls below any such part of b, which shows a minimum, or a direction without upward curvature
// appears (as in Steihaug's method; Nocedal and Wright, Numerical Optimization, section 7.1).
//
// The preconditioner is  M = N + c |F| / size^2,  with N the matrix of objective/curvature.hpp where there is one.
// For an ordinary fit H is close to N, and one or two products settle the matter whatever the number of parameters.
#pragma once

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "costate/detail/optimize/stationary_point.hpp"

namespace costate::detail {

// A search that starts at a generic point ends at a saddle with probability zero. It does end there if a symmetry of
// the model holds it on a ridge. Then, as a rule, a variable has no slope or has not moved, or two have moved alike.
template <Precision Working>
bool shows_symmetry(const Eigen::VectorX<Working>& start, const StationaryPoint<Working>& end) {
  constexpr double alike = 1e-10;  // allows for rounding, and seldom holds by chance among thousands of variables
  const Iterate<Working>& at = end.at;
  const Eigen::VectorX<Working> free = end.bounds.free_variables(at.p, at.gradient);
  Buffer<Working> moves{0};
  for (Eigen::Index i = 0; i < start.size(); ++i) {
    if (end.bounds.lower[i] < end.bounds.upper[i] && (free[i] > 0 || at.gradient[i] == 0)) {
      moves.push_back(at.gradient[i] == 0 ? 0 : std::abs(at.p[i] - start[i]));
    }
  }
  std::sort(moves.begin(), moves.end());
  return std::adjacent_find(moves.begin(), moves.end(), [](double a, double b) { return b - a <= alike * b; }) !=
         moves.end();
}

template <Precision Working>
class CurvatureTest {
  using VectorX = Eigen::VectorX<Working>;
  using MatrixX = Eigen::MatrixX<Working>;

 public:
  CurvatureTest(const StationaryPoint<Working>& point, Evaluate<Working> evaluate)
      : point_(point),
        evaluate_(std::move(evaluate)),
        step_share_(std::max(least_step_share, step_over_noise * point.noise)) {
    scale_ = std::max(point.at.size(), point.noise * point.response / step_share_);
    scale_ = scale_ > 0 ? scale_ : 1;
    form_preconditioner();
  }

  // Returns a direction along which F may fall, scaled so that no variable moves by more than its size. It returns
  // nothing if F curves upwards in all directions that no bound closes. `evaluations` is the cost of the search that
  // ended here, and `after_symmetry` is what shows_symmetry found.
  std::optional<VectorX> run(bool after_symmetry, int evaluations) && {
    const int most_products =
        std::max(after_symmetry ? products_after_symmetry : usual_products, evaluations / search_over_test);
    const double settled = after_symmetry || !is_regular_ ? strict_residual : usual_residual;
    // The vectors of the method are in the variables in which M is the identity.
    VectorX residual = generic_vector<Working>(free_.size()).cwiseProduct(free_);
    VectorX conjugate = residual;
    std::optional<VectorX> unproven;
    for (int products = 0; residual.norm() > settled; ++products) {
      if (products == most_products && !after_symmetry) {
        break;
      }
      const VectorX direction =
          units_.cwiseProduct(is_dense_ ? VectorX(factors_.matrixU().solve(conjugate)) : conjugate);
      const std::optional<VectorX> product =
          products < most_products ? hessian_times(direction, conjugate.norm()) : std::nullopt;
      const double curvature = product ? direction.dot(*product) : 0;
      stiffness_ = curvature / conjugate.squaredNorm();
      if (!(stiffness_ > flat)) {
        return direction / relative_length(direction);
      }
      const double before = residual.squaredNorm();
      const VectorX scaled = units_.cwiseProduct(*product);
      residual -= before / curvature * (is_dense_ ? VectorX(factors_.matrixL().solve(scaled)) : scaled);
      // Within the noise of F, one side of p^3 passes for a parabola, so N must confirm the upward curvature.
      // Where N is not regular, the first difference is very short, and does not settle the matter alone.
      const bool is_alone = products == 0 && !is_regular_ && residual.norm() <= settled;
      if (is_dense_ && (is_alone || direction.dot(point_.at.curvature * direction) <= flat * conjugate.squaredNorm())) {
        unproven = direction / relative_length(direction);
      }
      conjugate = residual + residual.squaredNorm() / before * conjugate;
    }
    return unproven;
  }

 private:
  // This is the c of the preconditioner. Together with `flat`, it calls a variable flat if a change by its whole size
  // moves F by under 1/1000.
  static constexpr double floor_share = 1e-2;
  // A direction d is flat if d' H d / d' M d is below this. Terms of higher order may then decide whether F falls.
  static constexpr double flat = 0.1;
  // The test ends at the usual residual if N is regular and no symmetry shows, and otherwise at the strict one. Each
  // entry of b is at least 1/2, and the part of b along a general direction is below the strict one once in 300 times.
  static constexpr double usual_residual = 0.25;
  static constexpr double strict_residual = 0.003;
  // The test may take a tenth as many gradients as the search did, and at least the numbers that follow.
  static constexpr int search_over_test = 10;
  static constexpr int usual_products = 10;
  static constexpr int products_after_symmetry = 100;
  // A difference changes F by this share: far above its noise, and far below where a fit stops being quadratic.
  static constexpr double least_step_share = 1e-5;
  // Where F is noisy, as in float or at a loose tolerance, the share is raised to this many times the noise.
  static constexpr double step_over_noise = 1e4;
  // No difference moves a variable by more than this share of its size.
  static constexpr double longest_step = 0.1;
  // The change of F may differ by this share from that of a parabola. For p^3 at 0 it differs by 1/3.
  static constexpr double parabola_tolerance = 0.1;
  // N is regular if each pivot of M is this many times its floor, c |F| / size^2. A singular N leaves a pivot that is
  // only the sum of the floors of the variables involved.
  static constexpr double regular_pivot = 10;
  // Where N is not regular, a first step that is too short does less harm than one that is too long.
  static constexpr double unknown_stiffness = 1e4;

  [[nodiscard]] double relative_length(const VectorX& step) const {
    return step.cwiseQuotient(point_.sizes).cwiseAbs().maxCoeff();
  }

  void form_preconditioner() {
    const Iterate<Working>& at = point_.at;
    const bool has_matrix = at.curvature.size() > 0;
    const VectorX floor = floor_share * scale_ * point_.sizes.cwiseAbs2().cwiseInverse();
    diagonal_ = floor;
    if (has_matrix) {
      diagonal_ += at.curvature.diagonal().cwiseAbs();
    }
    // A bound holds its variable only if the slope against it outweighs the curvature over one step.
    const VectorX unpressed = point_.bounds.free_variables(at.p, at.gradient);
    free_ = VectorX::NullaryExpr(at.p.size(), [&](Eigen::Index i) {
      const bool is_weak = at.gradient[i] * at.gradient[i] <= step_share_ * scale_ * diagonal_[i];
      return point_.bounds.lower[i] < point_.bounds.upper[i] && (unpressed[i] > 0 || is_weak) ? 1.0 : 0.0;
    });
    units_ = free_.cwiseQuotient(diagonal_.cwiseSqrt());
    if (has_matrix) {
      MatrixX matrix = units_.asDiagonal() * at.curvature * units_.asDiagonal();
      matrix.diagonal().setOnes();
      // If N is not positive definite, its diagonal serves alone.
      is_dense_ = factors_.compute(matrix).info() == Eigen::Success;
    }
    if (is_dense_) {
      // N is regular if it makes up most of each pivot of M.
      const VectorX pivots = factors_.matrixLLT().diagonal().cwiseAbs2().cwiseProduct(diagonal_);
      is_regular_ = (pivots.array() >= regular_pivot * floor.cwiseProduct(free_).array()).all();
    }
    stiffness_ = is_regular_ ? 1 : unknown_stiffness;
  }

  // `length` is that of the direction in the norm of M. Returns nothing where the solve fails or F is no parabola.
  std::optional<VectorX> hessian_times(const VectorX& direction, double length) {
    const Iterate<Working>& at = point_.at;
    const double rounding = point_.noise * diagonal_.cwiseProduct(free_).dot(point_.magnitudes.cwiseAbs2());
    const double factor = std::min(std::sqrt(std::max(step_share_ * scale_ / stiffness_, rounding)) / length,
                                   longest_step / relative_length(direction));
    const VectorX step = factor * direction;
    // A variable without slope may be at a point of inflection, which curves upwards if it is seen from one side only.
    const VectorX centred = (at.gradient.array() == 0).select(point_.bounds.project(at.p - step / 2), at.p);
    // A variable that the step would carry past a bound comes from the other side instead.
    const VectorX end = centred + step;
    const auto is_inside = (end.array() == point_.bounds.project(end).array()).eval();
    const VectorX start = is_inside.select(centred, at.p - step);
    const std::optional<Iterate<Working>> to = evaluate_(is_inside.select(end, at.p));
    const std::optional<Iterate<Working>> from =
        start == at.p ? std::optional<Iterate<Working>>({at.p, at.value, at.gradient}) : evaluate_(start);
    if (!from || !to) {
      return std::nullopt;
    }
    const VectorX change = to->gradient - from->gradient;
    const double parabola = step.dot(change) / 2;
    const double actual = to->value - from->value - step.dot(from->gradient);
    if (std::abs(actual - parabola) > parabola_tolerance * std::abs(parabola) + point_.least_gain) {
      return std::nullopt;
    }
    return change / factor;
  }

  const StationaryPoint<Working>& point_;
  Evaluate<Working> evaluate_;
  double step_share_;
  double scale_ = 1;      // the size of F
  double stiffness_ = 1;  // d' H d / d' M d of the last direction
  VectorX diagonal_;      // the diagonal of M
  VectorX free_;          // 1 for each variable that takes part, else 0
  VectorX units_;         // these scale M to a unit diagonal
  Eigen::LLT<MatrixX> factors_;
  bool is_dense_ = false;
  bool is_regular_ = false;
};

}  // namespace costate::detail
