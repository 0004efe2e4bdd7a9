// Prints the results of optimal control.
#pragma once

#include <cstddef>
#include <iomanip>
#include <ostream>
#include <sstream>

#include "costate/control_solution.hpp"
#include "costate/detail/base/masked_traps.hpp"

namespace costate {

COSTATE_INLINE std::ostream& operator<<(std::ostream& out, const PontryaginReport& report) {
  const detail::MaskedTraps traps;
  std::ostringstream text;
  text << "Pontryagin's principle " << (report.passed ? "holds" : "does NOT hold") << std::setprecision(2)
       << "\n  feasibility       " << report.feasibility << "\n  costate equation  " << report.costate_equation
       << "\n  optimality of H   " << report.optimality << "\n  transversality    " << report.transversality << '\n';
  if (report.leap > 0) {
    text << "  leap to lower H   " << report.leap << '\n';
  }
  if (report.autonomous) {
    text << "  constancy of H    " << report.constancy << '\n';
  }
  for (const auto& [from, to] : report.singular_arcs) {
    text << std::setprecision(6) << "  singular from t = " << from << " to " << to << '\n';
  }
  return out << text.str();
}

COSTATE_INLINE std::ostream& operator<<(std::ostream& out, const ControlSolution& solution) {
  std::ostringstream text;
  text << solution.method << (solution.converged ? " converged" : " has NOT converged") << " after "
       << solution.iterations << " iterations: " << solution.reason << std::setprecision(10) << "\n  cost "
       << solution.value << ", final time " << solution.final_time << std::setprecision(2) << ", constraint error "
       << solution.constraint_error << std::setprecision(10) << '\n';
  for (const double t : solution.phase_times) {
    text << "  a phase ends at t = " << t << '\n';
  }
  for (const double t : solution.switch_times) {
    text << "  switch at t = " << t << '\n';
  }
  for (std::size_t k = 0; k < solution.names.size(); ++k) {
    text << "  " << solution.names[k] << " = " << solution.parameters.data()[k] << '\n';
  }
  return out << text.str();
}

}  // namespace costate
