#pragma once

#include <Eigen/Core>
#include <iomanip>
#include <ostream>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/control/control_definition.hpp"
#include "costate/minimum.hpp"

namespace costate {

// A control with its state and costate, optimal or not.
struct Candidate {
  Curve control{};
  Curve state{};
  Curve costate{};  // d(cost to go)/dx, so that H = w' f + L is least
  double final_time = detail::not_a_number;
  std::vector<double> switch_times{};  // at which a control jumps, in order
  Eigen::VectorXd parameters{};
};

// How far a candidate is from Pontryagin's principle. Each measure is relative.
struct PontryaginReport {
  bool passed = false;
  double feasibility = 0;       // the state equation, the bounds and all constraints
  double costate_equation = 0;  // apart from the jumps that active path constraints allow
  double optimality = 0;        // how much another control would lower H, as a root mean square over time
  double constancy = 0;         // of H; 0 unless `autonomous`
  double transversality = 0;
  bool autonomous = true;
  std::vector<std::pair<double, double>> singular_arcs{};  // on which H does not determine a control
  double leap = 0;  // the part of `optimality` that only a distant control gives, and that no slope of H shows
};

inline std::ostream& operator<<(std::ostream& out, const PontryaginReport& report) {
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

struct ControlSolution : Candidate {
  double value = detail::not_a_number;             // from integrating `control`
  double constraint_error = detail::not_a_number;  // likewise: the largest violation, in the constraints' own units
  bool converged = false;
  Stop stop = Stop::stalled;
  std::string reason{};
  std::string method{};
  int iterations = 0;
  Eigen::VectorXd multipliers{};  // of the terminal constraints
  PontryaginReport pontryagin{};

  void end_with(Stop why, std::string words) {
    converged = why == Stop::converged;
    stop = why;
    reason = std::move(words);
  }
};

inline std::ostream& operator<<(std::ostream& out, const ControlSolution& solution) {
  std::ostringstream text;
  text << solution.method << (solution.converged ? " converged" : " has NOT converged") << " after "
       << solution.iterations << " iterations: " << solution.reason << std::setprecision(10) << "\n  cost "
       << solution.value << ", final time " << solution.final_time << std::setprecision(2) << ", constraint error "
       << solution.constraint_error << std::setprecision(10) << '\n';
  for (const double t : solution.switch_times) {
    text << "  switch at t = " << t << '\n';
  }
  if (solution.parameters.size() > 0) {
    text << "  parameters " << solution.parameters.transpose() << '\n';
  }
  return out << text.str();
}

}  // namespace costate
