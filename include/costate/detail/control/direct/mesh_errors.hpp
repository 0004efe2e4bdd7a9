// Where a collocated solution is inaccurate, interval by interval (Betts, Practical Methods for Optimal Control and
// Estimation Using Nonlinear Programming, section 4.7).
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <vector>

#include "costate/detail/control/direct/collocated.hpp"
#include "costate/detail/control/hamiltonian.hpp"
#include "costate/detail/control/violations.hpp"

namespace costate::detail {

// All these errors are relative.
struct MeshErrors {
  // `finest` is as for Extent::sizes.
  MeshErrors(const ControlModel& problem, Hamiltonian& hamiltonian, const Collocated& solution, double finest)
      : state(Eigen::ArrayXd::Zero(std::ssize(solution.intervals))),
        path(state),
        control(state),
        x_size(solution.state_sizes(finest)) {
    const VectorXd u_size = solution.control.values.cwiseAbs().colwise().maxCoeff();
    for (Index k = 0; k < state.size(); ++k) {
      const Collocated::Interval& at = solution.intervals[k];
      std::vector<double> places(test_points.begin(), test_points.end());
      // A constraint may have features that are narrower than the mesh.
      if (problem.path_count > 0) {
        const double more = path_sample_intervals * at.length / (solution.mesh.times.back() - problem.start);
        for (int i = 1; i < more; ++i) {
          places.push_back(i / more);
        }
      }
      for (const double s : places) {
        const auto basis = cubic_basis(s);
        const auto values = hamiltonian({at.x * basis.col(0), at.u * Eigen::Vector2d(1 - s, s), at.w.col(0),
                                         solution.parameters, at.begin + s * at.length});
        const VectorXd slope = at.x * basis.col(1);
        state[k] = std::max(state[k], (slope - at.length * values.rate).cwiseQuotient(x_size).cwiseAbs().maxCoeff());
        const double closest = stack(-infinity, values.relative_c(x_size, u_size)).maxCoeff();
        path[k] = std::max(path[k], closest);
        nearest = std::max(nearest, closest);
      }
      control[k] =
          at.slope.cwiseAbs().rowwise().sum().dot(bend(solution, k)) / bends_per_deviation / solution.size_of_value;
    }
  }

  Eigen::ArrayXd state;    // the defect of the cubic between the Radau points
  Eigen::ArrayXd path;     // the violation there
  Eigen::ArrayXd control;  // what a control that is not linear could gain: H_u times the bend of u
  VectorXd x_size;
  double nearest = -infinity;  // the largest path constraint

 private:
  // The defect is zero at the Radau points, so it is measured at the start of an interval and about midway between
  // them.
  static constexpr std::array test_points{0.0, 0.4, 0.85};
  // A parabola leaves its chord by an eighth of its second difference, which is the bend.
  static constexpr double bends_per_deviation = 8;
  // The slope on a much shorter neighbour says little about this interval, so it is stretched by at most this factor.
  static constexpr double largest_length_ratio = 4;
  // A control that lies on its bound has nothing to gain, whatever H_u is. So the bend is at most this many times the
  // change of the control over the interval.
  static constexpr double bends_per_change = 4;

  // How far the control of interval k is from the lines of its neighbours in the same phase.
  static VectorXd bend(const Collocated& solution, Index k) {
    const Collocated::Interval& at = solution.intervals[k];
    VectorXd largest = VectorXd::Zero(at.u.rows());
    for (const Index other : {k - 1, k + 1}) {
      if (other >= 0 && other < std::ssize(solution.intervals) && solution.intervals[other].phase == at.phase) {
        const Collocated::Interval& near = solution.intervals[other];
        const double ratio = near.length > 0 ? std::min(at.length / near.length, largest_length_ratio) : 1;
        largest = largest.cwiseMax((at.u.col(1) - at.u.col(0) - ratio * (near.u.col(1) - near.u.col(0))).cwiseAbs());
      }
    }
    return largest.cwiseMin(bends_per_change * (at.u.col(1) - at.u.col(0)).cwiseAbs());
  }
};

}  // namespace costate::detail
