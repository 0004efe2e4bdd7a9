// Where a candidate breaks the constraints, and how far.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <optional>

#include "costate/control_solution.hpp"
#include "costate/detail/control/extent.hpp"
#include "costate/detail/control/hamiltonian.hpp"

namespace costate::detail {

struct Violation {
  double absolute = 0;  // in the constraint's own units
  double relative = 0;  // relative to how much it changes over the sizes of x, u and the span
};

// Path constraints are sampled on this many equal parts of the span, whatever the mesh is, so that an obstacle as
// narrow as 1/1000 of the span is seen.
inline constexpr Index path_sample_intervals = 2000;

// The worst violation of any terminal or path constraint.
inline Violation largest_violation(const ControlModel& problem, Hamiltonian& hamiltonian, const Candidate& candidate,
                                   const VectorXd& x_size) {
  const double end = candidate.final_time;
  const MatrixXd ends = hamiltonian.at_end(candidate.state(end), candidate.parameters, end);
  const VectorXd changes = ends.rightCols(problem.n + 1).cwiseAbs() * stack(x_size, end - problem.start);
  Violation worst;
  const auto note = [&](double absolute, double relative) {
    worst = {std::max(worst.absolute, absolute), std::max(worst.relative, relative)};
  };
  for (Index k = 0; k < problem.terminal_count(); ++k) {
    const double excess = problem.is_equality[k] ? std::abs(ends(k + 1, 0)) : ends(k + 1, 0);
    note(excess, excess / changes[k + 1]);
  }
  if (problem.path_count == 0) {
    return worst;
  }
  const VectorXd times = VectorXd::LinSpaced(path_sample_intervals + 1, problem.start, end);
  Extent controls(problem.controls);
  for (const double t : times) {
    controls.add(candidate.control(t));
  }
  for (const double t : times) {
    const Hamiltonian::Evaluation values =
        hamiltonian({candidate.state(t), candidate.control(t), VectorXd::Zero(problem.n), candidate.parameters, t});
    note(values.c.maxCoeff(), values.relative_c(x_size, controls.magnitudes()).maxCoeff());
  }
  return worst;
}

// Finds a path constraint that the initial state breaks by more than the relative `tolerance`, and that another control
// and other parameters leave as it is.
inline std::optional<Index> broken_at_start(const ControlModel& problem, Hamiltonian& hamiltonian,
                                            const Candidate& candidate, const VectorXd& x_size, double tolerance) {
  if (problem.path_count == 0) {
    return std::nullopt;
  }
  const auto at_start = [&](const VectorXd& u, const VectorXd& p) {
    return hamiltonian({hamiltonian.initial_state(p), u, VectorXd::Zero(problem.n), p, problem.start});
  };
  // The entries move by 1/7, 1/8 and so on of their sizes. The shares are unequal, so that the moves do not cancel.
  constexpr Index first_divisor = 7;
  const auto moved = [](const VectorXd& values, const Bounds<double>& bounds) {
    return bounds.moved(values, VectorXd::NullaryExpr(values.size(), [&](Index i) {
                          return (1 + std::abs(values[i])) / static_cast<double>(first_divisor + i);
                        }));
  };
  const VectorXd u = candidate.control(problem.start);
  const Hamiltonian::Evaluation here = at_start(u, candidate.parameters);
  const Hamiltonian::Evaluation there =
      at_start(moved(u, problem.control_bounds()), moved(candidate.parameters, problem.parameter_bounds()));
  const VectorXd excess = here.relative_c(x_size, VectorXd::Zero(u.size()));
  for (Index k = 0; k < excess.size(); ++k) {
    if (excess[k] > tolerance && here.c[k] == there.c[k] && here.c_u.row(k).isZero(0)) {
      return k;
    }
  }
  return std::nullopt;
}

}  // namespace costate::detail
