// Steady states at the start and at t = infinity, against closed forms.
#include <array>
#include <cmath>
#include <limits>
#include <memory>

#include "support/checks.hpp"

namespace steady_state_test {
namespace {

using costate::ErrorKind;
using costate::GradientMethod;
using Flow = std::function<void(In, In, Out)>;
constexpr double forever = std::numeric_limits<double>::infinity();

// F is the state `read` at rest.
template <class Start = costate::Values>
costate::Problem<> at_rest(int states, int parameters, const Flow& flow, const Start& start, int read = 0) {
  costate::Problem<> problem(states, parameters);
  problem.initial_steady_state(flow, start);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt.setZero(); });
  problem.span(0, 1);
  problem.terminal_cost([read](In x, In p, Real t) { return x[read]; });
  return problem;
}

void check_rest(const costate::Problem<>& problem, const costate::Values& p, double value,
                const costate::Values& gradient, double tolerance = 1e-9) {
  for (const GradientMethod method : {GradientMethod::automatic, GradientMethod::forward_sensitivities}) {
    const auto result = costate::gradient(problem, p, {.method = method});
    CHECK_THAT(result.value, WithinAbs(value, tolerance * (value == 0 ? 1 : std::abs(value))));
    for (std::size_t k = 0; k < gradient.size(); ++k) {
      CAPTURE(k);
      CHECK_THAT(result.gradient[static_cast<Eigen::Index>(k)],
                 WithinAbs(gradient[k], tolerance * (gradient[k] == 0 ? 1 : std::abs(gradient[k]))));
    }
  }
}

std::string refusal(ErrorKind kind, const costate::Problem<>& problem, const costate::Values& p) {
  return failure_of(kind, [&] { costate::gradient(problem, p); });
}

// x' = p0 u - p1 x^2, with the dose u = 1 before t = 0 and the constant `dose` after it.
struct Dosing {
  costate::Problem<> problem{1, 2};
  costate::Constants dose = problem.constants({2});

  Dosing() {
    problem.initial_steady_state([](In x, In p, Out dxdt) { dxdt << p[0] - p[1] * x[0] * x[0]; }, {0});
    problem.dynamics([u = dose](In x, In p, Real t, Out dxdt) { dxdt << p[0] * u[0] - p[1] * x[0] * x[0]; });
    problem.span(0, 1);
  }

  static double exact(double p0, double p1, double u, double t) {
    return std::sqrt(p0 * u / p1) * std::tanh(std::sqrt(p0 * p1 * u) * t + std::atanh(1 / std::sqrt(u)));
  }
};

TEST_CASE("a steady state is the root that the flow reaches, not the one that Newton's method does") {
  const auto problem =
      at_rest(1, 2, [](In x, In p, Out dxdt) { dxdt << p[0] - p[1] * x[0] / (0.01 + x[0]) - 0.1 * x[0]; }, {1});
  const double x = 0.02 / (1.001 + std::sqrt(1.001 * 1.001 + 0.004));
  const double slope = 2 * 0.01 / ((0.01 + x) * (0.01 + x)) + 0.1;
  CHECK_THAT(x, WithinAbs(0.00998006, 1e-8));
  check_rest(problem, {1, 2}, x, {1 / slope, -x / (0.01 + x) / slope});
}

TEST_CASE("a flow that starts beside an unstable root leaves it") {
  const Flow bistable = [](In x, In p, Out dxdt) { dxdt << x[0] * (x[0] - 1) * (p[0] - x[0]); };
  check_rest(at_rest(1, 1, bistable, {1 + 1e-9}), {3}, 3, {1});
  check_rest(at_rest(1, 1, bistable, {1 - 1e-9}), {3}, 0, {0});
  const Flow logistic = [](In x, In p, Out dxdt) { dxdt << x[0] * (p[0] - x[0]); };
  check_rest(at_rest(1, 1, logistic, {1e-30}), {2}, 2, {1});
  check_rest(at_rest(1, 1, logistic, {0}), {2}, 0, {0});
}

