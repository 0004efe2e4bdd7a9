// A solution on a mesh: polynomials for the state, the costate and the control on each interval.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "costate/control_solution.hpp"
#include "costate/detail/control/direct/mesh/mesh.hpp"
#include "costate/detail/control/direct/mesh/radau_rule.hpp"
#include "costate/detail/control/extent.hpp"
#include "costate/detail/control/program/interior_point.hpp"

namespace costate::detail {

// How near a guess is to the solution.
enum class Start {
  stretched,  // as `smoothed`, and no free phase may get shorter, since it may then never meet its constraints
  shrinking,  // likewise, but the span may shrink to least_share_of_span
  smoothed,   // far from it; a penalty keeps the control smooth, so the result is only a guess for the next solve
  cold,       // far from it, without that penalty
  warm,       // near it, though other limits may be active there
  polish,     // within the tolerance of it
};

// The sizes of the variables change little enough over such a stage for a solve to cope.
inline constexpr double least_share_of_span = 0.25;

inline bool is_smoothed(Start start) { return start <= Start::smoothed; }

struct Collocated {
  // Each matrix has a column for each node of RadauRule at which it is known.
  struct Piece {
    MatrixXd x;
    MatrixXd w;
    MatrixXd u;
    MatrixXd pulls;  // for each held limit, the share of the cost that a move off it by one size would gain
  };

  // What is known of a phase beside its pieces.
  struct PhaseFacts : ControlUses {
    Bounds<double> bounds;
    VectorXd last_control{};  // empty unless a constraint reads it

    // The limits on the state alone.
    [[nodiscard]] Limits of_state() const { return !reads.rowwise().any(); }
  };

  ProgramStatus status = ProgramStatus::not_finite;
  Start start = Start::cold;
  bool is_strict_minimum = false;          // is tested only after a smoothed solve
  std::optional<Index> broken_at_start{};  // a path constraint, if that is why there is no solution
  int iterations = 0;
  double value = not_a_number;
  double size_of_value = 1;
  double size_of_objective = 1;  // by which the program was scaled
  Mesh mesh{};
  std::vector<Piece> pieces{};
  std::vector<PhaseFacts> phases{};
  VectorXd first_control{};  // empty unless a constraint reads it
  VectorXd parameters{};
  VectorXd multipliers{};

  [[nodiscard]] bool solved() const { return status == ProgramStatus::solved; }
  [[nodiscard]] double length() const { return mesh.back().to - mesh[0].from; }

  // The point at node j of interval k, where j is at least 1.
  [[nodiscard]] Hamiltonian::Point node(std::size_t k, Index j) const {
    return {pieces[k].x.col(j), pieces[k].u.col(j - 1), pieces[k].w.col(j), parameters,
            mesh[k].at(RadauRule::of(mesh[k].order).node(j))};
  }

  // Its switch times are those of all seams within the phases.
  [[nodiscard]] Candidate candidate() const {
    const auto all = std::make_shared<const Collocated>(*this);
    Candidate result{[all](double t) { return all->control(t); },
                     [all](double t) { return all->curve(&Piece::x, t); },
                     [all](double t) { return all->curve(&Piece::w, t); },
                     mesh.back().to,
                     {},
                     parameters};
    for (std::size_t k = 1; k < mesh.size(); ++k) {
      if (mesh[k].seam != Seam::none) {
        (mesh[k].seam == Seam::phase ? result.phase_times : result.switch_times).push_back(mesh[k].from);
      }
    }
    return result;
  }

 private:
  // Returns the interval in which t lies, and its share of that.
  [[nodiscard]] std::pair<std::size_t, double> locate(double t) const {
    const auto found = std::ranges::upper_bound(mesh.begin() + 1, mesh.end(), t, {}, &MeshInterval::from) - 1;
    return {found - mesh.begin(), found->length() > 0 ? std::clamp((t - found->from) / found->length(), 0.0, 1.0) : 1};
  }

  [[nodiscard]] VectorXd curve(MatrixXd Piece::*member, double t) const {
    const auto [k, share] = locate(t);
    const MatrixXd& values = pieces[k].*member;
    return share == 0 ? VectorXd(values.col(0))
                      : values.lazyProduct(RadauRule::of(mesh[k].order).state_at(share).first);
  }

  [[nodiscard]] VectorXd control(double t) const {
    const auto [k, share] = locate(t);
    const PhaseFacts& phase = phases[mesh[k].phase];
    if (first_control.size() > 0 && t <= mesh[0].from) {
      return first_control;
    }
    if (phase.last_control.size() > 0 && t >= mesh[k].at(1) &&
        (k + 1 == mesh.size() || mesh[k + 1].seam == Seam::phase)) {
      return phase.last_control;
    }
    // Interpolating the changes leaves a constant control exact.
    const MatrixXd& u = pieces[k].u;
    return phase.bounds.project(u.col(0) +
                                (u.colwise() - u.col(0)).lazyProduct(RadauRule::of(mesh[k].order).control_at(share)));
  }
};

// Measures a candidate on a mesh. A control that is zero takes its range, if it has one. See Extent::sizes for
// `finest`.
inline VariableSizes sizes_on(const Mesh& mesh, Phases phases, const Candidate& candidate, double finest) {
  // This share of the largest state counts as zero.
  constexpr double negligible = 1e-7;
  const ControlModel& first = phases[0]->problem();
  Extent states(first.n);
  Extent controls(first.controls);
  Extent ranges(first.controls);
  for (const MeshInterval& interval : mesh) {
    for (const double share : {0.0, 0.5, 1.0}) {
      states.add(candidate.state(interval.at(share)));
      controls.add(candidate.control(interval.at(share)));
    }
  }
  for (const Hamiltonian* phase : phases) {
    ranges.add(phase->bounds().upper - phase->bounds().lower);
  }
  const Eigen::ArrayXd range = ranges.magnitudes();
  const Eigen::ArrayXd size = controls.magnitudes();
  const Eigen::ArrayXd otherwise = (range.isFinite() && range > 0).select(range, 1);
  const VariableSizes& resting = phases[0]->resting_sizes();
  return {states.sizes(finest, negligible).cwiseMax(resting.x),
          (size > 0).select(size, otherwise).max(resting.u.array())};
}

}  // namespace costate::detail
