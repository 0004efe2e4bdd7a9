// Checks a candidate against Pontryagin's principle. With H = w' f + L and multipliers mu of the active path
// constraints c, in each phase
//
//   w' = -(H_x + mu' c_x),    u minimises H,    and H is constant if nothing depends on t.
//
// Where a constraint on the state is active, w may jump along c_x (Hartl, Sethi and Vickson, A survey of the maximum
// principles for optimal control problems with state constraints, SIAM Review 37, 1995). The differential equations are
// tested in integral form over the cells of sampled_candidate.hpp, with mu fitted by least squares. H is minimised over
// all admissible controls on each cell; see leaps.hpp. The conditions at the ends of the phases are in
// transversality.hpp.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <deque>
#include <span>
#include <utility>
#include <vector>

#include "costate/control_solution.hpp"
#include "costate/detail/control/nearest_solution.hpp"
#include "costate/detail/control/principle/sampled_candidate.hpp"
#include "costate/detail/control/principle/transversality.hpp"

namespace costate::detail {

class PontryaginCheck {
 public:
  PontryaginCheck(Phases phases, const Candidate& candidate)
      : phases_(phases), candidate_(candidate), samples_(phases, candidate) {}

  PontryaginCheck(const PontryaginCheck&) = delete;
  PontryaginCheck& operator=(const PontryaginCheck&) = delete;

  [[nodiscard]] HamiltonianSizes sizes() const { return samples_.sizes(); }

  PontryaginReport run(double tolerance) && {
    const Leaps others = samples_.leaps();
    report_.leap = others.size();
    next_other_ = others.cells().begin();
    state_drift_ = cells_[0][0].at.x - phases_[0]->initial_state(candidate_.parameters);
    for (Index i = 0; i < state_drift_.size(); ++i) {
      state_drift_[i] = phases_[0]->problem().starts_freely(i) ? 0 : state_drift_[i];
    }
    costate_drift_.setZero(state_drift_.size());
    for (std::size_t k = 0; k < phases_.size(); ++k) {
      const std::span<const Cell> cells = samples_.cells_of(phases_[k]);
      if (phases_.size() > 1 && phases_[k]->problem().has_vanished(cells.back().back().at.t - cells[0][0].at.t)) {
        next_other_ += std::ssize(cells);
      } else {
        check_phase(cells);
        check_constancy(cells);
      }
      const JunctionErrors errors = Transversality(phases_, samples_, candidate_, k).errors();
      raise(report_.feasibility, errors.feasibility);
      raise(report_.transversality, errors.transversality);
    }
    raise(report_.optimality, std::sqrt(squares_ / length()));
    report_.constancy = report_.autonomous ? report_.constancy : 0;
    report_.passed = std::max({report_.feasibility, report_.costate_equation, report_.optimality, report_.constancy,
                               report_.transversality}) <= tolerance;
    return std::move(report_);
  }

 private:
  using Sample = SampledCandidate::Sample;
  using Cell = SampledCandidate::Cell;
  using History = std::deque<std::pair<double, VectorXd>>;  // of the total pushes at some times
  static constexpr auto nodes = SampledCandidate::nodes;
  static constexpr auto weights = SampledCandidate::weights;
  static constexpr std::size_t middle = SampledCandidate::middle;
  static constexpr double nearness = SampledCandidate::nearness;

  // The ends of neighbouring cells, whose samples lie just inside them, count as the same within this share of the
  // span.
  static constexpr double same_time = 1e-6;
  // A moment is this share of the span.
  static constexpr double ringing_share = 0.02;
  // H does not determine a control if its relative curvature in that control is below this.
  static constexpr double singular_curvature = 1e-8;

  [[nodiscard]] double length() const { return samples_.length(); }
  static double width(const Cell& cell) { return SampledCandidate::width(cell); }

  // Keeps the worst value of a measure. NaN counts as infinitely bad.
  static void raise(double& measure, double value) {
    measure = std::isnan(value) ? infinity : std::max(measure, value);
  }

  void check_phase(std::span<const Cell> cells) {
    VectorXd pushes = VectorXd::Zero(cells[0][0].values.c.size());  // the integrals of mu
    VectorXd reached = pushes;
    History recent{{cells[0][0].at.t, pushes}};
    const Sample* last = cells[0].data();
    for (const Cell& cell : cells) {
      state_drift_ += cell.back().at.x - last->at.x;
      VectorXd costate_change = cell.back().at.w - last->at.w;
      last = &cell.back();
      const std::vector<Index> active = SampledCandidate::active_in(cell);
      // Beside an active constraint the costate is not unique, and check_control allows for that.
      const double other_controls = active.empty() || next_other_->is_leap ? next_other_->fall : 0;
      ++next_other_;
      for (std::size_t k = 0; k < cell.size(); ++k) {
        check_feasibility(cell[k]);
        if (const double weight = weights[k] * width(cell); weight > 0) {
          state_drift_ -= weight * cell[k].values.rate;
          costate_change += weight * cell[k].values.h_x;
          squares_ += weight * std::pow(std::max(check_control(cell[k], active), other_controls), 2);
        }
      }
      costate_drift_ += less_pushes(costate_change.cwiseProduct(scales_.x), cell[middle], active, pushes);
      if (!active.empty()) {
        recent.emplace_back(cell[middle].at.t, pushes);
        check_pushes(recent, reached);
      }
      raise(report_.feasibility, state_drift_.cwiseQuotient(scales_.x).cwiseAbs().maxCoeff());
      raise(report_.costate_equation, costate_drift_.cwiseAbs().maxCoeff() / scales_.cost);
      if (active.empty()) {
        mark_if_singular(cell);
      }
    }
    raise(report_.costate_equation, stack(0, -pushes).maxCoeff() / scales_.cost);
  }

