// Implicit equations and DAEs. Expected values are closed forms, or collocation checked by a second method.
#include <cmath>
#include <numbers>
#include <vector>

#include "support/daes.hpp"
#include "support/references.hpp"

namespace {

using costate::ErrorKind;
using costate::GradientMethod;
using daes::Residual;

void check_implicit(const costate::Problem<>& problem, const costate::Values& p, const costate::Values& expected) {
  for (const auto method :
       {GradientMethod::continuous_adjoint, GradientMethod::discrete_adjoint, GradientMethod::forward_sensitivities}) {
    for (const auto solver : {costate::LinearSolver::dense, costate::LinearSolver::sparse}) {
      CAPTURE(method, solver);
      check_close(costate::gradient(problem, p, {.method = method, .linear_solver = solver}).gradient, expected);
    }
  }
}

Real last(In x, In p, Real t) { return x[x.size() - 1]; }

// x = exp(-p t) and z = p x, with the first equation times `scale`.
costate::Problem<> decay_with_output(double scale = 1) {
  return daes::implicit(1, {1, 0}, 1, [=](In x, In xdot, In p, Real t, Out h) {
    h << scale * (xdot[0] + p[0] * x[0]), x[1] - p[0] * x[0];
  });
}

std::string refusal(ErrorKind kind, const costate::Values& x0, const Residual& h) {
  auto problem = daes::implicit(1, x0, 2, h);
  problem.terminal_cost(last);
  return failure_of(kind, [&] { costate::gradient(problem, 1); });
}

}  // namespace

TEST_CASE("equations that are nonlinear in the derivative, from an initial condition") {
  const auto [name, problem, p, value, gradient] = references::implicit();
  check_close(costate::solve(problem, p).value, value);
  check_implicit(problem, p, gradient);
  CHECK(costate::check_gradient(problem, p).passed);
  CHECK(costate::check_gradient(problem, p, {.stepper = costate::Stepper::implicit_euler(), .steps = 12}).max_error <
        1e-7);
  CHECK(costate::check_gradient(problem, p, {.steps = 6}).max_error < 1e-7);
}

TEST_CASE("Robertson's kinetics with a conservation law") {
  const auto [name, problem, p, value, gradient] = references::robertson_dae();
  check_close(costate::solve(problem, p).value, value);
  check_implicit(problem, p, gradient);
}

TEST_CASE("every kind of cost may depend on an algebraic variable, however the equations are scaled") {
  const double scale = GENERATE(1.0, -3.0, 1e6, 1e-12);
  const double e = std::exp(-2);
  auto terminal = decay_with_output(scale);
  terminal.terminal_cost(last);
  check_implicit(terminal, 2, -e);
  auto running = decay_with_output(scale);
  running.running_cost(last);
  check_implicit(running, 2, e);
  auto observed = decay_with_output(scale);
  observed.observation_cost({0, 0.25, 1}, last);
  check_implicit(observed, 2, 1 + 0.5 * std::exp(-0.5) - e);
  auto fitted = decay_with_output(scale);
  fitted.least_squares(1, Eigen::RowVector2d(0, 0));
  check_implicit(fitted, 2, -3 * e * e);
  check_close(costate::Solver(decay_with_output(scale)).pullback(2, 1, Eigen::RowVector2d(0, 1)), -e);
}

TEST_CASE("a singular mass matrix without a zero column") {
  // s = x0 + x1 = 3 exp(-p0 t) and x0 - x1 = p1 s. The guess gives s only.
  auto problem = daes::implicit(2, {1, 2}, 1, [](In x, In xdot, In p, Real t, Out h) {
    const Real decay = xdot.sum() + p[0] * x.sum();
    const Real constraint = x[0] - x[1] - p[1] * x.sum();
    h << 0.3 * decay + constraint, 0.7 * p[0] * decay - constraint;
  });
  problem.terminal_cost(last);
  check_close(costate::solve(problem, {1, 0.5}).state(0), {2.25, 0.75});
  check_implicit(problem, {1, 0.5}, {-0.75 * std::exp(-1), -1.5 * std::exp(-1)});
}

TEST_CASE("a null space that turns with time") {
  // u = cos(t) x0 + sin(t) x1 = exp(-p t), and the component across it is p t.
  auto problem = daes::implicit(1, {1, 0}, 1, [](In x, In xdot, In p, Real t, Out h) {
    const Real across = cos(t) * x[1] - sin(t) * x[0];
    h << cos(t) * xdot[0] + sin(t) * xdot[1] + across + p[0] * (cos(t) * x[0] + sin(t) * x[1]), across - p[0] * t;
  });
  problem.terminal_cost(last);
  check_implicit(problem, 2, std::cos(1) - std::sin(1) * std::exp(-2));
}

