// Every call that gives a derivative, and the check that it is right or refused.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "support/checks.hpp"

namespace trust {

using costate::ErrorKind;
using costate::GradientMethod;
using costate::Stepper;

inline auto state(Eigen::Index i) {
  return [i](In x, In p, Real t) { return x[i]; };
}

// A way to dF/dp for F = x[index](end), given a problem without a cost.
struct Route {
  std::string name;
  std::function<double(costate::Problem<> problem, Eigen::Index index, double end, double p)> derivative;
};

inline std::vector<Route> routes() {
  using Problem = costate::Problem<>;
  const auto with_cost = [](Problem problem, Eigen::Index index) {
    problem.terminal_cost(state(index));
    return problem;
  };
  const auto by = [=](const costate::Options& options) {
    return [=](const Problem& problem, Eigen::Index index, double, double p) {
      return costate::gradient(with_cost(problem, index), p, options).gradient[0];
    };
  };
  const auto residuals = [](Problem problem, Eigen::Index index, double end, double p) {
    problem.least_squares(end, Eigen::MatrixXd{{0}}, [=](In x, In, Real, Out y) { y[0] = x[index]; });
    return costate::Solver(problem).residuals(p).jacobian(0, 0);
  };
  const auto small_fit = [](Problem problem, Eigen::Index index, double end, double p) {
    problem.observation_cost(Eigen::VectorXd::Constant(10, end), state(index));
    return costate::gradient(problem, p).gradient[0] / 10;
  };
  return {{"default", by({})},
          {"continuous", by({.method = GradientMethod::continuous_adjoint})},
          {"discrete", by({.method = GradientMethod::discrete_adjoint})},
          {"forward", by({.method = GradientMethod::forward_sensitivities})},
          {"radau", by({.stepper = Stepper::radau()})},
          {"checkpoints", by({.memory = 1 << 18})},
          {"residuals", residuals},
          {"small fit", small_fit},
          {"sensitivities",
           [=](const Problem& problem, Eigen::Index index, double end, double p) {
             return costate::sensitivities(with_cost(problem, index), p).sensitivity(end)(index, 0);
           }},
          {"pullback",
           [](const Problem& problem, Eigen::Index index, double end, double p) {
             const auto n = costate::solve(problem, p).state(end).size();
             return costate::Solver(problem).pullback(p, end, Eigen::RowVectorXd::Unit(n, index))[0];
           }},
          {"batch", [=](const Problem& problem, Eigen::Index index, double, double p) {
             return costate::gradients(with_cost(problem, index), Eigen::Vector2d(p, p)).gradients(1, 0);
           }}};
}

// Returns whether there was an answer.
inline bool is_right_or_refused(const std::function<double()>& answer, double exact, const std::string& cause) {
  try {
    const double given = answer();
    CHECK_THAT(given, WithinRel(exact, 3e-6));
    return true;
  } catch (const costate::Error& error) {
    CHECK(error.kind() == ErrorKind::ill_conditioned);
    CHECK_THAT(error.what(), contains(cause));
    return false;
  }
}

inline costate::Problem<> lorenz(double end) {
  costate::Problem<> problem(3, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) {
    dxdt << 10 * (x[1] - x[0]), x[0] * (p[0] - x[2]) - x[1], x[0] * x[1] - 8 * x[2] / 3;
  });
  problem.initial_state({1, 1, 1});
  problem.span(0, end);
  return problem;
}

}  // namespace trust
