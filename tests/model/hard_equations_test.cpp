// Equations that try Newton's method and the steps: flat points, exponentials, poor guesses and tight tolerances.
#include <cmath>

#include "support/daes.hpp"

namespace hard_equations {

using daes::check_result;
using daes::entry;
using daes::implicit;

// A tank at the level h is filled through a valve from a head that falls, until the flow turns round. The flow obeys
// 2 k |q| q' = -(r + q),  which gives t(q) in closed form. The expected values are from that and its differences.
TEST_CASE("a flow that turns round in a quadratic valve", "[slow]") {
  using Loss = Real (*)(const Real&);
  const auto [loss, guess] =
      GENERATE(table<Loss, double>({{[](const Real& q) { return sign(q) * q * q; }, 1},
                                    {[](const Real& q) { return sign(q) * q * q; }, 0},
                                    {[](const Real& q) { return q > 0 ? q * q : -q * q; }, -3}}));
  CAPTURE(guess);
  auto problem = implicit(2, {1, guess}, 4, [loss = loss](In x, In v, In p, Real t, Out h) {
    h << v[0] - x[1], p[0] * loss(x[1]) - (4 - p[1] * t - x[0]);
  });
  problem.terminal_cost(entry(0));
  check_result(problem, {1, 1}, 0.78211305, {0.44656811, -2.64435});
}

TEST_CASE("two valves side by side act as one", "[slow]") {
  auto problem = implicit(2, {1, 0, 0}, 4, [](In x, In v, In p, Real t, Out h) {
    h << v[0] - x[1] - x[2], 9 * p[0] * abs(x[1]) * x[1] - (4 - p[1] * t - x[0]),
        abs(x[2]) * x[2] - 4 * abs(x[1]) * x[1];
  });
  problem.terminal_cost(entry(0));
  check_result(problem, {1, 1}, 0.78211305, {0.44656811, -2.64435});
}

TEST_CASE("two tanks come to one level and stay there") {
  auto problem = implicit(1, {4, 1, 0}, 10, [](In x, In v, In p, Real t, Out h) {
    h << v[0] + x[2], p[0] * v[1] - x[2], abs(x[2]) * x[2] - (x[0] - x[1]);
  });
  problem.terminal_cost(entry(0));
  check_result(problem, 2, 2, -1.0 / 3);
}

TEST_CASE("the voltage of a diode is found from any guess") {
  const double guess = GENERATE(12.0, 0.0, -5.0, 100.0);
  CAPTURE(guess);
  const auto excess = [](const Real& u, In p) { return p[0] - 1e-14 * (exp(u / 0.0257) - 1); };
  const double voltage = 0.0257 * std::log1p(8.5e14);
  auto condition = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return 0; });
  condition.initial_condition([=](In x, In p, Out g) { g << excess(x[0], p); }, guess);
  check_result(condition, 8.5, voltage, 0.0257 / 8.5);
  auto algebraic =
      implicit(1, {0, guess}, 1, [=](In x, In v, In p, Real t, Out h) { h << v[0] - x[1], excess(x[1], p); });
  algebraic.terminal_cost(entry(0));
  check_result(algebraic, 8.5, voltage, 0.0257 / 8.5);
}

TEST_CASE("a relaxation oscillation whose jumps last a few roundings of the time", "[slow]") {
  const double mu = 1e7;
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << x[1], p[0] * (1 - x[0] * x[0]) * x[1] - x[0]; });
  problem.initial_state({2, 0});
  problem.terminal_cost(entry(0));
  // In the limit, t / mu = log(x / 2) + (4 - x^2) / 2 on the slow branch, and the period is (3 - 2 log 2) mu.
  problem.span(0, mu * (3 - 2 * std::log(2) + std::log(0.75) + 0.875));
  for (const double rtol : {1e-8, 1e-10, 1e-12, 1e-14}) {
    CAPTURE(rtol);
    check_close(costate::solve(problem, mu, {.rtol = rtol}).value, 1.5);
  }
  // In some of these, the only steps that pass are a third of the shortest that are usually tried.
  for (int k = 1; k <= 20; ++k) {
    const double other = mu * (1 + 0.05 * std::sin(k));
    problem.span(0, other * (3 - 2 * std::log(2) + std::log(0.75) + 0.875));
    check_close(costate::Solver(problem, {.rtol = 1e-8}).value(other), 1.5);
  }
}

}  // namespace hard_equations
