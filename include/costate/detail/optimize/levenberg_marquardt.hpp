// Levenberg-Marquardt with bounds. For F = r' r / 2 with the Jacobian J, the step of the free variables solves
//
//   (J' J + lambda D^2) d = -J' r.
//
// D follows the norms of the columns of J, so units do not matter. A variable that would pass a bound is put on it, and
// the others are solved for again. lambda follows the ratio of the actual to the predicted gain (Madsen, Nielsen and
// Tingleff, Methods for Non-Linear Least Squares Problems, algorithm 3.16). For a likelihood, J' J is its
// information, and this is Fisher's method of scoring in a trust region.
//
// The library has this method of its own because the one packaged header-only version, Eigen's port of MINPACK, has no
// bounds, and ends its search when the function reports a failure.
#pragma once

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <utility>

#include "costate/detail/base/vectors.hpp"
#include "costate/detail/optimize/descent.hpp"

namespace costate::detail {

template <Precision Working>
class LevenbergMarquardt {
  using VectorX = Eigen::VectorX<Working>;
  using MatrixX = Eigen::MatrixX<Working>;

 public:
  // `Value` gives F alone, and `Model` also its gradient and J' J. Each returns nothing where it cannot be computed.
  using Value = std::function<std::optional<double>(const VectorX&)>;
  using Model = Evaluate<Working>;

  // No step is longer than `reach`. `noise` is the relative error of the objective.
  LevenbergMarquardt(Value value, Model model, Iterate<Working> start, Bounds<Working> bounds, VectorX reach,
                     double noise)
      : value_(std::move(value)),
        model_(std::move(model)),
        bounds_(std::move(bounds)),
        reach_(std::move(reach)),
        now_(std::move(start)),
        noise_(noise),
        scale_(VectorX::Zero(now_.p.size())) {}

  [[nodiscard]] const Iterate<Working>& best() const { return now_; }

  StepOutcome step() {
    // A column that has just become small is remembered, or its variable would leap.
    scale_ = (scale_ / scale_decay).cwiseMax(now_.curvature.diagonal().cwiseSqrt());
    const double least_gain = noise_ * now_.size();
    const double most_gain = predicted_gain(propose(least_damping));
    if (most_gain >= 0 && most_gain <= least_gain) {
      return StepOutcome::converged;
    }
    const double damping = damping_;
    if (damp_until_better(least_gain)) {
      return StepOutcome::moved;
    }
    const bool blocked = blocked_;
    if (!(most_gain <= noise_margin * least_gain) && escape(damping, noise_margin * least_gain)) {
      return StepOutcome::moved;
    }
    return blocked ? StepOutcome::stuck : StepOutcome::converged;
  }

 private:
  // lambda is relative to the diagonal of J' J. It starts fairly large, since a start may be far from the minimum.
  static constexpr double first_damping = 0.1;
  // This lambda gives the Gauss-Newton step, but keeps a singular J' J solvable.
  static constexpr double least_damping = 1e-14;
  // At this lambda no step is left, so the trials end even if every one of them fails.
  static constexpr double most_damping = 1e30;
  // After a step that went as predicted, lambda shrinks by at most this factor.
  static constexpr double fastest_relief = 0.1;
  // A step is accepted if it gains this share of what the model predicts.
  static constexpr double sufficient_gain = 1e-4;
  // The weights of a law with heavy tails overstate its curvature. If a step for a likelihood gains this many times
  // what was predicted, a parabola says that twice the step gains more. It is then doubled up to this many times.
  static constexpr double timid_gain = 1.4;
  static constexpr int most_doublings = 8;
  // An entry of D shrinks by at most this factor in one step.
  static constexpr double scale_decay = 10;
  // A search that has stalled tries bolder steps, and divides lambda by this for each.
  static constexpr double escape_ratio = 100;

