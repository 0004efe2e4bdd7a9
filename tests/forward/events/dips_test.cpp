// Guards and switches whose arguments cross zero and come back within one step. Every answer is a closed form.
#include <cmath>
#include <functional>
#include <vector>

#include "support/checks.hpp"

namespace {

using Distance = std::function<Real(Real, Real)>;

// x' = p along the axis, until `distance` from (centre, 0.6) falls to 1. F is the time of that.
template <costate::Precision Scalar = double>
auto flyby(double centre, double end, const Distance& distance) {
  costate::Problem<Eigen::Dynamic, Eigen::Dynamic, Scalar> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0], 0; });
  problem.initial_state({0, 0});
  problem.span(0, end);
  problem.stop_when([=](In x, In p, Real t) { return distance(x[0] - centre, x[1] - 0.6) - 1; },
                    costate::Crossing::falling);
  problem.terminal_cost([](In x, In p, Real t) { return t; });
  return problem;
}

Real euclidean(Real a, Real b) { return hypot(a, b); }

}  // namespace

TEST_CASE("a guard that dips through zero is found wherever it lies") {
  const costate::Function boxed(
      2, 1, [](const auto& u, auto& y) { y << u.norm(); },
      [](const auto& u, const auto& y_bar, auto& u_bar) { u_bar = y_bar[0] * u.normalized(); });
  const std::vector<Distance> distances{euclidean,
                                        [](Real a, Real b) { return sqrt(a * a + b * b); },
                                        [](Real a, Real b) { return 2 - exp(1 - a * a - b * b); },
                                        [](Real a, Real b) { return 2 - 1 / (a * a + b * b); },
                                        [](Real a, Real b) { return abs(a) + abs(b) / 3; },
                                        [](Real a, Real b) { return 1 + tanh(5 * (a * a + b * b - 1)); },
                                        [=](Real a, Real b) { return boxed(costate::Vector<2>(a, b))[0]; }};
  for (std::size_t kind = 0; kind < distances.size(); ++kind) {
    for (int k = 0; k < 40; ++k) {
      const double end = k % 2 == 0 ? 1e3 : 1e6;
      const double centre = end * (0.01 + 0.98 * std::abs(std::sin(k * k)));
      CAPTURE(kind, centre);
      const auto result = costate::gradient(flyby(centre, end, distances[kind]), 1);
      check_close({result.value, result.gradient[0]}, {centre - 0.8, 0.8 - centre}, 1e-9);
    }
  }
  check_all_methods(flyby(457.5, 1000, euclidean), 1, -456.7);
  check_all_methods(flyby(-457.5, -1000, euclidean), 1, 456.7);
  check_close(costate::gradient(flyby<float>(457.5, 1000, euclidean), 1).gradient, -456.7, 1e-4);
}

TEST_CASE("a switch in the state that flips and flips back within a step is found") {
  for (const double centre : {123.4, 457.5, 871.9}) {
    CAPTURE(centre);
    auto problem = scalar_problem(1, 0, 1000, [](Real x, In p, Real t) { return 1; });
    // The time inside the circle is 2 sqrt(p^2 - 0.36).
    auto circle = problem;
    circle.running_cost([=](In x, In p, Real t) { return hypot(x[0] - centre, 0.6) < p[0] ? 1 : 0; });
    check_all_methods(circle, 1, 2.5);
    auto rounded = problem;
    rounded.running_cost([=](In x, In p, Real t) { return floor(p[0] * exp(-pow(x[0] - centre, 2))); });
    check_all_methods(rounded, 1.5, 1 / (1.5 * std::sqrt(std::log(1.5))));
  }
}

TEST_CASE("close roots of a guard all fire") {
  auto problem = scalar_problem(1, 0, 1000, [](Real x, In p, Real t) { return 1; });
  problem.event([](In x, In p, Real t) { return (x[0] - p[0]) * (x[0] - p[0] - 0.01) * (x[0] - p[0] - 0.03); },
                costate::Crossing::either, [](In x, In p, Real t, Out after) {});
  for (const double first : {3.3, 250.1, 612.7, 990.0}) {
    const std::vector<costate::Event> events = costate::solve(problem, first).events;
    REQUIRE(events.size() == 3);
    check_close({events[0].time, events[1].time, events[2].time}, {first, first + 0.01, first + 0.03}, 1e-10);
  }
}

TEST_CASE("two bodies that move together may touch for a moment") {
  // Both fall, and the gap is (t - 5)^2 / 1e4 - p.
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -10 * t + 2e-4 * (t - 5), -10 * t; });
  problem.initial_state([](In p, Out x0) { x0 << 25e-4 - p[0], 0; });
  problem.span(0, 13);
  problem.stop_when([](In x, In p, Real t) { return x[0] - x[1]; });
  check_close(costate::solve(problem, 1e-6).final_time, 4.9);
  CHECK(costate::solve(problem, -1e-6).events.empty());
}
