#pragma once

#include <Eigen/Core>
#include <array>
#include <cstddef>
#include <iomanip>
#include <ostream>
#include <sstream>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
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
  std::vector<int> active{};         // constraints, equalities included
  std::vector<int> active_bounds{};  // parameters
  bool independent = true;           // the gradients of both together
  // Of L along the unit directions of the critical cone; NaN if it has none.
  double least_curvature = detail::not_a_number;
  double greatest_curvature = detail::not_a_number;
};

inline std::ostream& operator<<(std::ostream& out, const KktReport& report) {
  const detail::MaskedTraps traps;
  constexpr std::array verdicts{"NOT a KKT point", "a strict local minimum: the sufficient condition holds",
                                "a strict local maximum: the sufficient condition holds", "a saddle point",
                                "a KKT point that the second-order test leaves undecided"};
  std::ostringstream text;
  text << verdicts[static_cast<std::size_t>(report.kind)] << std::setprecision(2) << "\n  stationarity "
       << report.stationarity << ", feasibility " << report.feasibility << ", complementarity "
       << report.complementarity << std::setprecision(6) << '\n';
  for (const int k : report.active) {
    text << "  constraint #" << k << " is active, with the multiplier " << report.multipliers[k] << '\n';
  }
  for (const int i : report.active_bounds) {
    text << "  p[" << i << "] is at a bound, with the multiplier " << report.bound_multipliers[i] << '\n';
  }
  if (!report.active.empty() || !report.active_bounds.empty()) {
    text << "  the active gradients are " << (report.independent ? "independent\n" : "DEPENDENT\n");
  }
  if (report.least_curvature <= report.greatest_curvature) {
    text << "  curvature on the critical cone from " << report.least_curvature << " to " << report.greatest_curvature
         << '\n';
  }
  return out << text.str();
}

}  // namespace costate
