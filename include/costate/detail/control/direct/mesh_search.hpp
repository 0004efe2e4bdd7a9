// Takes a solution on one mesh to the tolerance. Each round measures the errors, finds the junctions, and solves on a
// mesh that has a seam at each and is finer where it must be. A limit that was held wrongly is released.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/control/direct/collocator.hpp"
#include "costate/detail/control/direct/mesh/branchings.hpp"
#include "costate/detail/control/direct/mesh/refinement.hpp"
#include "costate/detail/control/direct/start/guesses.hpp"
#include "costate/detail/control/direct/verdict.hpp"

namespace costate::detail {

class MeshSearch {
 public:
  explicit MeshSearch(Collocator& collocator)
      : collocator_(collocator), phases_(collocator.phases()), options_(collocator.options()) {}

  ControlSolution run(Collocated now) && {
    now_ = std::move(now);
    if (std::optional<ControlSolution> refusal = Verdict(collocator_, now_).refusal()) {
      return std::move(*refusal);
    }
    for (;; ++round_) {
      if (std::optional<ControlSolution> result = take_round()) {
        return std::move(*result);
      }
    }
  }

 private:
  // The search gives up in this round, even if the mesh may still grow.
  static constexpr int last_round = 40;
  // Limits are held, and junctions move, until this round or until this many such solves have failed. From then on
  // refinement alone resolves the junctions.
  static constexpr int last_round_for_junctions = 20;
  static constexpr int most_failures = 3;
  // A solution that crosses a jump of the model may only be too coarse, until this round.
  static constexpr int rounds_for_branches = 3;
  // A warm start that needs more steps than this is not near the solution. Singular arcs often need over 60.
  static constexpr int warm_steps = 120;
  // A limit is released only if the cost then falls by this many tolerances, which no error explains.
  static constexpr double gain_of_release = 3;
  // A limit on the state was held wrongly if the cost then rises by this many times the error.
  static constexpr double largest_rise = 10;
  // The polish raises each order by this much, and is not worth starting with fewer steps than this.
  static constexpr Index polish_orders = 2;
  static constexpr int least_polish_steps = 2;
  static constexpr int most_polish_steps = 10;
  // The polish may take this share of the work before it. That work includes at least this much for tracing the model,
  // for measuring the errors and for Pontryagin's check, in the units of work_of.
  static constexpr double polish_share = 0.4;
  static constexpr double work_of_checks = 2.5e6;

  [[nodiscard]] bool seeks_junctions() const { return round_ <= last_round_for_junctions && failures_ < most_failures; }

