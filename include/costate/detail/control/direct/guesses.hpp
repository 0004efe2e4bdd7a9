// First guesses for a direct method, to be tried in turn. An interior-point method can stall short of feasibility,
// above all if a free final time starts too small.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>

#include "costate/control/grid_solver.hpp"
#include "costate/control_solution.hpp"
#include "costate/detail/control/hamiltonian.hpp"
#include "costate/detail/control/nearest_solution.hpp"

namespace costate::detail {

// The setting under which a GridSolver repeats a candidate. It passes the initial state, which may have changed since
// the solver copied the problem.
inline ControlSetting setting_of(const ControlModel& problem, const Candidate& candidate) {
  return {problem.initial ? Values() : Values(problem.x0), candidate.parameters, candidate.final_time};
}

class Guesses {
 public:
  Guesses(const ControlModel& problem, GridSolver& solver, Hamiltonian& hamiltonian)
      : problem_(problem), solver_(solver), hamiltonian_(hamiltonian) {}

  // Returns the next guess, which has no costate, or nothing if all have been tried.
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

  // Skips to the guess with a wavering control and the span that the user gave.
  void skip_to_wavering() { next_ = std::max<std::size_t>(next_, wavering_recipe); }

  // Throws an error that names what is not finite under the first guess, if anything.
  void explain_failure() {
    const Candidate guess = without_state(recipes[0]);
    solver_.gradient(grid_of(guess), setting_of(problem_, guess));
  }

 private:
  struct Recipe {
    double stretch;  // the factor on the length of a free span
    bool simulated;  // the state follows from the control; otherwise it goes straight to the terminal constraints
    bool wavers;     // a sine is added to the control, which moves it off a point of symmetry
  };
  static constexpr std::array<Recipe, 7> recipes{{{1, true, false},
                                                  {1, false, false},
                                                  {3, false, false},
                                                  {3, true, true},
                                                  {1, true, true},
                                                  {10, false, true},
                                                  {0.3, false, true}}};
  static constexpr std::size_t wavering_recipe = 4;
  // A guess for the control is integrated on this many intervals, as many as the first mesh has by default.
  static constexpr Index simulation_intervals = 40;
  // The sine turns through this many radians over the span for the last control, and up to twice as many for the
  // others, so that no two move alike and none ends where it began.
  static constexpr double waver_angle = 5;
  // The end of a straight line takes this many Gauss-Newton steps. It is only a guess, so they need not converge.
  static constexpr int gauss_newton_steps = 8;

  [[nodiscard]] ControlGrid grid_of(const Candidate& guess) const {
    return sample_control(problem_, guess.control, guess.final_time, simulation_intervals);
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
      const Eigen::ArrayXd angles = Eigen::ArrayXd::LinSpaced(u.size(), 2, 1) * (1 + waver_angle * share);
      return wavers ? bounds.project(u.array() +
                                     angles.sin() * range.isFinite().select(range / 3, 1 + u.array().abs()) / 2)
                    : u;
    };
    return {.control = control,
            .final_time = end,
            .parameters = problem_.parameter_bounds().project(problem_.parameter_guess)};
  }

  // A line from the initial state to the nearest state that meets the terminal constraints, as found by Gauss-Newton
  // steps.
  Curve straight_line(const Candidate& guess) {
    const VectorXd first = hamiltonian_.initial_state(guess.parameters);
    if (problem_.terminal_count() == 0) {
      return line(first, first, guess.final_time);
    }
    VectorXd last = first;
    for (int iteration = 0; iteration < gauss_newton_steps; ++iteration) {
      MatrixXd ends =
          hamiltonian_.at_end(last, guess.parameters, guess.final_time).bottomRows(problem_.terminal_count());
      for (Index k = 0; k < ends.rows(); ++k) {
        ends.row(k) *= problem_.is_equality[k] || ends(k, 0) > 0 ? 1 : 0;
      }
      last -= nearest_solution(ends.middleCols(1, problem_.n), ends.col(0));
    }
    return line(first, last.allFinite() ? last : first, guess.final_time);
  }

  [[nodiscard]] Curve line(const VectorXd& first, const VectorXd& last, double end) const {
    return [=, start = problem_.start](double t) -> VectorXd {
      return first + (t - start) / (end - start) * (last - first);
    };
  }

  const ControlModel& problem_;
  GridSolver& solver_;
  Hamiltonian& hamiltonian_;
  std::size_t next_ = 0;
};

}  // namespace costate::detail
