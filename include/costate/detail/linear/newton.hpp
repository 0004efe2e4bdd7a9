// Damped Newton's method for g(x) = 0:  x <- x - s J(x)^-1 g(x).  The damping s is halved until the next correction,
// taken with the same Jacobian, is shorter than this one. That test does not depend on how the equations are scaled
// (Deuflhard, Newton Methods for Nonlinear Problems, section 3.3).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <utility>

#include "costate/detail/base/pack.hpp"

namespace costate::detail {

template <Precision Scalar>
class Equations {
 public:
  virtual ~Equations() = default;
  virtual void residual(const Scalar* x, Scalar* g) = 0;
  // Writes how far rounding can move the residual.
  virtual void rounding_error(const Scalar* x, Scalar* bound) = 0;
  // Factors the Jacobian at x; false if it is singular.
  virtual bool linearize(const Scalar* x) = 0;
  // b <- J^-1 b
  virtual void solve(Scalar* b) = 0;
};

enum class NewtonOutcome { converged, not_finite, singular, stalled };

template <Precision Scalar>
class Newton {
 public:
  // On convergence x is the root and `equations` is linearised there.
  NewtonOutcome solve(Equations<Scalar>& equations, Scalar* x, std::size_t size) {
    for (Buffer<Scalar>* buffer : {&correction_, &trial_, &next_correction_, &magnitude_}) {
      buffer->assign(size, 0);
    }
    int linear_steps = 0;
    const auto arrival = [&] {
      return linear_steps < linear_steps_if_singular ? NewtonOutcome::converged : NewtonOutcome::singular;
    };
    double peak_correction = 0;
    for (int iteration = 0; iteration < max_iterations; ++iteration) {
      equations.residual(x, correction_.data());
      if (!all_finite(correction_.data(), size)) {
        return NewtonOutcome::not_finite;
      }
      if (!equations.linearize(x)) {
        return NewtonOutcome::singular;
      }
      const double over_rounding = excess(equations, x, correction_).second;
      if (over_rounding <= solved_roundings) {
        return arrival();
      }
      equations.solve(correction_.data());
      const bool is_last_bits = measure(x) <= solved_roundings * epsilon<Scalar>;
      peak_correction = std::max(peak_correction, largest_correction());
      const double before = length(correction_);
      const bool in_rounding =
          over_rounding <= near_roundings || before <= near_root_epsilons * std::sqrt(epsilon<Scalar>);
      const double contraction = is_last_bits ? infinity : try_step(equations, x, 1) / before;
      if (is_last_bits || (in_rounding && !(contraction < slowest_linear))) {
        return arrival();
      }
      if (contraction > fastest_linear && contraction < slowest_linear) {
        ++linear_steps;
      } else if (!in_rounding) {
        linear_steps = 0;
      }
      if (!(contraction < full_step_contraction) && !damp(equations, x, before)) {
        return NewtonOutcome::stalled;
      }
      std::copy(trial_.begin(), trial_.end(), x);
    }
    return largest_correction() <= epsilon<Scalar> * peak_correction ? NewtonOutcome::singular : NewtonOutcome::stalled;
  }

  // Returns the equation whose residual is largest against its rounding, to be named after a failure.
  std::size_t worst_equation(Equations<Scalar>& equations, const Scalar* x) {
    equations.residual(x, correction_.data());
    return excess(equations, x, correction_).first;
  }

 private:
  // Far from the root, or near a singular one, an iteration may gain as little as one bit.
  static constexpr int max_iterations = 200;
  // The equations are solved when the residual, or the correction of x, is within so many roundings.
  static constexpr double solved_roundings = 4;
  // An iteration that stops contracting has also arrived if its residual is within so many roundings, or if its
  // relative correction is within so many times the root of epsilon.
  static constexpr double near_roundings = 1e3;
  static constexpr double near_root_epsilons = 100;
  // Near a singular root, which has no derivative, the corrections shrink only linearly. That shows as so many steps in
  // a row whose contraction lies between these two.
  static constexpr int linear_steps_if_singular = 6;
  static constexpr double fastest_linear = 0.1;
  static constexpr double slowest_linear = 0.5;
  // A step damped by s must contract by 1 - s / 4, which for a full step is this.
  static constexpr double full_step_contraction = 0.75;
  // After so many halvings a step is below the rounding of its full length.
  static constexpr int most_halvings = 60;

  // The entry of the residual that is largest against its rounding, and that ratio.
  std::pair<std::size_t, double> excess(Equations<Scalar>& equations, const Scalar* x, const Buffer<Scalar>& residual) {
    equations.rounding_error(x, next_correction_.data());
    std::pair<std::size_t, double> worst{0, 0};
    for (std::size_t i = 0; i < residual.size(); ++i) {
      const double bound = std::isfinite(next_correction_[i]) ? next_correction_[i] : 0;
      if (const double ratio = std::abs(residual[i]) / (bound + std::numeric_limits<double>::min());
          ratio > worst.second) {
        worst = {i, ratio};
      }
    }
    return worst;
  }

  // Updates the magnitude of each unknown and returns the largest relative correction. An unknown whose root is zero
  // has only its earlier magnitude to be measured against.
  double measure(const Scalar* x) {
    double relative = 0;
    for (std::size_t i = 0; i < magnitude_.size(); ++i) {
      const Scalar now = std::max(std::abs(x[i]), std::abs(x[i] - correction_[i]));
      magnitude_[i] = std::max(now, magnitude_[i] / 2);
      if (correction_[i] != 0) {
        relative = std::max<double>(relative, std::abs(correction_[i]) / now);
      }
    }
    return all_finite(correction_.data(), correction_.size()) ? relative : infinity;
  }

  [[nodiscard]] double largest_correction() const {
    return std::abs(*std::max_element(correction_.begin(), correction_.end(),
                                      [](Scalar a, Scalar b) { return std::abs(a) < std::abs(b); }));
  }

  [[nodiscard]] double length(const Buffer<Scalar>& correction) const {
    double sum = 0;
    for (std::size_t i = 0; i < correction.size(); ++i) {
      const double ratio = magnitude_[i] > 0 ? correction[i] / magnitude_[i] : 0 * correction[i];
      sum += ratio * ratio;
    }
    return std::sqrt(sum);
  }

  // The length of the correction that would follow a step damped by `damping`.
  double try_step(Equations<Scalar>& equations, const Scalar* x, Scalar damping) {
    for (std::size_t i = 0; i < trial_.size(); ++i) {
      trial_[i] = x[i] - damping * correction_[i];
    }
    equations.residual(trial_.data(), next_correction_.data());
    equations.solve(next_correction_.data());
    return length(next_correction_);
  }

  // Halves the step until it contracts, and leaves its end in trial_. Returns false if none does.
  bool damp(Equations<Scalar>& equations, const Scalar* x, double before) {
    for (int halvings = 1; halvings <= most_halvings; ++halvings) {
      const Scalar damping = std::ldexp(Scalar{1}, -halvings);
      const double after = try_step(equations, x, damping);
      if (after < before && after <= (1 - damping / 4) * before) {
        return true;
      }
    }
    return false;
  }

  Buffer<Scalar> correction_;
  Buffer<Scalar> trial_;
  Buffer<Scalar> next_correction_;
  Buffer<Scalar> magnitude_;
};

}  // namespace costate::detail
