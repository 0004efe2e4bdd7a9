// Steady states in batches and fits.
#include <atomic>
#include <cmath>
#include <limits>

#include "support/checks.hpp"

namespace steady_fit_test {
namespace {

constexpr double forever = std::numeric_limits<double>::infinity();

// x' = p0 u - p1 x^2 from its rest under another dose.
double exact(double p0, double p1, double before, double u, double t) {
  return std::sqrt(p0 * u / p1) * std::tanh(std::sqrt(p0 * p1 * u) * t + std::atanh(std::sqrt(before / u)));
}

TEST_CASE("a fit starts its experiments at rest and observes them at rest") {
  costate::Problem<> problem(1, 2);
  const auto doses = problem.constants({1, 2});
  problem.initial_steady_state([=](In x, In p, Out dxdt) { dxdt << p[0] * doses[0] - p[1] * x[0] * x[0]; }, {0});
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt << p[0] * doses[1] - p[1] * x[0] * x[0]; });
  problem.span(0, 0.5);
  const auto observations = problem.least_squares(forever, Eigen::MatrixXd::Zero(1, 1));
  costate::Batch batch(problem);
  for (int k = 0; k < 12; ++k) {
    const double before = 1 + k % 2;
    const double u = 3 + k;
    const Eigen::Vector3d times(0, 0.1, k < 9 ? forever : 0.5);
    const Eigen::Vector3d data = times.unaryExpr([&](double t) { return exact(4, 0.5, before, u, t); });
    batch.add().set(doses, {before, u}).set(observations, times, data);
  }
  const auto best = costate::minimize(batch, {1, 1}, {.lower = 1e-3, .solver = {.threads = 2}});
  CHECK(best.converged);
  check_close(best.parameters, {4, 0.5});
}

TEST_CASE("a likelihood at infinity has the information of the steady state") {
  costate::Problem<> problem(1, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0] - x[0] * x[0]; });
  problem.initial_state(0);
  problem.span(0, 0.1);
  problem.observe_at_rest();
  problem.likelihood({forever, forever}, {2, 4}, [](In x, In p, Real t) { return costate::Noise::normal(x[0], 1); });
  const auto best = costate::minimize(problem, {1}, {.lower = 1e-3});
  check_close(best.parameters, {9}, 1e-5);
  check_close(best.standard_errors, {6 / std::sqrt(2.0)}, 1e-5);
}

TEST_CASE("experiments that share a steady state compute it once") {
  std::atomic<int> calls = 0;
  const costate::Function counted(
      [&calls](double x) {
        ++calls;
        return x * x;
      },
      [](double x) { return 2 * x; });
  const auto calls_for = [&](int members) {
    costate::Problem<> problem(1, 1);
    const auto dose = problem.constants({1});
    problem.initial_steady_state([=](In x, In p, Out dxdt) { dxdt << p[0] - counted(x[0]); }, {0});
    problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt << dose[0]; });
    problem.span(0, 1);
    problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
    costate::Batch batch(problem);
    for (int k = 0; k < members; ++k) {
      batch.add().set(dose, k);
    }
    calls = 0;
    check_close(costate::gradient(batch, {4}, {.threads = 2}).gradient, {members / 4.0});
    return calls.load();
  };
  CHECK(calls_for(10) < 1.5 * calls_for(1));
}

}  // namespace
}  // namespace steady_fit_test
