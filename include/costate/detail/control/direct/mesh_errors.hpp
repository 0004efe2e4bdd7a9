// Where a collocated solution is inaccurate, interval by interval (Betts, Practical Methods for Optimal Control and
// Estimation Using Nonlinear Programming, section 4.7).
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <vector>

#include "costate/detail/control/direct/collocated.hpp"
#include "costate/detail/control/hamiltonian.hpp"

namespace costate::detail {

// Each is relative.
struct MeshErrors {
  // `finest` is as for Extent::sizes.
  MeshErrors(const ControlDefinition& problem, Hamiltonian& hamiltonian, const Collocated& solution, double finest)
      : state(Eigen::ArrayXd::Zero(std::ssize(solution.intervals))),
        path(state),
        control(state),
        x_size(solution.state_sizes(finest)) {
    const VectorXd u_size = solution.control.values.cwiseAbs().colwise().maxCoeff();
    for (Index k = 0; k < state.size(); ++k) {
      const Collocated::Interval& at = solution.intervals[k];
      std::vector<double> places{0.0, 0.4, 0.85};
      // A constraint may have features that are narrower than the mesh.
      const double more = problem.path_count == 0 ? 0 : 2000 * at.length / (solution.mesh.times.back() - problem.start);
      for (int i = 1; i < more; ++i) {
        places.push_back(i / more);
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
      control[k] = at.slope.cwiseAbs().rowwise().sum().dot(bend(solution, k)) / 8 / solution.size_of_value;
    }
  }

  Eigen::ArrayXd state;    // the defect of the cubic between the Radau points
  Eigen::ArrayXd path;     // the violation there
  Eigen::ArrayXd control;  // what a control that is not linear could gain: H_u times the bend of u
  VectorXd x_size;
  double nearest = -infinity;  // the largest path constraint

 private:
  // How far the control of interval k is from the lines of its neighbours in the same phase.
  static VectorXd bend(const Collocated& solution, Index k) {
    const Collocated::Interval& at = solution.intervals[k];
    VectorXd largest = VectorXd::Zero(at.u.rows());
    for (const Index other : {k - 1, k + 1}) {
      if (other >= 0 && other < std::ssize(solution.intervals) && solution.intervals[other].phase == at.phase) {
        const Collocated::Interval& near = solution.intervals[other];
        const double ratio = near.length > 0 ? std::min(at.length / near.length, 4.0) : 1;
        largest = largest.cwiseMax((at.u.col(1) - at.u.col(0) - ratio * (near.u.col(1) - near.u.col(0))).cwiseAbs());
      }
    }
    // A control that lies on its bound has nothing to gain, whatever H_u is.
    return largest.cwiseMin(4 * (at.u.col(1) - at.u.col(0)).cwiseAbs());
  }
};

}  // namespace costate::detail
