// Decides when implicit dynamics are given the slopes of model/flat_equations.hpp. Each solve begins with the equations
// as they are written. If it or its derivative fails, and an equation is flat on the way, both are repeated.
#pragma once

#include <cmath>
#include <exception>
#include <functional>
#include <utility>

#include "costate/detail/forward/forward_solution.hpp"

namespace costate::detail {

// To be called while the error is being handled. `again` solves anew, and does whatever else had failed.
template <Precision Scalar>
[[gnu::cold]] void retry_with_slopes(CompiledModel<Scalar>& model, ForwardSolution<Scalar>& solution,
                                     const std::function<void()>& again) {
  // Each round finds the widths for the point at which the last one failed.
  constexpr int most_rounds = 12;
  // An error tells more than an earlier one if its solution has come further by this share of the span.
  constexpr double least_progress = 1e-6;
  const auto progress = [&] {
    const auto& pieces = solution.window().pieces();
    return pieces.empty() ? 0 : std::abs(pieces.back().end - solution.span().start);
  };
  std::exception_ptr error = std::current_exception();
  AlgebraicPart<Scalar>* const algebra = solution.algebraic_part();
  for (int round = 0; algebra != nullptr && round < most_rounds; ++round) {
    const double reached = progress();
    Callable equations = algebra->give_slopes(solution.given_start(), solution.window(), !model.has_stand_in());
    if (!equations) {
      break;
    }
    model.stand_in(std::move(equations));
    try {
      again();
      if (algebra->slopes_are_harmless(solution.fixed_inputs(), solution.window())) {
        return;
      }
      break;
    } catch (const Error&) {
      error = progress() > reached + least_progress * solution.span().length() ? std::current_exception() : error;
    }
  }
  std::rethrow_exception(error);
}

}  // namespace costate::detail
