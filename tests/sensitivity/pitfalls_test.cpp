// Smooth problems on which adjoint methods are known to go wrong. Every answer is a closed form.
#include <cmath>
#include <numbers>

#include "support/checks.hpp"

using costate::ErrorKind;

TEST_CASE("fast decay, which cannot be solved backwards") {
  const auto problem = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return -p[0] * (x - cos(t)); });
  check_all_methods(problem, 50, -3.27546831799e-4);
}

TEST_CASE("an equilibrium, where steps for the state alone are huge", "[slow]") {
  const auto problem = scalar_problem(1, 1, 20, [](Real x, In p, Real t) { return p[0] - x; });
  check_all_methods(problem, 1, 1 - std::exp(-20));
  const auto faster = scalar_problem(1, 1, 20, [](Real x, In p, Real t) { return 100 * (p[0] - x); });
  check_all_methods(faster, 1, 1);
}

TEST_CASE("the gradient integral is under error control", "[slow]") {
  const double omega = GENERATE(20.0, 500.0);
  const auto problem = scalar_problem(1, 0, 1, [=](Real x, In p, Real t) { return p[0] * cos(omega * t); });
  check_all_methods(problem, GENERATE(0, 1), std::sin(omega) / omega);
}

TEST_CASE("observation times may repeat, be unsorted, and lie at the ends") {
  costate::Problem<> problem(1, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = -p[1] * x; });
  problem.initial_state([](In p, Out x0) { x0[0] = p[0]; });
  problem.span(0, 1);
  problem.observation_cost({0.5, 0, 1, 0, 0.5}, [](In x, In p, Real t) { return x[0]; });
  check_all_methods(problem, {1, 1}, {3.58094076060, -0.974410100884});
}

TEST_CASE("both ends of the span are differentiated") {
  auto problem = scalar_problem(2, 0, 1, [](Real x, In p, Real t) { return cos(t); });
  problem.span([](In p) { return p[0]; }, [](In p) { return p[1]; });
  check_all_methods(problem, {0, 1}, {-1, std::cos(1)});
  check_all_methods(problem, {1, -0.5}, {-std::cos(1), std::cos(0.5)});
  check_all_methods(problem, {1, 1}, {-std::cos(1), std::cos(1)});
}

TEST_CASE("a parameter in the cost counts, and an unused one gives exactly zero") {
  costate::Problem<> problem(1, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = -p[0] * x; });
  problem.initial_state(1);
  problem.span(0, 1);
  problem.running_cost([](In x, In p, Real t) { return p[0] * x[0]; });
  check_all_methods(problem, {1, 5}, {std::exp(-1), 0});
  CHECK(costate::gradient(problem, {1, 5}).gradient[1] == 0);
}

TEST_CASE("zero to the power of a parameter", "[slow]") {
  const auto problem = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return pow(t, p[0]); });
  const double n = GENERATE(2.0, 0.3, 12.5);
  check_all_methods(problem, n, -1 / ((n + 1) * (n + 1)));
}

TEST_CASE("a trial step that leaves the domain is rejected") {
  const auto problem = scalar_problem(1, 1, 1.9, [](Real x, In p, Real t) { return -p[0] * sqrt(x); });
  for (Method method : adaptive_methods()) {
    INFO(method.name);
    method.options.first_step = method.options.max_step = GENERATE(0.0, 1.9);
    const auto result = costate::gradient(problem, 1, method.options);
    check_close(result.value, 0.0025);
    check_close(result.gradient, -0.095);
  }
}

TEST_CASE("the model is never called outside the span") {
  check_all_methods(scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return p[0] * sqrt(t); }), 1, 2.0 / 3);
  check_all_methods(scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return p[0] * sqrt(1 - t); }), 1, 2.0 / 3);
  for (const ScalarModel& rhs : {ScalarModel([](Real x, In p, Real t) { return p[0] * sqrt(t); }),
                                 ScalarModel([](Real x, In p, Real t) { return p[0] * sqrt(1 - t); })}) {
    check_close(costate::gradient(scalar_problem<float>(1, 0, 1, rhs), 1).gradient, 2.0 / 3, 1e-4);
  }
}

