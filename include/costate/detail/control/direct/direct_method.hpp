// The default way to an optimal control:
//
//   1. Collocate on an even mesh.
//   2. If the control jumps, give each arc a phase of its own, whose ends the next solve moves to the switch times.
//   3. Polish by indirect shooting, which ends the search if it can.
//   4. Integrate the control accurately, refine the mesh where the errors are, and solve again.
//   5. If a distant control makes H lower, leap to it, and go on from step 2.
//
// Step 1 is in first_solution.hpp, and steps 2 to 4 are in mesh_search.hpp. This file runs them, makes the leaps, and
// refuses to call a result converged that Pontryagin's principle refutes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "costate/detail/control/direct/first_solution.hpp"
#include "costate/detail/control/direct/leap_guess.hpp"
#include "costate/detail/control/direct/mesh_search.hpp"
#include "costate/detail/control/ending.hpp"
#include "costate/detail/control/pontryagin.hpp"

namespace costate::detail {

class DirectMethod {
 public:
  DirectMethod(const ControlDefinition& problem, const ControlOptions& options) : collocator_(problem, options) {
    problem_.require_plain_paths("collocation");
    if (!(options_.tolerance > 0) || options_.intervals < Mesh::least_intervals || options_.max_iterations < 1) {
      misuse("the tolerance is ", options_.tolerance, ", intervals ", options_.intervals, " and max_iterations ",
             options_.max_iterations, ", expected positive numbers, and at least ", Mesh::least_intervals,
             " intervals");
    }
  }

  void set_initial_state(const Values& x0) { collocator_.set_initial_state(x0); }

  ControlSolution run() {
    collocator_.restart();
    intervals_ = options_.intervals;
    ControlSolution result = solve_from_even_mesh();
    if (is_refuted(result)) {
      // The mesh may have stepped over an arc.
      intervals_ = std::min(finer_retry * intervals_, static_cast<Index>(options_.max_intervals));
      last_.reset();
      if (ControlSolution again = solve_from_even_mesh(); again.converged) {
        result = std::move(again);
      }
    }
    if (is_refuted(result)) {
      end_with(result, Stop::stalled,
               "the best control on the mesh breaks Pontryagin's principle; give a guess or more intervals, and "
               "smooth any branch on the state or the control");
    }
    if (result.converged && costate_jumps(result)) {
      end_with(result, Stop::stalled,
               "the model jumps at a branch on the state, which collocation cannot follow; smooth that branch, "
               "or hand the gradient of a GridSolver to an optimiser");
    }
    result.iterations += collocator_.iterations();
    result.names = problem_.names.parameters.list(static_cast<std::size_t>(result.parameters.size()));
    last_ = result.converged ? std::optional<Candidate>(result) : std::nullopt;
    return result;
  }

 private:
  // Where the best control chatters, each round of leaps gains a little and none is the last. So their number is
  // limited.
  static constexpr int most_leaps = 6;
  // If a set of leaps does not lower the cost, the next try keeps one in this many. Each try costs a whole solve.
  static constexpr std::size_t leap_divisor = 4;
  // A fall of H must exceed what the tolerance explains by this factor before it calls for a leap.
  static constexpr double leap_margin = 3;
  // A breach of Pontryagin's principle above this is far more than the errors of a mesh explain.
  static constexpr double gross_breach = 0.03;
  // After such a breach the search starts again with this many times as many intervals.
  static constexpr Index finer_retry = 10;
  // A branch on the state may make the costate jump by this share before the result is refused. The test integrates
  // the control, sampled on this many intervals.
  static constexpr double largest_costate_jump = 0.01;
  static constexpr Index intervals_for_jumps = 200;

  ControlSolution solve_from_even_mesh() {
    return follow_leaps(MeshSearch(collocator_).run(FirstSolution(collocator_, intervals_).find(last_)));
  }

  static bool is_refuted(const ControlSolution& result) {
    return result.converged && std::max(result.pontryagin.optimality, result.pontryagin.constancy) > gross_breach;
  }

  // Whether the true costate jumps at a branch on the state. The costate of the mesh never does, so this asks the
  // integrator's adjoint.
  bool costate_jumps(const ControlSolution& result) {
    bool jumps = false;
    succeeds([&] {
      ControlSetting setting = setting_of(problem_, result);
      setting.multipliers = result.multipliers;
      const ControlGrid control = sample_control(problem_, result.control, result.final_time, intervals_for_jumps);
      if (collocator_.grid_solver().solve(control, setting).stats.switches > 0) {
        const ControlGradient run = collocator_.grid_solver().gradient(control, setting);
        const Candidate exact{control, run.state, run.costate, result.final_time, {}, result.parameters};
        jumps = check_principle(problem_, hamiltonian_, exact).costate_equation > largest_costate_jump;
      }
    });
    return jumps;
  }

  // A cost with a relative error e leaves falls of H whose root mean square is up to sqrt(e).
  [[nodiscard]] bool needs_leap(const ControlSolution& result) const {
    return result.pontryagin.leap > std::max(pontryagin_tolerance, leap_margin * std::sqrt(options_.tolerance));
  }

  static bool is_feasible(const ControlSolution& result) {
    return result.converged || (result.stop != Stop::infeasible && std::isfinite(result.value) &&
                                result.pontryagin.feasibility <= pontryagin_tolerance);
  }

  ControlSolution follow_leaps(ControlSolution result) {
    for (int round = 0; round < most_leaps && needs_leap(result) && is_feasible(result); ++round) {
      std::optional<ControlSolution> better = leap_from(result);
      if (!better) {
        break;
      }
      result = std::move(*better);
    }
    if (result.converged && needs_leap(result)) {
      end_with(result, Stop::stalled,
               "a distant control makes H lower, and no control that meets Pontryagin's principle was found from "
               "there; the problem may have no minimum or need a control that chatters, so bound the control, "
               "make H convex in it, or give a guess");
    }
    return result;
  }

  // Tries all leaps, and then fewer and fewer of the best.
  std::optional<ControlSolution> leap_from(const ControlSolution& present) {
    const Leaps leaps = find_leaps(problem_, hamiltonian_, present);
    const std::vector<std::size_t> ranked = leaps.ranked();
    for (std::size_t count = ranked.size(); count > 0; count /= leap_divisor) {
      const LeapGuess leap(present, leaps, std::span(ranked).first(count));
      Candidate guess = present;
      guess.control = leap.control();
      succeeds([&] {
        const ControlGrid grid = sample_control(problem_, guess.control, guess.final_time, std::ssize(leaps.cells()));
        guess.state = collocator_.grid_solver().solve(grid, setting_of(problem_, guess)).state;
      });
      // A warm start keeps the control in its new valley. A cold one copes with a guess that breaks the constraints.
      Collocated next = collocator_.solve(leap.mesh(intervals_), guess, Start::warm);
      if (!next.solved()) {
        next = collocator_.solve(leap.mesh(intervals_), guess, Start::cold);
      }
      const double target = present.value - options_.tolerance * next.size_of_value;
      if (next.solved() && next.value < target) {
        if (ControlSolution result = MeshSearch(collocator_).run(std::move(next));
            is_feasible(result) && result.value < target) {
          return result;
        }
      }
    }
    return std::nullopt;
  }

  Collocator collocator_;
  const ControlModel& problem_ = collocator_.problem();
  const ControlOptions& options_ = collocator_.options();
  Hamiltonian& hamiltonian_ = collocator_.hamiltonian();
  std::optional<Candidate> last_;  // the last converged solution, from which the next solve starts
  Index intervals_ = 0;            // of the first mesh
};

}  // namespace costate::detail
