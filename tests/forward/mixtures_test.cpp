// Models that combine roots, sliding and implicit equations. Expected values are closed forms, or come from the same
// model in another form: by explicit dynamics, or in its free coordinates.
#include <cmath>

#include "support/daes.hpp"
#include "support/edges.hpp"
#include "support/sliding.hpp"

namespace mixtures {

using costate::ErrorKind;
using daes::implicit;
using edges::area;
using edges::check_both_modes;
using edges::final_value;
using edges::model;
using sliding::check_nearby;
using Problem = costate::Problem<>;
using Point = const Eigen::VectorXd&;

Real signed_root(const Real& u) { return sign(u) * sqrt(abs(u)); }

void check_alike(const Problem& problem, const Problem& other, const std::vector<double>& p) {
  const auto expected = costate::gradient(other, p, {.rtol = 1e-12});
  std::vector<double> numbers{expected.value};
  numbers.insert(numbers.end(), expected.gradient.begin(), expected.gradient.end());
  check_both_modes(problem, p, numbers);
}

// For a model without a closed form. The differences read only values, which do not share the faults of a derivative.
void check_against_values(const Problem& problem, const std::vector<double>& p) {
  const costate::GradientCheck check = costate::check_gradient(problem, p);
  std::vector<double> numbers{costate::solve(problem, p, {.rtol = 1e-12}).value};
  numbers.insert(numbers.end(), check.finite_difference.begin(), check.finite_difference.end());
  check_both_modes(problem, p, numbers);
}

// The states are the position, the speed and the force of friction. It is pushed with p[1], and stops if p[0] is more.
Problem pushed_block() {
  return implicit(2, {0, 2, 0}, 30, [](In x, In v, In p, Real t, Out h) {
    h << v[0] - x[1], v[1] + x[2] - p[1], x[2] - p[0] * sign(x[1]);
  });
}

TEST_CASE("an algebraic force takes the value that holds a block") {
  Problem problem = pushed_block();
  problem.terminal_cost([](In x, In p, Real t) { return x[0] + x[2]; });
  check_nearby(problem, {0.5, 0.2}, 1, [](Point p) { return 2 / (p[0] - p[1]) + p[1]; });

  costate::Solver solver(problem, {.keep_trajectory = true});
  const auto stuck = solver.gradient({0.5, 0.2});
  check_close(stuck.state(2.0), {3.4, 1.4, 0.5});
  check_close(stuck.state(20.0), {20.0 / 3, 0, 0.2});
  check_close(stuck.costate(0.0), {1, 20.0 / 3, 0});
  check_close(solver.gradient({0.5, 0.6}).gradient, {1 - 450.0, 450});
}

TEST_CASE("the friction of implicit dynamics is fitted", "[slow]") {
  Problem problem = pushed_block();
  problem.least_squares({2, 20}, Eigen::Matrix<double, 2, 3>{{3.4, 1.4, 0.5}, {20.0 / 3, 0, 0.2}});
  check_close(costate::minimize(problem, {0.6, 0.15}).parameters, {0.5, 0.2});
}

TEST_CASE("the joints of an arm with a mass matrix stick", "[slow]") {
  const auto mass = [](In x, In p) {
    const Real coupling = p[0] * cos(x[0] - x[1]);
    return costate::Matrix<2, 2>{{1 + p[0], coupling}, {coupling, p[0]}};
  };
  const auto torque = [](In x, In p) {
    const Real swing = p[0] * sin(x[0] - x[1]);
    const Real elbow = 0.5 * sign(x[3] - x[2]);
    return costate::Vector<2>(elbow - swing * x[3] * x[3] - 9.81 * (1 + p[0]) * sin(x[0]) - p[1] * sign(x[2]),
                              swing * x[2] * x[2] - 9.81 * p[0] * sin(x[1]) - elbow);
  };
  const Problem arm = implicit(2, {1, 0.5, 0, 0}, 5, [=](In x, In v, In p, Real t, Out h) {
    h << v.head(2) - x.tail(2), mass(x, p) * v.tail<2>() - torque(x, p);
  });
  const Problem solved = model({1, 0.5, 0, 0}, 2, 5, [=](In x, In p, Real t, Out dxdt) {
    dxdt << x.tail(2), mass(x, p).inverse() * torque(x, p);
  });
  check_alike(final_value(arm, 1), final_value(solved, 1), {0.7, 2});
}

TEST_CASE("a pendulum in Cartesian coordinates sticks and slips", "[slow]") {
  Problem cartesian = implicit(2, {0, -1, 0, 0, 0}, 6, [](In x, In v, In p, Real t, Out h) {
    const Real push = 5 * sin(t) - p[1] * sign(x[0] * x[3] - x[1] * x[2]);
    h << v[0] - x[2], v[1] - x[3], v[2] + x[4] * x[0] + push * x[1], v[3] + x[4] * x[1] + p[0] - push * x[0],
        x.head(2).squaredNorm() - 1;
  });
  cartesian.terminal_cost([](In x, In p, Real t) { return x[0] + x[4]; });
  Problem angle = model({0, 0}, 2, 6, [](In x, In p, Real t, Out dxdt) {
    dxdt << x[1], 5 * sin(t) - p[0] * sin(x[0]) - p[1] * sign(x[1]);
  });
  angle.terminal_cost([](In x, In p, Real t) { return sin(x[0]) + x[1] * x[1] + p[0] * cos(x[0]); });
  check_alike(cartesian, angle, {9.81, 3});
}

TEST_CASE("a pump holds the level of a tank that starts empty") {
  const Problem tank = implicit(2, {0, 0}, 14, [](In x, In v, In p, Real t, Out h) {
    h << v[0] - where(x[0] < p[1], 1, 0) + x[1], x[1] - p[0] * sqrt(x[0]);
  });
  check_nearby(final_value(tank, 1), {0.5, 1.2}, 1, [](Point p) { return p[0] * std::sqrt(p[1]); });
}

TEST_CASE("implicit dynamics that cannot be solved for their rates do not slide") {
  const Problem cubic =
      implicit(1, 1, 5, [](In x, In v, In p, Real t, Out h) { h << v[0] + pow(v[0], 3) + p[0] * sign(x[0] - t / 10); });
  CHECK_THAT(failure_of(ErrorKind::chattering, [&] { costate::solve(cubic, 1); }), contains("not linear in xdot"));
}

TEST_CASE("constraints that start at rest are not taken to jump") {
  const Problem coils = implicit(3, {0, 0, 0}, 1, [](In x, In v, In p, Real t, Out h) {
    h << p[0] * v[0] - (1 - x[2]), p[1] * v[1] - x[2] + p[2] * x[1], x[0] - x[1];
  });
  check_nearby(final_value(coils, 2), {2, 3, 1.5}, 8,
               [](Point p) { return 1 - p[0] / (p[0] + p[1]) * std::exp(-p[2] / (p[0] + p[1])); });
}

TEST_CASE("a rectifier leaves its switch at the start with no speed") {
  const Problem dae = implicit(2, {0, 0, 0}, 2, [](In x, In v, In p, Real t, Out h) {
    h << p[0] * v[0] - 3 * sin(t) + x[2], v[1] - abs(x[0]) + p[1] * x[1], x[2] - x[1] * sign(x[0]);
  });
  const Problem conducting =
      model({0, 0}, 2, 2, [](In x, In p, Real t, Out dxdt) { dxdt << (3 * sin(t) - x[1]) / p[0], x[0] - p[1] * x[1]; });
  check_alike(area(dae, 1), area(conducting, 1), {2, 0.5});
}

TEST_CASE("a tank with implicit dynamics runs out") {
  const Problem tank = implicit(1, 4, 20, [](In x, In v, In p, Real t, Out h) { h << 2 * v[0] + p[0] * sqrt(x[0]); });
  check_both_modes(area(tank, 0), {0.5}, {64.0 / 3, -128.0 / 3});
}

// The reference is solved at a tight tolerance, where the difference under its root has few digits left.
TEST_CASE("a flow turns round in two valves in series", "[slow]") {
  const auto supply = [](const Real& t) { return 2 * sin(t) + 1.5; };
  const Problem one =
      model({1}, 2, 8, [=](In x, In p, Real t, Out dxdt) { dxdt << signed_root((supply(t) - x[0]) / (p[0] + p[1])); });
  const Problem squares = implicit(2, {1, 0, 0}, 8, [=](In x, In v, In p, Real t, Out h) {
    h << v[0] - x[1], p[0] * x[1] * abs(x[1]) - (supply(t) - x[2]), p[1] * x[1] * abs(x[1]) - (x[2] - x[0]);
  });
  const Problem roots = implicit(2, {1, 1.2}, 8, [=](In x, In v, In p, Real t, Out h) {
    const Real flow = signed_root((x[1] - x[0]) / p[1]);
    h << v[0] - flow, signed_root((supply(t) - x[1]) / p[0]) - flow;
  });
  check_alike(final_value(squares, 0), final_value(one, 0), {1, 0.7});
  check_alike(final_value(roots, 0), final_value(one, 0), {1, 0.7});
}

TEST_CASE("a cost may read the square of a relay") {
  Problem problem = model({1}, 1, 5, [](In x, In p, Real t, Out dxdt) { dxdt << 0.5 - p[0] * sign(x[0] - 0.25); });
  problem.running_cost([](In x, In p, Real t) { return pow(p[0] * sign(x[0] - 0.25), 2); });
  check_nearby(problem, 2, 8, [](Point p) { return 5 * p[0] * p[0]; });
}

// The cost is -x x', so that F is 1 / 2 for any p, plus p[1] to give the gradient a size.
TEST_CASE("a state slides at the edge of a root") {
  Problem reaching =
      model({1}, 2, 5, [](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * signed_root(x[0]) - p[1] * sign(x[0]); });
  reaching.running_cost([](In x, In p, Real t) { return x[0] * (p[0] * sqrt(abs(x[0])) + p[1]) + p[1] / 5; });
  check_both_modes(reaching, {1, 0.5}, {1, 0, 1});
}

TEST_CASE("a surface may hold a root and a sign", "[slow]") {
  const Problem terminal = model({1, 0}, 2, 2.2, [](In x, In p, Real t, Out dxdt) {
    dxdt << x[1], -p[0] * sign(x[1] + p[1] * signed_root(x[0]));
  });
  const auto result = costate::solve(terminal, {2, 1});
  check_close(result.state(2.2)[1], (2.2 - std::sqrt(5.0)) / 2);
  CHECK(result.stats.switches < 6);
}

TEST_CASE("friction with a power of the speed lets go", "[slow]") {
  const Problem belt = model({0, 0}, 2, 12, [](In x, In p, Real t, Out dxdt) {
    const Real slip = x[1] - 0.2;
    dxdt << x[1], -x[0] - (0.6 + (p[0] - 0.6) * exp(-pow(abs(slip) / 0.1, p[1]))) * sign(slip);
  });
  check_against_values(final_value(belt, 0), {1, 0.7});

  const Problem paste = model(
      {0}, 1, 2, [](In x, In p, Real t, Out dxdt) { dxdt << sin(t) - sign(x[0]) * (0.5 + pow(abs(x[0]), p[0])); });
  CHECK_NOTHROW(costate::gradient(area(paste, 0), 0.6, {.max_steps = 2000}));
}

TEST_CASE("valves close under a root", "[slow]") {
  const Problem check_valve = model(
      {1}, 2, 12, [](In x, In p, Real t, Out dxdt) { dxdt << p[0] * sqrt(max(2 + sin(t) - x[0], 0)) - p[1] * x[0]; });
  check_against_values(final_value(check_valve, 0), {1, 0.3});

  // The flow of a gas through a nozzle, whose vessel comes down to the outer pressure.
  const Problem nozzle = model({1.5}, 1, 5, [](In x, In p, Real t, Out dxdt) {
    dxdt << -p[0] * x[0] * sqrt(pow(1 / x[0], 2 / 1.4) - pow(1 / x[0], 2.4 / 1.4));
  });
  check_against_values(area(nozzle, 0), {1.55});
}

// Time scales with 1 / p, and so does the area above the final level.
TEST_CASE("three tanks come to one level in few steps") {
  Problem tanks = model({3, 1, 2}, 1, 30, [](In x, In p, Real t, Out dxdt) {
    const Real first = p[0] * signed_root(x[0] - x[1]);
    const Real second = 0.6 * p[0] * signed_root(x[1] - x[2]);
    dxdt << -first, first - second, second;
  });
  tanks.running_cost([](In x, In p, Real t) { return x[0] - 2; });
  const auto result = costate::gradient(tanks, 0.5, {.max_steps = 1000});
  check_close(result.gradient, -result.value / 0.5);
}

TEST_CASE("a species that is absent and unstable does not spoil a gradient") {
  const auto network = [](double growth) {
    Problem problem = model({2, 0.6, 0, 0.77}, 2, 30, [=](In x, In p, Real t, Out dxdt) {
      const Real forth = p[0] * x[0] * x[0] / (0.01 + 2 * x[0]) + p[1] * x[0];
      const Real back = 2.14 * x[3] * pow(x[1], 2.36) / (1 + pow(x[1], 2.36));
      const Real on = (0.39 * x[0] + 4.48) * x[1];
      const Real invasion = growth * x[3] * x[2] / (0.01 + x[3] + x[2]);
      dxdt << -forth, 0.9 * (forth + back) - on, 0.9 * invasion, 0.9 * on - back - invasion;
    });
    problem.running_cost([](In x, In p, Real t) { return x[0] + x[1] + 2 * x[2]; });
    return problem;
  };
  check_alike(network(3.24), network(0), {7.18, 1.55});
}

}  // namespace mixtures
