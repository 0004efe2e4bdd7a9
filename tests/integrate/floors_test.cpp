// Error control neglects tiny entries on a grid. These are the cases in which it must not.
#include <cmath>

#include "support/checks.hpp"

using Eigen::Index;

TEST_CASE("a tiny state is resolved beside many others that form no grid") {
  const Index others = GENERATE(3, 200);
  constexpr double unit = 1e-20;
  costate::Problem<> problem(others + 1, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) {
    dxdt = -0.01 * x;
    dxdt[0] = unit * p[0] * cos(40 * t);
  });
  Eigen::VectorXd start = Eigen::VectorXd::Ones(others + 1);
  start[0] = 0;
  problem.initial_state(start);
  problem.span(0, 3);
  problem.terminal_cost([](In x, In p, Real t) { return x[0] / unit; });
  CHECK(std::abs(costate::gradient(problem, {1.0}).value / (std::sin(120.0) / 40) - 1) < 1e-7);
}

TEST_CASE("a gradient is accurate when the costate on a grid has decayed far below its peak", "[slow]") {
  constexpr Index cells = 100;
  constexpr double end = 30;
  // The field is uniform, so it only decays, from the start or from a dose at t = 1.
  const bool dosed = GENERATE(false, true);
  const auto method = GENERATE(costate::GradientMethod::automatic, costate::GradientMethod::forward_sensitivities);
  costate::Problem<> ring(cells, 1);
  ring.dynamics([](In x, In p, Real t, Out dxdt) {
    for (Index i = 0; i < cells; ++i) {
      dxdt[i] = x[(i + cells - 1) % cells] - 7 * x[i] + x[(i + 1) % cells];
    }
  });
  ring.initial_state([=](In p, Out x0) { x0.setConstant(dosed ? Real(0) : p[0]); });
  if (dosed) {
    ring.event_at(1.0, [](In x, In p, Real t, Out after) { after.setConstant(p[0]); });
  }
  ring.span(0, end);
  ring.terminal_cost([](In x, In p, Real t) { return x[0]; });
  const double exact = std::exp(-5 * (dosed ? end - 1 : end));
  CHECK(std::abs(costate::gradient(ring, {1.0}, {.method = method}).gradient[0] / exact - 1) < 2e-8);
}
