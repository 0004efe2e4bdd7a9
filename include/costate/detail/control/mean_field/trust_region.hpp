// Newton's steps within bounds and a trust region. The region is a box too, so a step d solves
//
//   minimise  g' d + d' B d / 2,    where  lower <= d <= upper,
//
// by an active-set method (Nocedal and Wright, Numerical Optimization, chapters 4 and 16). B may be singular or
// indefinite, as it is for a bang-bang control or at a saddle, which is why Levenberg-Marquardt does not serve here.
#pragma once

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/control/stack.hpp"
#include "costate/detail/optimize/bounds.hpp"

namespace costate::detail::cloud {

class BoxedQuadratic {
 public:
  // The box must be finite, and hold zero. The arguments must outlive this object.
  BoxedQuadratic(const VectorXd& gradient, const MatrixXd& hessian, const Bounds<double>& box)
      : gradient_(gradient), hessian_(hessian), box_(box), step_(VectorXd::Zero(gradient.size())) {}

  [[nodiscard]] double gain(const VectorXd& step) const { return -step.dot(gradient_ + hessian_ * step / 2); }

  VectorXd solve() {
    release();
    for (int k = 0; k < most_changes && !free_.empty(); ++k) {
      factor();
      const double before = gain(step_);
      const VectorXd direction = -solve_free(slope());
      const std::size_t count = free_.size();
      step_ = along(direction, is_indefinite() ? infinity : 1);
      std::erase_if(free_, [&](Index i) { return step_[i] == (direction[i] < 0 ? box_.lower[i] : box_.upper[i]); });
      const bool is_least = free_.size() == count || free_.empty();
      if (is_indefinite() && free_.size() == count) {
        leave_saddle(direction);
        break;
      }
      // Without a minimum the quadratic is a poor guide, and one step that gains anything is enough.
      if (is_least ? !release() : is_indefinite() && gain(step_) > before && is_far(step_)) {
        break;
      }
    }
    return step_;
  }

 private:
  // Each change of the free variables costs a factorisation. What this many leave undone, the next step takes up.
  static constexpr int most_changes = 25;
  // The diagonal grows by a share of itself, from this one on and by this factor, until B is positive definite.
  static constexpr double least_shift = 1e-11;
  static constexpr double shift_growth = 8;
  // The errors of B do not need a larger shift than this.
  static constexpr double shift_of_noise = 1e-4;
  // Inverse iteration turns a vector towards the most negative curvature in this many steps.
  static constexpr int inverse_iterations = 30;
  // A step that covers this share of the box is not merely held up by a nearby bound.
  static constexpr double far_share = 0.25;
  // A step that passes several bounds is halved at most this often.
  static constexpr int most_halvings = 8;

  [[nodiscard]] VectorXd slope() const { return gradient_ + hessian_ * step_; }
  [[nodiscard]] bool is_indefinite() const { return shift_ > shift_of_noise; }

  [[nodiscard]] bool is_far(const VectorXd& step) const {
    return (step.cwiseAbs().array() > far_share * (box_.upper - box_.lower).array()).any();
  }

  // Frees all variables that are not pressed against a bound, and returns whether there are more of them than before.
  bool release() {
    const VectorXd is_free = box_.free_variables(step_, slope());
    const std::size_t before = free_.size();
    for (Index i = 0; i < step_.size(); ++i) {
      if (is_free[i] > 0 && box_.lower[i] < box_.upper[i] && std::ranges::find(free_, i) == free_.end()) {
        free_.push_back(i);
      }
    }
    return free_.size() > before;
  }

  // Each variable is scaled by its own curvature, or by its slope if it has none, so that units do not matter.
  void factor() {
    const Index count = std::ssize(free_);
    scales_.resize(count);
    MatrixXd scaled(count, count);
    for (Index j = 0; j < count; ++j) {
      const Index own = free_[j];
      const double size = std::abs(hessian_(own, own)) + std::abs(gradient_[own]) / (box_.upper[own] - box_.lower[own]);
      scales_[j] = size > 0 ? 1 / std::sqrt(size) : 1;
      for (Index i = 0; i <= j; ++i) {
        scaled(i, j) = scaled(j, i) = scales_[i] * hessian_(free_[i], own) * scales_[j];
      }
    }
    const auto suffices = [&](double shift) {
      return factors_.compute(scaled + shift * MatrixXd::Identity(count, count)).info() == Eigen::Success;
    };
    shift_ = std::max(least_shift, shift_ / shift_growth);
    while (!suffices(shift_) && std::isfinite(shift_)) {
      shift_ *= shift_ * shift_growth * shift_growth < shift_of_noise ? shift_growth * shift_growth : shift_growth;
    }
    if (shift_ > least_shift) {
      suffices(2 * shift_);  // The first shift that suffices may leave the matrix nearly singular.
    }
  }

