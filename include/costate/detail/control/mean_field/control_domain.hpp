// What the model does over the range of each control: whether it has a slope at the bounds, and whether it has a kink
// between them.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <utility>

#include "costate/detail/control/mean_field/mean_hamiltonian.hpp"

namespace costate::detail::cloud {

// A particle with a costate that is in no way special. Each `variant` moves the particle to another place.
inline Moment probe_of(const Particles& one, double t, int variant) {
  const auto moved = [&](const VectorXd& values, double fraction) {
    const Values near = nearby(values, fraction);
    return to_eigen(near.begin(), near.size());
  };
  constexpr double small_move = 1e-3;
  return {t, one, moved(one.states, variant * small_move), moved(VectorXd::Ones(one.states.size()), 1)};
}

// The share of the way to each bound that one step may go. A step must stop short of a bound that is the edge of the
// model's domain, as 0 is for the root or the logarithm of a control.
inline Bounds<double> reaches_of(const ControlModel& problem, MeanHamiltonian& hamiltonian, const Moment& at) {
  constexpr double reach_to_edge = 0.9;
  const auto reaches = [&](const VectorXd& bound) {
    VectorXd shares(bound.size());
    for (Index i = 0; i < bound.size(); ++i) {
      VectorXd u = problem.first_control(at.t);
      u[i] = bound[i];
      shares[i] = std::isinf(bound[i]) || hamiltonian.slope(at, u).allFinite() ? 1 : reach_to_edge;
    }
    return shares;
  };
  const Bounds<double> bounds = problem.control_bounds();
  return {reaches(bounds.lower), reaches(bounds.upper)};
}

// The best control tends to rest on a kink that all particles share, as that of abs(u), and Newton's method cannot
// settle there. A kink that moves with the state is only crossed. `range` is the finite box that is scanned.
inline void require_smooth_in_control(const ControlModel& problem, MeanHamiltonian& hamiltonian, const Particles& one,
                                      double t, const Bounds<double>& range) {
  constexpr int cells = 16;
  // A smaller change of the slope, relative to its size on the cell, is rounding.
  constexpr double least_kink = 1e-6;
  for (Index i = 0; i < problem.controls; ++i) {
    const auto with = [&](double value) {
      VectorXd u = problem.first_control(t);
      u[i] = value;
      return u;
    };
    const Moment at = probe_of(one, t, 0);
    const auto branch = [&](double value) { return hamiltonian.branch_at(at, with(value), t); };
    const auto slope = [&](const Moment& moment, double value) { return hamiltonian.slope(moment, with(value))[i]; };
    for (int k = 0; k < cells; ++k) {
      // The scan stays off the bounds, where a kink does no harm.
      const double from = std::lerp(range.lower[i], range.upper[i], (k + least_kink) / (cells + 2 * least_kink));
      const double to = std::lerp(range.lower[i], range.upper[i], (k + 1 + least_kink) / (cells + 2 * least_kink));
      if (branch(from) == branch(to)) {
        continue;
      }
      const std::pair<double, double> kink = find_change(branch, from, to);
      const auto bends = [&](const Moment& moment) {
        return std::abs(slope(moment, kink.second) - slope(moment, kink.first)) >
               least_kink * (std::abs(slope(moment, from)) + std::abs(slope(moment, to)));
      };
      if (bends(at) && bends(probe_of(one, t, 1))) {
        misuse("the problem of a particle in a cloud cannot have a kink in ",
               problem.control_names[static_cast<std::size_t>(i)], " alone, as it has at ",
               std::abs(kink.first) < epsilon<double> * (to - from) ? 0 : kink.first,
               ", since the control would rest on it; round it off, or write u as a - b and abs(u) as a + b, with two "
               "controls a, b >= 0");
      }
    }
  }
}

}  // namespace costate::detail::cloud
