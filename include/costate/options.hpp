// How a problem is solved. Every field has a default that is right for most problems; see docs/reference.md.
#pragma once

#include <cstdint>

#include "costate/backend.hpp"
#include "costate/linear_solver.hpp"
#include "costate/stepper.hpp"
#include "costate/values.hpp"

namespace costate {

enum class GradientMethod {
  automatic,              // discrete with fixed steps or where the continuous one is ill-conditioned
  continuous_adjoint,     // integrates the adjoint equation along the dense output, with its own error control
  discrete_adjoint,       // differentiates the steps that computed F
  forward_sensitivities,  // integrates dx/dp, at a cost that grows with the number of parameters
  backward_solve,         // the continuous adjoint with x integrated backwards too, in constant memory
};

struct Options {
  double rtol = 1e-10;  // raised to what the scalar can hold: 2e-15 for double, 1e-6 for float
  Values atol{};        // for the states; by default each follows its own magnitude
  Stepper stepper{};
  GradientMethod method = GradientMethod::automatic;
  std::int64_t steps = 0;  // if positive, this many equal steps without error control
  double first_step = 0;   // by default estimated
  double max_step = 0;     // by default an eighth of the span
  std::int64_t max_steps = 1'000'000;
  bool keep_trajectory = false;  // gives a gradient's result state(t) and costate(t)
  Backend backend = Backend::native;
  LinearSolver linear_solver = LinearSolver::automatic;  // for implicit steps
  Preconditioner preconditioner{};                       // selects LinearSolver::krylov
  std::int64_t memory = std::int64_t{2} << 30;  // bytes for the stored solution; a longer one is partly recomputed
  std::int64_t checkpoints = 0;  // if positive, keeps only this many and a few steps, whatever the memory
  int threads = 1;               // for batches, experiments, starts and networks; 0 for one on each processor
};

}  // namespace costate