TEST_CASE("a DAE with moving ends, backwards in time, and from a condition") {
  // z = p0 exp(-p0 (t - t0)) + sin t, and x(t0) solves x^3 = p0^3.
  auto problem = daes::implicit(
      3, {1, 0}, 1, [](In x, In xdot, In p, Real t, Out h) { h << xdot[0] + p[0] * x[0], sinh(x[1] - x[0] - sin(t)); });
  problem.initial_condition([](In x, In p, Out g) { g << pow(x[0], 3) - pow(p[0], 3), x[1]; }, {1, 0});
  problem.span([](In p) { return p[1]; }, [](In p) { return p[2]; });
  problem.terminal_cost(last);
  for (const double end : {1.5, -0.5}) {
    const double x = 2 * std::exp(-2 * (end - 0.5));
    check_implicit(problem, {2, 0.5, end}, {x * (1 - end), 2 * x, std::cos(end) - 2 * x});
  }
}

TEST_CASE("an algebraic variable is accurate between the steps") {
  auto problem = daes::implicit(
      1, {0, 0}, 1, [](In x, In xdot, In p, Real t, Out h) { h << xdot[0] - 1, x[1] - sin(50 * p[0] * x[0]); });
  const auto result = costate::sensitivities(problem, 1);
  for (int k = 1; k < 100; ++k) {
    const double t = k / 100.0;
    CHECK_THAT(result.state(t)[1], WithinAbs(std::sin(50 * t), 1e-8));
    CHECK_THAT(result.sensitivity(t)(1, 0), WithinAbs(50 * t * std::cos(50 * t), 1e-6));
  }
  problem.running_cost(last);
  check_implicit(problem, 1, std::sin(50) - (1 - std::cos(50)) / 50);
}

TEST_CASE("switches in a DAE") {
  // z = x + t rises at the rate 3 until it is p, and x then at the rate 1 in place of 2.
  auto problem = daes::implicit(1, {0, 5, 0}, 1, [](In x, In xdot, In p, Real t, Out h) {
    h << xdot[0] - x[2], x[1] - x[0] - t, x[2] - where(x[1] < p[0], 2, 1);
  });
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  check_close(costate::solve(problem, 1).value, 4.0 / 3);
  check_implicit(problem, 1, 1.0 / 3);
}

TEST_CASE("a rate of zero may be a singular guess") {
  auto problem = daes::implicit(1, 0, 1, [](In x, In xdot, In p, Real t, Out h) { h << pow(xdot[0], 3) - p[0]; });
  problem.terminal_cost(last);
  check_implicit(problem, 8, 1.0 / 12);
}

TEST_CASE("a DAE that starts at rest, and one in float") {
  auto rest = daes::implicit(
      1, {0.1, 0}, 5, [](In x, In xdot, In p, Real t, Out h) { h << xdot[0] + x[1] - 0.3 * p[0], x[1] - 3 * x[0]; });
  rest.terminal_cost(last);
  check_implicit(rest, 1, 0.3 * (1 - std::exp(-15)));

  costate::Problem<2, 1, float> single;
  single.implicit_dynamics([](const auto& x, const auto& xdot, const auto& p, auto t, auto& h) {
    h << xdot[0] + p[0] * x[0], x[1] - p[0] * x[0];
  });
  single.initial_state({1, 0});
  single.span(0, 1);
  single.terminal_cost([](const auto& x, const auto& p, auto t) { return x[1]; });
  check_close(costate::gradient(single, 2).gradient, -std::exp(-2), 1e-4);
}

TEST_CASE("a large mass matrix, regular or singular", "[slow]") {
  // (I + K / 6) x' = -p (I + K / 6) x with a second difference K; with free ends and without I it is singular.
  const bool singular = GENERATE(false, true);
  const Eigen::Index n = GENERATE(32, 33, 200);
  auto problem = daes::implicit(1, Eigen::VectorXd::LinSpaced(n, 0, 2), 1, [=](In x, In xdot, In p, Real t, Out h) {
    const costate::Vector<> r = xdot + p[0] * x;
    const costate::Vector<> steps = r.tail(n - 1) - r.head(n - 1);
    h = singular ? costate::Vector<>::Constant(n, x[0]).eval() : r;
    h.head(n - 1) += steps / 6;
    h.tail(n - 1) -= steps / 6;
  });
  problem.terminal_cost(last);
  check_implicit(problem, 1, -2 * std::exp(-1));
}