TEST_CASE("time may run backwards") {
  auto problem = scalar_problem(1, 1, 1, [](Real x, In p, Real t) { return p[0] * x; });
  problem.span(1, 0);
  check_all_methods(problem, 1, -std::exp(-1));
  problem.observation_cost({0.25, 0.5}, [](In x, In p, Real t) { return x[0]; });
  problem.running_cost([](In x, In p, Real t) { return p[0] * t; });
  check_all_methods(problem, 1, -std::exp(-1) - 0.75 * std::exp(-0.75) - 0.5 * std::exp(-0.5) - 0.5);
}

TEST_CASE("the last step ends exactly") {
  auto problem = scalar_problem(3, 0, 1, [](Real x, In p, Real t) { return p[0]; });
  problem.span([](In p) { return p[1]; }, [](In p) { return p[2]; });
  for (const Method& method : adaptive_methods()) {
    costate::Solver solver(problem, method.options);
    const auto check_span = [&](double start, double end) {
      CAPTURE(method.name, start, end);
      const auto result = solver.gradient({1, start, end});
      CHECK_THAT(result.value, WithinRel(end - start, 1e-13));
      CHECK_THAT(result.gradient[0], WithinRel(end - start, 1e-13));
    };
    for (int k = 1; k <= (method.name == "default" ? 1000 : 60); ++k) {
      check_span(0, 0.1 * k);
    }
    check_span(3, 3);
    check_span(0, 1e-17);
    check_span(1e9, 1e9 + 1);
    check_span(1e9, std::nextafter(1e9, 2e9));
  }
}

TEST_CASE("float at a power of two") {
  const float end = GENERATE(std::nextafter(16.0F, 0.0F), 16.0F, std::nextafter(16.0F, 32.0F));
  const auto problem = scalar_problem<float>(1, 0, end, [](Real x, In p, Real t) { return p[0] - x; });
  for (const Method& method : adaptive_methods()) {
    INFO(method.name);
    check_close(costate::gradient(problem, 1, method.options).gradient, 1 - std::exp(-16), 1e-4);
  }
}

TEST_CASE("accuracy does not depend on units") {
  const double cost_unit = GENERATE(1e-12, 1.0, 1e12);
  const double x0 = GENERATE(1e-12, 1e12);
  const double time_unit = GENERATE(1e-9, 1e9);
  costate::Problem<> problem(2, 1);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * x[0] / time_unit, 0; });
  problem.initial_state({x0, 1e20});
  problem.span(0, 3 * time_unit);
  problem.terminal_cost([=](In x, In p, Real t) { return cost_unit * x[0]; });
  problem.running_cost([=](In x, In p, Real t) { return cost_unit * x[0] / time_unit; });
  check_all_methods(problem, 1, cost_unit * x0 * (std::exp(-3) - 1));
}

TEST_CASE("a state that falls by many decades and recovers") {
  const auto problem = scalar_problem(1, 1, 2, [](Real x, In p, Real t) { return p[0] * (t - 0.99) * x; });
  check_all_methods(problem, 100, 0.02 * std::exp(2));
}

TEST_CASE("a state far below another keeps its accuracy", "[slow]") {
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0] * (t - 13.9) * x[0], 0; });
  problem.initial_state({1, 1});
  problem.span(0, 28);
  problem.terminal_cost([](In x, In p, Real t) { return x.sum(); });
  check_all_methods(problem, 1, 2.8 * std::exp(2.8));
}

TEST_CASE("the square root of a state that starts at zero") {
  auto problem = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return p[0]; });
  problem.running_cost([](In x, In p, Real t) { return sqrt(x[0]); });
  check_all_methods(problem, 1, 4.0 / 3);
  check_close(costate::gradient(problem, 1, {.steps = 1000}).gradient, 4.0 / 3, 1e-5);
}

TEST_CASE("a long chain that starts from zero", "[slow]") {
  constexpr int n = 30;
  costate::Problem<> problem(n, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) {
    dxdt = -p[0] * x;
    dxdt.tail(n - 1) += p[0] * x.head(n - 1);
  });
  problem.initial_state(Eigen::VectorXd::Unit(n, 0));
  problem.span(0, 10);
  problem.terminal_cost([](In x, In p, Real t) { return x[n - 1]; });
  // The last state is the Poisson probability of n - 1 at the mean 10 p.
  check_all_methods(problem, 2, std::pow(20, n - 1) * std::exp(-20) / std::tgamma(n) * ((n - 1) / 2.0 - 10));
  CHECK(costate::solve(problem, 2).stats.forward.steps < 1000);
}

