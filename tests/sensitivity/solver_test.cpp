#include <cmath>
#include <numbers>
#include <sstream>
#include <vector>

#include "support/checks.hpp"

namespace {

using costate::ErrorKind;
constexpr double missing = std::numeric_limits<double>::quiet_NaN();

// x = p0 exp(p1 t) on [0, 2], with no cost yet.
costate::Problem<> exponential_growth() {
  costate::Problem<> problem(1, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = p[1] * x; });
  problem.initial_state([](In p, Out x0) { x0[0] = p[0]; });
  problem.span(0, 2);
  return problem;
}

costate::Problem<> with_root(const std::function<Real(Real, Real)>& g, double guess) {
  auto problem = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return 0; });
  problem.initial_condition([g](In x0, In p, Out residual) { residual[0] = g(x0[0], p[0]); }, guess);
  return problem;
}

}  // namespace

TEST_CASE("state and costate at any time") {
  auto problem = exponential_growth();
  problem.running_cost([](In x, In p, Real t) { return x[0]; });
  problem.observation_cost(1.5, [](In x, In p, Real t) { return x[0]; });
  for (Method method : adaptive_methods()) {
    method.options.keep_trajectory = true;
    const auto result = costate::gradient(problem, {3, 1}, method.options);
    for (const double t : {0.0, 0.123, 1.0, 1.5, 1.6, 1.999}) {
      CAPTURE(method.name, t);
      check_close(result.state(t), 3 * std::exp(t));
      if (method.options.method == costate::GradientMethod::forward_sensitivities) {
        check_close(result.sensitivity(t), {std::exp(t), 3 * t * std::exp(t)});
      } else {
        check_close(result.costate(t), std::expm1(2 - t) + (t <= 1.5 ? std::exp(1.5 - t) : 0));
        CHECK(result.costate(2)[0] == 0);
      }
    }
  }
}

TEST_CASE("the forward and the adjoint integrator can be called in turn") {
  auto problem = exponential_growth();
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  costate::ForwardIntegrator forward(problem);
  costate::AdjointIntegrator adjoint(forward);
  CHECK_THAT(misuse_of([&] { adjoint.integrate(); }), contains("call integrate(p) first"));

  const double growth = std::exp(1.0);
  check_close(forward.integrate({3, 0.5}), 3 * growth);
  const auto back = adjoint.integrate();
  check_close(back.initial_costate, growth);
  check_close(back.direct_gradient, {0, 6 * growth});
  check_close(forward.through_initial_state(back.initial_costate), {growth, 0});
}

TEST_CASE("least squares with missing data and sigma") {
  const Eigen::Vector3d times(2, 0, 1);
  Eigen::Matrix<double, 3, 2> data;
  data << 1, missing, 5, 1, missing, 3;
  const auto predict = [](In x, In p, Real t, Out y) { y << x[0], t < 2 ? x[0] * x[0] : sqrt(-x[0]); };
  const auto with = [&](const costate::Sigma& sigma) {
    auto problem = exponential_growth();
    problem.least_squares(times, data, predict, sigma);
    return problem;
  };
  // At p = (2, 0) the residuals are 1 and -3 in the first column, and 3 and 1 in the second.
  const auto solution = costate::solve(with({}), {2, 0});
  check_close(solution.value, 10);
  check_close(solution.predictions.col(0), {2, 2, 2});
  check_all_methods(with({}), {2, 0}, {14, 12});
  check_all_methods(with(2), {2, 0}, {3.5, 3});
  check_all_methods(with({1, 2}), {2, 0}, {2, 6});
  Eigen::Matrix<double, 3, 2> each;
  each << 1, missing, 3, 1, missing, 2;
  check_all_methods(with(each), {2, 0}, {1 - 1.0 / 3 + 12 + 1, 4 + 2});
}

