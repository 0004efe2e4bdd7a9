// The systems of costate/odeint.hpp, integrated by Odeint.
#include <array>
#include <boost/numeric/odeint/integrate/integrate_adaptive.hpp>
#include <boost/numeric/odeint/integrate/integrate_const.hpp>
#include <boost/numeric/odeint/stepper/generation.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_fehlberg78.hpp>
#include <cmath>
#include <costate/odeint.hpp>
#include <functional>
#include <utility>
#include <vector>

#include "support/checks.hpp"

namespace {

namespace odeint = boost::numeric::odeint;
using State = std::vector<double>;

// x' = b x from x = a, for p = (a, b) and a third parameter that only the terminal cost reads.
costate::Problem<1, 3> growth(double start, double end) {
  costate::Problem<1, 3> problem;
  problem.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt = p[1] * x; });
  problem.initial_state([](const auto& p, auto& x0) { x0 << p[0]; });
  problem.running_cost([](const auto& x, const auto& p, auto t) { return x[0]; });
  problem.terminal_cost([](const auto& x, const auto& p, auto t) { return p[2] * x[0]; });
  problem.span(start, end);
  return problem;
}

std::pair<double, Eigen::VectorXd> by_odeint(const costate::OdeintProblem<>& ode) {
  const auto controlled = odeint::make_controlled(1e-12, 1e-12, odeint::runge_kutta_fehlberg78<State>());
  const double step = (ode.end_time() - ode.start_time()) / 100;
  costate::OdeintTrajectory solution(ode, controlled);
  State y = ode.initial_state();
  odeint::integrate_adaptive(controlled, ode.dynamics(), y, ode.start_time(), ode.end_time(), step, std::ref(solution));
  State z = ode.final_adjoint(y);
  odeint::integrate_adaptive(controlled, ode.adjoint(std::ref(solution)), z, ode.end_time(), ode.start_time(), -step);
  return {ode.value(y), ode.gradient(z)};
}

}  // namespace

TEST_CASE("Odeint integrates the dynamics and the adjoint equation to the exact gradient") {
  const double a = 2;
  const double b = 0.5;
  const double c = 3;
  const double length = GENERATE(2.0, -1.5);
  const bool as_condition = GENERATE(false, true);
  auto problem = growth(1, 1 + length);
  if (as_condition) {
    problem.initial_condition([](const auto& x0, const auto& p, auto& g) { g << exp(x0[0]) - exp(p[0]); }, 1.0);
  }
  const auto [value, gradient] = by_odeint({problem, {a, b, c}});
  const double rise = std::exp(b * length);
  const double by_a = (rise - 1) / b + c * rise;
  CHECK(std::abs(value / (a * by_a) - 1) < 1e-9);
  const Eigen::Vector3d exact(by_a, a * (length * rise / b - (rise - 1) / (b * b) + c * length * rise), a * rise);
  CHECK((gradient - exact).norm() < 1e-9 * exact.norm());
}

TEST_CASE("an OdeintTrajectory is accurate between distant observations, and holds one solution") {
  using Array = std::array<double, 2>;
  const costate::OdeintProblem ode(growth(0, 8), {2, 1, 3});
  const auto controlled = odeint::make_controlled(1e-12, 1e-12, odeint::runge_kutta_fehlberg78<Array>());
  costate::OdeintTrajectory solution(ode, controlled);
  Array y{2, 0};
  odeint::integrate_const(controlled, ode.dynamics(), y, 0.0, 8.0, 4.0, std::ref(solution));
  CHECK(std::abs(solution(7.5)[0] / (2 * std::exp(7.5)) - 1) < 1e-9);
  CHECK(std::abs(ode.value(y) / (8 * std::exp(8.0) - 2) - 1) < 1e-9);
  CHECK_THAT(misuse_of([&] { solution(y, 0.0); }), contains("a new one"));
}

TEST_CASE("the system for Odeint takes the state alone, in any vector") {
  auto system = costate::OdeintProblem(growth(0, 1), {2, 0.5, 3}).dynamics();
  std::array<double, 1> slope{};
  system(std::array{4.0}, slope, 0.0);
  CHECK(slope[0] == 2);
  Eigen::VectorXd with_cost(2);
  system(Eigen::Vector2d(4, 7), with_cost, 0.0);
  CHECK(with_cost == Eigen::Vector2d(2, 4));
  CHECK_THAT(misuse_of([&] { system(State(3), slope, 0.0); }), contains("y has 3 entries"));
}

TEST_CASE("the systems for Odeint refuse what would need a jump") {
  const auto refusal = [](const costate::Problem<1, 3>& problem) {
    return misuse_of([&] { by_odeint({problem, {2, 0.5, 3}}); });
  };
  auto dosed = growth(0, 1);
  dosed.event_at(0.5, [](const auto& x, const auto& p, auto t, auto& after) { after[0] += 1; });
  CHECK_THAT(refusal(dosed), contains("events"));
  auto observed = growth(0, 1);
  observed.observation_cost(0.5, [](const auto& x, const auto& p, auto t) { return x[0]; });
  CHECK_THAT(refusal(observed), contains("single times"));
  auto moving = growth(0, 1);
  moving.span(0.0, [](const auto& p) { return p[1]; });
  CHECK_THAT(refusal(moving), contains("span"));
  auto switched = growth(0, 1);
  switched.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt << where(x[0] < 2.2, p[1], 1); });
  CHECK_THAT(refusal(switched), contains("may jump"));
  auto delayed = growth(0, 1);
  const costate::Function step([](double t) { return t > 0 ? 1.0 : 0.0; }, [](double) { return 0.0; });
  delayed.dynamics([=](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt << step(t - p[1]); });
  CHECK_THAT(refusal(delayed), contains("black box"));
}
