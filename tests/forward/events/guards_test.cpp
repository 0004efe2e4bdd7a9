// Events that a guard fires. Every answer is a closed form, or finite differences where the test says so.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <utility>
#include <vector>

#include "support/checks.hpp"
#include "support/events.hpp"
#include "support/references.hpp"

namespace {

using namespace hybrid;
using costate::ErrorKind;
using costate::GradientMethod;
using references::first_state;
using std::numbers::pi;

void change_nothing(In x, In p, Real t, Out after) {}

void check_by_differences(const costate::Problem<>& problem, const costate::Values& p) {
  const auto check = costate::check_gradient(problem, p);
  INFO(check);
  REQUIRE(check.passed);
  for (const auto method : {GradientMethod::discrete_adjoint, GradientMethod::forward_sensitivities}) {
    CAPTURE(method);
    check_close(costate::gradient(problem, p, {.method = method}).gradient, check.finite_difference);
  }
}

}  // namespace

TEST_CASE("the time of an event is differentiated", "[slow]") {
  auto problem = sawtooth(GENERATE(Crossing::rising, Crossing::either));
  problem.terminal_cost(first_state);
  check_all_methods(problem, 1.5, -1);
  check_all_methods(problem, 0.0015, -1333);
  check_close(costate::gradient(problem, 1.5, {.stepper = costate::Stepper::euler(), .steps = 7}).gradient, -1);
  check_close(costate::gradient(problem, 1.5, {.stepper = costate::Stepper::implicit_euler(), .steps = 4}).gradient,
              -1);

  auto never = sawtooth(Crossing::falling);
  never.terminal_cost(first_state);
  CHECK(costate::solve(never, 1.5).events.empty());
}

TEST_CASE("of two roots in one step the earlier fires first") {
  // x doubles at p0, and is halved and lowered at p1, unless it has jumped past.
  const bool swapped = GENERATE(false, true);
  auto problem = ramp(2, 10);
  for (const int k : {swapped ? 1 : 0, swapped ? 0 : 1}) {
    problem.event([k](In x, In p, Real t) { return t - p[k]; }, Crossing::rising,
                  [k](In x, In p, Real t, Out after) { after[0] = k == 0 ? 2 * x[0] : x[0] + 1; });
  }
  const auto solution = costate::solve(problem, {5, 5.001});
  CHECK(order_of(solution.events) == (swapped ? std::vector<std::size_t>{1, 0} : std::vector<std::size_t>{0, 1}));
  check_close(solution.value, 16);
  check_all_methods(problem, {5, 5.001}, {1, 0});
  check_close(costate::solve(problem, {5.001, 5}).value, 17.001);
}

TEST_CASE("a guard that dips through zero within one step is found") {
  auto problem = ramp(1, 10);
  problem.event([](In x, In p, Real t) { return pow(x[0] - 5, 2) - p[0] * p[0]; }, Crossing::rising,
                [](In x, In p, Real t, Out after) { after[0] *= 2; });
  check_all_methods(problem, 1e-4, 1);
}

TEST_CASE("a ball that comes to rest is refused as chattering", "[slow]") {
  const double floor = GENERATE(0.0, 1.0, -1000.0);
  const double restitution = GENERATE(0.5, 1e-6, 0.99);
  const auto crossing = GENERATE(Crossing::falling, Crossing::either);
  CAPTURE(floor, restitution, crossing);
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << x[1], -2; });
  problem.initial_state({floor + 1, 0.0});
  problem.event([=](In x, In p, Real t) { return x[0] - floor; }, crossing,
                [](In x, In p, Real t, Out after) { after[1] *= -p[0]; });
  problem.span(0, 300);
  const std::string message = failure_of(ErrorKind::chattering, [&] { costate::solve(problem, restitution); });
  REQUIRE_THAT(message, contains("chattering at t = "));
  check_close(std::stod(message.substr(message.find('=') + 1)), (1 + restitution) / (1 - restitution), 1e-4);
  failure_of(ErrorKind::chattering,
             [&] { costate::solve(problem, restitution, {.stepper = costate::Stepper::radau()}); });
}

TEST_CASE("an event that leaves its guard at zero fires once for each crossing") {
  // x1 counts the zeros of sin(p t) and adds their times.
  costate::Problem<> problem(3, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0] * x[2], 0, -p[0] * x[0]; });
  problem.initial_state({0, 0, 1});
  problem.span(0, 10);
  problem.event(first_state, Crossing::either, [](In x, In p, Real t, Out after) { after[1] += t; });
  problem.terminal_cost([](In x, In p, Real t) { return x[1]; });
  CHECK(costate::solve(problem, 10).events.size() == 31);
  check_all_methods(problem, 10, -pi * 31 * 16 / 100);
  problem.event_at(pi / 10 + 1e-12, change_nothing);
  problem.event_at(pi / 5 + 1e-10, change_nothing);
  CHECK(costate::solve(problem, 10).events.size() == 33);
}