  // Multiplies by the inverse of the shifted B on the free variables. For inverse iteration, the vector is a direction
  // and not a slope.
  [[nodiscard]] VectorXd solve_free(const VectorXd& vector, bool is_direction = false) const {
    VectorXd part(scales_.size());
    for (Index j = 0; j < part.size(); ++j) {
      part[j] = is_direction ? vector[free_[j]] / scales_[j] : vector[free_[j]] * scales_[j];
    }
    part = factors_.solve(part);
    VectorXd whole = VectorXd::Zero(vector.size());
    for (Index j = 0; j < part.size(); ++j) {
      whole[free_[j]] = part[j] * scales_[j];
    }
    return whole;
  }

  // Goes to the least point on a line, or to the first bound, or further along the bounds if that gains more.
  [[nodiscard]] VectorXd along(const VectorXd& direction, double longest) const {
    const double curvature = direction.dot(hessian_ * direction);
    double length = std::min(longest, curvature > 0 ? -slope().dot(direction) / curvature : infinity);
    const VectorXd ends = (direction.array() < 0).select(box_.lower, box_.upper);
    const VectorXd room = (direction.array() == 0).select(infinity, (ends - step_).cwiseQuotient(direction));
    Index first = 0;
    const double reach = room.minCoeff(&first);
    if (length < reach || std::isinf(reach)) {
      return std::isinf(length) ? step_ : box_.project(step_ + length * direction);
    }
    VectorXd blocked = box_.project(step_ + reach * direction);
    blocked[first] = ends[first];
    const double least_gain = gain(blocked);
    for (int k = 0; k < most_halvings && length > reach && std::isfinite(length); ++k, length /= 2) {
      if (VectorXd projected = box_.project(step_ + length * direction); gain(projected) > least_gain) {
        return projected;
      }
    }
    return blocked;
  }

  // At a saddle the slope shows no way down, but the curvature does. Elsewhere the slope's way is the smoother one.
  void leave_saddle(VectorXd direction) {
    std::mt19937_64 random;
    for (const Index i : free_) {
      direction[i] = random_fraction(random) * (box_.upper[i] - box_.lower[i]);
    }
    for (int k = 0; k < inverse_iterations; ++k) {
      direction = solve_free(direction, true);
      direction /= direction.cwiseAbs().maxCoeff();
    }
    const double least_gain = 2 * gain(step_);
    VectorXd best = step_;
    for (const double sign : {1, -1}) {
      const VectorXd other = along(sign * direction, infinity);
      best = gain(other) > std::max(least_gain, gain(best)) ? other : best;
    }
    step_ = best;
  }

  const VectorXd& gradient_;
  const MatrixXd& hessian_;
  const Bounds<double>& box_;
  VectorXd step_;
  std::vector<Index> free_;
  VectorXd scales_;
  double shift_ = 0;
  Eigen::LLT<MatrixXd> factors_;
};

class TrustRegion {
 public:
  struct Proposal {
    VectorXd point;
    double gain;    // that the quadratic predicts
    double length;  // the largest change of a variable, relative to its size
  };

  [[nodiscard]] Proposal propose(const VectorXd& point, const VectorXd& gradient, const MatrixXd& hessian,
                                 const Bounds<double>& bounds, const VectorXd& sizes) const {
    const Bounds<double> room{bounds.lower - point, bounds.upper - point};
    const Bounds<double> box{room.lower.cwiseMax(-radius_ * sizes), room.upper.cwiseMin(radius_ * sizes)};
    BoxedQuadratic quadratic(gradient, hessian, box);
    const VectorXd step = quadratic.solve();
    Proposal proposal{bounds.project(point + step), quadratic.gain(step), 0};
    for (Index i = 0; i < step.size(); ++i) {
      // A step to a bound must land on it exactly.
      if (step[i] == room.lower[i] || step[i] == room.upper[i]) {
        proposal.point[i] = step[i] == room.lower[i] ? bounds.lower[i] : bounds.upper[i];
      }
      proposal.length = std::max(proposal.length, step[i] == 0 ? 0 : std::abs(step[i]) / sizes[i]);
    }
    return proposal;
  }

  // Whether the first guess of the radius, and nothing that a step has shown, keeps this one short.
  [[nodiscard]] bool holds_back(const Proposal& proposal) const {
    return !has_shrunk_ && proposal.length > radius_ / 2;
  }

  // Adapts the region to the true gain, which is NaN if the point failed, and returns whether to move there.
  bool accepts(const Proposal& proposal, double gain) {
    const double ratio = gain / proposal.gain;
    if (!(ratio > poor_ratio)) {
      radius_ = proposal.length / radius_factor;
      has_shrunk_ = true;
    } else if (ratio > good_ratio) {
      radius_ = std::max(radius_, radius_factor * proposal.length);
    }
    return ratio > least_ratio;
  }

 private:
  // The usual thresholds for the ratio of the true gain to the predicted one, and the usual change of the radius.
  static constexpr double least_ratio = 1e-2;
  static constexpr double poor_ratio = 0.25;
  static constexpr double good_ratio = 0.75;
  static constexpr double radius_factor = 4;

  double radius_ = 2;  // At first a control may go from one of its bounds to the other.
  bool has_shrunk_ = false;
};

}  // namespace costate::detail::cloud
