// The method of successive approximations. Each sweep solves for x and w under the present control, and then changes
// the control on each interval of a grid, with H averaged over the interval and over all trajectories:
//
//   basic      u <- argmin H(x, w, u)
//   extended   u <- argmin H(x, w, u) + rho/2 |f(x, u) - x'|^2 + rho/2 |H_x(x, w, u) + w'|^2
//   gradient   u <- u - H_u / rho
//
// (Li, Chen, Tai and E, Maximum principle based algorithms for deep learning, JMLR 18, 2018). The last two raise rho
// until the cost falls. The first has no such safeguard, and may diverge.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <concepts>
#include <optional>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/optimize/lbfgs.hpp"
#include "costate/sweep_kind.hpp"

namespace costate::detail {

// The cost under a control, and its gradient with respect to all values of that control.
template <class T>
concept CostOfControl = requires(const T& now) {
  { now.value } -> std::convertible_to<double>;
  { now.slope_towards(now) } -> std::convertible_to<double>;
};

// Changes the control on one interval, decides whether a whole sweep is accepted, and adapts rho.
struct SweepRule {
  // The basic sweep accepts a rise of the cost. It counts as diverging after this many rises in a row.
  static constexpr int most_rises = 10;
  // A relative rise below this is not counted, because a cost that has settled still varies in its last digits.
  static constexpr double least_rise = 1e-9;
  // A rejected sweep multiplies rho by the first factor, which shortens the next one. An accepted sweep divides rho by
  // the second, which is smaller, so that most sweeps are accepted.
  static constexpr double rho_growth = 3;
  static constexpr double rho_decay = 1.3;
  // After this many rejections rho has grown by 14 orders of magnitude, and the sweep hardly changes the control.
  static constexpr int most_attempts = 30;
  // A sweep must gain this share of the fall that the gradient predicts. A far smaller fall means an overshoot, after
  // which the sweeps would merely alternate between two controls.
  static constexpr double sufficient_fall = 0.1;

  SweepKind kind;
  double rho;
  int rises = 0;  // how many sweeps in a row have raised the cost

  [[nodiscard]] double penalty() const { return kind == SweepKind::basic ? 0 : rho; }

  // Returns the new control on one interval. `hamiltonian` is the mean of H with its penalty, and `relative_error` is
  // the accuracy of its values.
  [[nodiscard]] Eigen::VectorXd update(const Evaluate<double>& hamiltonian, const Iterate<double>& present,
                                       const Bounds<double>& bounds, int iterations, double relative_error) const {
    if (kind == SweepKind::gradient) {
      return bounds.project(present.p - present.gradient / rho);
    }
    Lbfgs<double> search(hamiltonian, present, bounds, relative_error);
    for (int iteration = 0; iteration < iterations; ++iteration) {
      if (search.step() != StepOutcome::moved) {
        break;
      }
    }
    return search.best().p;
  }

  // Calls `sweep`, which updates every interval and solves again, until its result is accepted. Returns nothing if the
  // cost no longer falls.
  template <CostOfControl Cost, std::invocable Sweep>
  std::optional<Cost> improve(const Cost& now, Sweep sweep) {
    for (int attempt = 0; attempt < most_attempts; ++attempt, rho *= rho_growth) {
      std::optional<Cost> next;
      succeeds([&] { next = sweep(); });
      if (kind == SweepKind::basic) {
        rises = next && next->value <= now.value + least_rise * std::abs(now.value) ? 0 : rises + 1;
        return rises < most_rises ? next : std::nullopt;
      }
      if (next && next->value - now.value < sufficient_fall * now.slope_towards(*next)) {
        rho /= rho_decay;
        return next;
      }
    }
    return std::nullopt;
  }
};

}  // namespace costate::detail
