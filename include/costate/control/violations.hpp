// Where a candidate breaks the constraints, and how far.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <optional>

#include "costate/control/control_solution.hpp"
#include "costate/control/hamiltonian.hpp"

namespace costate::detail::inline COSTATE_ABI {

// Of the terminal constraints, and of the path constraints at 2,001 times.
inline double largest_violation(const ControlDefinition& problem, Hamiltonian& hamiltonian,
                                const Candidate& candidate) {
  const double end = candidate.final_time;
  const VectorXd ends = hamiltonian.at_end(candidate.state(end), candidate.parameters, end).col(0);
  double worst = 0;
  for (Index k = 0; k < problem.terminal_count(); ++k) {
    worst = std::max(worst, problem.is_equality.data()[k] ? std::abs(ends[k + 1]) : ends[k + 1]);
  }
  for (const double t : VectorXd(VectorXd::LinSpaced(problem.path_count > 0 ? 2001 : 0, problem.start, end))) {
    worst = std::max(worst, hamiltonian({candidate.state(t), candidate.control(t), VectorXd::Zero(problem.n),
                                         candidate.parameters, t})
                                .c.maxCoeff());
  }
  return worst;
}

// A path constraint that the initial state breaks by more than the relative `tolerance`, and that another control and
// other parameters leave as it is.
inline std::optional<Index> broken_at_start(const ControlDefinition& problem, Hamiltonian& hamiltonian,
                                            const Candidate& candidate, const VectorXd& x_size, double tolerance) {
  if (problem.path_count == 0) {
    return std::nullopt;
  }
  const auto at_start = [&](const VectorXd& u, const VectorXd& p) {
    return hamiltonian({hamiltonian.initial_state(p), u, VectorXd::Zero(problem.n), p, problem.start});
  };
  // By unequal shares, so that the moves do not cancel.
  const auto moved = [](const VectorXd& values, const Bounds<VectorXd>& bounds) {
    return bounds.moved(values, VectorXd::NullaryExpr(values.size(), [&](Index i) {
                          return (1 + std::abs(values[i])) / static_cast<double>(7 + i);
                        }));
  };
  const VectorXd u = candidate.control(problem.start);
  const Hamiltonian::Values here = at_start(u, candidate.parameters);
  const Hamiltonian::Values there =
      at_start(moved(u, problem.control_bounds()), moved(candidate.parameters, problem.parameter_bounds()));
  const VectorXd excess = here.relative_c(x_size, VectorXd::Zero(u.size()));
  for (Index k = 0; k < excess.size(); ++k) {
    if (excess[k] > tolerance && here.c[k] == there.c[k] && here.c_u.row(k).isZero(0)) {
      return k;
    }
  }
  return std::nullopt;
}

}  // namespace costate::detail::inline COSTATE_ABI
