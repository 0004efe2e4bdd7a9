// Options that have been checked, with every automatic choice made.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "costate/detail/base/access.hpp"
#include "costate/detail/base/value_checks.hpp"
#include "costate/detail/integrate/integrator.hpp"
#include "costate/detail/model/definition.hpp"
#include "costate/detail/model/linear_algebra.hpp"
#include "costate/options.hpp"

namespace costate::detail {

// Steps cannot meet a tolerance below this, because their own sums round by as much.
template <Precision Scalar>
inline constexpr double least_rtol = 8 * epsilon<Scalar>;

// By default a step is at most the span over this, so that a model at rest at the start is not crossed in one step.
inline constexpr double fewest_steps = 8;

// The length of a step of order 8 goes with this power of the tolerance.
inline constexpr double step_exponent = 0.125;

template <Precision Scalar>
double effective_rtol(const Options& options) {
  return std::max(options.rtol, least_rtol<Scalar>);
}

// The relative change of F below which a search takes it for constant.
template <Precision Scalar>
double noise_of_objective(const Options& options) {
  // F is smooth in p far below the tolerance, as long as the steps stay the same.
  constexpr double share_of_rtol = 1e-3;
  return std::max(share_of_rtol * options.rtol, least_rtol<Scalar>);
}

template <Precision Scalar>
struct Settings {
  Settings(const Options& given, const Definition& definition)
      : Settings(given, definition.states, definition.implicit, definition.large_systems) {
    definition.require_complete();
  }

  Settings(const Options& given, std::size_t states, bool implicit, const LargeSystemSolvers& large)
      : options(given),
        rtol(effective_rtol<Scalar>(given)),
        atol(broadcast(given.atol, states, 0, "atol")),
        steps(given.steps),
        max_steps(given.max_steps),
        adaptive(given.steps == 0),
        discrete(given.method == GradientMethod::automatic ? !adaptive
                                                           : given.method == GradientMethod::discrete_adjoint),
        methods(Access::inside(given.stepper)),
        algebra(given.preconditioner ? LinearSolver::krylov : given.linear_solver, large),
        written_states_(states) {
    if (!(given.rtol > 0 && given.rtol < 1)) {
      misuse("rtol is ", given.rtol, ", expected a positive number below 1");
    }
    for (const double tolerance : given.atol) {
      if (!(tolerance > 0 && std::isfinite(tolerance))) {
        misuse("atol is ", tolerance, ", expected a positive number; leave it out for purely relative control");
      }
    }
    if (given.steps < 0 || given.max_steps < 1) {
      misuse("steps is ", given.steps, " and max_steps is ", given.max_steps, ", expected positive numbers");
    }
    if (!(given.first_step >= 0 && given.max_step >= 0)) {
      misuse("first_step is ", given.first_step, " and max_step is ", given.max_step,
             ", expected positive lengths, in either direction of time");
    }
    if (given.memory < 1 || given.checkpoints < 0) {
      misuse("memory is ", given.memory, " and checkpoints is ", given.checkpoints, ", expected positive numbers");
    }
    if (given.keep_trajectory && given.method == GradientMethod::backward_solve) {
      misuse("keep_trajectory was set with backward_solve, which keeps no trajectory; leave out one of them");
    }
    if (given.threads < 0) {
      misuse("threads is ", given.threads, ", expected a positive number, or 0 for one on each processor");
    }
    choose_methods(implicit);
    if (given.linear_solver != LinearSolver::automatic && given.linear_solver != algebra.requested()) {
      misuse("a preconditioner was given with a direct linear solver; leave out one of them");
    }
    // A user who names a linear solver wants implicit steps.
    if (methods.explicit_method && methods.implicit_method && states > largest_small_system &&
        algebra.requested() == LinearSolver::automatic) {
      methods.make_stabilized = large.make_stabilized;
    }
  }

  // Whether steps end at each observation. Otherwise observations are read from the dense output.
  [[nodiscard]] bool steps_to_observations() const { return discrete || !adaptive; }

  // Whether the options leave room for collocation. Its matrices magnify rounding, so the tightest tolerances do not.
  [[nodiscard]] bool may_collocate(double share_of_rtol = 1) const {
    constexpr double tightest_rtol = 0.99e-12;
    const Methods& named = Access::inside(options.stepper);
    const bool is_forward = options.method == GradientMethod::forward_sensitivities;
    // A costate that is kept needs the error control of the continuous adjoint.
    const bool is_free = options.method == GradientMethod::automatic && !options.keep_trajectory;
    return (is_forward || is_free) && !named.explicit_method && !named.implicit_method && adaptive &&
           algebra.requested() == LinearSolver::automatic && share_of_rtol * rtol >= tightest_rtol;
  }

