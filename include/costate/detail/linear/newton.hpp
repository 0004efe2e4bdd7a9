// Damped Newton's method for g(x) = 0:  x <- x - s J(x)^-1 g(x).  The damping s is halved until the next correction,
// taken with the same Jacobian, is shorter than this one. That test does not depend on how the equations are scaled
// (Deuflhard, Newton Methods for Nonlinear Problems, section 3.3).
//
// An exponential defeats that from both sides. Above its root each step gains only one factor of e, so steps that do
// not get shorter are doubled. Below it the function is flat and the step far too long, so the damping is found by
// bisection.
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
  // Writes the numbers by which g divides at x. A pole lies where one of them changes its sign.
  virtual void divisors(const Scalar* /*x*/, Buffer<Scalar>& /*values*/) {}
};

enum class NewtonOutcome { converged, not_finite, singular, stalled };

struct NewtonManner {
  bool heeds_poles = false;  // No step passes over one.
  // Far from the root, all unknowns are measured against the largest. Else one that starts near zero can hold the
  // others back, since it must grow by many times its own size.
  bool shares_units = false;
};

template <Precision Scalar>
class Newton {
 public:
  // On convergence x is the root and `equations` is linearised there.
  NewtonOutcome solve(Equations<Scalar>& equations, Scalar* x, std::size_t size, NewtonManner manner = {}) {
    manner_ = manner;
    return iterate(equations, x, size);
  }

  // The same from a guess that may be poor. A root that is not beyond a pole is preferred, such as a positive
  // concentration. If the guess fails, it is scaled towards zero, where an exponential neither overflows nor swamps the
  // other terms.
  NewtonOutcome search(Equations<Scalar>& equations, Scalar* x, std::size_t size) {
    guess_.assign(x, x + size);
    const auto from = [&](Scalar share, NewtonManner manner) {
      std::transform(guess_.begin(), guess_.end(), x, [&](Scalar value) { return share * value; });
      return solve(equations, x, size, manner);
    };
    for (Scalar share = 1; share > least_share_of_guess; share *= share == 1 ? Scalar{0.25} : share) {
      for (const bool shares_units : {false, true}) {
        if (from(share, {.heeds_poles = true, .shares_units = shares_units}) == NewtonOutcome::converged) {
          return NewtonOutcome::converged;
        }
      }
    }
    return from(1, {});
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
  // A step is halved so many times, and then shortened faster. The tries in all suffice to cross the range of a double
  // and to bisect it.
  static constexpr int plain_halvings = 16;
  static constexpr int most_dampings = 120;
  // After a damped step, an unknown is measured against at most this many times its size.
  static constexpr Scalar overshoot_kept = 16;
  // A correction that is at least this share of the one before is creeping down an exponential. After so many
  // doublings, what is left of that is below the rounding of the residual.
  static constexpr double creeping_share = 0.9;
  static constexpr int most_doublings = 6;
  // An iterate is far from the root while an unknown changes by more than this share of itself.
  static constexpr double far_from_root = 0.01;
  // The guess is scaled by 1/4, 1/16, 1/256 and so on, down to this.
  static constexpr double least_share_of_guess = 1e-6;

  NewtonOutcome iterate(Equations<Scalar>& equations, Scalar* x, std::size_t size) {
    for (Buffer<Scalar>* buffer : {&correction_, &trial_, &next_correction_, &last_correction_, &magnitude_}) {
      buffer->assign(size, 0);
    }
    divisors_.clear();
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
      if (manner_.heeds_poles) {
        equations.divisors(x, divisors_);
      }
      const double contraction = is_last_bits ? infinity : try_step(equations, x, 1) / before;
      if (is_last_bits || (in_rounding && !(contraction < slowest_linear))) {
        return arrival();
      }
      linear_steps = count_linear(linear_steps, contraction, in_rounding);
      if (!(contraction < full_step_contraction) && !damp(equations, x, before)) {
        return NewtonOutcome::stalled;
      }
      if (is_creeping(linear_steps, contraction, before)) {
        lengthen(equations, x, contraction * before);
      }
      last_correction_ = correction_;
      std::copy(trial_.begin(), trial_.end(), x);
    }
    return largest_correction() <= epsilon<Scalar> * peak_correction ? NewtonOutcome::singular : NewtonOutcome::stalled;
  }

