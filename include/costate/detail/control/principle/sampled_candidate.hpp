// A candidate cut into cells of time, with the model evaluated at five times in each. It supplies what Pontryagin's
// check and the search for leaps have in common: the samples, the sizes that make their measures relative, and the
// path constraints that are active.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "costate/control_solution.hpp"
#include "costate/detail/control/cost_floor.hpp"
#include "costate/detail/control/extent.hpp"
#include "costate/detail/control/hamiltonian.hpp"
#include "costate/detail/control/principle/forces.hpp"
#include "costate/detail/control/principle/leaps.hpp"
#include "costate/detail/control/violations.hpp"

namespace costate::detail {

inline MatrixXd rows_of(const MatrixXd& matrix, const std::vector<Index>& rows) {
  MatrixXd some(std::ssize(rows), matrix.cols());
  for (Index k = 0; k < some.rows(); ++k) {
    some.row(k) = matrix.row(rows[k]);
  }
  return some;
}

// Returns c_x, with zeros for the constraints that depend on the control.
inline MatrixXd of_state_alone(const Hamiltonian::Evaluation& values) {
  return (values.c_u.rowwise().norm().array() == 0).cast<double>().matrix().asDiagonal() * values.c_x;
}

class SampledCandidate {
 public:
  struct Sample {
    Hamiltonian::Point at;
    Hamiltonian::Evaluation values;
    Hamiltonian* phase;
    VectorXd relative_c;
  };

  // A cell has samples at its three Gauss points, and just inside both ends, so that none falls on a jump.
  using Cell = std::array<Sample, 5>;
  static constexpr std::array nodes{1e-7, 0.1127016653792583, 0.5, 0.8872983346207417, 1 - 1e-7};
  static constexpr std::array weights{0.0, 5.0 / 18, 8.0 / 18, 5.0 / 18, 0.0};
  static constexpr std::size_t middle = 2;

  // A constraint or a bound counts as active within this relative distance, since a solution on a mesh meets it
  // exactly only at the nodes.
  static constexpr double nearness = 1e-3;

  // The sizes of the state, the control, the costate, H and the cost over the whole span.
  struct Scales {
    VectorXd x;
    VectorXd u;
    VectorXd w;
    double h = 0;
    double cost = 0;
  };

  SampledCandidate(Phases phases, const Candidate& candidate)
      : phases_(phases), problem_(phases[0]->problem()), candidate_(candidate) {
    if (!candidate.control || !candidate.state || !candidate.costate || !(candidate.final_time > problem_.start)) {
      misuse("a candidate needs a control, a state, a costate and a final time after ", problem_.start);
    }
    require_size(candidate.parameters, static_cast<std::size_t>(problem_.parameters), "the candidate's p");
    require_size(candidate.phase_times, phases.size() - 1, "the candidate's phase_times");
    for (std::size_t k = 0; k < phases.size(); ++k) {
      TimeSpan rest = span_of(candidate, problem_.start, k);
      for (const double t : candidate.switch_times) {
        if (rest.from < t && t < rest.to) {
          add_cells({std::exchange(rest.from, t), t}, *phases[k]);
        }
      }
      add_cells(rest, *phases[k]);
    }
    measure_scales();
    for (std::size_t before = 0; before < cells_.size() && cells_.size() < most_cells;) {
      before = cells_.size();
      halve_coarse_cells();
    }
  }

  [[nodiscard]] const std::vector<Cell>& cells() const { return cells_; }
  [[nodiscard]] const Scales& scales() const { return scales_; }
  [[nodiscard]] HamiltonianSizes sizes() const { return {scales_.u, scales_.w, scales_.h}; }
  [[nodiscard]] double length() const { return candidate_.final_time - problem_.start; }
  static double width(const Cell& cell) { return (cell.back().at.t - cell[0].at.t) / (nodes.back() - nodes[0]); }

  // The cells of one phase.
  [[nodiscard]] std::span<const Cell> cells_of(const Hamiltonian* phase) const {
    const auto is_inside = [&](const Cell& cell) { return cell[0].phase == phase; };
    const auto first = std::ranges::find_if(cells_, is_inside);
    return {first, std::find_if_not(first, cells_.end(), is_inside)};
  }

