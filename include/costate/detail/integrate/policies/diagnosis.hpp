// The diagnosis of a failure: why no step could be taken, and whether the pass can go on all the same.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>

#include "costate/detail/integrate/current_step.hpp"
#include "costate/detail/integrate/policies/method_choice.hpp"
#include "costate/error.hpp"

namespace costate::detail {

struct StepFailure {
  ErrorKind kind;
  std::size_t entry;  // the one of y that is to blame; it has no meaning for step_too_small
};

// Whether entry i of y is about to overflow, or grows as it would just before a pole.
template <Precision Scalar>
bool blows_up(const CurrentStep<Scalar>& step, const Scalar* rate, std::size_t i) {
  // Above this share of the largest number, the products within a step are likely to overflow.
  constexpr double near_overflow = 1e-6;
  // No solution that stays finite can grow at a rate of so many e-foldings over the span. Just after a jump, though,
  // such a rate may belong to a transient.
  constexpr double most_e_foldings = 1e10;
  if (std::abs(step.y[i]) > near_overflow * std::numeric_limits<Scalar>::max()) {
    return true;
  }
  const double growth = std::copysign(1.0, step.h) * rate[i] / step.y[i];
  return step.t != step.jumped_at && std::isfinite(growth) &&
         growth * std::max(std::abs(step.t), step.span_length) > most_e_foldings;
}

// Explains the latest try at a step. `solved` is what Method::step returned. A blow-up is looked for first, because it
// also causes the other symptoms.
template <Precision Scalar>
[[gnu::cold, gnu::noinline]] StepFailure diagnose(System<Scalar>& system, const CurrentStep<Scalar>& step,
                                                  MethodChoice<Scalar>& methods, bool solved) {
  // The stages of an unstable step are garbage, and would look like any other failure.
  if (methods.is_outrun_at(step.t)) {
    return {ErrorKind::step_too_small, 0};
  }
  for (std::size_t i = 0; i < step.y.size(); ++i) {
    if (blows_up(step, methods.current().rate(), i)) {
      return {ErrorKind::blow_up, i};
    }
  }
  if (const std::optional<std::size_t> entry = methods.current().not_finite_entry()) {
    return {ErrorKind::not_finite, *entry};
  }
  if (methods.is_implicit() && (!solved || system.is_implicit())) {
    return {ErrorKind::no_convergence, methods.implicit_method()->worst_equation(system)};
  }
  const std::size_t entry = first_not_finite(step.y_next.data(), step.y_next.size());
  return {entry < step.y_next.size() ? ErrorKind::blow_up : ErrorKind::step_too_small, entry};
}

// Whether the rest of the way to `stop` is a sliver over which y would hardly change. Steps fail in such a sliver
// before a singularity that can be integrated.
template <Precision Scalar>
bool is_harmless_sliver(const CurrentStep<Scalar>& step, const Scalar* rate, double stop, double rtol) {
  // A sliver is at most so many smallest steps long.
  constexpr double longest_sliver = 100;
  // Over it, each entry may change by sqrt(rtol) of its size, divided by this margin.
  constexpr double margin = 10;
  const double remaining = std::abs(stop - step.t);
  return remaining <= longest_sliver * step.smallest_step() &&
         std::equal(step.y.begin(), step.y.end(), rate, [&](Scalar value, Scalar slope) {
           return std::abs(slope) * remaining <= std::sqrt(rtol) / margin * std::abs(value);
         });
}

}  // namespace costate::detail