TEST_CASE("entries that are all rounding do not stall the solve") {
  costate::Problem<> problem(3, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) {
    dxdt << x[1], p[0] - x[0] - x[1], pow(sin(t + x[0]), 2) + pow(cos(t + x[0]), 2) - 1;
  });
  problem.initial_state({0, 0, 0});
  problem.span(0, 200);
  problem.terminal_cost([](In x, In p, Real t) { return x.sum(); });
  check_all_methods(problem, 1, 1);
  const costate::Stats stats = costate::gradient(problem, 1).stats;
  CHECK(stats.forward.steps + stats.reverse.steps < 3000);
}

TEST_CASE("a perfect fit does not stall the solve", "[slow]") {
  costate::Problem<> problem(1, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = -p[0] * x; });
  problem.initial_state(1);
  problem.span(0, 2);
  problem.running_cost([](In x, In p, Real t) { return pow(x[0] - exp(-t), 2); });
  const auto result = costate::gradient(problem, 1);
  CHECK_THAT(result.gradient[0], WithinAbs(0, 1e-10));
  CHECK(result.stats.forward.steps + result.stats.reverse.steps < 1000);
  CHECK(costate::check_gradient(problem, 1).passed);
}

TEST_CASE("the reverse pass does not step over what the forward pass resolved", "[slow]") {
  const auto problem =
      scalar_problem(1, 0, 10, [](Real x, In p, Real t) { return p[0] * exp(-pow((t - 3.3) / 0.02, 2)); });
  check_all_methods(problem, 1, 0.02 / std::numbers::inv_sqrtpi);
}

TEST_CASE("a saturated exponential has a finite derivative", "[slow]") {
  const auto problem = scalar_problem(1, 0, 2, [](Real x, In p, Real t) { return 1 / (1 + exp(1000 * (t - p[0]))); });
  check_all_methods(problem, 1, 1);
}

TEST_CASE("a captured value may change between calls") {
  double c = 1;
  for (const Method& method : adaptive_methods()) {
    costate::Solver solver(scalar_problem(1, 0, 1, [&](Real x, In p, Real t) { return t < 0.5 ? p[0] : c * p[0]; }),
                           method.options);
    for (const double value : {1.0, 2.0, 2.0, 1.0}) {
      c = value;
      check_close(solver.gradient(1).gradient, (1 + value) / 2);
    }
  }
}

TEST_CASE("no step passes over a pole in t, wherever it lies") {
  const double place = GENERATE(0.001, 0.7, 1.0, 1.9);
  const double order = GENERATE(1.0, 2.0, 3.0);
  const double size = GENERATE(1.0, 1e3);
  CAPTURE(place, order, size);
  const auto pole = scalar_problem(
      1, 1, 2, [=](Real x, In p, Real t) { return p[0] / (order == 1 ? abs(t - place) : pow(t - place, order)); });
  CHECK_THROWS_WITH(costate::solve(pole, size), contains("blows up") || contains("singular"));
}

TEST_CASE("a peak in t that is far narrower than the span is no pole") {
  const double width = 1e-9;
  const auto peak =
      scalar_problem(1, 0, 2, [=](Real x, In p, Real t) { return p[0] / ((t - 1) * (t - 1) + width * width); });
  CHECK_THAT(costate::solve(peak, 1).value, WithinRel(2 * std::atan(1 / width) / width, 1e-6));
}

TEST_CASE("blow-up is an error that names the time") {
  const auto problem = scalar_problem(1, 1, 2, [](Real x, In p, Real t) { return p[0] * x * x; });
  const auto pole = scalar_problem(1, 1, 2, [](Real x, In p, Real t) { return p[0] / pow(t - 1, 2); });
  for (const Method& method : adaptive_methods()) {
    for (const auto& singular : {problem, pole}) {
      const std::string message =
          failure_of(ErrorKind::blow_up, [&] { costate::gradient(singular, 1, method.options); });
      CAPTURE(method.name, message);
      REQUIRE_THAT(message, contains("x[0] blows up at t = "));
      CHECK_THAT(std::stod(message.substr(message.find("t = ") + 4)), WithinAbs(1, 1e-6));
    }
  }
}