  bool is_creeping(int linear_steps, double contraction, double correction) {
    return linear_steps > 1 && contraction < slowest_linear && correction > creeping_share * length(last_correction_);
  }

  // The steps in a row that have contracted only linearly, after one more.
  static int count_linear(int before, double contraction, bool in_rounding) {
    if (contraction > fastest_linear && contraction < slowest_linear) {
      return before + 1;
    }
    return in_rounding ? before : 0;
  }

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
    if (manner_.shares_units && relative > far_from_root) {
      std::fill(magnitude_.begin(), magnitude_.end(), largest_magnitude(magnitude_.data(), magnitude_.size()));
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
    if (crosses_pole(equations)) {
      return infinity;
    }
    equations.residual(trial_.data(), next_correction_.data());
    equations.solve(next_correction_.data());
    return length(next_correction_);
  }

  // Shortens the step until it contracts, and leaves its end in trial_. Returns false if none does.
  bool damp(Equations<Scalar>& equations, const Scalar* x, double before) {
    Scalar too_short = 0;  // It changes nothing.
    Scalar too_long = 1;
    for (int tries = 0; tries < most_dampings; ++tries) {
      const Scalar shrink = tries < plain_halvings ? Scalar{0.5} : epsilon<Scalar>;
      const bool is_wide = too_long > 4 * too_short;
      const Scalar between = is_wide ? std::sqrt(too_short) * std::sqrt(too_long) : (too_short + too_long) / 2;
      const Scalar damping = too_short == 0 ? shrink * too_long : between;
      if (damping == too_short || damping == too_long) {
        break;
      }
      const double after = try_step(equations, x, damping);
      if (after < before && after <= (1 - damping / 4) * before) {
        // The full step says nothing of the size of the root.
        for (std::size_t i = 0; i < trial_.size(); ++i) {
          magnitude_[i] = std::min(magnitude_[i], overshoot_kept * std::max(std::abs(x[i]), std::abs(trial_[i])));
        }
        return true;
      }
      (after <= before * (1 + solved_roundings * epsilon<Scalar>) ? too_short : too_long) = damping;
    }
    return false;
  }

  // Doubles a full step for as long as it falls short of the root, and leaves its end in trial_.
  void lengthen(Equations<Scalar>& equations, const Scalar* x, double after) {
    Scalar factor = 1;
    for (int doublings = 0; doublings < most_doublings; ++doublings) {
      const double further = try_step(equations, x, 2 * factor);
      if (!(further < after * slowest_linear) || turns_back()) {
        break;
      }
      after = further;
      factor *= 2;
    }
    try_step(equations, x, factor);
  }

  // Whether the correction after the latest trial points against the step.
  [[nodiscard]] bool turns_back() const {
    double product = 0;
    for (std::size_t i = 0; i < correction_.size(); ++i) {
      product += magnitude_[i] > 0 ? correction_[i] / magnitude_[i] * (next_correction_[i] / magnitude_[i]) : 0;
    }
    return product < 0;
  }

  bool crosses_pole(Equations<Scalar>& equations) {
    if (divisors_.empty()) {
      return false;
    }
    equations.divisors(trial_.data(), trial_divisors_);
    return !std::equal(divisors_.begin(), divisors_.end(), trial_divisors_.begin(),
                       [](Scalar a, Scalar b) { return !(a < 0 && b > 0) && !(a > 0 && b < 0); });
  }

  NewtonManner manner_;
  Buffer<Scalar> guess_;
  Buffer<Scalar> divisors_;  // at the latest iterate, if poles are heeded
  Buffer<Scalar> trial_divisors_;
  Buffer<Scalar> last_correction_;
  Buffer<Scalar> correction_;
  Buffer<Scalar> trial_;
  Buffer<Scalar> next_correction_;
  Buffer<Scalar> magnitude_;
};

}  // namespace costate::detail
