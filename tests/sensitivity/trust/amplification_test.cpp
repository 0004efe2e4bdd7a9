// Where the dynamics amplify the errors of the steps, each call gives a right derivative or refuses.
#include <cmath>
#include <functional>

#include "support/checks.hpp"
#include "support/routes.hpp"

namespace {

using namespace trust;

costate::Problem<> van_der_pol(double end) {
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << x[1], p[0] * (1 - x[0] * x[0]) * x[1] - x[0]; });
  problem.initial_state({2, 0});
  problem.span(0, end);
  return problem;
}

}  // namespace

TEST_CASE("a fast state that rests at zero does not spoil the gradient") {
  const double rate = GENERATE(5.0, 100.0, 1e5);
  const double start = GENERATE(-1e3, -1e7);
  costate::Problem<> problem(2, 2);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) {
    dxdt << p[0] * where(t < 0, 1, 2) - 0.1 * x[0] * (1 + x[1]), rate * (p[1] - x[1]);
  });
  problem.initial_state({0, 0});
  problem.span(start, 60);
  problem.observation_cost({5, 60}, state(0));
  // With k = 0.1 (1 + p[1]), x = p[0] (2 - exp(-k t)) / k for t > 0.
  const auto x = [](double t) { return 20 - 10 * std::exp(-t / 10); };
  const auto by_second = [&](double t) { return t * std::exp(-t / 10) - x(t); };
  for (const GradientMethod method :
       {GradientMethod::automatic, GradientMethod::discrete_adjoint, GradientMethod::forward_sensitivities}) {
    INFO("rate " << rate << ", start " << start << ", method " << static_cast<int>(method));
    check_close(costate::gradient(problem, {1, 0}, {.method = method}).gradient,
                {x(5) + x(60), by_second(5) + by_second(60)});
  }
}

TEST_CASE("fixed steps that are unstable for the derivative alone are refused") {
  const auto method =
      GENERATE(GradientMethod::automatic, GradientMethod::continuous_adjoint, GradientMethod::forward_sensitivities);
  const auto problem = scalar_problem(1, 1, 20, [](Real x, In p, Real t) { return p[0] - x; });
  for (const int steps : {2, 5, 6}) {
    const costate::Options options{.stepper = Stepper::rk4(), .method = method, .steps = steps};
    CHECK_THAT(failure_of(ErrorKind::ill_conditioned, [&] { costate::gradient(problem, 1, options); }),
               contains("unstable for the derivative") && contains("Options::steps"));
    failure_of(ErrorKind::ill_conditioned, [&] { costate::gradients(problem, Eigen::Vector2d(1, 1), options); });
  }
  check_close(costate::gradient(problem, 1, {.stepper = Stepper::rk4(), .method = method, .steps = 20}).gradient, 1);
  check_close(costate::gradient(problem, 1, {.stepper = Stepper::radau(), .method = method, .steps = 5}).gradient, 1);
}

TEST_CASE("long fixed steps that define another map are differentiated as they are") {
  const auto problem = scalar_problem(1, 1, 6, [](Real x, In p, Real t) { return -p[0] * x; });
  // F = (1 - 3 p)^2.
  check_close(costate::gradient(problem, 1, {.stepper = Stepper::euler(), .steps = 2}).gradient, 12, 1e-14);
}

// The answers are from Taylor series of order 40 in 60 digits.
TEST_CASE("chaos gives a right derivative, and later a refusal", "[slow]") {
  const auto [end, exact] = GENERATE(table<double, double>({{15, -8.97036836732},
                                                            {17, 114.26029238},
                                                            {19, -730.741793952},
                                                            {20, 330.595005278},
                                                            {22, -19450.8132951},
                                                            {26, 235381.904343},
                                                            {30, -7066226.98771},
                                                            {33, 88791246.2012},
                                                            {40, -58097739905.6}}));
  for (const Route& route : routes()) {
    INFO(route.name << " to " << end);
    const bool answered =
        is_right_or_refused([&, end = end] { return route.derivative(lorenz(end), 2, end, 28); }, exact, "chaotic");
    CHECK((end > 22 ? end < 40 || !answered : answered));
  }
}

