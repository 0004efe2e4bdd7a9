// Turns a solution on a mesh into the result of a search, with the reason why that has ended.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include "costate/detail/control/direct/collocator.hpp"
#include "costate/detail/control/direct/mesh/mesh_errors.hpp"
#include "costate/detail/control/direct/start/simulation.hpp"
#include "costate/detail/control/ending.hpp"
#include "costate/detail/control/principle/pontryagin.hpp"

namespace costate::detail {

class Verdict {
 public:
  Verdict(const Collocator& collocator, const Collocated& solution)
      : collocator_(collocator), phases_(collocator.phases()), solution_(solution) {}

  [[nodiscard]] ControlSolution success(const MeshErrors& errors) const {
    ControlSolution result = plain();
    result.constraint_error =
        std::max(errors.violation(), violation_at_ends(phases_, result, errors.sizes().x).absolute);
    result.pontryagin = check_principle(phases_, result);
    end_with(result, Stop::converged,
             text("the errors are within the tolerance on ", solution_.mesh.size(), " intervals"));
    return result;
  }

  // The polynomials of a failed search need not follow the dynamics, so its control is integrated, where it can be.
  [[nodiscard]] ControlSolution failure(Stop stop, std::string reason) const {
    ControlSolution result = plain();
    const bool integrated = succeeds([&] {
      result.value = simulate(phases_, result, collocator_.options().solver, simulation_intervals);
      result.constraint_error = largest_violation(phases_, result, collocator_.sizes_of(solution_).x).absolute;
    });
    if (!integrated) {
      result.value = not_a_number;
    }
    if (result.final_time > phases_[0]->problem().start) {
      result.pontryagin = check_principle(phases_, result);
    }
    end_with(result, stop, std::move(reason));
    return result;
  }

  // The result if a first solution cannot be refined.
  [[nodiscard]] std::optional<ControlSolution> refusal() const {
    // The sizes of a solution may show what those of the guess did not.
    const std::optional<Index> broken =
        solution_.broken_at_start ? solution_.broken_at_start
                                  : broken_at_start(*phases_[0], solution_.candidate(),
                                                    collocator_.sizes_of(solution_).x, collocator_.options().tolerance);
    if (broken) {
      const ControlModel& first = phases_[0]->problem();
      const bool is_bound = *broken >= first.path_count - first.repeated_bounds;
      return failure(Stop::infeasible,
                     text("the initial state breaks ", is_bound ? "state_bounds" : text("path constraint #", *broken),
                          ", which no control can mend; start inside it, or relax it"));
    }
    switch (solution_.status) {
      case ProgramStatus::solved:
        return std::nullopt;
      case ProgramStatus::infeasible:
        return failure(Stop::infeasible, "no feasible control was found: none near the guesses meets the constraints");
      case ProgramStatus::max_iterations:
        return failure(Stop::max_iterations,
                       "max_iterations was reached from every guess; raise it, smooth any kink or give a closer guess, "
                       "unless the problem has no feasible control or no minimum");
      case ProgramStatus::diverged:
        return failure(Stop::blocked, "the control or the state grows without bound; the problem may have no minimum");
      case ProgramStatus::not_finite:
        return failure(Stop::blocked,
                       "a cost, a constraint or one of their derivatives is not finite at any guess; give "
                       "a guess for the control and the state at which all are");
      case ProgramStatus::stalled:
      case ProgramStatus::interrupted:
        break;
    }
    return failure(
        Stop::stalled,
        "no step made progress from any guess; smooth any kink or jump in the model, or give a closer guess");
  }

 private:
  // The control is held on this many intervals in each phase, which leaves errors of about the default tolerance.
  static constexpr Index simulation_intervals = 1000;

  [[nodiscard]] ControlSolution plain() const {
    ControlSolution result{solution_.candidate()};
    result.method = "collocation";
    result.value = solution_.value;
    result.multipliers = solution_.multipliers;
    return result;
  }

  const Collocator& collocator_;
  Phases phases_;
  const Collocated& solution_;
};

}  // namespace costate::detail
