// Where a candidate breaks the constraints, and how far.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>

#include "costate/control_solution.hpp"
#include "costate/detail/control/extent.hpp"
#include "costate/detail/control/hamiltonian.hpp"

namespace costate::detail {

struct Violation {
  double absolute = 0;  // in the constraint's own units
  double relative = 0;  // relative to how much it changes over the sizes of x, u and the span

  void note(double value, double size, bool is_equality) {
    const double excess = is_equality ? std::abs(value) : value;
    absolute = std::max(absolute, excess);
    relative = std::max(relative, excess / size);
  }
};

// The model is sampled at about this many times of the span, whatever the mesh is, so that an obstacle as narrow as
// 1/1000 of the span is seen.
inline constexpr Index path_samples = 2000;

inline Hamiltonian::Point point_of(const Candidate& candidate, double t) {
  const VectorXd x = candidate.state(t);
  return {x, candidate.control(t), VectorXd::Zero(x.size()), candidate.parameters, t};
}

// The terminal cost and constraints of phase k, as Hamiltonian::at_junction gives them.
inline MatrixXd junction_of(Phases phases, const Candidate& candidate, std::size_t k) {
  const double start = phases[0]->problem().start;
  const TimeSpan span = span_of(candidate, start, k);
  const bool is_last = k + 1 == phases.size();
  Hamiltonian::Point end = point_of(candidate, is_last ? span.to : span.at(1));
  end.t = span.to;
  return phases[k]->at_junction(end, point_of(candidate, is_last ? start : span.to));
}

// The worst violation at the end of any phase.
inline Violation violation_at_ends(Phases phases, const Candidate& candidate, const VectorXd& x_size) {
  Violation worst;
  const VectorXd sizes = stack(x_size, candidate.final_time - phases[0]->problem().start);
  for (std::size_t k = 0; k < phases.size(); ++k) {
    const MatrixXd ends = junction_of(phases, candidate, k);
    for (Index i = 1; i < ends.rows(); ++i) {
      worst.note(ends(i, 0), ends.row(i).segment(1, sizes.size()).cwiseAbs().dot(sizes),
                 phases[k]->problem().is_equality[i - 1]);
    }
  }
  return worst;
}

// The worst violation there or along the path.
inline Violation largest_violation(Phases phases, const Candidate& candidate, const VectorXd& x_size) {
  Violation worst = violation_at_ends(phases, candidate, x_size);
  if (std::ranges::all_of(phases, [](const Hamiltonian* phase) { return phase->problem().path_count == 0; })) {
    return worst;
  }
  const VectorXd times = VectorXd::LinSpaced(path_samples + 1, phases[0]->problem().start, candidate.final_time);
  Extent controls(phases[0]->problem().controls);
  for (const double t : times) {
    controls.add(candidate.control(t));
  }
  for (const double t : times) {
    Hamiltonian& phase = *phases[phase_at(candidate, t)];
    const Hamiltonian::Evaluation values = phase(point_of(candidate, t));
    const VectorXd sizes = values.c_sizes(x_size, controls.magnitudes());
    for (Index k = 0; k < sizes.size(); ++k) {
      worst.note(values.c[k], sizes[k], phase.problem().is_path_equality[k]);
    }
  }
  return worst;
}

// Finds a path constraint that the initial state breaks by more than the relative `tolerance`, and that another
// control, other parameters and other free states leave as it is.
inline std::optional<Index> broken_at_start(Hamiltonian& first, const Candidate& candidate, const VectorXd& x_size,
                                            double tolerance) {
  const ControlModel& problem = first.problem();
  if (problem.path_count == 0) {
    return std::nullopt;
  }
  const auto at_start = [&](const VectorXd& u, const VectorXd& p) {
    return first({first.initial_state(p), u, VectorXd::Zero(problem.n), p, problem.start});
  };
  // The entries move by 1/7, 1/8 and so on of their sizes. The shares are unequal, so that the moves do not cancel.
  constexpr Index first_divisor = 7;
  const auto moved = [](const VectorXd& values, const Bounds<double>& bounds) {
    return bounds.moved(values, VectorXd::NullaryExpr(values.size(), [&](Index i) {
                          return (1 + std::abs(values[i])) / static_cast<double>(first_divisor + i);
                        }));
  };
  const VectorXd u = candidate.control(problem.start);
  const Hamiltonian::Evaluation here = at_start(u, candidate.parameters);
  const Hamiltonian::Evaluation there =
      at_start(moved(u, first.bounds()), moved(candidate.parameters, problem.parameter_bounds()));
  const VectorXd excess = here.relative_c(x_size, VectorXd::Zero(u.size()));
  const bool is_given = std::ranges::count(problem.is_free_at_start, true) == 0;
  const VectorXd is_free = VectorXd::NullaryExpr(problem.n, [&](Index i) { return problem.starts_freely(i) ? 1 : 0; });
  for (Index k = 0; k < excess.size(); ++k) {
    // A constraint that is flat at the guess for a free state may still depend on it.
    const bool stays = is_given || (!here.c_x.row(k).isZero(0) && here.c_x.row(k).cwiseAbs().dot(is_free) == 0);
    if ((problem.is_path_equality[k] ? std::abs(excess[k]) : excess[k]) > tolerance && stays &&
        here.c[k] == there.c[k] && here.c_u.row(k).isZero(0)) {
      return k;
    }
  }
  return std::nullopt;
}

}  // namespace costate::detail