  // Returns the final result, or else replaces the solution by a better one.
  std::optional<ControlSolution> take_round() {
    const MeshErrors errors(phases_, now_, collocator_.sizes_of(now_), options_.tolerance);
    const Candidate candidate = now_.candidate();
    const Branchings branchings(phases_, candidate);
    const Verdict verdict(collocator_, now_);
    if (branchings.costate_jumps() && (round_ >= rounds_for_branches || errors.largest() <= options_.tolerance)) {
      return verdict.failure(Stop::stalled,
                             "the model jumps at a branch on the state, which collocation cannot follow; "
                             "end a phase there with a free time and a terminal constraint, or smooth that branch");
    }
    const JunctionFinder finder(phases_, now_, errors, options_.tolerance, seeks_junctions());
    if (round_ < last_round && release_wrong_limits(finder.gains(), errors, candidate)) {
      return std::nullopt;
    }
    const std::vector<Junction> junctions = all_junctions(finder, errors, branchings);
    const bool is_accurate = !is_smoothed(now_.start) && errors.largest() <= options_.tolerance;
    if (is_accurate && std::ranges::none_of(junctions, &Junction::has_changed)) {
      return release_state(candidate) ? std::nullopt : std::optional(finish(errors, junctions, candidate));
    }
    const Mesh mesh = Refinement(now_, errors, options_.tolerance).run(junctions);
    const std::string shortfall =
        text("the relative error is ", errors.largest(), " on ", now_.mesh.size(), " intervals");
    const bool has_room = mesh.size() <= std::max(options_.max_intervals, now_.mesh.size());
    highest_value_ = now_.value + largest_rise * std::max(errors.largest(), options_.tolerance) * now_.size_of_value;
    if (has_room && round_ < last_round && refine(mesh, candidate)) {
      return std::nullopt;
    }
    if (is_accurate && !collocator_.supervisor().has_interrupted()) {
      // Only the junctions could not be improved, and Pontryagin's check will tell whether that matters.
      return release_state(candidate) ? std::nullopt : std::optional(verdict.success(errors));
    }
    if (!has_room) {
      return verdict.failure(Stop::max_iterations,
                             shortfall + "; raise max_intervals, or the tolerance to above that error");
    }
    if (errors.largest() <= options_.tolerance) {
      return verdict.failure(Stop::stalled,
                             "only a problem with a smoothed control was solved; smooth any kink or jump in the model");
    }
    if (round_ < last_round && last_status_ == ProgramStatus::infeasible) {
      return verdict.failure(
          Stop::infeasible,
          "no feasible control was found: the constraints were met only within the errors of a coarse mesh");
    }
    return verdict.failure(
        Stop::stalled,
        text(shortfall, ", and finer meshes ", round_ < last_round ? "were not solved" : "do not lower it",
             "; smooth any kink in the model, or raise the tolerance to above that error"));
  }

  [[nodiscard]] std::vector<Junction> all_junctions(const JunctionFinder& finder, const MeshErrors& errors,
                                                    const Branchings& branchings) const {
    std::vector<Junction> junctions = finder.junctions();
    if (junctions.size() > phases_.size() + most_junctions + branchings.times().size()) {
      junctions = JunctionFinder(phases_, now_, errors, options_.tolerance, false).junctions();
    }
    if (branchings.times().size() + now_.mesh.size() <= options_.max_intervals) {
      add_timed(junctions, branchings.times(), now_.mesh.back().to);
    }
    return junctions;
  }

  // Solves on the new mesh, and returns whether that succeeded. If it must, it gives up the held limits.
  bool refine(const Mesh& mesh, const Candidate& guess) {
    if (solve(mesh, guess, Start::warm, warm_steps)) {
      return true;
    }
    const Mesh loose = loosened(mesh);
    const bool is_looser = !std::ranges::equal(mesh, loose, [](const MeshInterval& a, const MeshInterval& b) {
      return a.seam == b.seam && (a.held == b.held).all();
    });
    if (is_looser && solve(mesh, guess, Start::cold, warm_steps)) {
      return true;
    }
    failures_ += is_looser ? 1 : 0;
    return (is_looser && solve(loose, guess, Start::warm, warm_steps)) ||
           solve(loose, guess, Start::cold, options_.max_iterations) || refine_from_afar(loose);
  }

  // A solution at rest gives the variables no sizes, so the last try starts from a wavering control.
  bool refine_from_afar(const Mesh& mesh) {
    Guesses guesses(phases_, options_.solver);
    guesses.skip_to_wavering();
    const std::optional<Candidate> guess = guesses.next();
    const Candidate present = now_.candidate();
    if (collocator_.supervisor().has_interrupted() || !guess || guess->final_time != present.final_time ||
        guess->phase_times != present.phase_times || std::exchange(has_started_afar_, true)) {
      return false;
    }
    Collocated solution = collocator_.solve(mesh, *guess, Start::cold);
    return solution.solved() && take(std::move(solution));
  }

  bool solve(const Mesh& mesh, const Candidate& guess, Start start, int steps) {
    return !collocator_.supervisor().has_interrupted() && take(collocator_.solve(mesh, guess, start, steps));
  }

