// Checks a candidate against Pontryagin's principle. With H = w' f + L, multipliers mu of the active path constraints c
// and nu of the active terminal constraints e,
//
//   w' = -(H_x + mu' c_x),    u minimises H,    w(T) = Phi_x + nu' e_x,    H(T) + Phi_t + nu' e_t = 0 for a free T,
//
// and H is constant if nothing depends on t. Where a constraint on the state is active, w may jump along c_x (Hartl,
// Sethi and Vickson, A survey of the maximum principles for optimal control problems with state constraints, SIAM
// Review 37, 1995). The differential equations are tested in integral form over 200 cells or more, with mu and nu
// fitted by least squares. H is minimised over all admissible controls on each cell; see leaps.hpp.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/control/control_problem.hpp"
#include "costate/detail/control/control_solution.hpp"
#include "costate/detail/control/cost_floor.hpp"
#include "costate/detail/control/extent.hpp"
#include "costate/detail/control/hamiltonian.hpp"
#include "costate/detail/control/leaps.hpp"
#include "costate/detail/control/nearest_solution.hpp"

namespace costate {
namespace detail {

class PontryaginCheck {
 public:
  PontryaginCheck(const ControlDefinition& problem, Hamiltonian& hamiltonian, const Candidate& candidate)
      : problem_(problem), hamiltonian_(hamiltonian), candidate_(candidate), bounds_(problem.control_bounds()) {
    if (!candidate.control || !candidate.state || !candidate.costate || !(candidate.final_time > problem.start)) {
      misuse("a candidate needs a control, a state, a costate and a final time after ", problem.start);
    }
    require_size(candidate.parameters, static_cast<std::size_t>(problem.parameters), "the candidate's p");
    double from = problem.start;
    for (std::size_t k = 0; k <= candidate.switch_times.size(); ++k) {
      const double to = k < candidate.switch_times.size() ? candidate.switch_times[k] : candidate.final_time;
      const auto count = static_cast<int>(std::ceil(200 * (to - from) / length()));
      for (int i = 0; i < count; ++i) {
        add_cell(from + (to - from) * i / count, from + (to - from) * (i + 1) / count);
      }
      from = to;
    }
    measure_scales();
    for (int round = 0; round < 6; ++round) {
      halve_coarse_cells();
    }
  }

  [[nodiscard]] HamiltonianSizes sizes() const { return {u_scale_, w_scale_, h_scale_}; }

  Leaps leaps() {
    std::vector<ControlCell> cells;
    for (const Cell& cell : cells_) {
      const auto& [at, values] = cell[2];
      const VectorXd slope = less_forces(cell[2], values.h_u.cwiseProduct(u_scale_)).cwiseQuotient(u_scale_);
      // A control that is pressed against a bound cannot follow its slope.
      const VectorXd room = (slope.array() > 0).select(at.u - bounds_.lower, bounds_.upper - at.u);
      const double from = cells.empty() ? problem_.start : cells.back().to;
      cells.push_back({from,
                       cell.back().at.t + nodes[0] * width(cell),
                       {at},
                       (room.array() > nearness * u_scale_.array()).select(slope, 0),
                       rows_of(of_state_alone(values), active_in(cell))});
    }
    return {hamiltonian_, bounds_, cells, sizes()};
  }

