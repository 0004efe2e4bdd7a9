// Minimises the mean cost on one mesh, by Newton's method. The unknowns are the coefficients of the control and the
// times of its jumps.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "costate/detail/control/mean_field/cost_hessian.hpp"
#include "costate/detail/control/mean_field/trust_region.hpp"
#include "costate/detail/control/mean_field/unknowns.hpp"
#include "costate/detail/optimize/descent.hpp"

namespace costate::detail::cloud {

class Descent {
 public:
  struct Outcome {
    Stop stop = Stop::converged;
    int iterations = 0;
    double size = 0;  // of the cost, also where its least value is zero
  };

  // The Hessian comes from `sample`, if there is one and as long as it serves. `noise` is the relative error of a cost.
  Descent(Flow& flow, const Bounds<double>& bounds, const Bounds<double>& reaches, Characteristic& path,
          const Particles* sample, double noise)
      : flow_(flow), bounds_(bounds), reaches_(reaches), path_(path), sample_(sample), noise_(noise) {}

  Outcome run(double tolerance, int max_iterations) && {
    const double goal = tolerance * std::min(goal_share, goal_factor * tolerance);
    Outcome outcome;
    for (double last_gain = infinity;; ++outcome.iterations) {
      tidy_mesh();
      const Unknowns unknowns(path_, bounds_, reaches_);
      const VectorXd gradient = unknowns.reduce(path_.gradient);
      TrustRegion::Proposal step = propose(unknowns, gradient);
      outcome.size = size(step.gain);
      const auto is_slow = [&] { return step.gain > std::max(goal * outcome.size, fast_fall * last_gain); };
      if (is_slow() && !is_fresh_) {
        hessian_.resize(0, 0);
        step = propose(unknowns, gradient);
      }
      // Gains that are within the tolerance and no longer fall are not worth more than a few steps.
      if (step.gain > last_gain / 2 && step.gain < tolerance * outcome.size && sample_ == nullptr) {
        ++slow_steps_;
      }
      const double least_gain = (region_.holds_back(step) ? epsilon<double> : goal) * outcome.size;
      const bool is_done = step.gain <= least_gain || slow_steps_ > most_slow_steps || step.point == unknowns.point;
      if (const std::optional<Stop> stop = ending(is_done, outcome.iterations == max_iterations)) {
        outcome.stop = *stop;
        return outcome;
      }
      const bool sample_misleads = is_slow() && sample_ != nullptr;
      last_gain = step.gain;
      take(unknowns, gradient, step, outcome.size);
      if (sample_misleads) {
        sample_ = nullptr;
        hessian_.resize(0, 0);
      }
    }
  }

 private:
  // A Hessian is kept as long as each step promises at most this share of the gain of the one before it.
  static constexpr double fast_fall = 0.03;
  static constexpr int most_slow_steps = 5;
  // A gap can be linear in the error of the control, and a gain is quadratic. So the descent goes on until a step
  // promises less than both this share of the tolerance and this multiple of its square.
  static constexpr double goal_share = 1e-4;
  static constexpr double goal_factor = 1e4;
  // The quadratic misleads more often than this only if the cost has kinks.
  static constexpr int most_rejections = 30;
  // A smaller jump, relative to the size of the control, does not determine its time.
  static constexpr double least_jump = 0.02;
  // A costate this small, relative to what a change of the control would make it, is zero but for its errors.
  static constexpr double vanishing = 1e-7;
  // A control that falls to zero keeps this share of its size for that comparison.
  static constexpr double least_control = 1e-6;

  [[nodiscard]] std::optional<Stop> ending(bool is_done, bool is_at_limit) const {
    if (is_done || rejections_ > most_rejections) {
      return has_failed_ ? Stop::blocked : (is_done ? Stop::converged : Stop::stalled);
    }
    return is_at_limit ? std::optional(Stop::max_iterations) : std::nullopt;
  }

