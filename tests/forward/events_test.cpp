// Events. Every answer is a closed form, or finite differences where the test says so.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <tuple>
#include <utility>
#include <vector>

#include "support/checks.hpp"
#include "support/references.hpp"

namespace {

using costate::Crossing;
using costate::ErrorKind;
using costate::GradientMethod;
using references::first_state;
using std::numbers::pi;

Real above_first_parameter(In x, In p, Real t) { return x[0] - p[0]; }
void add_first_parameter(In x, In p, Real t, Out after) { after[0] += p[0]; }
void change_nothing(In x, In p, Real t, Out after) {}

// x' = 2 from 0, and x <- 0 when it rises to p.
costate::Problem<> sawtooth(Crossing crossing = Crossing::rising) {
  costate::Problem<> problem(1, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << 2; });
  problem.initial_state(0);
  problem.span(0, 1);
  problem.event(above_first_parameter, crossing, [](In x, In p, Real t, Out after) { after << 0; });
  return problem;
}

costate::Problem<> decay(int parameters, double end) {
  return scalar_problem(parameters, 0, end, [](Real x, In p, Real t) { return -x; });
}

costate::Problem<> ramp(int parameters, double end) {
  return scalar_problem(parameters, 0, end, [](Real x, In p, Real t) { return Real(1); });
}

std::vector<std::size_t> order_of(const std::vector<costate::Event>& events) {
  std::vector<std::size_t> indices;
  indices.reserve(events.size());
  for (const costate::Event& event : events) {
    indices.push_back(event.index);
  }
  return indices;
}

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