  static bool holds_state(const Collocated& solution) {
    return std::ranges::any_of(solution.mesh, [&](const MeshInterval& interval) {
      return (interval.held && solution.phases[interval.phase].of_state()).any();
    });
  }

  bool take(Collocated solution) {
    const bool solved = solution.solved() && !(holds_state(solution) && solution.value > highest_value_);
    last_status_ = solution.status;
    if (solved) {
      now_ = std::move(solution);
    }
    return solved;
  }

  // Where limits depend on each other their multipliers are not unique, so a pull counts only if the cost does fall.
  bool release_wrong_limits(const std::vector<Eigen::ArrayXd>& gains, const MeshErrors& errors,
                            const Candidate& guess) {
    Mesh mesh = now_.mesh;
    double gain = 0;
    for (std::size_t k = 0; k < mesh.size(); ++k) {
      gain += gains[k].sum();
      if (gains[k].sum() > options_.tolerance / static_cast<double>(mesh.size())) {
        release(mesh, k);
      }
    }
    if (gain <= std::max(options_.tolerance, errors.largest()) ||
        (has_pulled_in_vain_ && errors.largest() > options_.tolerance)) {
      return false;
    }
    Collocated freed = collocator_.solve(std::move(mesh), guess, Start::warm, warm_steps);
    has_pulled_in_vain_ = !take_if_lower(std::move(freed));
    return !has_pulled_in_vain_;
  }

  // The multipliers of limits on the state oscillate from node to node, and may hide that a limit is held wrongly.
  // Only a solve with no limit held can tell.
  bool release_state(const Candidate& guess) {
    if (!holds_state(now_)) {
      return false;
    }
    Collocated freed = collocator_.solve(loosened(now_.mesh), guess, Start::warm, warm_steps);
    if (!freed.solved()) {
      freed = collocator_.solve(loosened(now_.mesh), guess, Start::cold);
    }
    const bool is_lower = take_if_lower(std::move(freed));
    failures_ += is_lower ? 1 : 0;
    return is_lower;
  }

  bool take_if_lower(Collocated freed) {
    return freed.value < now_.value - gain_of_release * options_.tolerance * now_.size_of_value &&
           take(std::move(freed));
  }

  // The polish solves once more with higher orders. It gains digits only where no path constraint is active, and it may
  // take no more work than the search has taken so far.
  ControlSolution finish(const MeshErrors& errors, const std::vector<Junction>& junctions, const Candidate& guess) {
    Mesh mesh = Refinement(now_, errors, infinity).run(junctions);
    for (MeshInterval& interval : mesh) {
      interval.order += polish_orders;
    }
    bool is_free = true;
    for (std::size_t k = 0; k < now_.mesh.size(); ++k) {
      is_free = is_free && !errors[k].active.bottomRows(phases_[now_.mesh[k].phase]->problem().path_count).any();
    }
    // Starting a solve costs one step.
    const double budget = polish_share * (collocator_.work() + work_of_checks);
    const int steps =
        static_cast<int>(std::min<double>(budget / work_of(mesh, phases_[0]->problem()) - 1, most_polish_steps));
    if (options_.polish && is_free && steps >= least_polish_steps) {
      if (const Collocated polished = collocator_.solve(std::move(mesh), guess, Start::polish, steps);
          polished.solved()) {
        if (const MeshErrors finer(phases_, polished, errors.sizes(), options_.tolerance);
            finer.largest() <= options_.tolerance) {
          return Verdict(collocator_, polished).success(finer);
        }
      }
    }
    return Verdict(collocator_, now_).success(errors);
  }

  Collocator& collocator_;
  Phases phases_;
  const ControlOptions& options_;
  Collocated now_;
  double highest_value_ = infinity;  // of a solution that holds a limit on the state
  int round_ = 0;
  int failures_ = 0;
  ProgramStatus last_status_ = ProgramStatus::solved;
  bool has_started_afar_ = false;
  bool has_pulled_in_vain_ = false;
};

}  // namespace costate::detail
