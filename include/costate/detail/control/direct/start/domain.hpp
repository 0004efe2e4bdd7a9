// Moves the default guess into the domain of the model. A control, a parameter or a free state of zero often lies
// outside it, under a logarithm, a root or a division.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <random>
#include <vector>

#include "costate/detail/control/hamiltonian.hpp"

namespace costate::detail {

struct DomainStart {
  VectorXd state;
  VectorXd parameters;
  std::vector<VectorXd> shifts;  // to add to the guess for the control in each phase
};

// Draws moves of ever more varied sizes. The first is zero, and the next ones move all entries alike.
class Moves {
 public:
  static constexpr int count = 400;

  VectorXd draw(int attempt, Index size) {
    if (attempt <= even_moves) {
      const int decade = (attempt + 1) / 4 * ((attempt + 1) / 2 % 2 == 0 ? -1 : 1);
      return VectorXd::Constant(size, attempt == 0 ? 0 : (attempt % 2 == 0 ? -1 : 1) * std::pow(10.0, decade));
    }
    const double spread = most_decades * attempt / count;
    return VectorXd::NullaryExpr(size, [&] {
      const double sign = random_fraction(random_) < share_upwards ? 1 : -1;
      return sign * std::pow(10.0, spread * (2 * random_fraction(random_) - 1));
    });
  }

 private:
  static constexpr int even_moves = 26;
  static constexpr double most_decades = 6;
  // Most domains lie above zero.
  static constexpr double share_upwards = 0.75;

  std::mt19937_64 random_;  // with its default seed, so that results can be repeated
};

// Whether the model and its slopes in the control are finite at this state, at a few times of the phase.
inline bool is_inside(Hamiltonian& phase, const VectorXd& x, const VectorXd& p, const VectorXd& shift) {
  const ControlModel& problem = phase.problem();
  return std::ranges::all_of(std::array{0.1, 0.5, 0.9}, [&](double share) {
    const double t = std::lerp(problem.start, problem.end, share);
    const Hamiltonian::Evaluation values =
        phase({x, phase.bounds().project(problem.first_control(t) + shift), VectorXd::Ones(problem.n), p, t});
    return std::isfinite(values.h) && values.c.allFinite() && values.h_u.allFinite() && values.c_u.allFinite();
  });
}

// If no move helps, the guess stays as it is, and the solver reports what is not finite.
inline DomainStart start_in_domain(Phases phases) {
  const ControlModel& first = phases[0]->problem();
  const VectorXd is_free = VectorXd::NullaryExpr(first.n, [&](Index i) { return first.starts_freely(i) ? 1 : 0; });
  const Bounds<double> of_p = first.parameter_bounds();
  const Bounds<double> of_x = first.state_bounds();
  Moves moves;
  const auto moved = [&](int attempt) {
    const VectorXd move = moves.draw(attempt, first.n + first.parameters + first.controls);
    DomainStart start{
        {}, of_p.project(first.parameter_guess + move.segment(first.n, first.parameters)), {move.tail(first.controls)}};
    start.state = phases[0]->initial_state(start.parameters);
    start.state = (is_free.array() > 0).select(of_x.project(start.state + move.head(first.n)), start.state);
    return start;
  };
  const auto first_inside = [](auto is_inside_after) {
    int attempt = 0;
    while (attempt < Moves::count && !is_inside_after(attempt)) {
      ++attempt;
    }
    if (attempt == Moves::count) {
      is_inside_after(0);
    }
  };
  DomainStart start;
  first_inside([&](int attempt) {
    start = moved(attempt);
    return is_inside(*phases[0], start.state, start.parameters, start.shifts[0]);
  });
  start.shifts.resize(phases.size());
  for (std::size_t k = 1; k < phases.size(); ++k) {
    first_inside([&](int attempt) {
      start.shifts[k] = moves.draw(attempt, first.controls);
      return is_inside(*phases[k], start.state, start.parameters, start.shifts[k]);
    });
  }
  return start;
}

}  // namespace costate::detail
