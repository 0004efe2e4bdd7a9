// Solves one problem on any mesh. It owns what the stages of the direct method share: the problem, the options, and the
// traced functions, which are compiled once for all meshes.
#pragma once

#include <algorithm>
#include <utility>

#include "costate/control/grid_solver.hpp"
#include "costate/control_options.hpp"
#include "costate/detail/control/cost_floor.hpp"
#include "costate/detail/control/direct/transcription.hpp"

namespace costate::detail {

class Collocator {
 public:
  Collocator(const ControlDefinition& problem, ControlOptions options)
      : problem_(problem), options_(std::move(options)) {}

  // The traced functions refer to the problem.
  Collocator(const Collocator&) = delete;
  Collocator& operator=(const Collocator&) = delete;

  [[nodiscard]] const ControlModel& problem() const { return problem_; }
  [[nodiscard]] const ControlOptions& options() const { return options_; }
  Hamiltonian& hamiltonian() { return hamiltonian_; }
  GridSolver& grid_solver() { return grid_solver_; }

  // The least size of a state, as a share of its magnitude; see Extent::sizes. The tolerance times that size must stay
  // above the errors of the integrator.
  [[nodiscard]] double finest() const {
    return std::min(std::max(options_.solver.rtol / options_.tolerance, least_size_share), 1.0);
  }

  // Counts those of Ipopt on all meshes since the last restart.
  [[nodiscard]] int iterations() const { return iterations_; }

  void set_initial_state(const Values& x0) { problem_.set_initial_state(x0); }

  // Begins a new solve, in which the callables are traced again.
  void restart() {
    iterations_ = 0;
    hamiltonian_.expire();
    functions_.expire();
  }

  Collocated solve(Mesh mesh, const Candidate& guess, Start start) {
    // A first guess does not show how far the state will move.
    const double share = start == Start::smoothed ? 1 : finest();
    Transcription transcription(problem_, functions_, std::move(mesh), guess, options_.tolerance, share);
    Collocated solution =
        std::move(transcription).solve(start, options_.max_iterations, cost_floor(problem_, hamiltonian_, guess));
    iterations_ += solution.iterations;
    return solution;
  }

 private:
  // Ipopt's tolerance times a smaller size would be below the rounding of a state that is far from its origin.
  static constexpr double least_size_share = 1e-3;

  ControlModel problem_;
  ControlOptions options_;
  GridSolver grid_solver_ = Access::make<GridSolver>(problem_, options_.solver);
  Hamiltonian hamiltonian_{problem_};
  CollocationFunctions functions_{problem_};
  int iterations_ = 0;
};

}  // namespace costate::detail
