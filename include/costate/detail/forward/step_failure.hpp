// Says why the forward pass could take no step.
#pragma once

#include <tuple>

#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/integrate/integrator.hpp"
#include "costate/detail/model/dynamics_system.hpp"

namespace costate::detail {

[[noreturn]] inline void fail_to_repeat(double t) {
  fail(ErrorKind::not_reproducible, "the model gave other values when the steps before t = ", t,
       " were repeated from a checkpoint; let each Signal and Function depend on its arguments alone, or raise "
       "Options::memory");
}

template <Precision Scalar>
[[noreturn]] void report_failure(const StepFailure& failure, Integrator<Scalar>& integrator,
                                 DynamicsSystem<Scalar>& system, ForwardSolution<Scalar>& solution) {
  integrator.blame_lane(failure);
  const double t = integrator.time();
  const char* const or_more_steps = solution.settings().or_more_steps();
  if (failure.kind == ErrorKind::blow_up) {
    fail(failure.kind,
         failure.entry < solution.model().states() ? text("x[", failure.entry, "]") : "the integral of running_cost",
         " blows up at t = ", t, ", where it is ", integrator.y()[failure.entry],
         "; end the span earlier, or check the signs in the model and the values of p", or_more_steps);
  }
  if (failure.kind == ErrorKind::not_finite) {
    // The step is taken once more, so that the stage at fault can name the operation.
    system.set_strict(true);
    integrator.jump_to(t);
    std::ignore = integrator.force_step(system, integrator.next_time(), &solution.window());
    system.set_strict(false);
    fail_not_finite(system.dynamics().describe_not_finite(failure.entry), t,
                    unknown_culprit(system.dynamics().path().graph()), or_more_steps);
  }
  if (failure.kind == ErrorKind::no_convergence) {
    fail(failure.kind, "Newton's method fails in the step from t = ", t, ", worst in the equation for ",
         solution.model().is_implicit() ? "h[" : "dxdt[", failure.entry,
         "]; the solution may end or turn singular there. End the span earlier", or_more_steps);
  }
  fail(failure.kind, "no step meets the tolerance at t = ", t,
       "; the model is singular there, or changes faster than time can be told apart. Look for a division by zero, "
       "loosen the tolerances, or start the span nearer to t = 0");
}

}  // namespace costate::detail
