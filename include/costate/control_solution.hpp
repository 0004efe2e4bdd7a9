// What the methods of optimal control return.
#pragma once

#include <Eigen/Core>
#include <iosfwd>
#include <string>
#include <utility>
#include <vector>

#include "costate/curve.hpp"
#include "costate/detail/base/linkage.hpp"
#include "costate/detail/base/vectors.hpp"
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
  std::vector<double> phase_times{};  // at which a phase ends or an interior point lies, in order
};

// How far a candidate is from Pontryagin's principle. Each measure is relative.
struct PontryaginReport {
  // Every measure must be within this tolerance for `passed`, unless check_pontryagin is given another.
  static constexpr double default_tolerance = 1e-3;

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

// The best control that a method has found, and how its search ended.
struct ControlSolution : Candidate {
  double value = detail::not_a_number;             // the cost, from integrating `control`
  double constraint_error = detail::not_a_number;  // the largest violation on that path, in the constraints' units
  bool converged = false;
  Stop stop = Stop::stalled;
  std::string reason{};
  std::string method{};
  int iterations = 0;
  Eigen::VectorXd multipliers{};  // of the terminal constraints
  PontryaginReport pontryagin{};
  std::vector<std::string> names{};  // of the parameters
};

COSTATE_INLINE std::ostream& operator<<(std::ostream& out, const PontryaginReport& report);
COSTATE_INLINE std::ostream& operator<<(std::ostream& out, const ControlSolution& solution);

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/control/control_solution_definitions.hpp"
#endif