TEST_CASE("costs add up, and predictions keep the order of the data") {
  auto problem = exponential_growth();
  problem.least_squares(std::vector{2.0, 1.0}, Eigen::Vector2d(0, 0), Eigen::Vector2d(1, 2));
  problem.observation_cost({0, 1}, Eigen::Vector2d(5, missing),
                           [](In x, In p, Real t, In y) { return isnan(y[0]) ? 0 : y[0] * x[0]; });
  problem.terminal_cost([](In x, In p, Real t) { return p[0]; });
  problem.terminal_cost([](In x, In p, Real t) { return 7; });
  problem.running_cost([](In x, In p, Real t) { return t; });
  problem.running_cost([](In x, In p, Real t) { return p[1]; });
  const double b = std::numbers::ln2;
  const auto solution = costate::solve(problem, {1, b});
  check_close(solution.predictions, {4, 2});
  check_close(solution.value, 8.5 + 5 + 1 + 7 + 2 + 2 * b);
  check_all_methods(problem, {1, b}, {17 + 5 + 1, 33 + 2});
}

TEST_CASE("an observation time that misses the end by rounding is the end") {
  auto problem = exponential_growth();
  problem.span(0, 0.3);
  problem.observation_cost(3 * 0.1, [](In x, In p, Real t) { return x[0]; });
  check_all_methods(problem, {1, 0}, {1, 0.3});
}

TEST_CASE("pullback differentiates a loss computed elsewhere") {
  auto problem = exponential_growth();
  problem.running_cost([](In x, In p, Real t) { return 100 * x[0]; });
  std::vector<Method> methods = adaptive_methods();
  methods.push_back({"fixed", {.stepper = costate::Stepper::rk4(), .steps = 201}});
  for (const Method& method : methods) {
    INFO(method.name);
    const Eigen::VectorXd gradient =
        costate::Solver(problem, method.options).pullback({3, 1}, {1.5, 0}, Eigen::Vector2d(2, 5));
    check_close(gradient, {2 * std::exp(1.5) + 5, 9 * std::exp(1.5)});
  }
}

TEST_CASE("constants, the initial state and data change without a new trace") {
  costate::Problem<> problem(1, 1);
  const auto offset = problem.constants(10);
  const auto c = problem.constants({2, 3});
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt[0] = c.vector().prod() * p[0] + offset[0] - 10; });
  problem.initial_state(0);
  problem.span(0, 1);
  const auto observations = problem.least_squares(1, Eigen::VectorXd::Zero(1));
  costate::Solver solver(problem);
  const auto first = solver.gradient(1);
  CHECK(first.stats.traces == 2);

  const auto check_without_trace = [](costate::Solver<>& changed, double expected) {
    const auto result = changed.gradient(1);
    check_close(result.gradient, expected);
    CHECK(result.stats.traces == 0);
  };
  solver.set(c, {1, 2});
  check_without_trace(solver, 4);
  solver.initial_state(1);
  check_without_trace(solver, 6);
  solver.set(observations, Eigen::VectorXd::Ones(1));
  check_without_trace(solver, 4);
  solver.set(observations, {0.5, 1}, Eigen::Vector2d(0, 0));
  check_without_trace(solver, 8);

  costate::Solver copy = solver;
  check_close(copy.gradient(1).gradient, 8);
  check_close(first.gradient, 36);
  check_close(costate::gradient(problem, 1).gradient, 36);
}

TEST_CASE("results outlive later calls, the solver and the problem") {
  const auto first = [] {
    costate::Solver solver(exponential_growth());
    auto solution = solver.solve({1, 1});
    solver.solve({5, -1});
    return solution;
  }();
  check_close(first.state(1), std::numbers::e);
}

TEST_CASE("a solver is an objective for an optimiser") {
  auto problem = exponential_growth();
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  costate::Solver solver(problem);
  Eigen::VectorXd resized;
  std::vector<double> standard;
  Eigen::Vector2d fixed;
  check_close(solver(Eigen::Vector2d(3, 0), resized), 3);
  solver(std::vector{3.0, 0.0}, standard);
  solver({3, 0}, fixed);
  for (const costate::Values& gradient : std::vector<costate::Values>{resized, standard, fixed}) {
    check_close(gradient, {1, 6});
  }
  Eigen::Vector3d too_long;
  CHECK_THAT(misuse_of([&] { solver({3, 0}, too_long); }), contains("has 3 entries, expected 2"));
}

TEST_CASE("a problem may have no parameters") {
  costate::Problem<1, 0> problem;
  problem.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt = -x; });
  problem.initial_state(1);
  problem.span(0, 1);
  problem.terminal_cost([](const auto& x, const auto& p, auto t) { return x[0]; });
  const auto result = costate::gradient(problem, {});
  check_close(result.value, std::exp(-1));
  CHECK(result.gradient.size() == 0);
}