TEST_CASE("rounding does not order an event and an observation") {
  for (const Method& method : adaptive_methods()) {
    for (const double level : {1.5, 0.2, 0.6, 1.4, 1.9}) {
      CAPTURE(method.name, level);
      auto at_event = sawtooth();
      at_event.observation_cost(level / 2, first_state);
      const auto before = costate::gradient(at_event, level, method.options);
      check_close({before.value, before.gradient[0]}, {level, 0}, 1e-12);

      auto just_after = sawtooth();
      just_after.observation_cost(level / 2 + 1e-9, first_state);
      const auto after = costate::gradient(just_after, level, method.options);
      CHECK_THAT(after.value, WithinAbs(2e-9, 1e-13));
      check_close(after.gradient, -1);
    }
  }
  check_close(costate::Solver(sawtooth()).pullback(1.5, {0.75, 0.8}, Eigen::Vector2d(1, 10)), -10);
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

TEST_CASE("a ball that comes to rest is refused as chattering") {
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

TEST_CASE("doses at the start, at one time and at the end all count") {
  auto problem = decay(1, 2);
  problem.event_at({1, 0, 1}, add_first_parameter);
  check_all_methods(problem, 3, std::exp(-2) + 2 * std::exp(-1));
  problem.event_at({2, 7}, add_first_parameter);
  problem.observation_cost({0, 1, 2}, [](In x, In p, Real t) { return 10 * x[0]; });
  check_all_methods(problem, 3, 11 * std::exp(-2) + 32 * std::exp(-1) + 1);

  const auto solution = costate::solve(problem, 3);
  check_close({solution.state(0)[0], solution.state(1)[0]}, {3, 6 + 3 * std::exp(-1)});
  CHECK(order_of(solution.events) == std::vector<std::size_t>{0, 0, 0, 1});
  CHECK(solution.events[0].row == 1);
  CHECK(solution.events[2].row == 2);

  auto instant = decay(1, 0);
  instant.event_at(0, add_first_parameter);
  check_all_methods(instant, 3, 1);
}

TEST_CASE("simultaneous events all fire, in the order declared") {
  // At x = p: x <- 10 x, then + 1, then * 2, then + t.
  auto problem = ramp(1, 1);
  problem.event(above_first_parameter, Crossing::rising, [](In x, In p, Real t, Out after) { after *= 10; });
  problem.event_at([](In p) { return p[0]; }, [](In x, In p, Real t, Out after) { after[0] += 1; });
  problem.event([](In x, In p, Real t) { return exp(x[0]) - exp(p[0]); }, Crossing::rising,
                [](In x, In p, Real t, Out after) { after *= 2; });
  problem.event([](In x, In p, Real t) { return p[0] - t; }, Crossing::falling,
                [](In x, In p, Real t, Out after) { after[0] += t; });
  for (const double p : {0.1, 0.3, 0.7, 1.0 / 3}) {
    CAPTURE(p);
    CHECK(order_of(costate::solve(problem, p).events) == std::vector<std::size_t>{0, 1, 2, 3});
    check_close(costate::solve(problem, p).value, 20 * p + 3);
    check_all_methods(problem, p, 20);
  }
}

TEST_CASE("independent events at one time each move in their own way") {
  costate::Problem<> problem(2, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = p; });
  problem.initial_state({0, 0});
  problem.span(0, 1);
  for (const int k : {0, 1}) {
    problem.event([k](In x, In p, Real t) { return x[k] - 1; }, Crossing::rising,
                  [k](In x, In p, Real t, Out after) { after[k] = -(k + 1) * t; });
  }
  problem.terminal_cost([](In x, In p, Real t) { return x.sum(); });
  check_all_methods(problem, {1.25, 1.25}, {1.64, 2.28});
}

TEST_CASE("hundreds of doses, with times and amounts from data or from p") {
  constexpr int count = 300;
  const Eigen::VectorXd times = Eigen::VectorXd::LinSpaced(count, 0.01, 3);
  const Eigen::VectorXd amounts = Eigen::ArrayXd::LinSpaced(count, 1, 40).sin() + 2;
  const Eigen::VectorXd left = (times.array() - 4).exp();

  auto from_data = decay(1, 4);
  const auto schedule =
      from_data.event_at(times, amounts, [](In x, In p, Real t, In y, Out after) { after[0] += p[0] * y[0]; });
  check_all_methods(from_data, 2, amounts.dot(left));
  costate::Solver solver(from_data);
  solver.gradient(2);
  solver.set(schedule, {1, 2}, Eigen::Vector2d(3, 5));
  const auto changed = solver.gradient(2);
  check_close(changed.gradient, 3 * std::exp(-3) + 5 * std::exp(-2));
  CHECK(changed.stats.traces == 0);

  auto moving = decay(count, 4);
  moving.event_at([](In p) { return p; }, amounts, [](In x, In p, Real t, In y, Out after) { after[0] += y[0]; });
  check_close(costate::gradient(moving, times).gradient, amounts.cwiseProduct(left));

  auto one_each = decay(2 * count, 4);
  for (int k = 0; k < count; ++k) {
    one_each.event_at([k](In p) { return p[k]; }, [k](In x, In p, Real t, Out after) { after[0] += p[count + k]; });
  }
  Eigen::VectorXd p(2 * count);
  Eigen::VectorXd expected(2 * count);
  p << times, amounts;
  expected << amounts.cwiseProduct(left), left;
  check_close(costate::gradient(one_each, p).gradient, expected);

  auto spaced = decay(1, 4);
  spaced.event_at(
      [](In p) {
        return std::vector<Real>{p[0], 2 * p[0], 5 * p[0]};
      },
      [](In x, In p, Real t, Out after) { after[0] += 1; });
  check_all_methods(spaced, 1, std::exp(-3) + 2 * std::exp(-2));
}

TEST_CASE("events backwards in time, and at a moving end") {
  auto backwards = decay(2, -2);
  backwards.event_at([](In p) { return p[1]; }, add_first_parameter);
  check_all_methods(backwards, {3, -0.5}, {std::exp(1.5), 3 * std::exp(1.5)});

  auto problem = ramp(1, 1);
  problem.span(0, [](In p) { return p[0]; });
  problem.event_at([](In p) { return p[0]; }, [](In x, In p, Real t, Out after) { after *= t; });
  check_all_methods(problem, 3, 6);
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

TEST_CASE("stop_when ends the run, unless the span ends first") {
  auto problem = ramp(2, 1);
  problem.span(0, [](In p) { return p[1]; });
  problem.stop_when(above_first_parameter, Crossing::rising);
  problem.event_at(1.5, add_first_parameter);
  problem.running_cost(first_state);
  check_all_methods(problem, {1, 2}, {2, 0});
  check_all_methods(problem, {1, 0.5}, {0, 1.5});
  check_close(costate::gradient(problem, {1, 2}, {.steps = 7}).gradient, {2, 0});

  problem.event(above_first_parameter, Crossing::rising, add_first_parameter);
  problem.observation_cost(1, first_state);
  CHECK(order_of(costate::solve(problem, {1, 2}).events) == std::vector<std::size_t>{2, 0});
  check_all_methods(problem, {1, 2}, {3, 0});
  CHECK_THAT(misuse_of([&] {
               costate::solve(problem, {0.9, 2});
             }),
             contains("observation time 1 comes after stop_when ended the run at t = 0.9"));
}

TEST_CASE("a model may be undefined beyond its guard") {
  // A tank with x' = -p (1 + sqrt(x)) is empty at t = 2 (1 - log 2) / p.
  costate::Problem<> tank(1, 1);
  tank.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * (1 + sqrt(x[0])); });
  tank.initial_state(1);
  tank.span(0, 5);
  tank.stop_when(first_state, Crossing::falling);
  tank.terminal_cost([](In x, In p, Real t) { return t; });
  check_close(costate::solve(tank, 1).final_time, 2 * (1 - std::log(2)));
  check_close(costate::gradient(tank, 1).gradient, -2 * (1 - std::log(2)));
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

TEST_CASE("a generous span does not spoil the time of a stop") {
  const Reference fall = references::terminal_event();
  auto problem = fall.problem;
  problem.span(0, GENERATE(1e6, 1e12, 1e20));
  check_close(costate::solve(problem, {1, 2, 0}).final_time, 1, 1e-9);
  check_close(costate::gradient(problem, fall.p).gradient, fall.gradient);
}

TEST_CASE("a tank that empties with a slope of zero") {
  // x' = -p x^power from 1 is empty after 1 / (p (1 - power)). A late start leaves the time fewer digits.
  const auto [power, start, p0] =
      GENERATE(std::tuple(0.5, 0.0, 1.0), std::tuple(0.25, 0.0, 0.83), std::tuple(0.5, 100.0, 1.37));
  CAPTURE(power, start);
  auto tank = scalar_problem(1, 1, 5, [power = power](Real x, In p, Real t) { return -p[0] * pow(x, power); });
  tank.span(start, start + 5);
  tank.stop_when(first_state, Crossing::falling);
  tank.terminal_cost([](In x, In p, Real t) { return t; });
  const double duration = 1 / (p0 * (1 - power));
  check_close(costate::solve(tank, p0).final_time - start, duration);
  check_all_methods(tank, p0, -duration / p0);
}

TEST_CASE("a soft landing that the tolerance does not resolve has no derivative") {
  const auto tank = [](double bottom) {
    auto problem = scalar_problem(1, bottom + 1, 5, [=](Real x, In p, Real t) { return -p[0] * sqrt(x - bottom); });
    problem.stop_when([=](In x, In p, Real t) { return x[0] - bottom; });
    problem.terminal_cost([](In x, In p, Real t) { return t; });
    return problem;
  };
  const double p0 = GENERATE(0.83, 1.0, 1.37);
  for (const auto& stepper : {costate::Stepper(), costate::Stepper::radau()}) {
    CHECK_THAT(failure_of(ErrorKind::not_differentiable,
                          [&] { costate::gradient(tank(0), p0, {.atol = 1e-12, .stepper = stepper}); }),
               contains("leave out atol"));
    CHECK_THAT(failure_of(ErrorKind::not_differentiable, [&] { costate::gradient(tank(1), p0, {.stepper = stepper}); }),
               contains("creeps up to it"));
  }
}

TEST_CASE("a soft landing far below the other states has no derivative") {
  // The level is (1 - p (1 - power) t)^(1 / (1 - power)), so it ends below 1e-100 of what has run out.
  const double power = GENERATE(0.94, 0.95);
  costate::Problem<> tank(2, 1);
  tank.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * pow(x[0], power), p[0] * pow(x[0], power); });
  tank.initial_state({1, 0});
  tank.span(0, 50);
  tank.stop_when(first_state, Crossing::falling);
  tank.terminal_cost([](In x, In p, Real t) { return t; });
  CHECK_THAT(failure_of(ErrorKind::not_differentiable, [&] { costate::gradient(tank, 1); }),
             contains("creeps up to it"));
}