TEST_CASE("every kind of derivative of a long chaotic run is refused", "[slow]") {
  costate::Problem<> problem = lorenz(100);
  const auto is_refused = [](const std::function<void()>& call) {
    CHECK_THAT(failure_of(ErrorKind::ill_conditioned, call), contains("chaotic") && contains("shorten the span"));
  };
  is_refused([&] { costate::sensitivities(problem, 28); });
  SECTION("of a running cost") { problem.running_cost(state(2)); }
  SECTION("of a cost on a large offset") {
    problem.terminal_cost([](In x, In p, Real t) { return 1e12 + x[2]; });
  }
  SECTION("of a fit") {
    problem.least_squares(Eigen::VectorXd::LinSpaced(20, 5, 100), Eigen::MatrixXd::Zero(20, 3));
    is_refused([&] { costate::minimize(problem, 28); });
  }
  is_refused([&] { costate::gradient(problem, 28); });
  is_refused([&] { costate::hessian(problem, 28); });
  is_refused([&] { costate::gradient(problem, 28, {.stepper = Stepper::rk4(), .steps = 10'000}); });
}

TEST_CASE("chaos is noticed through a parameter that is zero or tiny", "[slow]") {
  const double p = GENERATE(0.0, 1e-12);
  costate::Problem<> problem(3, 1);
  problem.dynamics([](In x, In, Real t, Out dxdt) {
    dxdt << 10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 * x[2] / 3;
  });
  problem.initial_state([](In q, Out x0) { x0 << 1 + q[0], 1, 1; });
  problem.span(0, 45);
  for (const Route& route : routes()) {
    INFO(route.name << " at " << p);
    failure_of(ErrorKind::ill_conditioned, [&] { route.derivative(problem, 2, 45, p); });
  }
}

TEST_CASE("the accuracy that is asked for follows rtol") {
  costate::Problem<> problem = lorenz(33);
  problem.terminal_cost(state(2));
  failure_of(ErrorKind::ill_conditioned, [&] { costate::gradient(problem, 28); });
  const auto loose = costate::gradient(problem, 28, {.rtol = 1e-6});
  check_close(loose.gradient, 88791246.2012, 1e-2);
  CHECK(loose.stats.verifications > 0);
  CHECK(loose.stats.rtol < 1e-6);
}

TEST_CASE("an ordinary problem is solved once, also after a doubtful one") {
  costate::Problem<> problem = lorenz(20);
  problem.terminal_cost(state(2));
  costate::Solver solver(problem);
  const auto before = solver.gradient(10);
  CHECK(before.stats.verifications == 0);
  CHECK(solver.gradient(28).stats.verifications > 0);
  const auto after = solver.gradient(10);
  CHECK(after.stats.rtol == 1e-10);
  CHECK(after.gradient == before.gradient);
}

// The answers are from an independent computation.
TEST_CASE("ill-conditioned timing gives a right derivative or a refusal", "[slow]") {
  const auto [mu, exact] = GENERATE(table<double, double>({{1e4, 1.786852e-4}, {1e5, 1.786948e-5}}));
  for (const Route& route : routes()) {
    INFO(route.name << " with " << mu);
    const bool answered = is_right_or_refused(
        [&, mu = mu] { return route.derivative(van_der_pol(2 * mu), 0, 2 * mu, mu); }, exact, "timing");
    CHECK((answered || mu > 1e4 || route.name != "default"));
  }
}

TEST_CASE("a search backs away from points whose gradient is refused") {
  // The least F is at the removable 0 / 0, so the search must end beside it.
  auto problem = scalar_problem(1, 1, 1, [](Real x, In p, Real t) { return -x * (exp(p[0]) - 1) / p[0]; });
  problem.terminal_cost([](In x, In p, Real t) { return -x[0] + pow(x[0] - std::exp(-1), 2); });
  CHECK_THAT(costate::minimize(problem, 0.5).parameters[0], WithinAbs(0, 1e-3));
}

TEST_CASE("standard errors are right where the timing is ill-conditioned", "[slow]") {
  constexpr double mu = 300;
  costate::Problem<> problem = van_der_pol(2 * mu);
  const auto value = [&](double p) { return costate::solve(problem, p, {.rtol = 1e-12}).state(2 * mu)[0]; };
  const double slope = (8 * (value(mu + 0.5) - value(mu - 0.5)) - (value(mu + 1) - value(mu - 1))) / 6;
  problem.least_squares(
      2 * mu, Eigen::MatrixXd{{value(mu)}}, [](In x, In, Real, Out y) { y[0] = x[0]; }, 0.01);
  check_close(costate::minimize(problem, mu).standard_errors, 0.01 / slope, 3e-6);
}

TEST_CASE("instability that no parameter reaches is noticed", "[slow]") {
  costate::Problem<> problem(4, 1);
  problem.span(0, 50);
  SECTION("a chaotic driver") {
    problem.dynamics([](In x, In p, Real t, Out dxdt) {
      dxdt << 10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 * x[2] / 3, p[0] * (x[0] - x[3]);
    });
    problem.initial_state({1, 1, 1, 0});
  }
  SECTION("a solution, sin t, that repels its neighbours") {
    problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << 0.6 * (x[0] - sin(t)) + cos(t), 0, 0, p[0] * x[0]; });
    problem.initial_state({0, 0, 0, 0});
  }
  for (const Route& route : routes()) {
    INFO(route.name);
    CHECK_THAT(failure_of(ErrorKind::ill_conditioned, [&] { route.derivative(problem, 3, 50, 1); }),
               contains("unstable"));
  }
}

TEST_CASE("a small fit with a known input is solved once") {
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -2 * x[0], 2 * x[0] - p[0] * x[1]; });
  problem.initial_state({1, 0});
  problem.span(0, 5);
  problem.observation_cost(Eigen::VectorXd::LinSpaced(10, 1, 5), state(1));
  const auto result = costate::gradient(problem, 1);
  CHECK(result.stats.verifications == 0);
}