TEST_CASE("a start from a steady state") {
  // Production p0 and decay p1 x0^2 balance; the product x1 is cleared at the rate 1e9, in other units.
  costate::Problem<> problem(2, 2);
  problem.initial_condition([](In x, In p, Out g) { g << 1e-15 * (x[0] - 1e9 * x[1]), p[0] - p[1] * x[0] * x[0]; },
                            {1, 1});
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = -x; });
  problem.span(0, 1);
  problem.terminal_cost([](In x, In p, Real t) { return x[0] + 1e9 * x[1]; });
  check_all_methods(problem, {8, 2}, {0.25 * std::exp(-1), -std::exp(-1)});
}

TEST_CASE("Newton's method is damped, and finds roots at zero") {
  check_close(costate::gradient(with_root([](Real x, Real p) { return atan(x - p); }, 50), 1).gradient, 1);
  check_close(costate::gradient(with_root([](Real x, Real p) { return log(x) - p; }, 100), 0).gradient, 1);
  check_close(costate::gradient(with_root([](Real x, Real p) { return exp(x) - 1 - 2 * p; }, 3), 0).gradient, 2);
  check_close(costate::gradient(with_root([](Real x, Real p) { return sin(x) + x - p; }, 1), 0).gradient, 0.5);
  check_close(costate::gradient(with_root([](Real x, Real p) { return x * x - p; }, 1), 1e-24).gradient, 0.5e12);
}

TEST_CASE("an initial condition without a regular root is refused") {
  const auto refusal = [](ErrorKind kind, const costate::Problem<>& problem, double p) {
    return failure_of(kind, [&] { costate::gradient(problem, p); });
  };
  CHECK_THAT(refusal(ErrorKind::singular, with_root([](Real x, Real p) { return x * x - p; }, 0), 1),
             contains("singular at x0 = (0)"));
  CHECK_THAT(refusal(ErrorKind::singular, with_root([](Real x, Real p) { return x * x - p; }, 1), 0),
             contains("singular"));
  CHECK_THAT(refusal(ErrorKind::singular, with_root([](Real x, Real p) { return pow(x - 1, 3) - p; }, 2), 0),
             contains("singular"));
  CHECK_THAT(refusal(ErrorKind::no_convergence, with_root([](Real x, Real p) { return x * x + p; }, 3), 1),
             contains("no root"));
  CHECK_THAT(refusal(ErrorKind::not_finite, with_root([](Real x, Real p) { return log(x) - p; }, -1), 1),
             contains("inside its domain"));

  costate::Problem<> conserved(2, 1);
  const auto exchange = [](In x, In p, Out rate) { rate << 0.3 * x[1] - p[0] * x[0], p[0] * x[0] - 0.3 * x[1]; };
  conserved.dynamics([=](In x, In p, Real t, Out dxdt) { exchange(x, p, dxdt); });
  conserved.initial_condition(exchange, {1, 1});
  conserved.span(0, 1);
  CHECK_THAT(refusal(ErrorKind::singular, conserved, 0.7), contains("what is conserved"));
}

TEST_CASE("a small model with many observations follows new constants, data and initial states") {
  // x' = -p c x, and F is the sum of x at 20 times.
  costate::Problem<> problem(1, 1);
  const auto c = problem.constants(1);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt = -p[0] * c[0] * x; });
  problem.initial_state(1);
  problem.span(0, 2);
  const Eigen::ArrayXd times = Eigen::ArrayXd::LinSpaced(20, 0, 2);
  const auto seen =
      problem.observation_cost(times, Eigen::VectorXd::Ones(20), [](In x, In p, Real t, In y) { return y[0] * x[0]; });
  costate::Solver solver(problem);
  check_close(solver.gradient(0.5).gradient, -(times * (-0.5 * times).exp()).sum());
  solver.set(c, 3);
  solver.initial_state(2);
  solver.set(seen, times / 2, Eigen::VectorXd::Constant(20, 5));
  check_close(solver.gradient(0.5).gradient, -15 * (times * (-0.75 * times).exp()).sum());
}
