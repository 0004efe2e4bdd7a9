// Decides when implicit dynamics are given the slopes of model/flat_equations.hpp. Each solve begins with the equations
// as they are written. If it or its derivative fails, and an equation is flat on the way, both are repeated. So are
// they if steps have closed in on such a point and passed it by luck, since a derivative would then be wrong.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <exception>
#include <functional>
#include <utility>

#include "costate/detail/forward/forward_solution.hpp"

namespace costate::detail {

// Whether steps of implicit dynamics have shrunk to little more than the rounding of the time.
template <Precision Scalar>
bool closes_in(ForwardSolution<Scalar>& solution) {
  constexpr double minute_step = std::same_as<Scalar, float> ? 1e-6 : 1e-11;
  // A stop or a switch may cut a step that short by chance.
  constexpr std::ptrdiff_t most_by_chance = 3;
  const auto is_minute = [&](const auto& piece) {
    const double length = std::abs(piece.end - piece.begin);
    return length > 0 && length < minute_step * std::abs(piece.begin - solution.span().start);
  };
  return solution.algebraic_part() != nullptr &&
         std::ranges::count_if(solution.window().pieces(), is_minute) > most_by_chance;
}

// Returns whether slopes have helped. `again` solves anew, and does whatever else is wanted. `error` is replaced by
// one of its errors that tells more.
template <Precision Scalar>
[[gnu::cold]] bool try_slopes(CompiledModel<Scalar>& model, ForwardSolution<Scalar>& solution,
                              const std::function<void()>& again, std::exception_ptr& error) {
  // Each round finds the widths for the point at which the last one failed.
  constexpr int most_rounds = 12;
  // An error tells more than an earlier one if its solution has come further by this share of the span.
  constexpr double least_progress = 1e-6;
  const auto progress = [&] {
    const auto& pieces = solution.window().pieces();
    return pieces.empty() ? 0 : std::abs(pieces.back().end - solution.span().start);
  };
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
        return true;
      }
      break;
    } catch (const Error&) {
      error = progress() > reached + least_progress * solution.span().length() ? std::current_exception() : error;
    }
  }
  return false;
}

// To be called while an error is being handled.
template <Precision Scalar>
[[gnu::cold]] void retry_with_slopes(CompiledModel<Scalar>& model, ForwardSolution<Scalar>& solution,
                                     const std::function<void()>& again) {
  if (std::exception_ptr error = std::current_exception(); !try_slopes(model, solution, again, error)) {
    std::rethrow_exception(error);
  }
}

}  // namespace costate::detail
