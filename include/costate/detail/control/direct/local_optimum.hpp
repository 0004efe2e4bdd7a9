// The way from a guess to a control that meets Pontryagin's principle:
//
//   1. Collocate on an even mesh; see first_solution.hpp.
//   2. Put seams at the junctions and refine, until the errors are within the tolerance; see mesh_search.hpp.
//   3. If a distant control makes H lower, leap to it, and go on from step 2.
//
// This file runs the steps, makes the leaps, and refuses to call a result converged that the principle refutes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "costate/detail/control/direct/first_solution.hpp"
#include "costate/detail/control/direct/mesh_search.hpp"
#include "costate/detail/control/direct/start/leap_guess.hpp"

namespace costate::detail {

class LocalOptimum {
 public:
  explicit LocalOptimum(Collocator& collocator) : collocator_(collocator) {}

  // `last` is the solution of a similar problem, if there is one.
  ControlSolution find(const std::optional<Candidate>& last) && {
    ControlSolution result = solve_from_even_mesh(last);
    if (is_refuted(result)) {
      // The mesh may have stepped over an arc.
      intervals_ = std::min(finer_retry * intervals_, static_cast<Index>(options_.max_intervals));
      if (ControlSolution again = solve_from_even_mesh(std::nullopt); again.converged) {
        result = std::move(again);
      }
    }
    if (is_refuted(result)) {
      end_with(result, Stop::stalled,
               "the best control on the mesh breaks Pontryagin's principle; give a guess or more intervals, and "
               "smooth any branch on the state or the control");
    }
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
  // So it does, with this factor, if it has found nothing feasible.
  static constexpr Index finer_start = 4;

  ControlSolution solve_from_even_mesh(const std::optional<Candidate>& last) {
    const auto solve = [&](const std::optional<Candidate>& near) {
      Collocated first = FirstSolution(collocator_, intervals_).find(near);
      const bool is_hopeless = first.broken_at_start || first.status == ProgramStatus::not_finite;
      return std::pair(MeshSearch(collocator_).run(std::move(first)), is_hopeless);
    };
    auto [result, is_hopeless] = solve(last);
    // A coarse mesh may have no solution though the problem has one, or may lead to where there is none.
    const Index finer = std::min(finer_start * options_.intervals, static_cast<Index>(options_.max_intervals));
    if (!is_feasible(result) && !is_hopeless && !collocator_.supervisor().has_interrupted() && intervals_ < finer) {
      intervals_ = finer;
      result = solve(std::nullopt).first;
    }
    return follow_leaps(std::move(result));
  }

  static bool is_refuted(const ControlSolution& result) {
    return result.converged && std::max(result.pontryagin.optimality, result.pontryagin.constancy) > gross_breach;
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
    const Leaps leaps = find_leaps(phases_, present);
    const std::vector<std::size_t> ranked = leaps.ranked();
    for (std::size_t count = ranked.size(); count > 0 && !collocator_.supervisor().has_interrupted();
         count /= leap_divisor) {
      const LeapGuess leap(present, leaps, std::span(ranked).first(count));
      Candidate guess = present;
      guess.control = leap.control();
      succeeds([&] { simulate(phases_, guess, options_.solver, std::ssize(leaps.cells())); });
      // A warm start keeps the control in its new valley. A cold one copes with a guess that breaks the constraints.
      Collocated next = collocator_.solve(leap.mesh(phases_, intervals_), guess, Start::warm);
      if (!next.solved()) {
        next = collocator_.solve(leap.mesh(phases_, intervals_), guess, Start::cold);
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

  Collocator& collocator_;
  Phases phases_ = collocator_.phases();
  const ControlOptions& options_ = collocator_.options();
  Index intervals_ = options_.intervals;  // of the first mesh
};

}  // namespace costate::detail