TEST_CASE("a steady state keeps conserved totals and states that do not move") {
  // A + B <-> C with the totals p2 and 1, at a rate that the frozen state x3 = p3 multiplies.
  const Flow binding = [](In x, In p, Out dxdt) {
    const Real rate = p[0] * x[3] * x[0] * x[1] - p[1] * x[2];
    dxdt << -rate, -rate, rate, 0;
  };
  const auto problem = at_rest(
      4, 4, binding, [](In p, Out x0) { x0 << p[2], 1, 0, p[3]; }, 2);
  // At c = 1/2,  g = p0 p3 (p2 - c) (1 - c) - p1 c  is zero, and dg/dc = -7.
  check_rest(problem, {1, 3, 2, 2}, 0.5, {1.5 / 7, -0.5 / 7, 1.0 / 7, 0.75 / 7});
}

TEST_CASE("a steady state may depend on the way to it") {
  SECTION("a total whose weights depend on p") {
    const auto problem = at_rest(
        2, 2, [](In x, In p, Out dxdt) { dxdt << -p[0] * x[0], p[1] * x[0]; }, {1, 0}, 1);
    check_rest(problem, {2, 3}, 1.5, {-0.75, 0.5}, 1e-7);
  }
  SECTION("a reaction that stops when its catalyst is gone") {
    const auto problem = at_rest(
        2, 2, [](In x, In p, Out dxdt) { dxdt << -p[0] * x[0], -p[1] * x[0] * x[1]; }, {1, 1}, 1);
    const double x = std::exp(-1.5);
    check_rest(problem, {2, 3}, x, {0.75 * x, -0.5 * x}, 1e-7);
  }
  SECTION("an epidemic") {
    const Flow sir = [](In x, In p, Out dxdt) { dxdt << -p[0] * x[0] * x[1], (p[0] * x[0] - 1) * x[1], x[1]; };
    double s = 0;
    for (int k = 0; k < 200; ++k) {
      s = 0.99 * std::exp(-2 * (1 - s));
    }
    check_rest(at_rest(3, 1, sir, {0.99, 0.01, 0}), {2}, s, {-s * (1 - s) / (1 - 2 * s)}, 1e-7);
  }
}

TEST_CASE("species that die out do not hide that a steady state depends on the way", "[slow]") {
  // Each row is a + b -> c + d, where -1 is no species. The fifth reaction saturates.
  const std::vector<std::array<int, 4>> reactions{
      {5, 3, 2, 3},   {2, 3, 5, 3},   {7, 3, 9, 3}, {9, 3, 7, 3},   {1, -1, 0, -1}, {0, -1, 1, -1}, {2, 7, 0, 3},
      {0, 3, 2, 7},   {7, -1, 5, -1}, {1, 1, 8, 1}, {8, 1, 1, 1},   {5, -1, 4, -1}, {4, -1, 5, -1}, {5, -1, 7, -1},
      {7, -1, 5, -1}, {5, 8, 4, 6},   {4, 6, 5, 8}, {0, -1, 1, -1}, {3, 0, 4, 7},   {9, -1, 3, -1}, {3, -1, 9, -1}};
  const costate::Values p{0.502869, 0.109476, 0.521335, 0.404065, 6.88849, 0.321214, 0.303605,
                          6.6046,   3.57792,  0.723655, 6.97559,  2.60255, 0.139168, 0.440719,
                          4.90049,  1.86804,  1.70125,  4.13646,  1.87446, 0.342642, 0.590349};
  const costate::Values start{0.489684, 2.21516, 0, 0.254419, 0, 0, 5.57022, 0, 8.20965, 0.237603};
  const Flow flow = [=](In x, In k, Out dxdt) {
    dxdt.setZero();
    for (int j = 0; const auto& [a, b, c, d] : reactions) {
      const Real rate = k[j] * x[a] * (b < 0 ? Real(1) : x[b]) / (j == 4 ? 0.1 + x[a] : Real(1));
      dxdt[a] -= rate;
      dxdt[c] += rate;
      if (b != d) {
        dxdt[b] -= rate;
        dxdt[d] += rate;
      }
      ++j;
    }
  };
  const auto problem = at_rest(10, 21, flow, start, 4);
  auto run_in = problem;
  run_in.initial_state(start);
  run_in.dynamics([=](In x, In k, Real t, Out dxdt) { flow(x, k, dxdt); });
  run_in.span(0, 1e7);
  const Eigen::VectorXd expected = costate::gradient(run_in, p, {.atol = 1e-18}).gradient;
  CHECK((costate::gradient(problem, p).gradient - expected).norm() < 1e-6 * expected.norm());
  CHECK(costate::solve(problem, p).state(0).minCoeff() == 0);
}

