// Checks a candidate against Pontryagin's principle. With H = w' f + L, multipliers mu of the active path constraints c
// and nu of the active terminal constraints e,
//
//   w' = -(H_x + mu' c_x),    u minimises H,    w(T) = Phi_x + nu' e_x,    H(T) + Phi_t + nu' e_t = 0 for a free T,
//
// and H is constant if nothing depends on t. Where a constraint on the state is active, w may jump along c_x (Hartl,
// Sethi and Vickson, A survey of the maximum principles for optimal control problems with state constraints, SIAM
// Review 37, 1995). The differential equations are tested in integral form over the cells of sampled_candidate.hpp,
// with mu and nu fitted by least squares. H is minimised over all admissible controls on each cell; see leaps.hpp.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "costate/control_solution.hpp"
#include "costate/detail/control/nearest_solution.hpp"
#include "costate/detail/control/sampled_candidate.hpp"

namespace costate::detail {

class PontryaginCheck {
 public:
  PontryaginCheck(const ControlModel& problem, Hamiltonian& hamiltonian, const Candidate& candidate)
      : problem_(problem),
        hamiltonian_(hamiltonian),
        candidate_(candidate),
        bounds_(problem.control_bounds()),
        samples_(problem, hamiltonian, candidate) {}

  PontryaginCheck(const PontryaginCheck&) = delete;
  PontryaginCheck& operator=(const PontryaginCheck&) = delete;

  [[nodiscard]] HamiltonianSizes sizes() const { return samples_.sizes(); }

  PontryaginReport run(double tolerance) && {
    const Leaps others = samples_.leaps();
    report_.leap = others.size();
    auto other = others.cells().begin();
    VectorXd state_drift = cells_[0][0].at.x - hamiltonian_.initial_state(candidate_.parameters);
    VectorXd costate_drift = VectorXd::Zero(problem_.n);
    VectorXd pushes = VectorXd::Zero(problem_.path_count);  // the integrals of mu
    double squares = 0;
    const Sample* last = cells_[0].data();
    for (const Cell& cell : cells_) {
      VectorXd state_change = cell.back().at.x - last->at.x;
      VectorXd costate_change = cell.back().at.w - last->at.w;
      last = &cell.back();
      const std::vector<Index> active = samples_.active_in(cell);
      // Beside an active constraint the costate is not unique, and check_control allows for that.
      const double other_controls = active.empty() || other->is_leap ? other->fall : 0;
      ++other;
      for (std::size_t k = 0; k < cell.size(); ++k) {
        state_change -= weights[k] * width(cell) * cell[k].values.rate;
        costate_change += weights[k] * width(cell) * cell[k].values.h_x;
        squares += weights[k] * width(cell) * std::pow(std::max(check_control(cell[k], active), other_controls), 2);
      }

      // The active path constraints explain what they can of the change of w. Their total push must not be negative.
      const MatrixXd normals = rows_of(cell[middle].values.c_x, active) * scales_.x.asDiagonal();
      const VectorXd forces = combination(-costate_change.cwiseProduct(scales_.x), normals);
      costate_drift += costate_change.cwiseProduct(scales_.x) + normals.transpose() * forces;
      for (Index k = 0; k < forces.size(); ++k) {
        pushes[active[k]] += forces[k] * normals.row(k).norm();
        raise(report_.costate_equation, -pushes[active[k]] / scales_.cost);
      }
      state_drift += state_change;
      raise(report_.feasibility, state_drift.cwiseQuotient(scales_.x).cwiseAbs().maxCoeff());
      raise(report_.costate_equation, costate_drift.cwiseAbs().maxCoeff() / scales_.cost);
      if (active.empty()) {
        mark_if_singular(cell);
      }
    }
    raise(report_.optimality, std::sqrt(squares / length()));
    check_constancy();
    check_end(cells_.back());
    report_.passed = std::max({report_.feasibility, report_.costate_equation, report_.optimality, report_.constancy,
                               report_.transversality}) <= tolerance;
    return std::move(report_);
  }

 private:
  using Sample = SampledCandidate::Sample;
  using Cell = SampledCandidate::Cell;
  static constexpr auto nodes = SampledCandidate::nodes;
  static constexpr auto weights = SampledCandidate::weights;
  static constexpr std::size_t middle = SampledCandidate::middle;
  static constexpr double nearness = SampledCandidate::nearness;

  // Two times count as the same within this share of the span: the ends of neighbouring cells, whose samples lie just
  // inside them, or the final time and one of its limits.
  static constexpr double same_time = 1e-6;
  // H does not determine a control if its relative curvature in that control is below this.
  static constexpr double singular_curvature = 1e-8;

  [[nodiscard]] double length() const { return samples_.length(); }
  static double width(const Cell& cell) { return SampledCandidate::width(cell); }

  // Keeps the worst value of a measure. NaN counts as infinitely bad.
  static void raise(double& measure, double value) {
    measure = std::isnan(value) ? infinity : std::max(measure, value);
  }

  // Returns the weights with which the rows come nearest to `vector`.
  static VectorXd combination(const VectorXd& vector, const MatrixXd& rows) {
    return nearest_solution(rows.transpose(), vector);
  }

  // Returns the part of `vector` that no combination of the rows explains.
  static VectorXd unexplained(const VectorXd& vector, const MatrixXd& rows) {
    return vector - rows.transpose() * combination(vector, rows);
  }

