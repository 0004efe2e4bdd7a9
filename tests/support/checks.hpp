// What most tests share: small problems in one line, every way to get a gradient, and checks of values and errors.
#pragma once

#include <boost/numeric/odeint/stepper/runge_kutta_cash_karp54.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_fehlberg78.hpp>
#include <costate/costate.hpp>
#include <functional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/catch.hpp"
#include "support/types.hpp"

using ScalarModel = std::function<Real(Real x, In p, Real t)>;

// x' = rhs(x, p, t) from x(0) = x0, with F = x(end).
template <costate::Precision Scalar = double>
costate::Problem<Eigen::Dynamic, Eigen::Dynamic, Scalar> scalar_problem(int parameters, double x0, double end,
                                                                        const ScalarModel& rhs) {
  costate::Problem<Eigen::Dynamic, Eigen::Dynamic, Scalar> problem(1, parameters);
  problem.dynamics([rhs](In x, In p, Real t, Out dxdt) { dxdt[0] = rhs(x[0], p, t); });
  problem.initial_state(x0);
  problem.span(0.0, end);
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  return problem;
}

struct Method {
  std::string name;
  costate::Options options;
};

inline std::vector<Method> adaptive_methods() {
  using costate::GradientMethod;
  using costate::Stepper;
  namespace odeint = boost::numeric::odeint;
  return {{"default", {}},

          {"continuous", {.method = GradientMethod::continuous_adjoint}},
          {"discrete", {.method = GradientMethod::discrete_adjoint}},
          {"dopri5", {.stepper = Stepper::dopri5()}},
          {"dopri5 discrete", {.stepper = Stepper::dopri5(), .method = GradientMethod::discrete_adjoint}},
          {"cash_karp54", {.stepper = odeint::runge_kutta_cash_karp54<double>()}},
          {"fehlberg78", {.stepper = odeint::runge_kutta_fehlberg78<double>()}},
          {"forward", {.method = GradientMethod::forward_sensitivities}},
          {"dop853 forward, kept",
           {.stepper = Stepper::dop853(), .method = GradientMethod::forward_sensitivities, .keep_trajectory = true}},
          {"radau", {.stepper = Stepper::radau()}},
          {"radau discrete", {.stepper = Stepper::radau(), .method = GradientMethod::discrete_adjoint}},
          {"radau forward", {.stepper = Stepper::radau(), .method = GradientMethod::forward_sensitivities}},
          {"checkpoints", {.checkpoints = 20}},
          {"interpreter", {.backend = costate::Backend::interpreter}}};
}

// Each entry to a relative `tolerance`; one that should be zero is measured against the largest.
inline void check_close(const costate::Values& actual, const costate::Values& expected, double tolerance = 1e-6) {
  REQUIRE(actual.size() == expected.size());
  double largest = 0;
  for (const double value : expected) {
    largest = std::max(largest, std::abs(value));
  }
  for (std::size_t i = 0; i < expected.size(); ++i) {
    INFO("entry " << i << " is off by " << actual[i] - expected[i]);
    CHECK_THAT(actual[i], WithinAbs(expected[i], tolerance * (expected[i] == 0 ? largest : std::abs(expected[i]))));
  }
}

template <int N, int M>
void check_all_methods(const costate::Problem<N, M>& problem, const costate::Values& p,
                       const costate::Values& expected) {
  for (const Method& method : adaptive_methods()) {
    INFO(method.name);
    check_close(costate::gradient(problem, p, method.options).gradient, expected);
  }
}

// The message of the costate::Error of this kind that `action` must throw.
inline std::string failure_of(costate::ErrorKind kind, const std::function<void()>& action) {
  try {
    action();
  } catch (const costate::Error& error) {
    INFO(error.what());
    CHECK(error.kind() == kind);
    return error.what();
  }
  FAIL_CHECK("no costate::Error was thrown");
  return "";
}

template <class Result>
std::string printed(const Result& result) {
  std::ostringstream out;
  out << result;
  return out.str();
}

// The message of the std::invalid_argument that `action` must throw.
inline std::string misuse_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  FAIL_CHECK("no std::invalid_argument was thrown");
  return "";
}