TEST_CASE("a scarce species is not taken for extinct") {
  const Flow logistic = [](In x, In p, Out dxdt) { dxdt << x[0] * (p[0] - x[0]); };
  check_rest(at_rest(1, 1, logistic, {1}), {1e-12}, 1e-12, {1});
}

TEST_CASE("a slow process is not taken for rest") {
  const Flow flow = [](In x, In p, Out dxdt) { dxdt << 1e6 * (x[1] - x[0]), 1e-9 * (p[0] - x[0] * x[1]); };
  check_rest(at_rest(2, 1, flow, {0, 1}), {4}, 2, {0.25});
  const Flow dimers = [](In x, In p, Out dxdt) { dxdt << -2 * p[0] * x[0] * x[0], p[0] * x[0] * x[0]; };
  check_rest(at_rest(2, 1, dimers, {1, 0}, 1), {3}, 0.5, {0});
  const Flow two_forms = [](In x, In p, Out dxdt) {
    dxdt << x[1] - 3 * x[0] - 2 * p[0] * x[0] * x[0], 3 * x[0] - x[1], p[0] * x[0] * x[0];
  };
  check_rest(at_rest(3, 1, two_forms, {1, 0, 0}, 2), {3}, 0.5, {0});
  const Flow ringing = [](In x, In p, Out dxdt) { dxdt << x[1], p[0] - x[0] - 1e-6 * x[1]; };
  check_rest(at_rest(2, 1, ringing, {0, 0}), {3}, 3, {1});
}

TEST_CASE("a flow that never rests is refused") {
  const Flow cycle = [](In x, In p, Out dxdt) { dxdt << x[1], p[0] * (1 - x[0] * x[0]) * x[1] - x[0]; };
  CHECK_THAT(refusal(ErrorKind::no_convergence, at_rest(2, 1, cycle, {1e-3, 0}), {1}), contains("keeps oscillating"));
  const Flow circle = [](In x, In p, Out dxdt) { dxdt << x[1], -p[0] * x[0]; };
  CHECK_THAT(refusal(ErrorKind::no_convergence, at_rest(2, 1, circle, {1, 0}), {1}), contains("keeps oscillating"));
  auto growing = at_rest(2, 1, [](In x, In p, Out dxdt) { dxdt << 1 - x[0], p[0] * x[0]; }, {0, 1});
  growing.state_names({"enzyme", "product"});
  CHECK_THAT(refusal(ErrorKind::no_convergence, growing, {1e-12}), contains("product keeps rising"));
  CHECK_THAT(refusal(ErrorKind::not_differentiable, growing, {0}), contains("no derivative"));
  const auto creeping = at_rest(1, 1, [](In x, In p, Out dxdt) { dxdt << exp(-p[0] * x[0]); }, {0});
  CHECK_THAT(refusal(ErrorKind::no_convergence, creeping, {1}), contains("keeps rising"));
  const auto exploding = at_rest(1, 1, [](In x, In p, Out dxdt) { dxdt << p[0] * x[0] - 1; }, {2});
  CHECK_THROWS_WITH(costate::gradient(exploding, {1}), contains("finds no steady state"));
}

TEST_CASE("a flow with branches rests on the side that it reaches") {
  const Flow with_if = [](In x, In p, Out dxdt) { dxdt << (x[0] < 1 ? Real(5 - x[0]) : Real(p[0] * p[0] - x[0])); };
  check_rest(at_rest(1, 1, with_if, {0}), {2}, 4, {4});
  const Flow with_min = [](In x, In p, Out dxdt) { dxdt << min(Real(1), p[0] - x[0]); };
  check_rest(at_rest(1, 1, with_min, {0}), {50}, 50, {1});
  const Flow relay = [](In x, In p, Out dxdt) { dxdt << where(x[0] < p[0], 1, -1); };
  CHECK_THROWS_WITH(costate::gradient(at_rest(1, 1, relay, {0}), {2}), contains("finds no steady state"));
}

TEST_CASE("a jump changes the steady state before the first observation") {
  costate::Problem<2, 2> problem;
  problem.initial_steady_state([](const auto& x, const auto& p, auto& dxdt) { dxdt << p[0] - x[0], x[0] - x[1]; },
                               {0, 0}, [](const auto& x, const auto& p, auto& x0) { x0[0] = p[1] * x[0]; });
  problem.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt = -x; });
  problem.span(0, 1);
  problem.observation_cost(0, [](const auto& x, const auto& p, auto t) { return x[0] + x[1]; });
  const auto result = costate::gradient(problem, {2, 3});
  check_close(result.value, 8, 1e-12);
  check_close(result.gradient, {4, 2}, 1e-12);
}