  PontryaginReport run(double tolerance) && {
    const Leaps others = leaps();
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
      const std::vector<Index> active = active_in(cell);
      // Beside an active constraint the costate is not unique, and check_control allows for that.
      const double other_controls = active.empty() || other->is_leap ? other->fall : 0;
      ++other;
      for (std::size_t k = 0; k < cell.size(); ++k) {
        state_change -= weights[k] * width(cell) * cell[k].values.rate;
        costate_change += weights[k] * width(cell) * cell[k].values.h_x;
        squares += weights[k] * width(cell) * std::pow(std::max(check_control(cell[k], active), other_controls), 2);
      }

      const MatrixXd normals = rows_of(cell[2].values.c_x, active) * x_scale_.asDiagonal();
      const VectorXd forces = combination(-costate_change.cwiseProduct(x_scale_), normals);
      costate_drift += costate_change.cwiseProduct(x_scale_) + normals.transpose() * forces;
      for (Index k = 0; k < forces.size(); ++k) {
        pushes[active[k]] += forces[k] * normals.row(k).norm();
        raise(report_.costate_equation, -pushes[active[k]] / cost_scale_);
      }
      state_drift += state_change;
      raise(report_.feasibility, state_drift.cwiseQuotient(x_scale_).cwiseAbs().maxCoeff());
      raise(report_.costate_equation, costate_drift.cwiseAbs().maxCoeff() / cost_scale_);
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
  struct Sample {
    Hamiltonian::Point at;
    Hamiltonian::Values values;
  };
  // Just inside both ends, and the three Gauss points.
  using Cell = std::array<Sample, 5>;
  static constexpr std::array nodes{1e-7, 0.1127016653792583, 0.5, 0.8872983346207417, 1 - 1e-7};
  static constexpr std::array weights{0.0, 5.0 / 18, 8.0 / 18, 5.0 / 18, 0.0};
  static constexpr double nearness = 1e-3;  // of a constraint that counts as active

  [[nodiscard]] double length() const { return candidate_.final_time - problem_.start; }
  static MatrixXd rows_of(const MatrixXd& matrix, const std::vector<Index>& rows) {
    MatrixXd some(std::ssize(rows), matrix.cols());
    for (Index k = 0; k < some.rows(); ++k) {
      some.row(k) = matrix.row(rows[k]);
    }
    return some;
  }
  static double width(const Cell& cell) { return (cell.back().at.t - cell[0].at.t) / (nodes.back() - nodes[0]); }
  static void raise(double& measure, double value) {
    measure = std::isnan(value) ? infinity : std::max(measure, value);
  }

  // The weights with which the rows come nearest to `vector`.
  static VectorXd combination(const VectorXd& vector, const MatrixXd& rows) {
    return nearest_solution(rows.transpose(), vector);
  }

  static VectorXd unexplained(const VectorXd& vector, const MatrixXd& rows) {
    return vector - rows.transpose() * combination(vector, rows);
  }

  // The quadrature must not be what breaks the state equation.
  void halve_coarse_cells() {
    for (Cell& cell : std::exchange(cells_, {})) {
      VectorXd defect = cell.back().at.x - cell[0].at.x;
      const double h = width(cell);
      for (std::size_t k = 0; k < cell.size(); ++k) {
        defect -= weights[k] * h * cell[k].values.rate;
      }
      if (defect.cwiseQuotient(x_scale_).norm() > 1e-5 && h > 1e-6 * length()) {
        const double from = cell[0].at.t - nodes[0] * h;
        add_cell(from, from + h / 2);
        add_cell(from + h / 2, from + h);
      } else {
        cells_.push_back(std::move(cell));
      }
    }
  }

  void add_cell(double from, double to) {
    Cell& cell = cells_.emplace_back();
    for (std::size_t k = 0; k < cell.size(); ++k) {
      const double t = from + nodes[k] * (to - from);
      cell[k].at = {candidate_.state(t), candidate_.control(t), candidate_.costate(t), candidate_.parameters, t};
      require_size(cell[k].at.x, static_cast<std::size_t>(problem_.n), "the candidate's state");
      require_size(cell[k].at.w, static_cast<std::size_t>(problem_.n), "the candidate's costate");
      require_size(cell[k].at.u, static_cast<std::size_t>(problem_.controls), "the candidate's control");
      cell[k].values = hamiltonian_(cell[k].at);
    }
  }

  void measure_scales() {
    Extent states(problem_.n);
    Extent controls(problem_.controls);
    Extent costates(problem_.n);
    const double first_cost = cells_[0][0].values.cost;
    for (const Cell& cell : cells_) {
      for (const auto& [at, values] : cell) {
        states.add(at.x);
        controls.add(at.u);
        costates.add(at.w);
        h_scale_ =
            std::max(h_scale_, std::abs(values.cost - first_cost) + at.w.cwiseProduct(values.rate).cwiseAbs().sum());
      }
    }
    h_scale_ = std::max(h_scale_, cost_floor(problem_, hamiltonian_, candidate_) / length());
    x_scale_ = states.sizes(1, 1e-9);
    u_scale_ = controls.sizes(1, 1e-9);
    cost_scale_ = std::max({costates.magnitudes().cwiseProduct(x_scale_).maxCoeff(),
                            (h_scale_ + std::abs(first_cost)) * length(), 1e-300});
    h_scale_ = std::max(h_scale_, 1e-3 * cost_scale_ / length());
    // A costate that is zero but for its errors takes a size from the cost.
    w_scale_ = costates.magnitudes().cwiseMax(1e-3 * cost_scale_ * x_scale_.cwiseMax(1).cwiseInverse());
  }

  template <std::ranges::range Samples>
  [[nodiscard]] std::vector<Index> active_in(const Samples& samples) const {
    std::vector<Index> active;
    for (Index k = 0; k < problem_.path_count; ++k) {
      if (std::ranges::any_of(samples, [&](const Sample& sample) {
            return sample.values.relative_c(x_scale_, u_scale_)[k] >= -nearness;
          })) {
        active.push_back(k);
      }
    }
    return active;
  }

  // Returns how fast H falls along the moves that the bounds and the active constraints allow.
  double check_control(const Sample& sample, const std::vector<Index>& in_cell) {
    const auto& [at, values] = sample;
    raise(report_.feasibility, stack(values.relative_c(x_scale_, u_scale_),
                                     (at.u - bounds_.project(at.u)).cwiseQuotient(u_scale_).cwiseAbs())
                                   .maxCoeff());
    // A jump of w along the gradient of a constraint on the state alone moves H_u along c_x f_u.
    const MatrixXd jumps = rows_of(of_state_alone(values), in_cell) * values.rate_u * u_scale_.asDiagonal();
    const VectorXd slope = less_forces(sample, unexplained(values.h_u.cwiseProduct(u_scale_), jumps));
    const VectorXd down = (bounds_.lower - at.u).cwiseQuotient(u_scale_).cwiseMax(-1).cwiseMin(0);
    const VectorXd up = (bounds_.upper - at.u).cwiseQuotient(u_scale_).cwiseMin(1).cwiseMax(0);
    return (-slope.cwiseProduct(down)).cwiseMax(-slope.cwiseProduct(up)).maxCoeff() / h_scale_;
  }

  // c_x, with zeros for the constraints that depend on the control.
  static MatrixXd of_state_alone(const Hamiltonian::Values& values) {
    return (values.c_u.rowwise().norm().array() == 0).cast<double>().matrix().asDiagonal() * values.c_x;
  }

  // What the active constraints on the control leave of a slope of H, which is in the sizes of the controls.
  [[nodiscard]] VectorXd less_forces(const Sample& sample, const VectorXd& slope) const {
    const MatrixXd normals = rows_of(sample.values.c_u, active_in(std::span(&sample, 1))) * u_scale_.asDiagonal();
    if (normals.rows() == 0) {
      return slope;
    }
    const VectorXd room = (sample.at.u - bounds_.lower).cwiseMin(bounds_.upper - sample.at.u).cwiseQuotient(u_scale_);
    const VectorXd inside = (room.array() > nearness).cast<double>();
    const MatrixXd free_part = inside.asDiagonal() * normals.transpose();
    return slope + normals.transpose() * nearest_solution(free_part, -inside.cwiseProduct(slope)).cwiseMax(0);
  }

  void mark_if_singular(const Cell& cell) {
    const Hamiltonian::Point& at = cell[2].at;
    const VectorXd room = (at.u - bounds_.lower).cwiseMin(bounds_.upper - at.u).cwiseQuotient(u_scale_);
    const VectorXd curvature = hamiltonian_.curvature(at).cwiseProduct(u_scale_.cwiseAbs2()).cwiseAbs() / h_scale_;
    if ((room.array() > nearness && curvature.array() < 1e-8).any()) {
      auto& arcs = report_.singular_arcs;
      if (arcs.empty() || cell[0].at.t - arcs.back().second > 1e-6 * length()) {
        arcs.emplace_back(cell[0].at.t - nodes[0] * width(cell), 0);
      }
      arcs.back().second = cell.back().at.t + nodes[0] * width(cell);
    }
  }

  void check_constancy() {
    double least = infinity;
    double most = -infinity;
    for (const Cell& cell : cells_) {
      Hamiltonian::Point later = cell[2].at;
      later.t = problem_.start + (candidate_.final_time - later.t) / 3;
      const Hamiltonian::Values there = hamiltonian_(later);
      report_.autonomous = report_.autonomous && there.h == cell[2].values.h && there.c == cell[2].values.c;
      least = std::min(least, cell[2].values.h);
      most = std::max(most, cell[2].values.h);
    }
    raise(report_.constancy, report_.autonomous ? (most - least) / h_scale_ : 0);
  }

  void check_end(const Cell& cell) {
    const auto& [at, values] = cell.back();
    const double t = candidate_.final_time;
    raise(report_.feasibility, std::max(problem_.earliest_end - t, t - problem_.latest_end) / length());
    const VectorXd scale = stack(x_scale_, problem_.has_free_end() ? length() : 0);
    const MatrixXd end = hamiltonian_.at_end(candidate_.state(t), at.p, t);
    const MatrixXd slopes = end.rightCols(problem_.n + 1) * scale.asDiagonal();
    const std::vector<Index> paths = active_in(std::span(&cell.back(), 1));
    // The terminal constraints, the path constraints, and the limits of T.
    MatrixXd normals = MatrixXd::Zero(problem_.terminal_count() + std::ssize(paths) + 1, problem_.n + 1);
    normals.block(problem_.terminal_count(), 0, std::ssize(paths), problem_.n) =
        rows_of(values.c_x, paths) * x_scale_.asDiagonal();
    normals(normals.rows() - 1, problem_.n) =
        (t >= problem_.latest_end - 1e-6 * length() ? 1 : 0) - (t <= problem_.earliest_end + 1e-6 * length() ? 1 : 0);
    for (Index k = 0; k < problem_.terminal_count(); ++k) {
      const double size =
          std::max(end.row(k + 1).tail(problem_.n + 1).cwiseAbs().dot(stack(x_scale_, length())), 1e-300);
      const bool equality = problem_.is_equality[static_cast<std::size_t>(k)];
      raise(report_.feasibility, (equality ? std::abs(end(k + 1, 0)) : end(k + 1, 0)) / size);
      normals.row(k) = (equality || end(k + 1, 0) >= -nearness * size ? 1 : 0) * slopes.row(k + 1);
    }
    const VectorXd mismatch = stack(at.w, -values.h).cwiseProduct(scale) - slopes.row(0).transpose();
    // An inequality cannot pull.
    for (Index round = 0; round < normals.rows(); ++round) {
      VectorXd forces = combination(mismatch, normals).cwiseProduct(normals.rowwise().norm());
      for (Index k = 0; k < problem_.terminal_count(); ++k) {
        forces[k] = problem_.is_equality[static_cast<std::size_t>(k)] ? 0 : forces[k];
      }
      if (Index worst = 0; forces.minCoeff(&worst) < 0) {
        normals.row(worst).setZero();
      }
    }
    raise(report_.transversality, unexplained(mismatch, normals).cwiseAbs().maxCoeff() / cost_scale_);
  }

  const ControlDefinition& problem_;
  Hamiltonian& hamiltonian_;
  const Candidate& candidate_;
  Bounds<double> bounds_;
  std::vector<Cell> cells_;
  VectorXd x_scale_;
  VectorXd u_scale_;
  VectorXd w_scale_;
  double h_scale_ = 0;
  double cost_scale_ = 0;
  PontryaginReport report_;
};

inline void require_rising_times(const ControlDefinition& problem, const Candidate& candidate) {
  const VectorXd times = stack(problem.start, to_eigen(candidate.switch_times.data(), candidate.switch_times.size()),
                               candidate.final_time);
  if (!times.allFinite() || !std::is_sorted(times.begin(), times.end())) {
    misuse("the switch times must rise from ", problem.start, " to a finite final time, which is ",
           candidate.final_time);
  }
}

inline constexpr double pontryagin_tolerance = 1e-3;

}  // namespace detail

template <int N, int U, int M>
PontryaginReport check_pontryagin(const ControlProblem<N, U, M>& problem, const Candidate& candidate,
                                  double tolerance = detail::pontryagin_tolerance) {
  const detail::MaskedTraps traps;
  detail::Access::inside(problem).require_complete();
  detail::require_rising_times(detail::Access::inside(problem), candidate);
  detail::Hamiltonian hamiltonian(detail::Access::inside(problem));
  return detail::PontryaginCheck(detail::Access::inside(problem), hamiltonian, candidate).run(tolerance);
}

}  // namespace costate
