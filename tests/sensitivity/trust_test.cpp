// Derivatives of ill-conditioned problems are right or refused, through every call that gives them.
#include <cmath>
#include <functional>
#include <numbers>
#include <optional>
#include <string>
#include <vector>

#include "support/checks.hpp"

namespace {

using costate::ErrorKind;
using costate::GradientMethod;
using costate::Stepper;

auto state(Eigen::Index i) {
  return [i](In x, In p, Real t) { return x[i]; };
}

// A way to dF/dp for F = x[index](end), given a problem without a cost.
struct Route {
  std::string name;
  std::function<double(costate::Problem<> problem, Eigen::Index index, double end, double p)> derivative;
};

std::vector<Route> routes() {
  using Problem = costate::Problem<>;
  const auto with_cost = [](Problem problem, Eigen::Index index) {
    problem.terminal_cost(state(index));
    return problem;
  };
  const auto by = [=](const costate::Options& options) {
    return [=](const Problem& problem, Eigen::Index index, double, double p) {
      return costate::gradient(with_cost(problem, index), p, options).gradient[0];
    };
  };
  const auto residuals = [](Problem problem, Eigen::Index index, double end, double p) {
    problem.least_squares(end, Eigen::MatrixXd{{0}}, [=](In x, In, Real, Out y) { y[0] = x[index]; });
    return costate::Solver(problem).residuals(p).jacobian(0, 0);
  };
  const auto small_fit = [](Problem problem, Eigen::Index index, double end, double p) {
    problem.observation_cost(Eigen::VectorXd::Constant(10, end), state(index));
    return costate::gradient(problem, p).gradient[0] / 10;
  };
  return {{"default", by({})},
          {"continuous", by({.method = GradientMethod::continuous_adjoint})},
          {"discrete", by({.method = GradientMethod::discrete_adjoint})},
          {"forward", by({.method = GradientMethod::forward_sensitivities})},
          {"radau", by({.stepper = Stepper::radau()})},
          {"checkpoints", by({.memory = 1 << 18})},
          {"residuals", residuals},
          {"small fit", small_fit},
          {"sensitivities",
           [=](const Problem& problem, Eigen::Index index, double end, double p) {
             return costate::sensitivities(with_cost(problem, index), p).sensitivity(end)(index, 0);
           }},
          {"pullback",
           [](const Problem& problem, Eigen::Index index, double end, double p) {
             const auto n = costate::solve(problem, p).state(end).size();
             return costate::Solver(problem).pullback(p, end, Eigen::RowVectorXd::Unit(n, index))[0];
           }},
          {"batch", [=](const Problem& problem, Eigen::Index index, double, double p) {
             return costate::gradients(with_cost(problem, index), Eigen::Vector2d(p, p)).gradients(1, 0);
           }}};
}

// Returns whether there was an answer.
bool is_right_or_refused(const std::function<double()>& answer, double exact, const std::string& cause) {
  try {
    const double given = answer();
    CHECK_THAT(given, WithinRel(exact, 3e-6));
    return true;
  } catch (const costate::Error& error) {
    CHECK(error.kind() == ErrorKind::ill_conditioned);
    CHECK_THAT(error.what(), contains(cause));
    return false;
  }
}

costate::Problem<> lorenz(double end) {
  costate::Problem<> problem(3, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) {
    dxdt << 10 * (x[1] - x[0]), x[0] * (p[0] - x[2]) - x[1], x[0] * x[1] - 8 * x[2] / 3;
  });
  problem.initial_state({1, 1, 1});
  problem.span(0, end);
  return problem;
}

costate::Problem<> van_der_pol(double end) {
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << x[1], p[0] * (1 - x[0] * x[0]) * x[1] - x[0]; });
  problem.initial_state({2, 0});
  problem.span(0, end);
  return problem;
}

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

TEST_CASE("every kind of derivative of a long chaotic run is refused") {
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

TEST_CASE("a small fit with a known input keeps its lanes") {
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -2 * x[0], 2 * x[0] - p[0] * x[1]; });
  problem.initial_state({1, 0});
  problem.span(0, 5);
  problem.observation_cost(Eigen::VectorXd::LinSpaced(10, 1, 5), state(1));
  const auto result = costate::gradient(problem, 1);
  CHECK((result.stats.method == GradientMethod::forward_sensitivities ||
         result.stats.backend == costate::Backend::interpreter));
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
