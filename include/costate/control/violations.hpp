// How far a candidate breaks the constraints, in their own units.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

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

}  // namespace costate::detail::inline COSTATE_ABI
