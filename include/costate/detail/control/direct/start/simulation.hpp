// Integrates a control through all phases, to make a guess for the state or to judge a solution that has failed.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/control/grid_solver.hpp"
#include "costate/control_solution.hpp"
#include "costate/detail/control/hamiltonian.hpp"
#include "costate/detail/control/nearest_solution.hpp"

namespace costate::detail {

// The curve that follows each of the `parts` in its phase.
inline Curve joined_curve(std::vector<Curve> parts, const Candidate& candidate) {
  return [parts = std::move(parts), times = Candidate{.phase_times = candidate.phase_times}](double t) {
    return parts[phase_at(times, t)](t);
  };
}

// Moves the state at the end of a phase, or the next state, or both, as little as it can to meet the constraints
// between them. It is for guesses, so its Gauss-Newton steps need not converge.
inline void meet_junction(Hamiltonian& phase, Hamiltonian::Point& end, Hamiltonian::Point& next, bool moves_end,
                          bool moves_next) {
  constexpr int steps = 8;
  const ControlModel& problem = phase.problem();
  const Index n = problem.n;
  for (int step = 0; step < steps && problem.terminal_count() > 0; ++step) {
    MatrixXd rows = phase.at_junction(end, next).bottomRows(problem.terminal_count());
    for (Index k = 0; k < rows.rows(); ++k) {
      rows.row(k) *= problem.is_equality[k] || rows(k, 0) > 0 ? 1 : 0;
    }
    MatrixXd slopes(rows.rows(), 2 * n);
    slopes << (moves_end ? 1 : 0) * rows.middleCols(1, n),
        (moves_next ? 1 : 0) * rows.middleCols(n + 2 + problem.controls, n);
    if (const VectorXd change = nearest_solution(slopes, rows.col(0)); change.allFinite()) {
      end.x -= change.head(n);
      next.x -= change.tail(n);
    }
  }
}

// Integrates one phase from x, under the control sampled on this many intervals. The value is the running cost.
inline ControlGradient simulate(const Hamiltonian& phase, const Candidate& candidate, const TimeSpan& span,
                                const VectorXd& x, const Options& options, Index intervals,
                                bool with_gradient = false) {
  ControlModel alone = phase.problem();
  alone.start = span.from;
  alone.end = alone.earliest_end = alone.latest_end = span.to;
  alone.terminal_costs = {{"terminal_cost", [](const Arguments&) { return Reals{0}; }}};
  alone.terminal_constraints.clear();
  alone.is_equality.clear();
  alone.set_initial_state(x);
  Options adapted = options;
  // Tolerances for each of the user's states do not fit once a control has become a state.
  if (adapted.atol.size() > 1 && std::cmp_less(adapted.atol.size(), alone.n)) {
    adapted.atol = {};
  }
  auto solver = Access::make<GridSolver>(alone, adapted);
  const ControlGrid grid = sample_control(alone, candidate.control, span.to, intervals);
  return with_gradient ? solver.gradient(grid, {.parameters = candidate.parameters})
                       : solver.solve(grid, {.parameters = candidate.parameters});
}

// Replaces the state of a candidate by what its control gives from the same start, and returns the cost.
inline double simulate(Phases phases, Candidate& candidate, const Options& options, Index intervals) {
  const double start = phases[0]->problem().start;
  const auto at = [&](double t, VectorXd x) {
    return Hamiltonian::Point{std::move(x), candidate.control(t), {}, candidate.parameters, t};
  };
  const Hamiltonian::Point first = at(start, candidate.state(start));
  Hamiltonian::Point next = first;
  std::vector<Curve> parts;
  double cost = 0;
  for (std::size_t k = 0; k < phases.size(); ++k) {
    const TimeSpan span = span_of(candidate, start, k);
    ControlGradient run = simulate(*phases[k], candidate, span, next.x, options, intervals);
    Hamiltonian::Point end = at(span.at(1), run.state(span.to));
    end.t = span.to;
    next = k + 1 == phases.size() ? first : at(span.to, end.x + candidate.state(span.to) - candidate.state(span.at(1)));
    if (k + 1 < phases.size()) {
      meet_junction(*phases[k], end, next, false, true);
    }
    cost += run.value + phases[k]->at_junction(end, next)(0, 0);
    parts.push_back(std::move(run.state));
  }
  candidate.state = joined_curve(std::move(parts), candidate);
  return cost;
}

}  // namespace costate::detail
