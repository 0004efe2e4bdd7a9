// The controls from which a search starts.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <random>
#include <utility>

#include "costate/detail/control/control_model.hpp"
#include "costate/detail/control/mean_field/polynomial_control.hpp"

namespace costate::detail::cloud {

// A control close to the given one, which is a function of the share of the span.
inline PolynomialControl on_first_mesh(const Curve& control) {
  constexpr int intervals = 4;
  PolynomialControl sampled;
  for (int k = 0; k < intervals; ++k) {
    MatrixXd coefficients(control(0).size(), order);
    for (Index j = 0; j < order; ++j) {
      coefficients.col(j) = control((k + static_cast<double>(j) / (order - 1)) / intervals);
    }
    sampled.pieces.push_back(
        {static_cast<double>(k) / intervals, k == 0 ? Knot::fixed : Knot::plain, std::move(coefficients)});
  }
  return sampled;
}

// The bounds of the control. Where it has none, a few times its size to either side of its guess.
inline Bounds<double> range_of_starts(const ControlModel& problem, double t, const VectorXd& sizes) {
  constexpr double reach = 3;
  const Bounds<double> bounds = problem.control_bounds();
  const VectorXd guess = problem.first_control(t);
  return {bounds.lower.array().isFinite().select(bounds.lower, guess - reach * sizes),
          bounds.upper.array().isFinite().select(bounds.upper, guess + reach * sizes)};
}

// Start 0 is the guess. The others come in pairs, which mirror each other in the range. The first pair is constant and
// far out, and the later ones are straight lines between random controls.
inline PolynomialControl start_number(int number, const ControlModel& problem, double t, const VectorXd& sizes) {
  if (number == 0) {
    return on_first_mesh([&](double share) { return problem.first_control(std::lerp(t, problem.end, share)); });
  }
  constexpr double far_out = 0.1;
  std::mt19937_64 random(static_cast<unsigned>((number - 1) / 2));
  MatrixXd ends(problem.controls, 2);
  for (Index k = 0; k < ends.size(); ++k) {
    const double part = number <= 2 ? far_out : random_fraction(random);
    ends(k) = number % 2 == 0 ? part : 1 - part;
  }
  const Bounds<double> range = range_of_starts(problem, t, sizes);
  return on_first_mesh([&](double share) {
    return range.project(range.lower +
                         ((1 - share) * ends.col(0) + share * ends.col(1)).cwiseProduct(range.upper - range.lower));
  });
}

}  // namespace costate::detail::cloud
