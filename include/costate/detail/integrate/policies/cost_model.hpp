// What the steps of each method cost, for the choice between them. The formulas are empirical. A poor estimate costs
// time but no accuracy, since every method is under the same error control.
#pragma once

#include <cmath>

#include "costate/detail/integrate/system.hpp"

namespace costate::detail {

// Costs are compared in explicit steps, and one of dop853 takes this many evaluations of the model.
inline constexpr double evaluations_per_explicit_step = 12;

// An implicit step takes about this many evaluations, apart from its linear algebra.
inline constexpr double evaluations_per_implicit_step = 25;

// The cost of an implicit step, in explicit steps.
template <Precision Scalar>
double implicit_step_cost(const System<Scalar>& system) {
  constexpr double solves_per_step = 5;
  constexpr double steps_per_factorization = 4;
  return (evaluations_per_implicit_step + solves_per_step * system.solve_cost() +
          system.factor_cost() / steps_per_factorization) /
         evaluations_per_explicit_step;
}

// The number of stages at which stabilised steps cost as much as implicit ones over the same time.
template <Precision Scalar>
double break_even_stages(const System<Scalar>& system, double rtol) {
  // An iterative solver reports no cost of factorising. It is chosen only where that cost would be high, so this many
  // evaluations stand in for it.
  constexpr double cost_when_iterating = 1000;
  constexpr double factorizations_per_step = 2;
  // The error estimates are O(h^4) and O(h^6), so the ratio of the two step lengths goes with rtol^(1/4 - 1/6).
  constexpr double power_of_rtol = 1.0 / 12;
  constexpr double fitted_factor = 1.4;
  const double factorization = system.factor_cost() > 0 ? system.factor_cost() : cost_when_iterating;
  return (evaluations_per_implicit_step + factorizations_per_step * factorization) * std::pow(rtol, power_of_rtol) /
         fitted_factor;
}

}  // namespace costate::detail
