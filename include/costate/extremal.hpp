// The calculus of variations: the path between two points with the least integral of a Lagrangian.
#pragma once

#include <Eigen/Core>
#include <concepts>
#include <functional>
#include <utility>

#include "costate/detail/base/linkage.hpp"
#include "costate/optimal_control.hpp"

namespace costate {

// `control` is the velocity.
struct Extremal : ControlSolution {
  Curve momentum{};
  std::function<double(double)> hamiltonian{};  // conserved unless L depends on t; for one thread at a time
};

struct EndPoint {
  double t;
  Values x;
};

namespace detail {
// `lagrangian` holds the sizes, the span and the running cost. This function adds the rest of the problem.
COSTATE_INLINE Extremal find_extremal(ControlDefinition lagrangian, const Values& from, const Values& to,
                                      const ControlOptions& options);
}  // namespace detail

// Finds the path with the least integral of L(x, v) or L(x, v, t), starting from the straight line.
template <int N = Eigen::Dynamic, ModelPart Lagrangian>
Extremal extremal(Lagrangian lagrangian, const EndPoint& from, const EndPoint& to, const ControlOptions& options = {}) {
  using In = const Vector<N>&;
  detail::require_size(to.x, from.x.size(), "the last point");
  detail::require_finite(to.x, "the last point");
  const auto size = static_cast<Eigen::Index>(from.x.size());
  ControlProblem<N, N> problem(size, size);
  problem.span(from.t, to.t);
  problem.running_cost([lagrangian = std::move(lagrangian)](In x, In v, Real t) -> Real {
    if constexpr (std::invocable<const Lagrangian&, In, In>) {
      return lagrangian(x, v);
    } else {
      static_assert(std::invocable<const Lagrangian&, In, In, Real>,
                    "costate: a Lagrangian takes (const auto& x, const auto& v) and perhaps auto t");
      return lagrangian(x, v, t);
    }
  });
  return detail::find_extremal(detail::Access::inside(problem), from.x, to.x, options);
}

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/control/direct/extremal_definitions.hpp"
#endif