  // Searches each cell for a distant control that makes H lower.
  [[nodiscard]] Leaps leaps() const {
    Leaps all;
    double from = problem_.start;
    for (Hamiltonian* const phase : phases_) {
      std::vector<ControlCell> cells;
      for (const Cell& cell : cells_of(phase)) {
        const Sample& sample = cell[middle];
        const VectorXd slope = less_forces(sample, sample.values.h_u.cwiseProduct(scales_.u)).cwiseQuotient(scales_.u);
        // A control that is pressed against a bound cannot follow its slope.
        const VectorXd room =
            (slope.array() > 0).select(sample.at.u - phase->bounds().lower, phase->bounds().upper - sample.at.u);
        const double to = cell.back().at.t + nodes[0] * width(cell);
        cells.push_back({std::exchange(from, to),
                         to,
                         {sample.at},
                         (room.array() > nearness * scales_.u.array()).select(slope, 0),
                         rows_of(of_state_alone(sample.values), active_in(cell))});
      }
      all.append({*phase, cells, sizes()});
    }
    return all;
  }

  // The path constraints that are active at any of these samples of one phase.
  [[nodiscard]] static std::vector<Index> active_in(std::span<const Sample> samples) {
    std::vector<Index> active;
    for (Index k = 0; k < samples[0].relative_c.size(); ++k) {
      if (samples[0].phase->problem().is_path_equality[k] ||
          std::ranges::any_of(samples, [&](const Sample& sample) { return sample.relative_c[k] >= -nearness; })) {
        active.push_back(k);
      }
    }
    return active;
  }

  // Says for each of these path constraints whether it can pull as well as push.
  static std::vector<bool> can_pull(const Sample& sample, const std::vector<Index>& constraints) {
    std::vector<bool> flags(constraints.size());
    std::transform(constraints.begin(), constraints.end(), flags.begin(),
                   [&](Index k) { return bool{sample.phase->problem().is_path_equality[k]}; });
    return flags;
  }

  // Removes from a slope of H the part that the active constraints on the control hold back, with the help of the
  // bounds. The slope is taken with respect to the controls divided by their sizes.
  [[nodiscard]] VectorXd less_forces(const Sample& sample, const VectorXd& slope) const {
    const std::vector<Index> active = active_in(std::span(&sample, 1));
    if (active.empty()) {
      return slope;
    }
    const MatrixXd normals = rows_of(sample.values.c_u, active) * scales_.u.asDiagonal();
    MatrixXd all(normals.rows() + 2 * slope.size(), slope.size());
    all << normals, bound_normals(sample);
    return slope + normals.transpose() * pushes_for(-slope, all, can_pull(sample, active)).head(normals.rows());
  }

  // A row for each lower and each upper bound of the control, which is zero unless that bound is active.
  [[nodiscard]] MatrixXd bound_normals(const Sample& sample) const {
    const Index m = problem_.controls;
    MatrixXd normals = MatrixXd::Zero(2 * m, m);
    for (Index j = 0; j < m; ++j) {
      normals(j, j) = sample.at.u[j] - sample.phase->bounds().lower[j] <= nearness * scales_.u[j] ? -1 : 0;
      normals(m + j, j) = sample.phase->bounds().upper[j] - sample.at.u[j] <= nearness * scales_.u[j] ? 1 : 0;
    }
    return normals;
  }

 private:
  // The span is first cut into this many cells, and each switch time is the end of one.
  static constexpr int first_cells = 200;
  // A cell is halved if the quadrature of f misses the change of the state by this relative amount. That is a hundredth
  // of the default tolerance of the check, which sums the misses of all cells.
  static constexpr double largest_defect = 1e-5;
  // A wrong candidate has defects however short the cells are, so halving stops at this many cells, or at this share
  // of the span.
  static constexpr std::size_t most_cells = 5000;
  static constexpr double shortest_cell = 1e-6;
  // A state or a control below this share of the largest one is zero but for its errors, and has no size of its own.
  static constexpr double negligible = 1e-9;
  // H and the costate may be zero but for their errors, as on a path at rest. So their sizes are at least this share of
  // what the size of the cost implies.
  static constexpr double share_of_cost = 1e-3;

