// Solutions that slide along a switch. Every answer is a closed form, or its derivative by differences.
#include "support/sliding.hpp"

#include <cmath>
#include <vector>

namespace sliding {
namespace {

using costate::ErrorKind;
using Problem = costate::Problem<>;

Problem model(const costate::Values& x0, int parameters, double end,
              const std::function<void(In, In, Real, Out)>& rhs) {
  Problem problem(static_cast<int>(x0.size()), parameters);
  problem.dynamics(rhs);
  problem.initial_state(x0);
  problem.span(0, end);
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  return problem;
}

Problem block(std::size_t spelling = 0) {
  return model({0, 2}, 1, 10, [=](In x, In p, Real t, Out dxdt) { dxdt << x[1], -signed_like(spelling, p[0], x[1]); });
}

Problem thermostat() {
  return scalar_problem(2, 10, 24, [](Real x, In p, Real t) { return (x < p[1] ? p[0] : Real(0)) - 0.1 * (x - 10); });
}

// A mass on a spring is dragged along by a belt, sticks to it, and is torn off. p is the friction and the belt's speed.
Problem belt() {
  return model({0, 0}, 2, 6, [](In x, In p, Real t, Out dxdt) { dxdt << x[1], -x[0] - p[0] * sign(x[1] - p[1]); });
}

double position_on_belt(const Eigen::VectorXd& p, double t) {
  const double sticks = std::asin(p[1] / p[0]);
  const double slips = sticks + p[0] * std::cos(sticks) / p[1];
  if (t < sticks) {
    return p[0] * (1 - std::cos(t));
  }
  return p[0] + p[1] * (t < slips ? t - slips : std::sin(t - slips));
}

// x(3) for a PI controller with the gains p[0] and p[1] and the limit p[2]. It leaves the limit where the integrator
// can no longer hold it there, and is then a damped oscillator.
double after_windup(const Eigen::VectorXd& p) {
  const double x = (p[1] - p[0] * p[2]) / (p[1] - p[0]);
  const double s = 3 + std::log(1 - x / p[2]);
  const double decay = (1 + p[0]) / 2;
  const double omega = std::sqrt(p[1] - decay * decay);
  return 1 + std::exp(-decay * s) *
                 ((x - 1) * std::cos(omega * s) + (p[2] - x + decay * (x - 1)) / omega * std::sin(omega * s));
}

TEST_CASE("dry friction stops a block, however it is written", "[slow]") {
  for (std::size_t spelling = 0; spelling < spellings; ++spelling) {
    INFO("spelling " << spelling);
    check_nearby(block(spelling), 0.5, 40, [](const Eigen::VectorXd& p) { return 2 / p[0]; });
  }
  check_all_methods(block(), 0.5, -8);
  CHECK(costate::solve(block(), 0.5).state(7)[1] == 0);
}

TEST_CASE("a thermostat holds its level", "[slow]") {
  check_nearby(thermostat(), {2.2, 20}, 40, [](const Eigen::VectorXd& p) { return p[1]; });
  check_all_methods(thermostat(), {2, 20}, {0, 1});
}

TEST_CASE("a running cost takes the share of each side") {
  Problem problem = thermostat();
  problem.running_cost([](In x, In p, Real t) { return where(x[0] < p[1], p[0] * p[0], 0); });
  check_nearby(problem, {2, 20}, 2, [](const Eigen::VectorXd& p) {
    const double share = 0.1 * (p[1] - 10) / p[0];
    const double arrives = -10 * std::log(1 - share);
    return p[1] + p[0] * p[0] * (arrives + share * (24 - arrives));
  });
}

TEST_CASE("a mass sticks to a belt and slips again", "[slow]") {
  const auto at_end = [](const Eigen::VectorXd& p) { return position_on_belt(p, 6); };
  check_nearby(belt(), {1, 0.5}, 40, at_end);
  check_all_methods(belt(), {1, 0.5}, differences(at_end, Eigen::Vector2d(1, 0.5)));
}

TEST_CASE("a case for zero speed gives static friction") {
  // The kinetic friction p[1] brings the mass up to the belt's speed, and the static friction p[0] holds it there.
  const auto exact = [](const Eigen::VectorXd& p) {
    const double sticks = std::asin(0.5 / p[1]);
    const double since = 5 - sticks - (p[0] - p[1] * (1 - std::cos(sticks))) / 0.5;
    return p[1] + (p[0] - p[1]) * std::cos(since) + 0.5 * std::sin(since);
  };
  const Problem by_equality = model({0, 0}, 2, 5, [](In x, In p, Real t, Out dxdt) {
    dxdt << x[1], x[1] == 0.5 && abs(x[0]) <= p[0] ? Real(0) : -x[0] - p[1] * sign(x[1] - 0.5);
  });
  const Problem by_limit = model({0, 0}, 2, 5, [](In x, In p, Real t, Out dxdt) {
    dxdt << x[1], where(x[1] == 0.5, clamp(x[0], -p[0], p[0]), p[1] * sign(0.5 - x[1])) - x[0];
  });
  const Problem by_branches = model({0, 0}, 2, 5, [](In x, In p, Real t, Out dxdt) {
    dxdt << x[1], -x[0];
    if (x[1] < 0.5) {
      dxdt[1] += p[1];
    } else if (x[1] > 0.5) {
      dxdt[1] -= p[1];
    } else if (abs(x[0]) < p[0]) {
      dxdt[1] = 0;
    }
  });
  for (const Problem& problem : {by_equality, by_limit, by_branches}) {
    check_nearby(problem, {1.2, 0.7}, 2, exact);
  }
}

TEST_CASE("static friction holds a mass that starts at rest, or turns round") {
  const auto spring = [](In x, In p, Real t, Out dxdt) {
    dxdt << x[1], x[1] == 0 && abs(x[0]) <= p[0] ? Real(0) : -x[0] - p[1] * sign(x[1]);
  };
  check_nearby(model({3.3, 0}, 2, 20, spring), {1.2, 0.4}, 1, [](const Eigen::VectorXd& p) { return 6 * p[1] - 3.3; });

  const Problem pushed = model({0, 0}, 2, 3, [](In x, In p, Real t, Out dxdt) {
    dxdt << x[1], x[1] == 0 && t < p[0] ? Real(0) : t - p[1] * sign(x[1]);
  });
  check_nearby(pushed, {1.2, 0.4}, 1, [](const Eigen::VectorXd& p) {
    return std::pow(3 - p[0], 3) / 6 + (p[0] - p[1]) * std::pow(3 - p[0], 2) / 2;
  });
}

TEST_CASE("the friction of a belt is fitted", "[slow]") {
  const Eigen::VectorXd times = Eigen::VectorXd::LinSpaced(20, 0.3, 6);
  Problem problem(2, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << x[1], -x[0] - p[0] * sign(x[1] - p[1]); });
  problem.initial_state({0, 0});
  problem.span(0, 6);
  const Eigen::MatrixXd data = times.unaryExpr([](double t) { return position_on_belt(Eigen::Vector2d(1, 0.5), t); });
  problem.least_squares(times, data, [](In x, In p, Real t, Out y) { y[0] = x[0]; });
  check_close(costate::minimize(problem, {1.3, 0.4}).parameters, {1, 0.5});
}

TEST_CASE("an integrator that stops at the limit slides along it", "[slow]") {
  const Problem by_where = model({0, 0}, 3, 3, [](In x, In p, Real t, Out dxdt) {
    const Real u = p[0] * (1 - x[0]) + p[1] * x[1];
    dxdt << clamp(u, -p[2], p[2]) - x[0], where(abs(u) < p[2], 1 - x[0], 0);
  });
  const Problem by_if = model({0, 0}, 3, 3, [](In x, In p, Real t, Out dxdt) {
    const Real u = p[0] * (1 - x[0]) + p[1] * x[1];
    if (u > p[2]) {
      dxdt << p[2] - x[0], 0;
    } else {
      dxdt << u - x[0], 1 - x[0];
    }
  });
  const Problem by_equality = model({0, 0}, 3, 3, [](In x, In p, Real t, Out dxdt) {
    const Real u = p[0] * (1 - x[0]) + p[1] * x[1];
    const Real limited = clamp(u, -p[2], p[2]);
    dxdt << limited - x[0], where(limited == u, 1 - x[0], 0);
  });
  const Problem by_size = model({0, 0}, 3, 3, [](In x, In p, Real t, Out dxdt) {
    const Real limited = clamp(p[0] * (1 - x[0]) + p[1] * x[1], -p[2], p[2]);
    dxdt << limited - x[0], where(abs(limited) >= p[2], 0, 1 - x[0]);
  });
  for (const Problem& problem : {by_where, by_if, by_equality, by_size}) {
    check_nearby(problem, {2, 3, 1.2}, 10, after_windup, 0.02);
  }
}

TEST_CASE("a state that starts on a switch forgets a disturbance across it") {
  Problem problem = thermostat();
  problem.initial_state([](In p, Out x0) { x0[0] = 10 * p[0]; });
  check_close(costate::gradient(problem, {2, 20}).gradient, {0, 1});
}

TEST_CASE("an event knocks a block loose") {
  Problem problem = block();
  problem.event_at({5}, [](In x, In p, Real t, Out after) { after[1] += 1; });
  check_nearby(problem, 0.5, 2, [](const Eigen::VectorXd& p) { return 2.5 / p[0]; });
}

TEST_CASE("two blocks stop at the same instant") {
  Problem problem = model({0, 2, 0, 2}, 2, 10, [](In x, In p, Real t, Out dxdt) {
    dxdt << x[1], -p[0] * sign(x[1]), x[3], -p[1] * sign(x[3]);
  });
  problem.terminal_cost([](In x, In p, Real t) { return 2 * x[2]; });
  check_nearby(problem, {0.5, 0.5}, 2, [](const Eigen::VectorXd& p) { return 2 / p[0] + 4 / p[1]; });
}

TEST_CASE("a solution slides along a curve") {
  const Problem problem = model({0.2, 0}, 2, 10, [](In x, In p, Real t, Out dxdt) {
    const Real outside = sign(x.squaredNorm() - p[0]);
    dxdt << -p[1] * x[1] - outside * x[0], p[1] * x[0] - outside * x[1];
  });
  check_nearby(problem, {1, 1.3}, 1, [](const Eigen::VectorXd& p) { return std::sqrt(p[0]) * std::cos(10 * p[1]); });
}

TEST_CASE("sliding ends at a corner of the surface") {
  const Problem problem = scalar_problem(
      2, 0.5, 6, [](Real x, In p, Real t) { return p[0] * sign(max(0.7 * t, 0.7 * t + 2 * (t - p[1])) - x); });
  check_nearby(problem, {1, 3}, 1, [](const Eigen::VectorXd& p) { return 0.7 * p[1] + p[0] * (6 - p[1]); });
}

TEST_CASE("a state leaves a switch on which it starts, with no speed") {
  const Problem problem = model(
      {0, 0}, 1, 2, [](In x, In p, Real t, Out dxdt) { dxdt << p[0] * sin(t) - x[1] + where(x[0] > 0, 0, 5), x[0]; });
  check_nearby(problem, 1, 0, [](const Eigen::VectorXd& p) { return p[0] * std::sin(2.0); });
}

TEST_CASE("switches that flip together do not chatter", "[slow]") {
  const Eigen::VectorXd knots = Eigen::VectorXd::LinSpaced(2000, 0, 10);
  const Eigen::VectorXd values = knots.array().sin() + 1.5;
  const costate::Table table(knots, values);
  const Problem problem =
      model({0, 0}, 1, 10, [=](In x, In p, Real t, Out dxdt) { dxdt << p[0] * (table(t) + table(x[1])), 1; });
  const double trapezoids = (values.sum() - (values[0] + values[1999]) / 2) * knots[1];
  check_nearby(problem, 1, 0, [=](const Eigen::VectorXd& p) { return 2 * p[0] * trapezoids; });
}

TEST_CASE("sliding that is not unique is refused") {
  const Problem product = model({1, 2, 0}, 1, 5, [](In x, In p, Real t, Out dxdt) {
    dxdt << -p[0] * sign(x[0]), -sign(x[1]), sign(x[0]) * sign(x[1]);
  });
  CHECK_THAT(failure_of(ErrorKind::chattering, [&] { costate::solve(product, 1); }), contains("do not add up"));

  const Problem repelled = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return p[0] * sign(x); });
  CHECK_THAT(failure_of(ErrorKind::chattering, [&] { costate::solve(repelled, 1); }),
             contains("both sides drive it away"));
}

}  // namespace
}  // namespace sliding
