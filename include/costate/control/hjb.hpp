// The global optimum of a small control problem and its feedback law, from the Hamilton-Jacobi-Bellman equation on a
// grid.
#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <memory>

#include "costate/control_problem.hpp"
#include "costate/detail/base/linkage.hpp"

namespace costate::detail {
class HjbGrid;
}

namespace costate {

struct HjbOptions {
  Values lower{};  // the corners of a box of states, which the optimal paths of interest must not leave
  Values upper{};
  Eigen::Index nodes = 101;                     // along each state
  Eigen::Index steps = 100;                     // in time
  std::int64_t memory = std::int64_t{2} << 30;  // in bytes; a larger grid is refused
};

// The least cost from any time and state in a box. Each thread needs its own.
class ValueFunction {
 public:
  template <int N, int U, int M>
  ValueFunction(const ControlProblem<N, U, M>& problem, const HjbOptions& options)
      : ValueFunction(detail::Access::inside(problem), options) {}

  ValueFunction(ValueFunction&& other) noexcept;
  ValueFunction& operator=(ValueFunction&& other) noexcept;
  ~ValueFunction();

  // The least cost V(t, x). This call and the next two refuse a state whose optimal path leaves the box.
  double value(double t, const Values& x);

  // V_x, by central differences over one cell to either side. Along an optimal path it is the costate.
  Eigen::VectorXd gradient(double t, const Values& x);

  // The feedback law: the best control at this time and state.
  Eigen::VectorXd control(double t, const Values& x);

 private:
  ValueFunction(const detail::ControlDefinition& problem, const HjbOptions& options);

  std::unique_ptr<detail::HjbGrid> grid_;
};

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/control/hjb_definitions.hpp"
#endif
