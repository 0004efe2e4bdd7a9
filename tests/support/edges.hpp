// What the tests of the edge of a domain share.
#pragma once

#include <functional>
#include <vector>

#include "support/checks.hpp"

namespace edges {

using Flow = std::function<void(In x, In p, Real t, Out dxdt)>;

// It has no cost yet.
inline costate::Problem<> model(const std::vector<double>& x0, int parameters, double end, const Flow& flow) {
  costate::Problem<> problem(static_cast<Eigen::Index>(x0.size()), parameters);
  problem.dynamics([flow](In x, In p, Real t, Out dxdt) { flow(x, p, t, dxdt); });
  problem.initial_state(x0);
  problem.span(0.0, end);
  return problem;
}

inline costate::Problem<> final_value(costate::Problem<> problem, int state) {
  problem.terminal_cost([=](In x, In p, Real t) { return x[state]; });
  return problem;
}

inline costate::Problem<> area(costate::Problem<> problem, int state) {
  problem.running_cost([=](In x, In p, Real t) { return x[state]; });
  return problem;
}

// By the adjoint and by forward sensitivities. `expected` is F, and then its gradient.
inline void check_both_modes(const costate::Problem<>& problem, const std::vector<double>& p,
                             const std::vector<double>& expected, costate::Options options = {}) {
  for (const auto method : {options.method, costate::GradientMethod::forward_sensitivities}) {
    CAPTURE(method == costate::GradientMethod::forward_sensitivities);
    options.method = method;
    const auto result = costate::gradient(problem, p, options);
    check_close(result.value, expected[0]);
    check_close(result.gradient, std::vector(expected.begin() + 1, expected.end()));
  }
}

}  // namespace edges
