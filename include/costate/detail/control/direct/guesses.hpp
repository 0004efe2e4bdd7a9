// First guesses for a direct method, to be tried in turn. An interior-point method can stall short of feasibility,
// above all if a free final time starts too small.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>

#include "costate/control/grid_solver.hpp"
#include "costate/detail/control/control_solution.hpp"
#include "costate/detail/control/hamiltonian.hpp"
#include "costate/detail/control/nearest_solution.hpp"

namespace costate::detail {

inline ControlSetting setting_of(const ControlDefinition& problem, const Candidate& candidate) {
  return {problem.initial ? Values() : Values(problem.x0), candidate.parameters, candidate.final_time};
}

class Guesses {
 public:
  Guesses(const ControlDefinition& problem, GridSolver& solver, Hamiltonian& hamiltonian)
      : problem_(problem), solver_(solver), hamiltonian_(hamiltonian) {}

  // Without a costate.
  std::optional<Candidate> next() {
    while (next_ < recipes.size()) {
      const Recipe& recipe = recipes[next_++];
      Candidate guess = without_state(recipe);
      if (recipe.stretch != 1 && guess.final_time == problem_.end) {
        continue;
      }
      if (next_ == 1 && problem_.state_guess) {
        guess.state = problem_.state_guess;
      } else if (!recipe.simulated) {
        guess.state = straight_line(guess);
      } else {
        try {
          guess.state = solver_.solve(grid_of(guess), setting_of(problem_, guess)).state;
        } catch (const Error&) {
          continue;
        }
      }
      return guess;
    }
    return std::nullopt;
  }

  // Passes on to a wavering control over the first span.
  void skip_to_wavering() { next_ = std::max<std::size_t>(next_, 4); }

  // Throws an error that names what is not finite under the first guess, if anything.
  void explain_failure() {
    const Candidate guess = without_state(recipes[0]);
    solver_.gradient(grid_of(guess), setting_of(problem_, guess));
  }

 private:
  struct Recipe {
    double stretch;  // of a free span
    bool simulated;  // the state follows from the control; otherwise it goes straight to the terminal constraints
    bool wavers;     // the control does, which leaves a point of symmetry
  };
  static constexpr std::array<Recipe, 7> recipes{{{1, true, false},
                                                  {1, false, false},
                                                  {3, false, false},
                                                  {3, true, true},
                                                  {1, true, true},
                                                  {10, false, true},
                                                  {0.3, false, true}}};

  [[nodiscard]] ControlGrid grid_of(const Candidate& guess) const {
    return sample_control(problem_, guess.control, guess.final_time, 40);
  }

  [[nodiscard]] Candidate without_state(const Recipe& recipe) const {
    const double length = problem_.end - problem_.start;
    const double end =
        std::clamp(problem_.end + (recipe.stretch - 1) * length, problem_.earliest_end, problem_.latest_end);
    const auto control = [&problem = problem_, bounds = problem_.control_bounds(), wavers = recipe.wavers, length,
                          end](double t) -> VectorXd {
      const double share = (t - problem.start) / (end - problem.start);
      const VectorXd u = problem.first_control(problem.start + share * length);
      const Eigen::ArrayXd range = bounds.upper - bounds.lower;
      const Eigen::ArrayXd phases = Eigen::ArrayXd::LinSpaced(u.size(), 2, 1) * (1 + 5 * share);
      return wavers ? bounds.project(u.array() +
                                     phases.sin() * range.isFinite().select(range / 3, 1 + u.array().abs()) / 2)
                    : u;
    };
    return {.control = control,
            .final_time = end,
            .parameters = problem_.parameter_bounds().project(problem_.parameter_guess)};
  }

  // To the nearest state that meets the terminal constraints, as found by Gauss-Newton steps.
  Curve straight_line(const Candidate& guess) {
    const VectorXd first = hamiltonian_.initial_state(guess.parameters);
    VectorXd last = first;
    for (int iteration = 0; iteration < 8 && problem_.terminal_count() > 0; ++iteration) {
      MatrixXd ends =
          hamiltonian_.at_end(last, guess.parameters, guess.final_time).bottomRows(problem_.terminal_count());
      for (Index k = 0; k < ends.rows(); ++k) {
        ends.row(k) *= problem_.is_equality[static_cast<std::size_t>(k)] || ends(k, 0) > 0 ? 1 : 0;
      }
      last -= nearest_solution(ends.middleCols(1, problem_.n), ends.col(0));
    }
    last = last.allFinite() ? last : first;
    return [=, start = problem_.start, end = guess.final_time](double t) -> VectorXd {
      return first + (t - start) / (end - start) * (last - first);
    };
  }

  const ControlDefinition& problem_;
  GridSolver& solver_;
  Hamiltonian& hamiltonian_;
  std::size_t next_ = 0;
};

}  // namespace costate::detail