  // Drops the intervals that have vanished, and fixes the times of jumps that have closed.
  void tidy_mesh() {
    if (PolynomialControl shorter = path_.control; shorter.drop_vanished()) {
      path_ = flow_.follow(*path_.particles, path_.start, std::move(shorter));
      hessian_.resize(0, 0);
    }
    const VectorXd sizes = path_.control.magnitudes().cwiseMin(bounds_.upper - bounds_.lower);
    for (Index k = 1; k < path_.control.intervals(); ++k) {
      Knot& knot = path_.control[k].knot;
      if (knot == Knot::jump && (path_.control.jump(k).array() <= least_jump * sizes.array()).all()) {
        knot = Knot::plain;
      }
    }
  }

  // If a target can be reached at no cost, all terms of the cost vanish, and nothing can be relative to them. The size
  // is then the cost of doubling the control. That is taken near the end, where no instability magnifies it.
  [[nodiscard]] double size(double gain) const {
    const PolynomialControl& control = path_.control;
    constexpr double near_end = 0.75;
    const Index points = order * (control.intervals() - control.find(near_end));
    const VectorXd u = control.magnitudes().cwiseMax(least_control * sizes_of(control, bounds_)).replicate(points, 1);
    const Index first = control.coefficient_count() - u.size();
    const double doubling = u.dot(hessian_.block(first, first, u.size(), u.size()).cwiseAbs().lazyProduct(u));
    const bool vanishes =
        path_.size < vanishing * doubling && std::max(path_.effort, gain) < vanishing * vanishing * doubling;
    return vanishes ? doubling : path_.size;
  }

  TrustRegion::Proposal propose(const Unknowns& unknowns, const VectorXd& gradient) {
    if (hessian_.size() == 0) {
      const VectorXd sizes = sizes_of(path_.control, bounds_);
      hessian_.setZero(path_.gradient.size(), path_.gradient.size());
      // Where the changed points fail, as at the edge of the model's domain, the step follows the slope alone.
      succeeds([&] {
        hessian_ =
            sample_ == nullptr
                ? CostHessian(flow_, path_, bounds_, sizes).compute()
                : CostHessian(flow_, flow_.follow(*sample_, path_.start, path_.control), bounds_, sizes).compute();
      });
      hessian_ = hessian_.array().isFinite().select(hessian_, 0);
      is_fresh_ = true;
    }
    return region_.propose(unknowns.point, gradient, unknowns.reduce(unknowns.reduce(hessian_).transpose()),
                           unknowns.limits, unknowns.sizes);
  }

  void take(const Unknowns& unknowns, const VectorXd& gradient, const TrustRegion::Proposal& step, double size) {
    std::optional<Characteristic> next;
    has_failed_ =
        !succeeds([&] { next = flow_.follow(*path_.particles, path_.start, unknowns.control_at(step.point)); });
    double gain = next ? path_.value - next->value : not_a_number;
    // A small gain is lost in the errors of the two costs, but the slopes at both ends still measure it.
    if (std::max(std::abs(gain), step.gain) < least_real_gain(std::abs(path_.value) + size, noise_) && next) {
      gain = (gradient + unknowns.reduce(next->gradient)).col(0).dot(unknowns.point - step.point) / 2;
    }
    TrustRegion region = region_;
    const bool is_accepted = region.accepts(step, gain);
    // An old Hessian, and not the size of the region, may be why a step has failed.
    if (is_accepted || is_fresh_) {
      region_ = region;
    }
    rejections_ += is_accepted ? 0 : 1;
    if (is_accepted) {
      path_ = std::move(*next);
      is_fresh_ = false;
    }
  }

  Flow& flow_;
  const Bounds<double>& bounds_;
  const Bounds<double>& reaches_;
  Characteristic& path_;
  const Particles* sample_;
  double noise_;
  TrustRegion region_;
  MatrixXd hessian_;         // in all coefficients and knots; empty if it is to be computed
  bool is_fresh_ = false;    // whether it belongs to the present control
  bool has_failed_ = false;  // whether the latest trial could not be solved
  int slow_steps_ = 0;
  int rejections_ = 0;
};

}  // namespace costate::detail::cloud