  // Raises lambda ever faster, until a step succeeds or promises no more than `least_gain`.
  bool damp_until_better(double least_gain) {
    blocked_ = false;
    for (double growth = 2; damping_ < most_damping; damping_ *= std::exchange(growth, 2 * growth)) {
      const VectorX p = propose(damping_);
      if (const double gain = predicted_gain(p); p == now_.p || (gain >= 0 && gain <= least_gain)) {
        break;
      }
      if (try_move(p, least_gain)) {
        return true;
      }
    }
    return false;
  }

  // Tries to move a search that has stalled although the model promises more.
  bool escape(double damping, double least_gain) {
    // Along a narrow valley a damped step may gain less than the noise, and a bolder one more.
    for (damping_ = damping / escape_ratio; damping_ >= least_damping; damping_ /= escape_ratio) {
      if (try_move(propose(damping_), least_gain)) {
        return true;
      }
    }
    // A column that is nearly zero makes its variable leap, and the damping that stops this stops all others too.
    scale_ = scale_.cwiseMax(std::sqrt(2 * now_.size()) * now_.p.cwiseAbs().cwiseMax(1).cwiseInverse());
    damping_ = first_damping;
    return damp_until_better(least_gain);
  }

  [[nodiscard]] double predicted_gain(const VectorX& p) const {
    const VectorX d = p - now_.p;
    return -d.dot(now_.gradient + now_.curvature * d / 2);
  }

  // Returns the point to which the step with this damping leads.
  [[nodiscard]] VectorX propose(double damping) const {
    VectorX inverse_scale =
        bounds_.free_variables(now_.p, now_.gradient).binaryExpr(scale_, [](double free, double scale) {
          return scale > 0 ? free / scale : 0;
        });
    VectorX p = now_.p;
    for (;;) {
      MatrixX matrix = inverse_scale.asDiagonal() * now_.curvature * inverse_scale.asDiagonal();
      matrix.diagonal().array() += damping;
      const VectorX slope = inverse_scale.cwiseProduct(now_.gradient + now_.curvature * (p - now_.p));
      const VectorX target = p - inverse_scale.cwiseProduct(matrix.ldlt().solve(slope));
      VectorX inside = bounds_.project(target.cwiseMax(now_.p - reach_).cwiseMin(now_.p + reach_));
      if (inside == target || !target.allFinite()) {
        return target.allFinite() ? inside : now_.p;
      }
      for (Eigen::Index i = 0; i < p.size(); ++i) {
        if (inside[i] != target[i]) {
          p[i] = inside[i];
          inverse_scale[i] = 0;
        }
      }
    }
  }

  // Doubles the step to p for as long as F falls.
  [[nodiscard]] VectorX lengthened(VectorX p, double value) const {
    for (int k = 0; k < most_doublings; ++k) {
      VectorX farther = bounds_.project(now_.p + (2 * (p - now_.p)).cwiseMax(-reach_).cwiseMin(reach_));
      const double there = value_(farther).value_or(infinity);
      if (!(there < value)) {
        break;
      }
      p = std::move(farther);
      value = there;
    }
    return p;
  }

  bool try_move(const VectorX& p, double least_gain) {
    const double predicted = predicted_gain(p);
    if (!(predicted > 0)) {
      return false;
    }
    const std::optional<double> value = value_(p);
    const double gain = value ? now_.value - *value : 0;
    const bool good = gain > std::max(least_gain, sufficient_gain * predicted);
    const bool is_timid = good && now_.least_size > 0 && gain > timid_gain * predicted;
    std::optional<Iterate<Working>> next = good ? model_(is_timid ? lengthened(p, *value) : p) : std::nullopt;
    blocked_ = !value || (good && !next);
    if (next) {
      now_ = std::move(*next);
      damping_ =
          std::max(least_damping, damping_ * std::max(fastest_relief, 1 - std::pow(2 * gain / predicted - 1, 3)));
    }
    return next.has_value();
  }

  Value value_;
  Model model_;
  Bounds<Working> bounds_;
  VectorX reach_;
  Iterate<Working> now_;
  double noise_;
  VectorX scale_;  // D
  double damping_ = first_damping;
  bool blocked_ = false;  // the objective failed at the last trial
};

}  // namespace costate::detail
