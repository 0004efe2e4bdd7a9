// Where rounding takes the digits of a result, each call gives a right derivative or refuses.
#include <cmath>
#include <functional>
#include <numbers>
#include <string>

#include "support/checks.hpp"
#include "support/routes.hpp"

namespace {

using namespace trust;

using Rate = std::function<Real(Real u)>;

Real singular_rate(Real u) { return u / (1 - exp(-u)); }

// A voltage that settles on p, and a gate whose opening rate has a removable 0 / 0 at -40.
costate::Problem<> gate(double end, const Rate& rate) {
  costate::Problem<> problem(2, 1);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) {
    dxdt << (p[0] - x[0]) / 0.1, rate((x[0] + 40) / 10) * (1 - x[1]) - 4 * exp(-(x[0] + 65) / 18) * x[1];
  });
  problem.initial_state({-65, 0.05});
  problem.span(0, end);
  return problem;
}

}  // namespace

TEST_CASE("a small remainder of a conserved sum is right or refused", "[slow]") {
  // E5 of the test set of Enright, Hull and Lindberg.
  costate::Problem<> problem(4, 1);
  problem.dynamics([](In y, In p, Real t, Out dydt) {
    const Real first = p[0] * y[0];
    const Real second = 1.1e7 * y[0] * y[2];
    const Real third = 1.13e9 * y[1] * y[2];
    dydt << -first - second, first - third, first - second - third + 1.13e3 * y[3], second - 1.13e3 * y[3];
  });
  problem.initial_state({1.76e-3, 0, 0, 0});
  problem.span(0, 1e11);
  problem.terminal_cost(state(1));
  for (const GradientMethod method : {GradientMethod::automatic, GradientMethod::forward_sensitivities}) {
    is_right_or_refused([&] { return costate::gradient(problem, 7.89e-10, {.method = method}).value; }, 1.019258e-20,
                        "cancels");
  }
}

TEST_CASE("a state that is counted down to almost nothing is right or refused") {
  const double end = GENERATE(10.0, 20.0, 25.0, 28.0);
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * x[0], -3 * p[0] * x[0]; });
  problem.initial_state({1, 3});
  problem.span(0, end);
  for (const Route& route : routes()) {
    INFO(route.name << " to " << end);
    const bool answered =
        is_right_or_refused([&] { return route.derivative(problem, 1, end, 1); }, -3 * end * std::exp(-end), "cancels");
    CHECK((answered || end > 10));
  }
}

TEST_CASE("small changes on a large offset have a right gradient") {
  const double offset = GENERATE(1e5, 1e7);
  costate::Problem<> problem(2, 1);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt << x[1], p[0] * (offset - x[0]); });
  problem.initial_state({offset + 1, 0});
  problem.span(0, 30);
  for (const Route& route : routes()) {
    INFO(route.name);
    check_close(route.derivative(problem, 0, 30, 1), -15 * std::sin(30));
  }
}

// The answers are from an independent computation.
TEST_CASE("a state that settles on a removable 0 / 0 is refused, and the remedy works") {
  const auto [end, exact] = GENERATE(table<double, double>({{2, 0.02563794}, {5, 0.02638653}}));
  const Rate rate = GENERATE(Rate(singular_rate), Rate([](Real u) { return u * pow(1 - exp(-u), -1); }),
                             Rate([](Real u) { return u / 2 * (1 + 1 / tanh(u / 2)); }));
  const Rate series = [&](Real u) {
    return where(abs(u) < 0.05, 1 + u / 2 + pow(u, 2) / 12 - pow(u, 4) / 720, rate(u));
  };
  check_close(routes()[0].derivative(gate(end, series), 1, end, -40), exact);
  for (const Route& route : routes()) {
    INFO(route.name << " to " << end);
    try {
      check_close(route.derivative(gate(end, rate), 1, end, -40), exact, 3e-6);
    } catch (const costate::Error& error) {
      CHECK_THAT(error.what(), contains("cancels") || contains(" / 0) is "));
    }
  }
}

TEST_CASE("a state that only passes a removable 0 / 0 is not refused") {
  const Rate series = [](Real u) { return where(abs(u) < 1e-3, 1 + u / 2 + u * u / 12, singular_rate(u)); };
  for (int k = 0; k < 40; ++k) {
    const double p = -39 + k;
    check_close(routes()[0].derivative(gate(2, singular_rate), 1, 2, p),
                routes()[0].derivative(gate(2, series), 1, 2, p));
  }
}

