// Implicit problems in one line, and checks of their gradient by each method.
#pragma once

#include <functional>

#include "support/checks.hpp"

namespace daes {

using Residual = std::function<void(In x, In xdot, In p, Real t, Out h)>;

inline costate::Problem<> implicit(int parameters, const costate::Values& x0, double end, const Residual& h) {
  costate::Problem<> problem(static_cast<Eigen::Index>(x0.size()), parameters);
  problem.implicit_dynamics(h);
  problem.initial_state(x0);
  problem.span(0, end);
  return problem;
}

inline auto entry(Eigen::Index i) {
  return [i](In x, In p, Real t) { return x[i]; };
}

inline void check_result(const costate::Problem<>& problem, const costate::Values& p, double value,
                         const costate::Values& gradient) {
  using enum costate::GradientMethod;
  for (const auto method : {automatic, continuous_adjoint, discrete_adjoint, forward_sensitivities}) {
    CAPTURE(method);
    const auto result = costate::gradient(problem, p, {.method = method});
    check_close(result.value, value);
    check_close(result.gradient, gradient);
  }
}

inline void check_like(const costate::Problem<>& problem, const costate::Problem<>& ode, const costate::Values& p) {
  const auto expected = costate::gradient(ode, p);
  check_result(problem, p, expected.value, expected.gradient);
}

}  // namespace daes
