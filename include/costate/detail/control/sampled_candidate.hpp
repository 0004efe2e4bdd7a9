// A candidate cut into cells of time, with the model evaluated at five times in each. It supplies what Pontryagin's
// check and the search for leaps have in common: the samples, the sizes that make their measures relative, and the
// path constraints that are active.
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

#include "costate/control_solution.hpp"
#include "costate/detail/control/cost_floor.hpp"
#include "costate/detail/control/extent.hpp"
#include "costate/detail/control/hamiltonian.hpp"
#include "costate/detail/control/leaps.hpp"
#include "costate/detail/control/nearest_solution.hpp"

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

  SampledCandidate(const ControlModel& problem, Hamiltonian& hamiltonian, const Candidate& candidate)
      : problem_(problem), hamiltonian_(hamiltonian), candidate_(candidate), bounds_(problem.control_bounds()) {
    if (!candidate.control || !candidate.state || !candidate.costate || !(candidate.final_time > problem.start)) {
      misuse("a candidate needs a control, a state, a costate and a final time after ", problem.start);
    }
    require_size(candidate.parameters, static_cast<std::size_t>(problem.parameters), "the candidate's p");
    double from = problem.start;
    for (std::size_t k = 0; k <= candidate.switch_times.size(); ++k) {
      const double to = k < candidate.switch_times.size() ? candidate.switch_times[k] : candidate.final_time;
      const auto count = static_cast<int>(std::ceil(first_cells * (to - from) / length()));
      for (int i = 0; i < count; ++i) {
        add_cell(from + (to - from) * i / count, from + (to - from) * (i + 1) / count);
      }
      from = to;
    }
    measure_scales();
    for (int round = 0; round < most_halvings; ++round) {
      halve_coarse_cells();
    }
  }

  [[nodiscard]] const std::vector<Cell>& cells() const { return cells_; }
  [[nodiscard]] const Scales& scales() const { return scales_; }
  [[nodiscard]] HamiltonianSizes sizes() const { return {scales_.u, scales_.w, scales_.h}; }
  [[nodiscard]] double length() const { return candidate_.final_time - problem_.start; }
  static double width(const Cell& cell) { return (cell.back().at.t - cell[0].at.t) / (nodes.back() - nodes[0]); }

  // Searches each cell for a distant control that makes H lower.
  [[nodiscard]] Leaps leaps() const {
    std::vector<ControlCell> cells;
    for (const Cell& cell : cells_) {
      const auto& [at, values] = cell[middle];
      const VectorXd slope = less_forces(cell[middle], values.h_u.cwiseProduct(scales_.u)).cwiseQuotient(scales_.u);
      // A control that is pressed against a bound cannot follow its slope.
      const VectorXd room = (slope.array() > 0).select(at.u - bounds_.lower, bounds_.upper - at.u);
      const double from = cells.empty() ? problem_.start : cells.back().to;
      cells.push_back({from,
                       cell.back().at.t + nodes[0] * width(cell),
                       {at},
                       (room.array() > nearness * scales_.u.array()).select(slope, 0),
                       rows_of(of_state_alone(values), active_in(cell))});
    }
    return {hamiltonian_, bounds_, cells, sizes()};
  }

  // The path constraints that are active at any of these samples.
  template <std::ranges::range Samples>
  [[nodiscard]] std::vector<Index> active_in(const Samples& samples) const {
    std::vector<Index> active;
    for (Index k = 0; k < problem_.path_count; ++k) {
      if (std::ranges::any_of(samples, [&](const Sample& sample) {
            return sample.values.relative_c(scales_.x, scales_.u)[k] >= -nearness;
          })) {
        active.push_back(k);
      }
    }
    return active;
  }

  // Removes from a slope of H the part that the active constraints on the control hold back. The slope is taken with
  // respect to the controls divided by their sizes.
  [[nodiscard]] VectorXd less_forces(const Sample& sample, const VectorXd& slope) const {
    const MatrixXd normals = rows_of(sample.values.c_u, active_in(std::span(&sample, 1))) * scales_.u.asDiagonal();
    if (normals.rows() == 0) {
      return slope;
    }
    const VectorXd room = (sample.at.u - bounds_.lower).cwiseMin(bounds_.upper - sample.at.u).cwiseQuotient(scales_.u);
    const VectorXd inside = (room.array() > nearness).cast<double>();
    const MatrixXd free_part = inside.asDiagonal() * normals.transpose();
    return slope + normals.transpose() * nearest_solution(free_part, -inside.cwiseProduct(slope)).cwiseMax(0);
  }

 private:
  // The span is first cut into this many cells, and each switch time is the end of one.
  static constexpr int first_cells = 200;
  // A cell is halved if the quadrature of f misses the change of the state by this relative amount. That is a hundredth
  // of the default tolerance of the check, which sums the misses of all cells.
  static constexpr double largest_defect = 1e-5;
  // A wrong candidate has defects however short the cells are, so halving stops after this many rounds, or at this
  // share of the span.
  static constexpr int most_halvings = 6;
  static constexpr double shortest_cell = 1e-6;
  // A state or a control below this share of the largest one is zero but for its errors, and has no size of its own.
  static constexpr double negligible = 1e-9;
  // H and the costate may be zero but for their errors, as on a path at rest. So their sizes are at least this share of
  // what the size of the cost implies.
  static constexpr double share_of_cost = 1e-3;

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
        scales_.h =
            std::max(scales_.h, std::abs(values.cost - first_cost) + at.w.cwiseProduct(values.rate).cwiseAbs().sum());
      }
    }
    scales_.h = std::max(scales_.h, cost_floor(problem_, hamiltonian_, candidate_) / length());
    scales_.x = states.sizes(1, negligible);
    scales_.u = controls.sizes(1, negligible);
    scales_.cost = std::max({costates.magnitudes().cwiseProduct(scales_.x).maxCoeff(),
                             (scales_.h + std::abs(first_cost)) * length(), least_divisor});
    scales_.h = std::max(scales_.h, share_of_cost * scales_.cost / length());
    scales_.w = costates.magnitudes().cwiseMax(share_of_cost * scales_.cost * scales_.x.cwiseMax(1).cwiseInverse());
  }

  const ControlModel& problem_;
  Hamiltonian& hamiltonian_;
  const Candidate& candidate_;
  Bounds<double> bounds_;
  std::vector<Cell> cells_;
  Scales scales_;
};

}  // namespace costate::detail
