// A size for a cost whose minimum is zero, as when a target can be reached. There the value, the slopes and the costate
// are all mere errors, and nothing can be relative to them. The floor is
//
//   min_z |cost(z + e size(z)) - cost(z)| / e,    e = 1e-3,
//
// over each state, control and parameter z and a free final time, in the running and in the terminal cost. It takes the
// least, so that a heavy penalty does not hide the other terms, but no less than 1e-14 of the largest, whose rounding
// the solver would feel.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/control_solution.hpp"
#include "costate/detail/control/extent.hpp"
#include "costate/detail/control/hamiltonian.hpp"

namespace costate::detail {

// The floor of one phase. It reads the state and the control of the candidate, which needs no costate.
inline double cost_floor(Hamiltonian& hamiltonian, const Candidate& candidate, const TimeSpan& span,
                         const VariableSizes& least_sizes) {
  const ControlModel& problem = hamiltonian.problem();
  // Each variable moves by this share of its size.
  constexpr double e = 1e-3;
  // The path is sampled at the times 0 to `last`. A few suffice for an order of magnitude.
  constexpr Index last = 10;
  // A variable that stays where it is takes this share of its magnitude as its size.
  constexpr double size_at_rest = 1e-4;
  // The floor is at least this share of the largest change, whose rounding the solver would otherwise feel.
  constexpr double share_of_largest = 1e-14;
  const Index n = problem.n;
  const Index m = problem.controls;
  const Index size = n + m + problem.parameters + 1;
  const auto time = [&](Index k, double end) { return TimeSpan{span.from, end}.at(static_cast<double>(k) / last); };
  MatrixXd points(size, last + 1);  // each column is z = (x, u, p, T)
  Extent extent(size);
  for (Index k = 0; k <= last; ++k) {
    const double t = time(k, span.to);
    points.col(k) = stack(candidate.state(t), candidate.control(t), candidate.parameters, span.to);
    extent.add(points.col(k));
  }
  VectorXd sizes = extent.motions().cwiseMax(size_at_rest * extent.magnitudes());
  sizes.segment(n, m) = extent.magnitudes().segment(n, m);
  sizes.head(n + m) = sizes.head(n + m).cwiseMax(stack(least_sizes.x, least_sizes.u));
  sizes[size - 1] = span.length();
  const Bounds<double> of_u = problem.control_bounds();
  const Bounds<double> of_p = problem.parameter_bounds();
  const Bounds<double> bounds{stack(VectorXd::Constant(n, -infinity), of_u.lower, of_p.lower, problem.earliest_end),
                              stack(VectorXd::Constant(n, infinity), of_u.upper, of_p.upper, problem.latest_end)};

  // The shares of sample k in the running and in the terminal cost.
  const auto costs = [&](const VectorXd& z, Index k) -> Eigen::Array2d {
    const Hamiltonian::Point at{z.head(n), z.segment(n, m), VectorXd::Zero(n), z.segment(n + m, problem.parameters),
                                time(k, z[size - 1])};
    return {hamiltonian(at).cost * (z[size - 1] - span.from) / (last + 1),
            k == last ? hamiltonian.at_end(at.x, at.p, at.t)(0, 0) : 0};
  };
  Eigen::Array2Xd changes = Eigen::Array2Xd::Zero(2, size);
  for (Index k = 0; k <= last; ++k) {
    const VectorXd z = bounds.project(points.col(k));
    const Eigen::Array2d here = costs(z, k);
    for (Index i = 0; i < size; ++i) {
      const Eigen::Array2d change = (costs(bounds.moved(z, e * sizes[i] * VectorXd::Unit(size, i)), k) - here).abs();
      changes.col(i) += change.isFinite().select(change, 0);
    }
  }
  // A change within the rounding of the largest is ignored. Its variable is absent from the cost, or is itself no more
  // than rounding.
  const double largest = changes.maxCoeff();
  const double least = (changes > epsilon<double> * largest).select(changes, largest).minCoeff();
  return std::max(least, share_of_largest * largest) / e;
}

inline double cost_floor(Phases phases, const Candidate& candidate) {
  double sum = 0;
  for (std::size_t k = 0; k < phases.size(); ++k) {
    sum += cost_floor(*phases[k], candidate, span_of(candidate, phases[0]->problem().start, k),
                      phases[0]->resting_sizes());
  }
  return sum;
}

}  // namespace costate::detail
