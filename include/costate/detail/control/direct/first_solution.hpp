// The first stage of the direct method: a solution on an even mesh, from the last solution or else from one guess after
// another.
#pragma once

#include <Eigen/Core>
#include <optional>
#include <utility>

#include "costate/detail/control/direct/collocator.hpp"
#include "costate/detail/control/direct/guesses.hpp"

namespace costate::detail {

class FirstSolution {
 public:
  FirstSolution(Collocator& collocator, Index intervals)
      : collocator_(collocator), problem_(collocator.problem()), intervals_(intervals) {}

  // If no guess leads to a solution, this returns the failure that says most about the problem.
  Collocated find(const std::optional<Candidate>& last) {
    if (last) {
      if (Collocated solution = collocator_.solve(even_mesh(last->final_time), *last, Start::warm); solution.solved()) {
        return solution;
      }
    }
    Guesses guesses(problem_, collocator_.grid_solver(), collocator_.hamiltonian());
    std::optional<Collocated> failed;
    while (const std::optional<Candidate> guess = guesses.next()) {
      Collocated solution = collocate_from(*guess);
      if (solution.solved()) {
        return is_stationary(*guess, solution) ? leave_stationary(std::move(solution), guesses) : solution;
      }
      if (!failed ||
          (failed->status != Ipopt::Infeasible_Problem_Detected && solution.status != Ipopt::Invalid_Number_Detected)) {
        failed = std::move(solution);
      }
    }
    if (failed->status == Ipopt::Invalid_Number_Detected) {
      guesses.explain_failure();
    }
    return std::move(*failed);
  }

 private:
  // A control has not moved from its guess if its relative change is below this.
  static constexpr double least_move = 1e-9;
  // The solution from a second guess replaces the first only if it gains this share of the cost. A smaller gain may be
  // the same solution again.
  static constexpr double least_gain = 1e-4;

  [[nodiscard]] Mesh even_mesh(double end) const {
    return {{problem_.start, end}, {Phase::uniform(intervals_, VectorXd::Constant(problem_.controls, not_a_number))}};
  }

  // Solves first with a penalty on a rough control, and then without it.
  Collocated collocate_from(const Candidate& guess) {
    Collocated solution = collocator_.solve(even_mesh(guess.final_time), guess, Start::smoothed);
    if (solution.solved()) {
      solution = collocator_.solve(solution.mesh, solution.candidate(), Start::warm);
    }
    return solution;
  }

  // Whether some control has not moved from its guess, which may then be a maximum or a saddle.
  static bool is_stationary(const Candidate& guess, const Collocated& solution) {
    const Eigen::RowVectorXd first = guess.control(solution.control.times[0]);
    const VectorXd moved = (solution.control.values.rowwise() - first).cwiseAbs().colwise().maxCoeff();
    return (moved.array() <= least_move * (1 + first.transpose().array().abs())).any();
  }

  // Solves again from a wavering control, and returns the better of the two solutions.
  Collocated leave_stationary(Collocated solution, Guesses& guesses) {
    guesses.skip_to_wavering();
    if (const std::optional<Candidate> guess = guesses.next()) {
      Collocated other = collocate_from(*guess);
      const bool unbounded =
          other.status == Ipopt::Diverging_Iterates || other.status == Ipopt::Maximum_Iterations_Exceeded;
      if ((other.solved() || unbounded) && other.value < solution.value - least_gain * other.size_of_value) {
        return other;
      }
    }
    return solution;
  }

  Collocator& collocator_;
  const ControlModel& problem_;
  Index intervals_;
};

}  // namespace costate::detail
