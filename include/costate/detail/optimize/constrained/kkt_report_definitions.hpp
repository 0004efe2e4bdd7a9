// Prints a KktReport.
#pragma once

#include <array>
#include <cstddef>
#include <iomanip>
#include <ostream>
#include <sstream>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/kkt_report.hpp"

namespace costate {

COSTATE_INLINE std::ostream& operator<<(std::ostream& out, const KktReport& report) {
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
    text << "  " << report.names.at(static_cast<std::size_t>(i)) << " is at a bound, with the multiplier "
         << report.bound_multipliers[i] << '\n';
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
