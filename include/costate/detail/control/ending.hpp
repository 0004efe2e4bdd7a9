// Records how a search for an optimal control has ended.
#pragma once

#include <string>
#include <utility>

#include "costate/control_solution.hpp"

namespace costate::detail {

inline void end_with(ControlSolution& solution, Stop stop, std::string reason) {
  solution.converged = stop == Stop::converged;
  solution.stop = stop;
  solution.reason = std::move(reason);
}

}  // namespace costate::detail