TEST_CASE("a soft landing that underflows has no derivative") {
  auto tank = scalar_problem(1, 1, 100, [](Real x, In p, Real t) { return -p[0] * pow(x, 0.969); });
  tank.stop_when(first_state, Crossing::falling);
  tank.terminal_cost([](In x, In p, Real t) { return t; });
  CHECK_THROWS_AS(costate::gradient(tank, 1, {.stepper = costate::Stepper::radau()}), costate::Error);
}

TEST_CASE("a state that passes through zero with no speed gives its crossing no derivative") {
  const auto timed = [](double x0, const ScalarModel& rhs) {
    auto problem = scalar_problem(1, x0, 50, rhs);
    problem.stop_when(first_state);
    problem.terminal_cost([](In x, In p, Real t) { return t; });
    return problem;
  };
  for (const auto& flat : {timed(-std::numbers::pi, [](Real x, In p, Real t) { return p[0] * (1 + cos(t)); }),
                           timed(-128, [](Real x, In p, Real t) { return 7 * p[0] * pow(t - 2, 6); })}) {
    CHECK_THAT(failure_of(ErrorKind::not_differentiable, [&] { costate::gradient(flat, 1); }),
               contains("creeps up to it"));
  }
  auto counted = scalar_problem(1, -128, 3, [](Real x, In p, Real t) { return 7 * p[0] * pow(t - 2, 6); });
  counted.running_cost([](In x, In p, Real t) { return where(x[0] > 0, 1, 0); });
  CHECK_THAT(failure_of(ErrorKind::not_differentiable, [&] { costate::gradient(counted, 1); }),
             contains("creeps up to it"));
  // As slow, but its errors decay with it: T = log(1 + 1e9 / p).
  check_all_methods(timed(1, [](Real x, In p, Real t) { return -x - 1e-9 * p[0]; }), 1, -1);
}