  [[nodiscard]] std::size_t memory() const { return static_cast<std::size_t>(options.memory); }

  [[nodiscard]] double max_step(const Span& span) const {
    return step_share_ * (options.max_step > 0 ? options.max_step : span.length() / fewest_steps);
  }

  // The time of node k of the fixed steps.
  [[nodiscard]] double fixed_step_time(const Span& span, double k) const {
    return span.node(k, static_cast<double>(steps));
  }

  // Refuses a pass that has taken too many steps by the time t.
  void limit_steps(std::size_t taken, const char* pass, const Span& span, double t) const {
    if (taken > static_cast<std::size_t>(max_steps)) {
      fail(ErrorKind::too_many_steps, "the ", pass, " pass took more than ", max_steps, " steps and reached t = ", t,
           " of the span from ", span.start, " to ", span.end,
           methods.implicit_method ? "; loosen"
                                   : "; if the problem is stiff leave the stepper to the library, else loosen",
           " the tolerances or raise Options::max_steps");
    }
  }

  // The end of a remedy, where more fixed steps may help.
  [[nodiscard]] const char* or_more_steps() const { return adaptive ? "" : ", or raise Options::steps"; }

  // For a verification: another tolerance than the one asked for, and with it other steps.
  void refine(double other_rtol) {
    const double ratio = other_rtol / effective_rtol<Scalar>(options);
    rtol = other_rtol;
    const Buffer<double> asked = broadcast(options.atol, written_states_, 0, "atol");
    std::transform(asked.begin(), asked.end(), atol.begin(),
                   [&](double given) { return ignores_atol_ ? 0 : ratio * given; });
    // Steps that are as long as allowed do not answer to the tolerance, and must shrink too.
    step_share_ = std::pow(std::min(ratio, 1 / ratio), step_exponent);
  }

  [[nodiscard]] bool has_atol() const { return !options.atol.empty() && !ignores_atol_; }

  // Makes error control purely relative, or lets it use Options::atol again.
  void ignore_atol(bool ignores) {
    ignores_atol_ = ignores;
    refine(effective_rtol<Scalar>(options));
  }

  // Back to what was asked for.
  void restore() {
    if (rtol != effective_rtol<Scalar>(options)) {
      refine(effective_rtol<Scalar>(options));
    }
    steps = options.steps;
    max_steps = options.max_steps;
  }

  Options options;
  double rtol;
  Buffer<double> atol;
  std::int64_t steps;
  std::int64_t max_steps;
  bool adaptive;
  bool discrete;
  Methods methods;
  LinearAlgebra algebra;

 private:
  std::size_t written_states_;  // The hidden states of a reduced DAE come after these, and have no atol.
  double step_share_ = 1;
  bool ignores_atol_ = false;

  void choose_methods(bool implicit) {
    if (!methods.explicit_method && !methods.implicit_method) {
      // At the tight default tolerance, order 8 takes far fewer steps than order 5. But its large weights lose too many
      // of a float's digits.
      Stepper non_stiff;
      if constexpr (std::same_as<Scalar, float>) {
        non_stiff = Stepper::dopri5();
      } else {
        non_stiff = Stepper::dop853();
      }
      methods = {implicit ? nullptr : Access::inside(non_stiff).explicit_method,
                 implicit || adaptive ? Access::inside(Stepper::radau()).implicit_method : nullptr};
    }
    const Tableau* const tableau = methods.explicit_method.get();
    if (implicit && tableau != nullptr) {
      misuse("the stepper ", tableau->name,
             " is explicit and cannot solve implicit_dynamics; use Stepper::radau() or Stepper::implicit_euler()");
    }
    if (tableau != nullptr && tableau->defect > rtol) {
      misuse("the stepper ", tableau->source, " has coefficients that are only accurate to ", tableau->defect,
             ", but rtol is ", rtol,
             "; make its state, value and time types double and give the coefficients in full, ", "or raise rtol");
    }
    if (adaptive && (tableau != nullptr ? tableau->error.empty() : methods.implicit_method->stages() == 1)) {
      misuse("the stepper ", methods.name(Work{.steps = 1}),
             " has no error estimate; set Options::steps to the number of steps");
    }
  }
};

}  // namespace costate::detail