TEST_CASE("every gradient method differentiates both kinds of steady state", "[slow]") {
  Dosing dosing;
  dosing.problem.observation_cost({0, 0.5, forever}, [](In x, In p, Real t) { return x[0]; });
  // With r = sqrt(p0 / p1) and q = sqrt(p0 p1),  F = r (1 + sqrt(2) + sqrt(2) tanh(q / sqrt(2) + c)).
  const double x = Dosing::exact(4, 1, 2, 0.5);
  const double value = 2 + std::sqrt(8.0) + x;
  const double by_log_q = 4 * (1 - x * x / 8);
  check_close(costate::solve(dosing.problem, {4, 1}).value, value, 1e-8);
  check_all_methods(dosing.problem, {4, 1}, {(value + by_log_q) / 8, (by_log_q - value) / 2});
}

TEST_CASE("steady states have second derivatives") {
  for (const double t : {0.0, forever}) {
    Dosing dosing;
    dosing.problem.observation_cost(t, [](In x, In p, Real t) { return x[0]; });
    const double x = t == 0 ? 2 : std::sqrt(8.0);
    check_close(costate::hessian(dosing.problem, {4, 1}).reshaped(), {-x / 64, -x / 16, -x / 16, 0.75 * x});
    check_close(costate::hessian_product(dosing.problem, {4, 1}, {0, 1}), {-x / 16, 0.75 * x});
  }
}

TEST_CASE("an observation at infinity follows the events, and refuses those that it would miss") {
  costate::Problem<> problem(2, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << x[1] - p[0] * x[0], p[0] * x[0] - x[1]; });
  problem.initial_state({1, 0});
  problem.span(0, 2);
  problem.observation_cost(forever, [](In x, In p, Real t) { return x[0]; });
  CHECK_THAT(misuse_of([&] { costate::solve(problem, {3, 2}); }), contains("call observe_at_rest()"));
  problem.observe_at_rest();
  const auto doses = problem.event_at({1}, [](In x, In p, Real t, Out after) { after[1] += p[1]; });
  check_rest(problem, {3, 2}, 0.75, {-3.0 / 16, 0.25}, 1e-7);

  costate::Solver solver(problem);
  for (const double late : {2.0, 3.0}) {
    solver.set(doses, {late});
    CHECK_THROWS_WITH(solver.value({3, 2}), contains("make the span longer"));
  }
  problem.stop_when([](In x, In p, Real t) { return x[0] - 9; });
  CHECK_THROWS_WITH(costate::solve(problem, {3, 2}), contains("does not support event or stop_when"));
}

TEST_CASE("an observation at infinity follows an input that depends on time") {
  costate::Problem<> problem(1, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << where(t < 100, 1, p[0]) + exp(-t) - x[0]; });
  problem.initial_state({1});
  problem.span(0, 0);
  problem.observe_at_rest();
  problem.observation_cost(forever, [](In x, In p, Real t) { return x[0]; });
  check_rest(problem, {3}, 3, {1});
}

TEST_CASE("a solver sees what the flow has captured change") {
  const auto supply = std::make_shared<double>(1);
  costate::Solver solver(at_rest(1, 1, [supply](In x, In p, Out dxdt) { dxdt << *supply - p[0] * x[0]; }, {0}));
  check_close(solver.value({2}), 0.5, 1e-12);
  *supply = 3;
  check_close(solver.value({2}), 1.5, 1e-12);
}

TEST_CASE("a problem in float has steady states") {
  costate::Problem<1, 1, float> problem;
  problem.initial_steady_state([](const auto& x, const auto& p, auto& dxdt) { dxdt << p[0] - x[0] * x[0]; }, {0});
  problem.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt << 4 * p[0] - x[0] * x[0]; });
  problem.span(0, 0.1);
  problem.observation_cost({0, forever}, [](const auto& x, const auto& p, auto t) { return x[0]; });
  const auto result = costate::gradient(problem, {4});
  check_close(result.value, 6, 1e-5);
  check_close(result.gradient, {0.75}, 1e-4);
}

}  // namespace
}  // namespace steady_state_test
