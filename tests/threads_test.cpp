#include <thread>
#include <vector>

#include "support/checks.hpp"

TEST_CASE("threads that share one problem get the serial results") {
  const costate::Table table({0, 1, 2}, {1, 3, 2});
  costate::Problem<> problem(1, 1);
  const auto c = problem.constants(0.5);
  problem.dynamics(
      [=](In x, In p, Real t, Out dxdt) { dxdt[0] = x[0] < 1 ? table(t) * lgamma(3 + p[0]) : -c[0] * x[0] + 2; });
  problem.initial_state(0);
  problem.span(0, 2);
  problem.running_cost([](In x, In p, Real t) { return x[0]; });

  const auto work = [&shared = std::as_const(problem)](std::size_t k) {
    costate::Solver solver(shared);
    double sum = 0;
    for (int call = 0; call < 20; ++call) {
      sum += solver.gradient(0.1 * static_cast<double>(k) + call).gradient[0];
    }
    return sum + costate::gradient(shared, k).gradient[0];
  };
  std::vector<double> results(8);
  {
    std::vector<std::jthread> threads;
    for (std::size_t k = 0; k < results.size(); ++k) {
      threads.emplace_back([&, k] { results[k] = work(k); });
    }
  }
  for (std::size_t k = 0; k < results.size(); ++k) {
    CHECK(results[k] == work(k));
  }
}