  // An H that adds up to less than this share of a terminal cost is no more than its errors.
  static constexpr double unseen_share = 1e-6;

  // Halves the cells on which the quadrature is inaccurate, so that its error is not taken for a fault of the
  // candidate.
  void halve_coarse_cells() {
    for (Cell& cell : std::exchange(cells_, {})) {
      VectorXd defect = cell.back().at.x - cell[0].at.x;
      const double h = width(cell);
      for (std::size_t k = 0; k < cell.size(); ++k) {
        defect -= weights[k] * h * cell[k].values.rate;
      }
      if (defect.cwiseQuotient(scales_.x).norm() > largest_defect && h > shortest_cell * length()) {
        const double from = cell[0].at.t - nodes[0] * h;
        for (const double begin : {from, from + h / 2}) {
          add_cell({begin, begin + h / 2}, *cell[0].phase);
          relate_constraints(cells_.back());
        }
      } else {
        cells_.push_back(std::move(cell));
      }
    }
  }

  void add_cells(const TimeSpan& span, Hamiltonian& phase) {
    const int count = std::max(static_cast<int>(std::ceil(first_cells * span.length() / length())), 1);
    for (int i = 0; i < count; ++i) {
      add_cell({span.at(1.0 * i / count), span.at((i + 1.0) / count)}, phase);
    }
  }

  void relate_constraints(Cell& cell) const {
    for (Sample& sample : cell) {
      sample.relative_c = sample.values.relative_c(scales_.x, scales_.u);
    }
  }

  void add_cell(const TimeSpan& span, Hamiltonian& phase) {
    Cell& cell = cells_.emplace_back();
    for (std::size_t k = 0; k < cell.size(); ++k) {
      const double t = span.at(nodes[k]);
      cell[k].at = {candidate_.state(t), candidate_.control(t), candidate_.costate(t), candidate_.parameters, t};
      require_size(cell[k].at.x, static_cast<std::size_t>(problem_.n), "the candidate's state");
      require_size(cell[k].at.w, static_cast<std::size_t>(problem_.n), "the candidate's costate");
      require_size(cell[k].at.u, static_cast<std::size_t>(problem_.controls), "the candidate's control");
      cell[k].values = phase(cell[k].at);
      cell[k].phase = &phase;
    }
  }

  void measure_scales() {
    Extent states(problem_.n);
    Extent controls(problem_.controls);
    Extent costates(problem_.n);
    const double first_cost = cells_[0][0].values.cost;
    for (const Cell& cell : cells_) {
      for (const auto& [at, values, phase, relative_c] : cell) {
        states.add(at.x);
        controls.add(at.u);
        costates.add(at.w);
        scales_.h =
            std::max(scales_.h, std::abs(values.cost - first_cost) + at.w.cwiseProduct(values.rate).cwiseAbs().sum());
      }
    }
    scales_.h = std::max(scales_.h, cost_floor(phases_, candidate_) / length());
    for (std::size_t k = 0; k < phases_.size(); ++k) {
      scales_.h = std::max(scales_.h, unseen_share * std::abs(junction_of(phases_, candidate_, k)(0, 0)) / length());
    }
    scales_.x = states.sizes(1, negligible).cwiseMax(phases_[0]->resting_sizes().x);
    scales_.u = controls.sizes(1, negligible).cwiseMax(phases_[0]->resting_sizes().u);
    scales_.cost = std::max({costates.magnitudes().cwiseProduct(scales_.x).maxCoeff(),
                             (scales_.h + std::abs(first_cost)) * length(), least_divisor});
    scales_.h = std::max(scales_.h, share_of_cost * scales_.cost / length());
    scales_.w = costates.magnitudes().cwiseMax(share_of_cost * scales_.cost * scales_.x.cwiseMax(1).cwiseInverse());
    for (Cell& cell : cells_) {
      relate_constraints(cell);
    }
  }

  Phases phases_;
  const ControlModel& problem_;  // of the first phase
  const Candidate& candidate_;
  std::vector<Cell> cells_;
  Scales scales_;
};

}  // namespace costate::detail
