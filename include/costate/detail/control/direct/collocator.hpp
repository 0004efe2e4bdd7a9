// Solves one problem on any mesh. It owns what the stages of the direct method share: the phases, the options, and the
// traced functions, which are compiled once for all meshes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <deque>
#include <limits>
#include <utility>

#include "costate/control_options.hpp"
#include "costate/detail/control/cost_floor.hpp"
#include "costate/detail/control/direct/reading.hpp"
#include "costate/detail/control/direct/supervisor.hpp"
#include "costate/detail/control/direct/transcription.hpp"
#include "costate/detail/control/phases/lowering.hpp"

namespace costate::detail {

class Collocator {
 public:
  // The options must outlive this object.
  Collocator(const ControlModel& problem, Kinks kinks, const ControlOptions& options)
      : lowering_(problem, kinks), options_(options) {
    for (const Hamiltonian* phase : phases()) {
      functions_.emplace_back(phase->problem());
    }
  }

  [[nodiscard]] const Lowering& lowering() const { return lowering_; }
  [[nodiscard]] Phases phases() const { return lowering_.phases(); }
  [[nodiscard]] const ControlOptions& options() const { return options_; }
  [[nodiscard]] const Supervisor& supervisor() const { return *supervisor_; }

  // The work of all steps since the last restart; see work_of.
  [[nodiscard]] double work() const { return work_; }

  // Begins a new solve, with the present initial state and constants of the problem.
  void restart(const ControlModel& problem, Supervisor& supervisor) {
    supervisor_ = &supervisor;
    work_ = 0;
    lowering_.refresh(problem);
    for (CollocationFunctions& functions : functions_) {
      functions.expire();
    }
  }

  [[nodiscard]] VariableSizes sizes_of(const Collocated& solution) const {
    return sizes_on(solution.mesh, phases(), solution.candidate(), least_size_share);
  }

  // `most_iterations` limits the steps further than the options do. The tolerance of a solve is relative to the sizes
  // of its guess. If the solution turns out far smaller, it is solved for again with its own.
  Collocated solve(Mesh mesh, const Candidate& guess, Start start, int most_iterations = most_steps) {
    // A first guess does not show how far the state will move.
    const double finest = is_smoothed(start) ? 1 : least_size_share;
    const VariableSizes first = sizes_on(mesh, phases(), guess, finest);
    Collocated solution = solve_once(std::move(mesh), guess, first, {start, most_iterations, is_smoothed(start)});
    VariableSizes used = first;
    for (int round = 0; round < most_rescalings && solution.solved(); ++round) {
      const Candidate again = solution.candidate();
      VariableSizes sizes = sizes_on(solution.mesh, phases(), again, finest);
      if (!(stack(used.x, used.u).array() > largest_shrinkage * stack(sizes.x, sizes.u).array()).any() &&
          (solution.size_of_objective <= largest_shrinkage * std::abs(solution.value) ||
           solution.size_of_objective <= largest_shrinkage * cost_floor(phases(), again))) {
        break;
      }
      for (VectorXd VariableSizes::*const part : {&VariableSizes::x, &VariableSizes::u}) {
        // What has shrunk twice is zero but for its errors, and goes back to its first size, or to 1.
        const auto is_zero = (first.*part).array() > largest_shrinkage * (used.*part).array() &&
                             (used.*part).array() > largest_shrinkage * (sizes.*part).array();
        VectorXd& resting = phases()[0]->resting_sizes().*part;
        resting = is_zero.select((first.*part).cwiseMin(1), resting);
        sizes.*part = (sizes.*part).cwiseMax(resting);
      }
      used = std::move(sizes);
      Collocated rescaled = solve_once(solution.mesh, again, used, {start, most_iterations, false});
      if (!rescaled.solved() && is_smoothed(start)) {
        break;
      }
      solution = std::move(rescaled);
    }
    return solution;
  }

 private:
  struct Attempt {
    Start start;
    int most_iterations;
    bool is_first;  // whether the guess is not yet a solution of any kind
  };

  Collocated solve_once(Mesh mesh, const Candidate& guess, VariableSizes sizes, const Attempt& attempt) {
    const auto [start, most_iterations, is_first] = attempt;
    const Recipe& recipe = recipes[static_cast<std::size_t>(start)];
    Transcript transcript =
        Transcription(phases(), functions_, mesh, guess, std::move(sizes), options_.tolerance / leeways_per_tolerance)
            .run(start);
    const auto interrupts = [&](double value, double violation) {
      return supervisor_->interrupts(mesh.size(), value, violation);
    };
    InteriorPoint solver(transcript.program, {recipe.barrier, recipe.push,
                                              std::clamp(recipe.share_of_tolerance * options_.tolerance,
                                                         least_tolerance, recipe.most_tolerance),
                                              std::min(options_.max_iterations, most_iterations), interrupts});
    const ProgramStatus status = solver.run(cost_floor(phases(), guess), is_first);
    work_ += (solver.iterations() + 1) * work_of(mesh, phases()[0]->problem());
    Collocated solution = TranscriptReader(transcript, solver).run(std::move(mesh));
    solution.status = status;
    solution.start = start;
    solution.is_strict_minimum = solution.solved() && is_smoothed(start) && solver.is_strict_minimum();
    return solution;
  }

  static constexpr int most_steps = std::numeric_limits<int>::max();
  // A solution is solved for again if a size has shrunk by this factor, up to this many times.
  static constexpr double largest_shrinkage = 3e3;
  static constexpr int most_rescalings = 4;

  struct Recipe {
    double barrier;
    double push;
    double share_of_tolerance;  // the tolerance of the solver, as a share of the user's
    double most_tolerance;
  };
  // There is one for each Start. The nearer the guess, the weaker is the barrier and the smaller the push, so that the
  // solver stays near it. Even under a loose tolerance a solution must show which limits are active.
  static constexpr std::array<Recipe, 6> recipes{{{1e-2, 1e-2, 10, 1e-6},
                                                  {1e-2, 1e-2, 10, 1e-6},
                                                  {1e-2, 1e-2, 10, 1e-6},
                                                  {1e-3, 1e-2, 1e-3, 1e-8},
                                                  {1e-6, 1e-5, 1e-3, 1e-8},
                                                  {1e-12, 1e-10, 1e-6, 1e-12}}};
  // Rounding keeps the errors of the solver about here.
  static constexpr double least_tolerance = 1e-13;
  // Inequalities are relaxed by the tolerance divided by this, which leaves most of the tolerance to the mesh.
  static constexpr double leeways_per_tolerance = 100;
  // The least size of a state, as a share of its magnitude. The solver's tolerance times a smaller size would be below
  // the rounding of a state that is far from its origin.
  static constexpr double least_size_share = 1e-5;

  Lowering lowering_;
  const ControlOptions& options_;
  std::deque<CollocationFunctions> functions_;
  Supervisor* supervisor_ = nullptr;
  double work_ = 0;
};

}  // namespace costate::detail
