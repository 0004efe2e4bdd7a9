// Times that move with p in stiff models, where the terms of w' xdot are huge and cancel. Each case has a closed form.
#include <cmath>
#include <complex>

#include "support/checks.hpp"

namespace {

using costate::GradientMethod;

enum class Onset { start, dose, valve };

// From t = p on, x[0] = 1 drains into x[1] at this rate, and x[1] decays at the rate 1/2, or t/6 if it `ages`.
costate::Problem<> absorption(double rate, Onset onset, bool ages = false) {
  costate::Problem<> problem(2, 1);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) {
    const Real flow = onset == Onset::valve ? where(t > p[0], rate * x[0], 0) : rate * x[0];
    dxdt << -flow, flow - x[1] * (ages ? t / 6 : 0.5);
  });
  problem.initial_state({onset == Onset::dose ? 0.0 : 1.0, 0});
  problem.span(0, 7);
  if (onset == Onset::dose) {
    problem.event_at([](In p) { return p[0]; }, [](In, In, Real, Out after) { after[0] += 1; });
  } else if (onset == Onset::start) {
    problem.span([](In p) { return p[0]; }, 7);
  }
  return problem;
}

}  // namespace

TEST_CASE("a fast transient may begin at a time that moves") {
  constexpr double rate = 1e10;
  const Onset onset = GENERATE(Onset::start, Onset::dose, Onset::valve);
  CAPTURE(onset);
  const Eigen::ArrayXd times = Eigen::ArrayXd::LinSpaced(20, 2.5, 7);
  const Eigen::ArrayXd levels = rate / (rate - 0.5) * (1 - times / 2).exp();
  costate::Problem<> problem = absorption(rate, onset);
  problem.running_cost([](In x, In, Real) { return x[1] * x[1]; });
  problem.observation_cost(times, [](In x, In, Real) { return x[1]; });
  for (const auto method : {GradientMethod::automatic, GradientMethod::forward_sensitivities}) {
    check_close(costate::gradient(problem, 2, {.method = method}).gradient, levels.sum() / 2 - levels[19] * levels[19],
                1e-8);
  }
}

TEST_CASE("so it may in a model that reads t, and under the continuous adjoint") {
  costate::Problem<> aging = absorption(1e10, Onset::start, true);
  aging.terminal_cost([](In x, In, Real) { return x[1]; });
  if (costate::solve(aging, 2).stats.stepper == "radau15") {
    check_close(costate::gradient(aging, 2).gradient, std::exp(-45.0 / 12) / 3, 1e-8);
  }
  costate::Problem<> problem = absorption(1e10, Onset::start);
  problem.running_cost([](In x, In, Real) { return x[1] * x[1]; });
  check_close(costate::gradient(problem, 2, {.method = GradientMethod::continuous_adjoint}).gradient, -std::exp(-5));
}

TEST_CASE("the derivatives for the end of a stiff model") {
  // x follows sin(p[0] t), and ends at t = p[1].
  constexpr double rate = 1e7;
  auto problem = scalar_problem(2, 0, 1, [](Real x, In p, Real t) { return rate * (sin(p[0] * t) - x); });
  problem.span(0, [](In p) { return p[1]; });
  const std::complex<double> turn(0, 1.3);
  const std::complex<double> wave = rate / (rate + turn) * std::exp(turn * 2.0);
  const double mixed = std::real(wave * (1.0 + turn * 2.0 - turn / (rate + turn)));
  check_close(costate::gradient(problem, {1.3, 2}).gradient[1], std::imag(turn * wave), 1e-8);
  for (const auto method : {GradientMethod::automatic, GradientMethod::continuous_adjoint}) {
    check_close(costate::hessian_product(problem, {1.3, 2}, {0, 1}, {.method = method}),
                {mixed, std::imag(turn * turn * wave)});
  }
}