  // Returns how fast H falls along the moves that the bounds and the active constraints allow.
  double check_control(const Sample& sample, const std::vector<Index>& in_cell) {
    const auto& [at, values] = sample;
    raise(report_.feasibility, stack(values.relative_c(scales_.x, scales_.u),
                                     (at.u - bounds_.project(at.u)).cwiseQuotient(scales_.u).cwiseAbs())
                                   .maxCoeff());
    // A jump of w along the gradient of a constraint on the state alone moves H_u along c_x f_u.
    const MatrixXd jumps = rows_of(of_state_alone(values), in_cell) * values.rate_u * scales_.u.asDiagonal();
    const VectorXd slope = samples_.less_forces(sample, unexplained(values.h_u.cwiseProduct(scales_.u), jumps));
    const VectorXd down = (bounds_.lower - at.u).cwiseQuotient(scales_.u).cwiseMax(-1).cwiseMin(0);
    const VectorXd up = (bounds_.upper - at.u).cwiseQuotient(scales_.u).cwiseMin(1).cwiseMax(0);
    return (-slope.cwiseProduct(down)).cwiseMax(-slope.cwiseProduct(up)).maxCoeff() / scales_.h;
  }

  void mark_if_singular(const Cell& cell) {
    const Hamiltonian::Point& at = cell[middle].at;
    const VectorXd room = (at.u - bounds_.lower).cwiseMin(bounds_.upper - at.u).cwiseQuotient(scales_.u);
    const VectorXd curvature = hamiltonian_.curvature(at).cwiseProduct(scales_.u.cwiseAbs2()).cwiseAbs() / scales_.h;
    if ((room.array() > nearness && curvature.array() < singular_curvature).any()) {
      auto& arcs = report_.singular_arcs;
      if (arcs.empty() || cell[0].at.t - arcs.back().second > same_time * length()) {
        arcs.emplace_back(cell[0].at.t - nodes[0] * width(cell), 0);
      }
      arcs.back().second = cell.back().at.t + nodes[0] * width(cell);
    }
  }

  // The problem counts as autonomous if H and c stay exactly the same when each sample is moved to an unrelated time.
  void check_constancy() {
    double least = infinity;
    double most = -infinity;
    for (const Cell& cell : cells_) {
      Hamiltonian::Point later = cell[middle].at;
      later.t = problem_.start + (candidate_.final_time - later.t) / 3;
      const Hamiltonian::Evaluation there = hamiltonian_(later);
      report_.autonomous = report_.autonomous && there.h == cell[middle].values.h && there.c == cell[middle].values.c;
      least = std::min(least, cell[middle].values.h);
      most = std::max(most, cell[middle].values.h);
    }
    raise(report_.constancy, report_.autonomous ? (most - least) / scales_.h : 0);
  }

  // Checks the terminal constraints, the limits of T, and the conditions of transversality.
  void check_end(const Cell& cell) {
    const auto& [at, values] = cell.back();
    const double t = candidate_.final_time;
    raise(report_.feasibility, std::max(problem_.earliest_end - t, t - problem_.latest_end) / length());
    const VectorXd scale = stack(scales_.x, problem_.has_free_end() ? length() : 0);
    const MatrixXd end = hamiltonian_.at_end(candidate_.state(t), at.p, t);
    const MatrixXd slopes = end.rightCols(problem_.n + 1) * scale.asDiagonal();
    const std::vector<Index> paths = samples_.active_in(std::span(&cell.back(), 1));
    // There is a row for each terminal constraint, each active path constraint, and the limits of T.
    MatrixXd normals = MatrixXd::Zero(problem_.terminal_count() + std::ssize(paths) + 1, problem_.n + 1);
    normals.block(problem_.terminal_count(), 0, std::ssize(paths), problem_.n) =
        rows_of(values.c_x, paths) * scales_.x.asDiagonal();
    normals(normals.rows() - 1, problem_.n) = (t >= problem_.latest_end - same_time * length() ? 1 : 0) -
                                              (t <= problem_.earliest_end + same_time * length() ? 1 : 0);
    for (Index k = 0; k < problem_.terminal_count(); ++k) {
      const double size =
          std::max(end.row(k + 1).tail(problem_.n + 1).cwiseAbs().dot(stack(scales_.x, length())), least_divisor);
      const bool equality = problem_.is_equality[k];
      raise(report_.feasibility, (equality ? std::abs(end(k + 1, 0)) : end(k + 1, 0)) / size);
      normals.row(k) = (equality || end(k + 1, 0) >= -nearness * size ? 1 : 0) * slopes.row(k + 1);
    }
    const VectorXd mismatch = stack(at.w, -values.h).cwiseProduct(scale) - slopes.row(0).transpose();
    // An inequality can only push. So each round drops the one whose multiplier is the most negative.
    for (Index round = 0; round < normals.rows(); ++round) {
      VectorXd forces = combination(mismatch, normals).cwiseProduct(normals.rowwise().norm());
      for (Index k = 0; k < problem_.terminal_count(); ++k) {
        forces[k] = problem_.is_equality[k] ? 0 : forces[k];
      }
      if (Index worst = 0; forces.minCoeff(&worst) < 0) {
        normals.row(worst).setZero();
      }
    }
    raise(report_.transversality, unexplained(mismatch, normals).cwiseAbs().maxCoeff() / scales_.cost);
  }

  const ControlModel& problem_;
  Hamiltonian& hamiltonian_;
  const Candidate& candidate_;
  Bounds<double> bounds_;
  SampledCandidate samples_;
  const std::vector<Cell>& cells_ = samples_.cells();
  const SampledCandidate::Scales& scales_ = samples_.scales();
  PontryaginReport report_;
};

}  // namespace costate::detail