TEST_CASE("unstable fixed steps are noticed through a parameter near zero") {
  const double rest = GENERATE(0.0, 1e-6, 1e-30);
  costate::Problem<> problem(2, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0] - 0.1 * x[0] * (1 + x[1]), 5 * (p[1] - x[1]); });
  problem.initial_state({0, rest});
  problem.span(0, 74);
  problem.terminal_cost(state(0));
  failure_of(ErrorKind::ill_conditioned, [&] {
    costate::gradient(problem, {1, rest}, {.stepper = Stepper::rk4(), .steps = 130});
  });
}

TEST_CASE("a chaotic map of events is refused") {
  auto problem = scalar_problem(1, 0.3, 46, [](Real x, In p, Real t) { return 0; });
  problem.event_at(Eigen::VectorXd::LinSpaced(45, 1, 45),
                   [](In x, In p, Real t, Out after) { after[0] = p[0] * x[0] * (1 - x[0]); });
  CHECK_THAT(failure_of(ErrorKind::ill_conditioned, [&] { costate::gradient(problem, 3.99); }), contains("chaotic"));
  // It has settled on the fixed point 1 - 1 / p.
  check_close(costate::gradient(problem, 2.5).gradient, 0.16);
}

TEST_CASE("a run that ends at a turning point has a right gradient") {
  // An orbit of eccentricity 1 / 2, for almost ten periods. The answer is from Kepler's equation.
  constexpr double end = 62.83;
  costate::Problem<> problem(4, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) {
    const Real pull = p[0] / pow(x[0] * x[0] + x[1] * x[1], 1.5);
    dxdt << x[2], x[3], -pull * x[0], -pull * x[1];
  });
  problem.initial_state({0.5, 0, 0, std::sqrt(3.0)});
  problem.span(0, end);
  for (const Route& route : routes()) {
    INFO(route.name);
    check_close(route.derivative(problem, 0, end, 1), 2.328605175, 3e-6);
  }
}
