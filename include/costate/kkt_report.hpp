// The options and the result of check_kkt.
#pragma once

#include <Eigen/Core>
#include <iosfwd>
#include <limits>
#include <string>
#include <vector>

#include "costate/detail/base/linkage.hpp"
#include "costate/options.hpp"

namespace costate {

struct KktOptions {
  Values lower{};
  Values upper{};
  Options solver{};
  Values scale{};  // the size of each parameter, where that is larger than |p|; by default 1
  double tolerance = 1e-6;
};

// What the second-order test finds.
enum class Extremum {
  none,  // the first-order conditions do not hold
  minimum,
  maximum,
  saddle,
  undecided,
};

// The Karush-Kuhn-Tucker conditions at a point, for  L = F + multipliers' g + bound_multipliers' p.
struct KktReport {
  Extremum kind = Extremum::none;
  // These three are relative, and are compared with the tolerance.
  double stationarity = 0;
  double feasibility = 0;
  double complementarity = 0;
  bool feasible = false;
  // The necessary conditions of first and second order hold.
  bool may_be_minimum = false;
  bool may_be_maximum = false;
  Eigen::VectorXd constraints{};  // the value of each g
  Eigen::VectorXd multipliers{};
  Eigen::VectorXd bound_multipliers{};
  std::vector<int> active{};         // the active constraints, equalities included
  std::vector<int> active_bounds{};  // the parameters that are at a bound
  bool independent = true;           // whether the gradients of all that is active are independent
  // The extremes of the curvature of L along the unit directions of the critical cone. They are NaN if it has none.
  double least_curvature = std::numeric_limits<double>::quiet_NaN();
  double greatest_curvature = std::numeric_limits<double>::quiet_NaN();
  std::vector<std::string> names{};  // of the parameters
};

// Prints the verdict and what it rests on.
COSTATE_INLINE std::ostream& operator<<(std::ostream& out, const KktReport& report);

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/optimize/constrained/kkt_report_definitions.hpp"
#endif