TEST_CASE("a guard that is zero at the start does not fire") {
  const double speed = GENERATE(1.0, -1.0, 0.0);
  auto problem = scalar_problem(1, 0, 1, [=](Real x, In p, Real t) { return speed + t * p[0]; });
  problem.event(first_state, Crossing::either, add_first_parameter);
  CHECK(costate::solve(problem, 0.5).events.empty());
  CHECK(costate::solve(problem, 0).events.empty());
}

TEST_CASE("an event that changes the branch of the dynamics, or falls on one") {
  // A thermostat: x1 says whether the heater is on.
  costate::Problem<> thermostat(2, 3);
  thermostat.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << (x[1] > 0.5 ? p[0] : 0.0) - x[0], 0; });
  thermostat.initial_state({0, 1});
  thermostat.event([](In x, In p, Real t) { return x[0] - p[1]; }, Crossing::rising,
                   [](In x, In p, Real t, Out after) { after[1] = 0; });
  thermostat.event([](In x, In p, Real t) { return x[0] - p[2]; }, Crossing::falling,
                   [](In x, In p, Real t, Out after) { after[1] = 1; });
  thermostat.span(0, 5);
  thermostat.running_cost([](In x, In p, Real t) { return x[1] + x[0] * x[0]; });
  check_by_differences(thermostat, {3, 2, 1.5});

  auto resting = scalar_problem(1, 0, 3, [](Real x, In p, Real t) { return where(x < p[0], 2, 0); });
  resting.event(above_first_parameter, Crossing::rising, [](In x, In p, Real t, Out after) { after[0] += t; });
  check_all_methods(resting, 1, 1.5);

  auto infusion = scalar_problem(1, 0, 3, [](Real x, In p, Real t) { return where(t < p[0], 0, 1); });
  infusion.event_at([](In p) { return p[0]; }, [](In x, In p, Real t, Out after) { after[0] += 5 * t; });
  infusion.event([](In x, In p, Real t) { return t - p[0]; }, Crossing::rising,
                 [](In x, In p, Real t, Out after) { after *= 2; });
  check_all_methods(infusion, 1, 9);
}

TEST_CASE("a guard that jumps past zero takes its time from the jump") {
  auto flag = ramp(1, 3);
  flag.event([](In x, In p, Real t) { return x[0] > p[0] ? x[0] : -x[0] - 1; }, Crossing::rising,
             [](In x, In p, Real t, Out after) { after *= 3; });
  check_all_methods(flag, 1, 2);

  // Fires at p and 2 p.
  auto periodic = ramp(1, 2.4);
  periodic.event([](In x, In p, Real t) { return fmod(t, p[0]) - 0.25; }, Crossing::falling,
                 [](In x, In p, Real t, Out after) { after[0] += t; });
  check_all_methods(periodic, 1, 3);
}

TEST_CASE("events in stiff and differential-algebraic systems", "[slow]") {
  auto stiff = references::robertson();
  stiff.problem.event([](In y, In p, Real t) { return y[0] - 0.5; }, Crossing::falling,
                      [](In y, In p, Real t, Out after) { after << y[0] + y[2] / 2, 0, y[2] / 2; });
  stiff.problem.event_at([](In p) { return 500 * p[0]; }, [](In y, In p, Real t, Out after) { after[0] += 0.1; });
  check_by_differences(stiff.problem, stiff.p);

  // x = exp(-p0 t) until z = p0 x + t falls to p1; the jump, a second guard and the costs read z.
  costate::Problem<> dae(2, 3);
  dae.implicit_dynamics([](In x, In xdot, In p, Real t, Out h) {
    h << xdot[0] + p[0] * x[0], x[1] + pow(x[1], 3) - p[0] * x[0] - sin(t);
  });
  dae.initial_state({1, 0});
  dae.span(0, 6);
  dae.event([](In x, In p, Real t) { return x[1] - p[1]; }, Crossing::falling,
            [](In x, In p, Real t, Out after) { after[0] += x[1] * t; });

  dae.event_at([](In p) { return p[2]; }, [](In x, In p, Real t, Out after) { after[0] *= 1 + x[1]; });
  dae.running_cost([](In x, In p, Real t) { return x[1] * x[1]; });
  dae.terminal_cost([](In x, In p, Real t) { return x[1] * t; });
  check_by_differences(dae, {2, 0.5, 0.4});
  const std::vector<costate::Event> events = costate::solve(dae, {2, 0.5, 0.4}).events;
  CHECK(std::ranges::count(order_of(events), 0) > 0);
  dae.stop_when([](In x, In p, Real t) { return t * x[1] - 4 * p[1]; });
  CHECK(costate::solve(dae, {2, 0.5, 0.4}).final_time < 6);
  check_by_differences(dae, {2, 0.5, 0.4});
}