TEST_CASE("a crossing that only the error of the steps causes has no derivative") {
  const auto approach = [](Real x, In p, Real t) { return p[0] * (1 - x); };
  auto timed = scalar_problem(1, 0, 100, approach);
  timed.running_cost([](In x, In p, Real t) { return where(x[0] < 1, 1, 0); });
  auto stopped = scalar_problem(1, 0, 100, approach);
  stopped.stop_when([](In x, In p, Real t) { return x[0] - 1; });
  stopped.running_cost(first_state);
  for (const auto& stepper : {costate::Stepper(), costate::Stepper::radau()}) {
    failure_of(ErrorKind::not_differentiable, [&] { costate::gradient(timed, 1, {.stepper = stepper}); });
    failure_of(ErrorKind::not_differentiable, [&] { costate::gradient(stopped, 1, {.stepper = stepper}); });
  }
  // Nothing jumps here, so the time does not matter.
  check_all_methods(scalar_problem(1, 0, 100, [](Real x, In p, Real t) { return where(x < p[0], p[0] - x, 0); }), 1, 1);
}

TEST_CASE("events in float") {
  auto problem = scalar_problem<float>(1, 0, 1, [](Real x, In p, Real t) { return Real(2); });
  problem.event(above_first_parameter, Crossing::rising, [](In x, In p, Real t, Out after) { after << 0; });
  problem.observation_cost(0.35, first_state);
  const auto result = costate::gradient(problem, 0.7);
  check_close({result.value, result.gradient[0]}, {1.3, -2}, 1e-5);
}

TEST_CASE("bad events are refused by name") {
  auto problem = decay(1, 2);
  CHECK_THAT(misuse_of([&] { problem.event_at(NAN, add_first_parameter); }), contains("event times[0] is nan"));
  const auto with_data = [](In x, In p, Real t, In y, Out after) {};
  CHECK_THAT(misuse_of([&] {
               problem.event_at({1, 2}, Eigen::Vector3d::Ones(), with_data);
             }),
             contains("3 rows, expected 2"));
  problem.event_at([](In p) { return p[0]; }, [](In x, In p, Real t, Out after) { after[0] = log(1 - t); });
  costate::Solver solver(problem);
  CHECK_THAT(misuse_of([&] { solver.value(-1); }), contains("event time -1 is outside the span"));
  CHECK_THAT(failure_of(ErrorKind::not_finite, [&] { solver.value(1.5); }),
             contains("the jump of event #0") && contains("at t = 1.5") && contains("log(-0.5)"));
  check_close(solver.value(0.5), std::log(0.5) * std::exp(-1.5));

  auto undefined = ramp(1, 2);
  undefined.stop_when([](In x, In p, Real t) { return 1 + sqrt(p[0] - x[0]); });
  CHECK_THAT(failure_of(ErrorKind::not_finite, [&] { costate::solve(undefined, 1.25); }),
             contains("the guard of stop_when #0") && contains("at t = 1.25"));
}