TEST_CASE("a removable 0 / 0 in p is refused in every callable") {
  const double p = GENERATE(1e-7, -1e-9, 1e-12);
  const auto ratio = [](const Real& u) { return (exp(u) - 1) / u; };
  costate::Problem<> problem = scalar_problem(1, 1, 1, [](Real x, In, Real t) { return -x; });
  std::string name;
  SECTION("dynamics") {
    name = "dynamics";
    problem.dynamics([=](In x, In q, Real t, Out dxdt) { dxdt = -ratio(q[0]) * x; });
  }
  SECTION("the start") {
    name = "initial_state";
    problem.initial_state([=](In q, Out x0) { x0 << ratio(q[0]); });
  }
  SECTION("a cost") {
    name = "terminal_cost";
    problem.terminal_cost([=](In x, In q, Real t) { return x[0] * ratio(q[0]); });
  }
  for (const GradientMethod method : {GradientMethod::automatic, GradientMethod::forward_sensitivities}) {
    CHECK_THAT(failure_of(ErrorKind::ill_conditioned, [&] { costate::gradient(problem, p, {.method = method}); }),
               contains("a formula in " + name + " cancels") && contains("p[0]"));
  }
  failure_of(ErrorKind::ill_conditioned, [&] { costate::gradients(problem, Eigen::Vector2d(1, p)); });
  CHECK(costate::gradient(problem, 0.01).stats.verifications == 0);
}

TEST_CASE("quotients that lose digits harmlessly are not refused") {
  SECTION("a circuit at rest, in farads") {
    const auto problem = scalar_problem(2, 1, 1e-6, [](Real x, In p, Real t) { return (1e-3 - x / p[0]) / p[1]; });
    check_close(costate::gradient(problem, {1e3, 1e-12}).gradient, {1e-3, 0});
  }
  SECTION("a share of one species, as it decays") {
    costate::Problem<> problem(3, 1);
    problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * x[0], -x[1], p[0] * x[0] / (x[0] + x[1]); });
    problem.initial_state({1, 0, 0});
    problem.span(0, 60);
    problem.terminal_cost(state(2));
    check_close(costate::gradient(problem, 1).gradient, 60);
  }
  SECTION("relative residuals at an exact fit") {
    auto problem = scalar_problem(1, 1, 30, [](Real x, In p, Real t) { return -p[0] * x; });
    problem.observation_cost({1, 30}, [](In x, In p, Real t) { return pow((x[0] - exp(-t)) / x[0], 2); });
    CHECK_THAT(costate::gradient(problem, 1).gradient[0], WithinAbs(0, 1e-5));
  }
}

TEST_CASE("a model that reads a coarsely rounded time is right or refused") {
  const double start = GENERATE(1e3, 1e6, 1e8, 1.7e9, 3e10);
  const double frequency = 6 * std::numbers::pi;
  costate::Problem<> problem(1, 1);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt[0] = p[0] * cos(frequency * (t - start)) - x[0]; });
  problem.initial_state(0);
  problem.span(start, start + 1);
  for (const Route& route : routes()) {
    INFO(route.name << " from " << start);
    const bool answered = is_right_or_refused([&] { return route.derivative(problem, 0, start + 1, 1); },
                                              (1 - std::exp(-1)) / (1 + frequency * frequency), "count time from");
    CHECK((answered || start > 1e6));
  }
}

TEST_CASE("a gradient near zero at an optimum is judged against its terms") {
  costate::Problem<> problem = lorenz(20);
  problem.terminal_cost([](In x, In p, Real t) { return pow(x[2] - 34.9016086811, 2); });
  const auto result = costate::gradient(problem, 28);
  CHECK(result.stats.verifications > 0);
  // The terms are 2 z dz/dp = 2e4.
  CHECK_THAT(result.gradient[0], WithinAbs(0, 2e4 * 1e-6));
}

TEST_CASE("a perfect fit is solved once") {
  costate::Problem<> problem(1, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = -p[0] * x; });
  problem.initial_state(1);
  problem.span(0, 2);
  problem.running_cost([](In x, In p, Real t) { return pow(x[0] - exp(-t), 2); });
  for (const double p : {1.0, 1 + 1e-9, 1 + 1e-6}) {
    CHECK(costate::gradient(problem, p).stats.verifications == 0);
  }
}

TEST_CASE("a state that has come to rest between large terms is judged against them", "[slow]") {
  const double end = GENERATE(46.0, 50.0, 70.0, 1000.0);
  costate::Problem<> problem(3, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << x[1], 9.81 - 4 * x[0] - p[0] * x[1], x[1] - x[2]; });
  problem.initial_state({0, 0, 0});
  problem.span(0, end);
  // The velocity and its derivative decay as t exp(-t / 2).
  for (const Route& route : routes()) {
    INFO(route.name << " to " << end);
    CHECK_THAT(route.derivative(problem, 1, end, 1), WithinAbs(0, 1e-7));
    CHECK_THAT(route.derivative(problem, 2, end, 1), WithinAbs(0, 1e-7));
  }
  problem.terminal_cost([](In x, In p, Real t) { return x[1] * x[1]; });
  CHECK_THAT(costate::gradient(problem, 1).gradient[0], WithinAbs(0, 1e-14));
  CHECK_THAT(costate::hessian(problem, 1)(0, 0), WithinAbs(0, 1e-12));
}
