// A solution on a mesh: on each interval a linear control, and cubics for the state and the costate.
#pragma once

#include <Eigen/Core>
#include <IpReturnCodes.hpp>
#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "costate/control_grid.hpp"
#include "costate/control_solution.hpp"
#include "costate/detail/control/direct/mesh.hpp"
#include "costate/detail/control/extent.hpp"

namespace costate::detail {

// The start of an interval and its Radau points, (4 -+ sqrt(6)) / 10 and 1.
inline constexpr std::array cubic_nodes{0.0, 0.15505102572168219, 0.6449489742783178, 1.0};
inline constexpr std::array radau_weights{0.0, 0.37640306270046725, 0.5124858261884216, 1.0 / 9};

// The Lagrange polynomials of those nodes at s, and in the second column their derivatives.
inline Eigen::Matrix<double, 4, 2> cubic_basis(double s) {
  Eigen::Matrix<double, 4, 2> basis;
  for (std::size_t k = 0; k < 4; ++k) {
    double value = 1;
    double slope = 0;
    for (std::size_t i = 0; i < 4; ++i) {
      if (i != k) {
        slope = (slope * (s - cubic_nodes[i]) + value) / (cubic_nodes[k] - cubic_nodes[i]);
        value *= (s - cubic_nodes[i]) / (cubic_nodes[k] - cubic_nodes[i]);
      }
    }
    basis.row(static_cast<Index>(k)) << value, slope;
  }
  return basis;
}

struct Collocated {
  // A state below this share of the largest one is zero but for its errors, and has no size of its own.
  static constexpr double negligible = 1e-9;
  // A phase that is shorter than this share of the span has collapsed, and its end is no switch.
  static constexpr double shortest_phase = 1e-6;
  // The end of a phase is a switch only if a control changes there by this share of its magnitude.
  static constexpr double least_jump = 1e-2;

  struct Interval {
    double begin;
    double length;
    std::size_t phase;
    MatrixXd x;      // the state, with a column for each of the cubic nodes
    MatrixXd w;      // the costate, in the same shape
    MatrixXd u;      // the control at both ends
    MatrixXd slope;  // the Lagrangian's derivative in u, which is h b_j H_u, at each Radau point
  };

  Ipopt::ApplicationReturnStatus status = Ipopt::Invalid_Number_Detected;
  int iterations = 0;
  double value = not_a_number;
  double size_of_value = 1;
  Mesh mesh{};
  std::vector<Interval> intervals{};
  ControlGrid control{};
  VectorXd parameters{};
  VectorXd multipliers{};

  [[nodiscard]] bool solved() const {
    return status == Ipopt::Solve_Succeeded || status == Ipopt::Solved_To_Acceptable_Level;
  }

  [[nodiscard]] VectorXd state_sizes(double finest) const {
    Extent states(intervals[0].x.rows());
    for (const Interval& at : intervals) {
      for (Index j = 0; j < at.x.cols(); ++j) {
        states.add(at.x.col(j));
      }
    }
    return states.sizes(finest, negligible);
  }

  [[nodiscard]] Candidate candidate() const {
    const auto cubic =
        [all = std::make_shared<const std::vector<Interval>>(intervals)](MatrixXd Interval::*member) -> Curve {
      return [=](double t) -> VectorXd {
        const Interval& at = *(std::ranges::upper_bound(all->begin() + 1, all->end(), t, {}, &Interval::begin) - 1);
        return at.*member * cubic_basis(at.length > 0 ? std::clamp((t - at.begin) / at.length, 0.0, 1.0) : 0).col(0);
      };
    };
    Candidate result{control, cubic(&Interval::x), cubic(&Interval::w), mesh.times.back(), {}, parameters};
    const VectorXd sizes = control.values.cwiseAbs().colwise().maxCoeff();
    const double least = shortest_phase * (mesh.times.back() - mesh.times[0]);
    for (std::size_t k = 1; k + 1 < mesh.times.size(); ++k) {
      const double t = mesh.times[k];
      const bool distinct = t - mesh.times[k - 1] > least && mesh.times.back() - t > least;
      if (distinct &&
          ((control(t + least) - control(t - least)).cwiseAbs().array() > least_jump * sizes.array()).any()) {
        result.switch_times.push_back(t);
      }
    }
    return result;
  }
};

}  // namespace costate::detail
