// The first stage of the direct method: a solution on an even mesh, from the last solution or else from one guess after
// another.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "costate/detail/control/direct/collocator.hpp"
#include "costate/detail/control/direct/start/guesses.hpp"
#include "costate/detail/control/violations.hpp"

namespace costate::detail {

class FirstSolution {
 public:
  FirstSolution(Collocator& collocator, Index intervals) : collocator_(collocator), intervals_(intervals) {}

  // If no guess leads to a solution, this returns the failure that says most about the problem.
  Collocated find(const std::optional<Candidate>& last) {
    if (last) {
      if (Collocated solution = collocate_from(*last, Start::warm); solution.solved()) {
        return solution;
      }
    }
    Guesses guesses(collocator_.phases(), collocator_.options().solver);
    std::optional<Collocated> failed;
    while (const std::optional<Candidate> guess = guesses.next()) {
      if (std::optional<Collocated> refused = refusal_of_start(*guess)) {
        return std::move(*refused);
      }
      Collocated solution = collocate_from(*guess, guesses);
      if (solution.solved() && !guesses.is_stretched() &&
          solution.length() < least_share_of_guess * (guess->final_time - solution.mesh[0].from)) {
        collocator_.phases()[0]->forget_resting_sizes();
        failed = std::move(solution);
        continue;
      }
      if (solution.solved()) {
        return !solution.is_strict_minimum && is_stationary(*guess, solution)
                   ? leave_stationary(std::move(solution), guesses)
                   : solution;
      }
      if (solution.status == ProgramStatus::interrupted) {
        return solution;
      }
      if (!failed || (!failed->solved() && failed->status != ProgramStatus::infeasible &&
                      solution.status != ProgramStatus::not_finite)) {
        failed = std::move(solution);
      }
    }
    if (!failed || failed->status == ProgramStatus::not_finite) {
      guesses.explain_failure();
    }
    return std::move(failed).value();
  }

 private:
  // A solve that takes more steps has often left the sizes of its guess behind. It starts again from where it is, with
  // new sizes and multipliers, and twice as many steps.
  static constexpr int steps_before_restart = 50;
  // A span that has shrunk to this share of its guess was solved at the wrong scale, at which it may only seem
  // feasible. That solution is kept only if no later guess is solved.
  static constexpr double least_share_of_guess = 1e-3;
  // A control has not moved from its guess if its relative change is below this.
  static constexpr double least_move = 1e-9;
  // The solution from a second guess replaces the first only if it gains this share of the cost. A smaller gain may be
  // the same solution again.
  static constexpr double least_gain = 1e-4;

  // The mesh has no constraint on a given initial state, and would be refined there without end.
  std::optional<Collocated> refusal_of_start(const Candidate& guess) {
    const Phases phases = collocator_.phases();
    Mesh mesh = even_mesh(phases, guess, {}, intervals_);
    const std::optional<Index> broken =
        broken_at_start(*phases[0], guess, sizes_on(mesh, phases, guess, 1).x, collocator_.options().tolerance);
    if (!broken) {
      return std::nullopt;
    }
    Collocated refused = collocator_.solve(std::move(mesh), guess, Start::smoothed, 0);
    refused.status = ProgramStatus::infeasible;
    refused.broken_at_start = broken;
    return refused;
  }

  Collocated collocate_from(const Candidate& guess, Start start) {
    const auto solve = [&](const Candidate& from, int steps) {
      return collocator_.solve(even_mesh(collocator_.phases(), from, {}, intervals_), from, start, steps);
    };
    int allowed = steps_before_restart;
    Collocated solution = solve(guess, allowed);
    for (int left = collocator_.options().max_iterations - allowed;
         left > 0 && solution.status == ProgramStatus::max_iterations; left -= allowed) {
      allowed = std::min(2 * allowed, left);
      solution = solve(solution.candidate(), allowed);
    }
    return solution;
  }

  // A guess that is longer than the user's keeps its span until the constraints are met. The span then shrinks in
  // stages, each with its own sizes, since one leap may end at a span that is too short to meet the constraints.
  Collocated collocate_from(const Candidate& guess, const Guesses& guesses) {
    if (!guesses.is_stretched()) {
      return collocate_from(guess, Start::smoothed);
    }
    Collocated longer = collocate_from(guess, Start::stretched);
    for (double before = infinity; longer.solved() && longer.length() < 2 * least_share_of_span * before;) {
      before = longer.length();
      longer = collocate_from(longer.candidate(), Start::shrinking);
    }
    return longer.solved() ? collocate_from(longer.candidate(), Start::smoothed) : longer;
  }

  // Whether some free control has not moved from its guess, which may then be a maximum or a saddle.
  static bool is_stationary(const Candidate& guess, const Collocated& solution) {
    const Eigen::ArrayXd first = guess.control(solution.mesh[0].from);
    const Bounds<double>& bounds = solution.phases[0].bounds;
    for (Index i = 0; i < first.size(); ++i) {
      const auto stays = [&](const Collocated::Piece& piece) {
        return (piece.u.row(i).array() - first[i]).abs().maxCoeff() <= least_move * (1 + std::abs(first[i]));
      };
      if (bounds.lower[i] < bounds.upper[i] && std::ranges::all_of(solution.pieces, stays)) {
        return true;
      }
    }
    return false;
  }

  // Solves again from a wavering control, and returns the better of the two solutions.
  Collocated leave_stationary(Collocated solution, Guesses& guesses) {
    guesses.skip_to_wavering();
    if (const std::optional<Candidate> guess = guesses.next()) {
      Collocated other = collocate_from(*guess, guesses);
      const bool unbounded = other.status == ProgramStatus::diverged || other.status == ProgramStatus::max_iterations;
      if ((other.solved() || unbounded) && other.value < solution.value - least_gain * other.size_of_value) {
        return other;
      }
    }
    return solution;
  }

  Collocator& collocator_;
  Index intervals_;
};

}  // namespace costate::detail
