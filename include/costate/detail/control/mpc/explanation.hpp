// Says in words why a step of the controller has ended, without allocation.
#pragma once

#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include "costate/detail/control/mpc/horizon_search.hpp"
#include "costate/move.hpp"

namespace costate::detail::mpc {

class Explanation {
 public:
  Explanation(const StageModel& model, const Horizon& horizon)
      : names_(model.problem().names.states.list(model.states())), rates_(model.states() + 1, horizon) {}

  // Sets the members of the move that say how the search has ended.
  void write(SearchEnd end, HorizonSearch& search, const Iterate& iterate, Move& move) {
    const Violation violation = search.violation();
    const StageProgram& program = search.program();
    const bool has_plan = !is_lost(end);
    move.converged = end == SearchEnd::converged;
    move.value = has_plan ? search.cost() : not_a_number;
    move.constraint_error = has_plan ? violation.largest : not_a_number;
    ShortText& reason = move.reason;
    switch (end) {
      case SearchEnd::converged:
        move.stop = Stop::converged;
        reason.add("the plan is optimal to the tolerance");
        break;
      case SearchEnd::iterations:
        move.stop = Stop::max_iterations;
        reason.add("max_iterations was reached; the move is the best so far, and the next step goes on from its plan");
        add_kinks(program, reason);
        break;
      case SearchEnd::time:
        move.stop = Stop::time_limit;
        reason.add("time_limit was reached; the move is the best so far, and the next step goes on from its plan");
        break;
      case SearchEnd::infeasible:
        move.stop = Stop::infeasible;
        reason.add(
            "no plan was found that meets the constraints: ", program.rows()[violation.row].name, " is missed by ",
            std::abs(search.values().constraints.row(violation.row)[violation.column]),
            " at t = ", iterate.times.data()[program.group_of(violation.row).first_node + violation.column],
            ". The move is that of the plan which misses them least; use soft_constraint for a limit that may be "
            "passed");
        break;
      case SearchEnd::not_finite:
        move.stop = Stop::blocked;
        add_culprit(search, iterate, reason);
        break;
      case SearchEnd::unbounded:
        move.stop = Stop::blocked;
        reason.add("the cost falls without bound; bound the controls, or give them a cost");
        break;
      case SearchEnd::stalled:
        move.stop = Stop::stalled;
        reason.add(
            "no step improves the plan, which is not optimal; bound the controls, and keep the states where the "
            "model is defined and smooth");
        add_kinks(program, reason);
        break;
      case SearchEnd::inaccurate:
      case SearchEnd::unresolved:
        move.stop = has_plan ? Stop::stalled : Stop::blocked;
        add_error(search.resolution(), iterate, reason);
        break;
    }
  }

 private:
  static void add_kinks(const StageProgram& program, ShortText& reason) {
    if (program.has_kinks()) {
      reason.add(
          ". The problem has kinks or branches, and Mpc cannot settle on one; use control_bounds in place of clamp, "
          "and soft_constraint for a cost of max(c, 0) or |c|, and round the others off");
    }
  }

  void add_error(const ResolutionChoice& resolution, const Iterate& iterate, ShortText& reason) const {
    const ResolutionChoice::Estimate& estimate = resolution.estimate();
    reason.add("dynamics is too fast or too rough for the intervals: ", resolution.chosen().steps,
               " steps leave the relative error ", estimate.error, " in ", names_[estimate.state],
               " over the interval from t = ", iterate.times.data()[estimate.interval],
               "; use more intervals, or accept that error with a larger accuracy");
  }

  void add_culprit(HorizonSearch& search, const Iterate& iterate, ShortText& reason) {
    constexpr const char* remedy = "; keep the plan where the model is defined, with bounds or a guess";
    StageProgram& program = search.program();
    const std::size_t intervals = program.horizon().intervals;
    const double* const times = iterate.times.data();
    program.map().rates(iterate.point(), rates_);
    for (std::size_t i = 0; i < rates_.rows(); ++i) {
      if (const std::size_t k = first_not_finite(rates_.row(i), intervals); k < intervals) {
        i < names_.size() ? reason.add("dynamics gives d(", names_[i], ")/dt = ") : reason.add("running_cost gives ");
        return reason.add(rates_.row(i)[k], " at t = ", times[k], remedy);
      }
    }
    for (std::size_t row = 0; row < program.rows().size(); ++row) {
      const ConstraintGroup& group = program.group_of(row);
      const double* const values = search.values().constraints.row(row);
      if (const std::size_t k = first_not_finite(values, group.columns); k < group.columns) {
        return reason.add(program.rows()[row].name, " is ", values[k], " at t = ", times[group.first_node + k], remedy);
      }
    }
    if (!search.values().ends.is_finite(intervals)) {
      reason.add("within an interval, the state blows up or leaves the domain of dynamics or running_cost", remedy,
                 ", or use more intervals");
    } else if (!std::isfinite(search.values().cost)) {
      reason.add("terminal_cost gives ", search.values().cost, remedy);
    } else {
      reason.add("a derivative of the problem is not finite, as that of sqrt is at 0", remedy);
    }
  }

  std::vector<std::string> names_;  // of the states
  StageArray rates_;
};

}  // namespace costate::detail::mpc
