// The method of successive approximations. Each sweep solves for x and w under the present control, and then changes
// the control on each interval of a grid, with H averaged over the interval and over all trajectories:
//
//   basic      u <- argmin H(x, w, u)
//   extended   u <- argmin H(x, w, u) + rho/2 |f(x, u) - x'|^2 + rho/2 |H_x(x, w, u) + w'|^2
//   gradient   u <- u - H_u / rho
//
// (Li, Chen, Tai and E, Maximum principle based algorithms for deep learning, JMLR 18, 2018). The last two raise rho
// until the cost falls. The first has no such guard, and may diverge.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <concepts>
#include <optional>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/optimize/lbfgs.hpp"

namespace costate {

enum class SweepKind { basic, extended, gradient };

namespace detail {

// The cost under a control, and its gradient with respect to all values of that control.
template <class T>
concept CostOfControl = requires(const T& now) {
  { now.value } -> std::convertible_to<double>;
  { now.slope_towards(now) } -> std::convertible_to<double>;
};

struct Sweeps {
  SweepKind kind;
  double rho;
  int rises = 0;  // of the cost, in a row

  [[nodiscard]] double penalty() const { return kind == SweepKind::basic ? 0 : rho; }

  // The control on one interval. `hamiltonian` is the augmented mean of H.
  template <DoubleVector Point>
  [[nodiscard]] Point update(const typename Lbfgs<Point>::Objective& hamiltonian, const Iterate<Point>& present,
                             const Bounds<Point>& bounds, int iterations, double noise) const {
    if (kind == SweepKind::gradient) {
      return bounds.project(present.p - present.gradient / rho);
    }
    Lbfgs<Point> search(hamiltonian, present, bounds, noise);
    for (int iteration = 0; iteration < iterations && search.step() == StepOutcome::moved;) {
      ++iteration;
    }
    return search.best().p;
  }

  // `sweep` updates every interval and solves again. Nothing if the cost no longer falls.
  template <CostOfControl Cost, std::invocable Sweep>
  std::optional<Cost> improve(const Cost& now, Sweep sweep) {
    for (int attempt = 0; attempt < 30; ++attempt, rho *= 3) {
      std::optional<Cost> next;
      succeeds([&] { next = sweep(); });
      if (kind == SweepKind::basic) {
        rises = next && next->value <= now.value + 1e-9 * std::abs(now.value) ? 0 : rises + 1;
        return rises < 10 ? next : std::nullopt;
      }
      // A fall far below that predicted means an overshoot, after which the sweeps would merely alternate.
      if (next && next->value - now.value < 0.1 * now.slope_towards(*next)) {
        rho /= 1.3;
        return next;
      }
    }
    return std::nullopt;
  }
};

}  // namespace detail
}  // namespace costate
