#include <algorithm>
#include <cstddef>

#include "support/checks.hpp"
#include "system/replacements.hpp"

namespace {

using namespace replacements;

// An oscillator of frequency p0, with a product, a branch and observations.
costate::Problem<> oscillator() {
  constexpr int n = 12;
  const Eigen::MatrixXd rotation =
      Eigen::MatrixXd::NullaryExpr(n, n, [](Eigen::Index i, Eigen::Index j) { return static_cast<double>(i - j) / n; });
  costate::Problem<> problem(n, 1);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt = p[0] * (rotation * x); });
  problem.initial_state(Eigen::VectorXd::Ones(n));
  problem.span(0, 1);
  problem.running_cost([](In x, In p, Real t) { return x[0] > 0.5 ? x[1] : sin(x[2]); });
  problem.least_squares({0.3, 0.6}, Eigen::MatrixXd::Zero(2, n));
  return problem;
}

}  // namespace

TEST_CASE("a warm solver allocates nothing per step") {
  for (const Method& method : adaptive_methods()) {
    if (method.options.checkpoints > 0) {
      continue;  // each is a block of memory
    }
    INFO(method.name);
    costate::Solver solver(oscillator(), method.options);
    const auto count = [&](double frequency) {
      const std::size_t before = allocations;
      const std::size_t steps = solver.gradient(frequency).stats.forward.steps;
      return std::pair(allocations - before, steps);
    };
    count(200);
    count(5);
    const auto [few, few_steps] = count(5);
    const auto [many, many_steps] = count(200);
    REQUIRE(few > 0);
    REQUIRE(many_steps > 20 * few_steps);
    CHECK(many == few);
  }
}

TEST_CASE("memory stays flat over ten thousand gradients") {
  double captured = 1;
  costate::Solver solver(scalar_problem(1, 1, 1, [&](Real x, In p, Real t) { return captured * p[0] * x; }));
  const auto in_use_after = [&](int calls) {
    for (int call = 0; call < calls; ++call) {
      captured = 1 + call / 10 % 2;
      solver.gradient(1);
    }
    return bytes_in_use;
  };
  const std::size_t early = in_use_after(1000);
  CHECK(in_use_after(10'000) <= early + 4096);
}

TEST_CASE("a long run stays within its budget, and the backward solve needs none", "[slow]") {
  const auto problem = scalar_problem(1, 1, 1, [](Real x, In p, Real t) { return p[0] * cos(t) * x; });
  const auto peak_of = [&](const costate::Options& options) {
    const std::size_t before = peak_bytes = bytes_in_use;
    costate::gradient(problem, 1, options);
    return peak_bytes - before;
  };
  const std::size_t set_up = peak_of({.steps = 10});
  CHECK(peak_of({.steps = 100'000}) > 30'000'000);
  CHECK(peak_of({.steps = 100'000, .memory = 1'000'000}) < set_up + 1'000'000);
  const auto backward = costate::GradientMethod::backward_solve;
  CHECK(peak_of({.method = backward, .steps = 100'000}) < peak_of({.method = backward, .steps = 1000}) + 4096);
}