  // The total push of an inequality must not fall below what it has reached. Beside a jump of w the polynomials of a
  // mesh ring, so a rise or a fall counts only if it lasts.
  void check_pushes(History& recent, VectorXd& reached) {
    while (recent.size() > 1 && recent[1].first < recent.back().first - ringing_share * length()) {
      recent.pop_front();
    }
    VectorXd most = recent.front().second;
    VectorXd least = most;
    for (const auto& [t, pushes] : recent) {
      most = most.cwiseMax(pushes);
      least = least.cwiseMin(pushes);
    }
    reached = reached.cwiseMax(least);
    raise(report_.costate_equation, (reached - most).maxCoeff() / scales_.cost);
  }

  // The active path constraints explain what they can of a change of w.
  VectorXd less_pushes(const VectorXd& change, const Sample& sample, const std::vector<Index>& active,
                       VectorXd& pushes) {
    if (active.empty()) {
      return change;
    }
    const MatrixXd normals = rows_of(sample.values.c_x, active) * scales_.x.asDiagonal();
    const std::vector<bool> can_pull = SampledCandidate::can_pull(sample, active);
    VectorXd forces = pushes_for(-change, normals, can_pull);
    forces += nearest_solution(normals.transpose(), -change - normals.transpose() * forces);
    for (Index k = 0; k < forces.size(); ++k) {
      pushes[active[k]] += can_pull[k] ? 0 : forces[k] * normals.row(k).norm();
    }
    return change + normals.transpose() * forces;
  }

  void check_feasibility(const Sample& sample) {
    for (Index k = 0; k < sample.relative_c.size(); ++k) {
      const double c = sample.relative_c[k];
      raise(report_.feasibility, sample.phase->problem().is_path_equality[k] ? std::abs(c) : c);
    }
    const VectorXd& u = sample.at.u;
    raise(report_.feasibility, (u - sample.phase->bounds().project(u)).cwiseQuotient(scales_.u).cwiseAbs().maxCoeff());
  }

  // Returns how fast H falls along the moves that the bounds and the active constraints allow.
  double check_control(const Sample& sample, const std::vector<Index>& in_cell) {
    const auto& [at, values, phase, relative_c] = sample;
    VectorXd slope = values.h_u.cwiseProduct(scales_.u);
    if (!in_cell.empty()) {
      // A jump of w along the gradient of a constraint on the state alone moves H_u along c_x f_u.
      const MatrixXd jumps = rows_of(of_state_alone(values), in_cell) * values.rate_u * scales_.u.asDiagonal();
      slope = samples_.less_forces(
          sample, slope - jumps.transpose() * pushes_for(slope, jumps, std::vector(in_cell.size(), true)));
    }
    const auto down = (phase->bounds().lower - at.u).cwiseQuotient(scales_.u).cwiseMax(-1).cwiseMin(0);
    const auto up = (phase->bounds().upper - at.u).cwiseQuotient(scales_.u).cwiseMin(1).cwiseMax(0);
    return (-slope.cwiseProduct(down)).cwiseMax(-slope.cwiseProduct(up)).maxCoeff() / scales_.h;
  }

  void mark_if_singular(const Cell& cell) {
    const Hamiltonian::Point& at = cell[middle].at;
    Hamiltonian& phase = *cell[middle].phase;
    const VectorXd room = (at.u - phase.bounds().lower).cwiseMin(phase.bounds().upper - at.u).cwiseQuotient(scales_.u);
    const VectorXd curvature = phase.curvature(at).cwiseProduct(scales_.u.cwiseAbs2()).cwiseAbs() / scales_.h;
    if ((room.array() > nearness && curvature.array() < singular_curvature).any()) {
      auto& arcs = report_.singular_arcs;
      if (arcs.empty() || cell[0].at.t - arcs.back().second > same_time * length()) {
        arcs.emplace_back(cell[0].at.t - nodes[0] * width(cell), 0);
      }
      arcs.back().second = cell.back().at.t + nodes[0] * width(cell);
    }
  }

  // The problem counts as autonomous if H and c stay exactly the same when each sample is moved to an unrelated time.
  void check_constancy(std::span<const Cell> cells) {
    double least = infinity;
    double most = -infinity;
    for (const Cell& cell : cells) {
      const auto& [at, values, phase, relative_c] = cell[middle];
      Hamiltonian::Point later = at;
      later.t = cells[0][0].at.t + (cells.back().back().at.t - at.t) / 3;
      const VectorXd here = phase->without_derivatives(at, at.u);
      const VectorXd& there = phase->without_derivatives(later, at.u);
      report_.autonomous =
          report_.autonomous && there[0] == here[0] && there.tail(values.c.size()) == here.tail(values.c.size());
      least = std::min(least, values.h);
      most = std::max(most, values.h);
    }
    raise(report_.constancy, (most - least) / scales_.h);
  }

  Phases phases_;
  const Candidate& candidate_;
  SampledCandidate samples_;
  const std::vector<Cell>& cells_ = samples_.cells();
  const SampledCandidate::Scales& scales_ = samples_.scales();
  std::vector<Leaps::Found>::const_iterator next_other_;  // the best other control of the next cell
  VectorXd state_drift_;                                  // the sums of what the equations have missed so far
  VectorXd costate_drift_;
  double squares_ = 0;  // the integral of the squared fall of H
  PontryaginReport report_;
};

}  // namespace costate::detail
