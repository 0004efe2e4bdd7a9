// Events at given times, and the order of events that coincide. Every answer is a closed form.
#include <cmath>
#include <vector>

#include "support/checks.hpp"
#include "support/events.hpp"
#include "support/references.hpp"

namespace {

using namespace hybrid;
using costate::ErrorKind;
using references::first_state;

costate::Problem<> decay(int parameters, double end) {
  return scalar_problem(parameters, 0, end, [](Real x, In p, Real t) { return -x; });
}

}  // namespace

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

TEST_CASE("each of many doses has its own parameter, constant and captured value") {
  constexpr int doses = 500;
  auto problem = scalar_problem(doses, 0, doses, [](Real x, In p, Real t) { return -x / doses; });
  const costate::Constants shares = problem.constants(Eigen::VectorXd::LinSpaced(doses, 1, doses).eval());
  double unit = 1;
  for (int i = 0; i < doses; ++i) {
    problem.event_at(i, [=, &unit](In x, In p, Real t, Out after) { after[0] += unit * shares[i] * p[i]; });
  }
  const Eigen::VectorXd expected =
      Eigen::VectorXd::NullaryExpr(doses, [](int i) { return (i + 1) * std::exp(1.0 * i / doses - 1); });
  costate::Solver solver(problem);
  check_close(solver.gradient(Eigen::VectorXd::Ones(doses)).gradient, expected);
  unit = 2;
  check_close(solver.gradient(Eigen::VectorXd::Ones(doses)).gradient, (2 * expected).eval());
}
