// The cost of a control on a grid and its gradient, for an optimiser of the user's choice.
#pragma once

#include <Eigen/Core>
#include <memory>

#include "costate/control_grid.hpp"
#include "costate/control_problem.hpp"
#include "costate/detail/base/linkage.hpp"
#include "costate/options.hpp"
#include "costate/results.hpp"

namespace costate::detail {
class GridEngine;
}

namespace costate {

// The inputs of a solve other than the control. A member that is empty or NaN stands for the problem's own value or
// guess.
struct ControlSetting {
  Values initial_state{};
  Values parameters{};
  double final_time = detail::not_a_number;
  Values multipliers{};  // the weights with which the terminal constraints are added to the cost; by default 0
};

// The cost of a control, with its derivatives and its path.
struct ControlGradient {
  double value = 0;
  Eigen::MatrixXd gradient{};  // shaped like the values of the grid
  Eigen::VectorXd parameter_gradient{};
  double final_time_derivative = 0;
  Curve state{};
  Curve costate{};
  Stats stats{};
};

// Solves a problem under many controls. It keeps its kernels and memory between calls, so each thread needs its own.
class GridSolver {
 public:
  template <int N, int U, int M>
  explicit GridSolver(const ControlProblem<N, U, M>& problem, const Options& options = {})
      : GridSolver(detail::Access::inside(problem), options) {}

  GridSolver(const GridSolver& other);
  GridSolver(GridSolver&& other) noexcept;
  GridSolver& operator=(const GridSolver& other);
  GridSolver& operator=(GridSolver&& other) noexcept;
  ~GridSolver();

  // Computes only the value and the state.
  ControlGradient solve(const ControlGrid& control, const ControlSetting& setting = {});

  // Also computes the costate and all derivatives, by one reverse pass.
  ControlGradient gradient(const ControlGrid& control, const ControlSetting& setting = {});

 private:
  friend struct detail::Access;

  GridSolver(const detail::ControlDefinition& problem, const Options& options);

  std::unique_ptr<detail::GridEngine> engine_;
};

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/control/grid_solver_definitions.hpp"
#endif
