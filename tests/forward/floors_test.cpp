// Costs that read states far below the largest. Expected values are closed forms.
#include <cmath>
#include <string>

#include "support/checks.hpp"

namespace floors {
namespace {

// x[1] = exp(-p[0] t), beside x[0] = exp(-p[1] t).
costate::Problem<> decays() {
  costate::Problem<> problem(2, 2);
  problem.dynamics([](In x, In p, Real, Out dxdt) { dxdt << -p[1] * x[0], -p[0] * x[1]; });
  problem.initial_state({1, 1});
  problem.span(0, 1);
  return problem;
}

TEST_CASE("The logarithm of a state is right down to underflow") {
  const costate::Options options =
      GENERATE(costate::Options{}, costate::Options{.method = costate::GradientMethod::forward_sensitivities},
               costate::Options{.stepper = costate::Stepper::dop853()});
  costate::Problem<> at_end = decays();
  at_end.terminal_cost([](In x, In, Real) { return log(x[1]) + x[0]; });
  check_close(costate::solve(at_end, {600, 2}, options).value, std::exp(-2) - 600, 1e-9);
  check_close(costate::gradient(at_end, {600, 2}, options).gradient, {-1, -std::exp(-2)});

  // So many observations lie inside the steps, and are taken in lanes.
  costate::Problem<> observed = decays();
  observed.observation_cost(Eigen::VectorXd::LinSpaced(401, 0, 1), [](In x, In, Real) { return log(x[1] / x[0]); });
  const auto result = costate::gradient(observed, {400, 2}, options);
  check_close(result.value, -398 * 200.5, 1e-9);
  check_close(result.gradient, {-200.5, 200.5});
}

TEST_CASE("The logarithm of a tiny state is right for a member of a batch") {
  costate::Problem<> problem = decays();
  problem.terminal_cost([](In x, In, Real) { return log(x[1]); });
  costate::Batch batch(problem);
  for (int k = 0; k < 16; ++k) {
    batch.add().initial_state({1, k == 5 ? 1e-200 : 1});
  }
  const costate::BatchGradient result = costate::gradient(batch, {1, 2});
  check_close(result.values[5], std::log(1e-200) - 1, 1e-12);
  check_close(result.gradient, {-16, 0});
  CHECK(result.stats.alone == 1);
}

TEST_CASE("The logarithm of a state that has barely left zero is right") {
  // The last state of the chain is (p t)^12 exp(-p t) / 12!, here 2e-57.
  constexpr int links = 12;
  costate::Problem<> chain(links + 1, 1);
  chain.dynamics([](In x, In p, Real, Out dxdt) {
    for (int i = 0; i <= links; ++i) {
      dxdt[i] = p[0] * ((i == 0 ? Real(0) : x[i - 1]) - x[i]);
    }
  });
  chain.initial_state(Eigen::VectorXd::Unit(links + 1, 0));
  chain.span(0, 1);
  chain.terminal_cost([](In x, In, Real) { return log(x[links]); });
  constexpr double p = 1e-4;
  const double expected = links * std::log(p) - p - std::lgamma(links + 1);
  check_close(costate::solve(chain, p).value, expected, 1e-9);
  check_close(costate::gradient(chain, p).gradient, links / p - 1);
}

TEST_CASE("The derivative of a state below the floor is resolved") {
  costate::Problem<> problem(2, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * x[0], p[1] * cos(90 * t); });
  problem.initial_state({1, 0});
  problem.span(0, 3);
  problem.terminal_cost([](In x, In, Real) { return x[0] + x[1]; });
  for (const auto method : {costate::GradientMethod::automatic, costate::GradientMethod::forward_sensitivities}) {
    check_close(costate::gradient(problem, {1, 1e-60}, {.method = method}).gradient,
                {-3 * std::exp(-3), std::sin(270) / 90});
  }
}

TEST_CASE("A state that underflows is refused under a logarithm, and is otherwise zero") {
  const double rate = GENERATE(720, 800, 5000);
  costate::Problem<> problem = decays();
  problem.terminal_cost([](In x, In, Real) { return log(x[1]); });
  CHECK_THAT(failure_of(costate::ErrorKind::not_finite,
                        [&] {
                          costate::solve(problem, {rate, 2});
                        }),
             contains("underflowed") && contains("x[1]"));

  costate::Problem<> plain = decays();
  plain.terminal_cost([](In x, In, Real) { return x[1]; });
  CHECK_THAT(costate::solve(plain, {rate, 2}).value, WithinAbs(0, 1e-300));
}

}  // namespace
}  // namespace floors