TEST_CASE("guards on algebraic variables") {
  // z = sin(p t) has three zeros, and x adds their times.
  costate::Problem<> problem(2, 1);
  problem.implicit_dynamics([](In x, In xdot, In p, Real t, Out h) { h << xdot[0], x[1] - sin(p[0] * t); });
  problem.initial_state({0, 0});
  problem.span(0, 10);
  problem.terminal_cost(first_state);
  auto switched = problem;
  problem.event([](In x, In p, Real t) { return x[1]; }, Crossing::either,
                [](In x, In p, Real t, Out after) { after[0] += t; });
  check_close(costate::gradient(problem, 1).gradient, -6 * pi);

  switched.implicit_dynamics(
      [](In x, In xdot, In p, Real t, Out h) { h << xdot[0] - x[1], x[1] - where(t > p[0], 3, 1); });
  switched.stop_when([](In x, In p, Real t) { return x[1] - 2; }, Crossing::rising);
  for (const auto method : {GradientMethod::automatic, GradientMethod::forward_sensitivities}) {
    const auto result = costate::gradient(switched, 1.5, {.method = method});
    check_close({result.value, result.gradient[0]}, {1.5, 1});
  }
}

TEST_CASE("a pulse inside a guard is not stepped over") {
  const costate::Table spikes({0, 100, 101, 200, 200.5}, {0, 9, 0, 9, 0}, costate::Interpolation::hold);
  auto problem = ramp(1, 365);
  problem.event([=](In x, In p, Real t) { return spikes(t) - 5; }, Crossing::rising, add_first_parameter);
  problem.event([](In x, In p, Real t) { return where(abs(x[0] - 300) < 0.05, 1, -1); }, Crossing::rising,
                change_nothing);
  CHECK(order_of(costate::solve(problem, 1).events) == std::vector<std::size_t>{0, 0, 1});
  check_all_methods(problem, 1, 2);
}

TEST_CASE("nothing passes through a guard at which it rests") {
  const Reference ball = references::bouncing_ball();
  failure_of(ErrorKind::chattering, [&] { costate::solve(ball.problem, {10, 9.81, 0}); });
  CHECK_THAT(failure_of(ErrorKind::chattering,
                        [&] {
                          costate::solve(ball.problem, {1, 9.81, 0.5},
                                         {.stepper = costate::Stepper::implicit_euler(), .steps = 1000});
                        }),
             contains("raise Options::steps"));

  // Newton's cradle: the first ball arrives at t = 1 / p, and the other two touch.
  costate::Problem<> cradle(6, 1);
  cradle.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << x[3], x[4], x[5], 0, 0, 0; });
  cradle.initial_state([](In p, Out x0) { x0 << 0, 2, 3, p[0], 0, 0; });
  cradle.span(0, 3);
  for (const int k : {0, 1}) {
    cradle.event([k](In x, In p, Real t) { return x[k + 1] - x[k] - 1; }, Crossing::falling,
                 [k](In x, In p, Real t, Out after) { std::swap(after[3 + k], after[4 + k]); });
  }
  cradle.terminal_cost([](In x, In p, Real t) { return x[2]; });
  check_close(costate::solve(cradle, 1).value, 5);
  check_all_methods(cradle, 1, 3);
}

TEST_CASE("events in float") {
  auto problem = scalar_problem<float>(1, 0, 1, [](Real x, In p, Real t) { return Real(2); });
  problem.event(above_first_parameter, Crossing::rising, [](In x, In p, Real t, Out after) { after << 0; });
  problem.observation_cost(0.35, first_state);
  const auto result = costate::gradient(problem, 0.7);
  check_close({result.value, result.gradient[0]}, {1.3, -2}, 1e-5);
}

TEST_CASE("each of many neurons fires by its own guard") {
  constexpr int neurons = 40;
  costate::Problem<> problem(neurons, neurons);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = p - x; });
  problem.initial_state(Eigen::VectorXd::Zero(neurons));
  problem.span(0, 3);
  problem.terminal_cost([](In x, In p, Real t) { return x.sum(); });
  for (int i = 0; i < neurons; ++i) {
    problem.event([i](In x, In p, Real t) { return x[i] - 1; }, costate::Crossing::rising,
                  [i](In x, In p, Real t, Out after) { after[i] = 0; });
  }
  // A neuron has the period log(p / (p - 1)), and has risen to p (1 - exp(-s)) at the time s since it last fired.
  const Eigen::VectorXd currents = Eigen::VectorXd::LinSpaced(neurons, 1.5, 2.5);
  const Eigen::VectorXd expected = currents.unaryExpr([](double p) {
    const double period = std::log(p / (p - 1));
    const double decay = std::exp(-std::fmod(3, period));
    return 1 - decay + decay * std::floor(3 / period) / (p - 1);
  });
  check_close(costate::gradient(problem, currents).gradient, expected);
}