TEST_CASE("finite elements with algebraic boundary rows", "[slow]") {
  // The lowest mode decays at a known rate, and a boundary value of p1 adds p1 everywhere.
  const Eigen::Index n = GENERATE(10, 30, 100, 2500);
  const auto cells = static_cast<double>(n - 1);
  const Eigen::ArrayXd mode = Eigen::ArrayXd::LinSpaced(n, 0, std::numbers::pi).sin();
  auto problem = daes::implicit(2, mode, 0.1, [=](In x, In xdot, In p, Real t, Out h) {
    h << x[0] - p[1],
        (xdot.head(n - 2) + 4 * xdot.segment(1, n - 2) + xdot.tail(n - 2)) / 6 -
            p[0] * cells * cells * (x.head(n - 2) - 2 * x.segment(1, n - 2) + x.tail(n - 2)),
        x[n - 1] - p[1];
  });
  problem.initial_state([=](In p, Out x0) { x0 = mode + p[1]; });
  problem.terminal_cost([=](In x, In p, Real t) { return x[n / 2]; });
  const double cosine = std::cos(std::numbers::pi / cells);
  const double exponent = -0.6 * cells * cells * (1 - cosine) / (2 + cosine);
  for (const double boundary : {0.0, 1.0}) {
    check_close(costate::gradient(problem, {1, boundary}).gradient, {exponent * std::exp(exponent) * mode[n / 2], 1});
  }
}

TEST_CASE("the transistor amplifier, whose consistent start has zeros", "[slow]") {
  auto problem = daes::implicit(5, {0, 3, 3, 6, 3, 3, 6, 0}, 0.2, [](In y, In v, In c, Real t, Out h) {
    const Real first = 1e-6 * expm1((y[1] - y[2]) / 0.026);
    const Real second = 1e-6 * expm1((y[4] - y[5]) / 0.026);
    h << c[0] * (v[0] - v[1]) + (y[0] - 0.1 * sin(200 * std::numbers::pi * t)) / 1000,
        c[0] * (v[1] - v[0]) + (2 * y[1] - 6) / 9000 + 0.01 * first, c[1] * v[2] + y[2] / 9000 - first,
        c[2] * (v[3] - v[4]) + (y[3] - 6) / 9000 + 0.99 * first,
        c[2] * (v[4] - v[3]) + (2 * y[4] - 6) / 9000 + 0.01 * second, c[3] * v[5] + y[5] / 9000 - second,
        c[4] * (v[6] - v[7]) + (y[6] - 6) / 9000 + 0.99 * second, c[4] * (v[7] - v[6]) + y[7] / 9000;
  });
  problem.terminal_cost(last);
  const std::vector<double> capacitances{1e-6, 2e-6, 3e-6, 4e-6, 5e-6};
  // From the Test Set for IVP Solvers.
  check_close(costate::solve(problem, capacitances).value, 1.236995868091548);
  check_close(costate::solve(problem, capacitances, {.rtol = 1e-12, .stepper = costate::Stepper::radau()}).value,
              1.236995868091548, 1e-10);
  problem.span(0, 0.02);
  CHECK(costate::check_gradient(problem, capacitances).passed);
}

TEST_CASE("a DAE that cannot be solved is refused with the cause") {
  CHECK_THAT(refusal(ErrorKind::no_convergence, {1, 3},
                     [](In x, In v, In p, Real t, Out h) { h << v[0] - 1, x[1] * x[1] + x[0]; }),
             contains("inconsistent start") && contains("h[1] = 0 at t = 0"));
  CHECK_THAT(
      refusal(ErrorKind::singular, {0, 0}, [](In x, In v, In p, Real t, Out h) { h << v[0] - 1, x[1] * x[1] - x[0]; }),
      contains("singular start: at t = 0 equation h[1]"));
  CHECK_THAT(refusal(ErrorKind::singular, 0, [](In x, In v, In p, Real t, Out h) { h << x[0] * v[0] - 1; }),
             contains("singular start"));
  CHECK_THAT(refusal(ErrorKind::not_finite, {-1, 0},
                     [](In x, In v, In p, Real t, Out h) { h << v[0] - 1, x[1] - sqrt(x[0]); }),
             contains("in h[1] at t = 0"));
  // z = sqrt(1 - t) ends at t = 1.
  CHECK_THAT(refusal(ErrorKind::no_convergence, {1, 1},
                     [](In x, In v, In p, Real t, Out h) { h << v[0] + 1, x[1] * x[1] - x[0]; }),
             contains("Newton's method fails in the step from t = 1") && contains("h[1]"));
  CHECK_THAT(refusal(ErrorKind::not_differentiable, {1, 1},
                     [](In x, In v, In p, Real t, Out h) { h << v[0] + p[0] * v[1] + x[0], x[1]; }),
             contains("give a consistent start"));
  CHECK_THAT(misuse_of([] { costate::solve(decay_with_output(), 1, {.stepper = costate::Stepper::dopri5()}); }),
             contains("Stepper::radau()"));
  CHECK_THAT(misuse_of([] {
               costate::solve(
                   daes::implicit(1, 0, 1, [](In x, In v, In p, Real t, Out h) { h << v[0] + sign(v[0]) - 2; }), 1);
             }),
             contains("switches on xdot"));
}
