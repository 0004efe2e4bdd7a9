// Pulses and jumps inside black boxes. Every answer is a closed form, unless the test names another source.
#include <cmath>
#include <numbers>

#include "support/checks.hpp"

namespace {

using costate::GradientMethod;
using costate::Signal;

Signal window(double from, double width, double finest_feature = 0) {
  return Signal([=](double t) { return t >= from && t < from + width ? 1.0 : 0.0; }, finest_feature);
}

template <costate::Precision Scalar = double>
auto integral_of(const Signal& signal) {
  return scalar_problem<Scalar>(1, 1, 100, [=](Real x, In p, Real t) { return p[0] * signal(t); });
}

}  // namespace

TEST_CASE("a pulse in a Signal is found down to the resolution of the scan", "[slow]") {
  for (int k = 0; k < 8; ++k) {
    const double from = 1 + 98 * std::abs(std::sin(3.7 * k + 1));
    const double width = k < 4 ? 0.0051 : 0.3;
    CAPTURE(from, width);
    auto problem = integral_of(window(from, width));
    check_all_methods(problem, k % 2, width);
    CHECK(costate::solve(problem, k % 2).stats.switches == 2);
    check_close(costate::gradient(problem, k % 2, {.method = GradientMethod::backward_solve}).gradient, width);
    check_close(costate::gradient(integral_of<float>(window(from, width)), k % 2).gradient, width, 3e-3);
    problem.span(100, 0);
    check_close(costate::gradient(problem, k % 2).gradient, -width);
  }
}

TEST_CASE("a small smooth pulse in a Signal is found on a background", "[slow]") {
  for (int k = 0; k < 8; ++k) {
    const double centre = 1 + 98 * std::abs(std::sin(5.1 * k + 2));
    const double width = k < 4 ? 0.005 : 0.05;
    CAPTURE(centre, width);
    const Signal bump([=](double t) { return 0.1 * std::sin(t / 10) + std::exp(-std::pow((t - centre) / width, 2)); });
    check_all_methods(integral_of(bump), k % 2, 1 - std::cos(10) + width * std::sqrt(std::numbers::pi));
    const Signal tent([=](double t) { return std::fmax(0, 1 - std::abs(t - centre) / width); });
    check_all_methods(integral_of(tent), k % 2, width);
  }
}

TEST_CASE("a ramp in a Signal may start while the state is zero", "[slow]") {
  for (const double power : {1.0, 2.0, 3.0}) {
    for (const double from : {13.3, 58.1, 90.7}) {
      CAPTURE(power, from);
      const Signal hill([=](double t) { return std::pow(std::fmax(0, 1 - std::abs(t - from - 2) / 2), power); });
      check_all_methods(scalar_problem(1, 0, 100, [=](Real x, In p, Real t) { return p[0] * hill(t); }), 1,
                        4 / (power + 1));
    }
  }
}

TEST_CASE("the tails of a pulse in a Signal may be all rounding", "[slow]") {
  const double from = GENERATE(31.7, 44.0, 68.2);
  for (const double edge : {0.005, 0.05, 1.0}) {
    CAPTURE(edge, from);
    const Signal dose(
        [=](double t) { return (std::tanh((t - from) / edge) - std::tanh((t - from - 0.5) / edge)) / 2; });
    check_all_methods(scalar_problem(1, 0, 100, [=](Real x, In p, Real t) { return p[0] * dose(t); }), 1, 0.5);
  }
}

TEST_CASE("the kinks of a Signal are located") {
  // Linear between the values sin(k) at the times k / 2, on a parabola.
  const Signal interpolated([](double t) {
    const double k = std::floor(2 * t);
    return std::lerp(std::sin(k), std::sin(k + 1), 2 * t - k) + 3e-6 * t * t;
  });
  double area = 1;
  for (int k = 0; k < 200; ++k) {
    area += (std::sin(k) + std::sin(k + 1)) / 4;
  }
  const auto result = costate::gradient(integral_of(interpolated), 1);
  check_close(result.gradient, area, 1e-9);
  CHECK(result.stats.forward.steps < 600);
}

TEST_CASE("a smooth Signal may sweep through a narrow formula", "[slow]") {
  const Signal ramp([](double t) { return t / 2; });
  for (const double level : {7.7, 31.3}) {
    const auto window = [=](Real x, In p, Real t) { return p[0] * exp(-pow((ramp(t) - level) / 0.01, 2)); };
    check_close(costate::gradient(scalar_problem(1, 1, 100, window), 1).gradient, 0.02 * std::sqrt(std::numbers::pi));
  }
}

TEST_CASE("a jump in a Function that moves with p is refused") {
  const costate::Function step([](double u) { return u > 0 ? 1.0 : 0.0; }, [](double u) { return 0.0; });
  const auto problem = scalar_problem(1, 0, 100, [=](Real x, In p, Real t) { return step(t - p[0]); });
  check_close(costate::solve(problem, 37.3).value, 62.7);
  for (const auto method : {GradientMethod::automatic, GradientMethod::forward_sensitivities}) {
    CHECK_THAT(failure_of(costate::ErrorKind::not_differentiable,
                          [&] { costate::gradient(problem, 37.3, {.method = method}); }),
               contains("jumps at t = 37.3") && contains("write the jump as a comparison"));
  }
  // A kink moves without harm.
  const costate::Function hinge([](double u) { return std::fmax(u, 0); }, [](double u) { return u > 0 ? 1.0 : 0.0; });
  check_all_methods(scalar_problem(1, 0, 100, [=](Real x, In p, Real t) { return hinge(t - p[0]); }), 37.3, -62.7);
}

TEST_CASE("every pulse of a dense train in a Signal is found") {
  const Signal train([](double t) { return t > 20 && t < 30 && std::fmod(t, 0.025) > 0.019 ? 2.0 : 1.0; });
  check_close(costate::gradient(integral_of(train), GENERATE(0.0, 1.0)).gradient, 100 + 400 * 0.006);
}

TEST_CASE("the noise of a Signal is not taken for jumps") {
  const Signal coarse([](double t) { return 2 + std::sin(static_cast<float>(t)); });
  const auto result = costate::gradient(integral_of(coarse), 1, {.rtol = 1e-7});
  check_close(result.gradient, 201 - std::cos(100), 1e-5);
  CHECK(result.stats.forward.steps < 500);
}

TEST_CASE("a paced heart cell beats", "[slow]") {
  const Signal pacing([](double t) { return std::fmod(t, 1000) >= 100 && std::fmod(t, 1000) < 102 ? 1.0 : 0.0; });
  costate::Problem<> cell(2, 1);
  cell.dynamics([=](In x, In p, Real t, Out dxdt) {
    dxdt << x[1] * x[0] * x[0] * (1 - x[0]) / 0.3 - x[0] / 6 + p[0] * pacing(t),
        x[0] < 0.13 ? (1 - x[1]) / 120 : -x[1] / 150;
  });
  cell.initial_state({0, 1});
  cell.span(0, 5000);
  cell.running_cost([](In x, In p, Real t) { return x[0]; });
  for (const Method& method : adaptive_methods()) {
    INFO(method.name);
    const auto result = costate::gradient(cell, 0.2, method.options);
    // From SciPy's DOP853, restarted at each edge and each crossing of the threshold, and central differences.
    check_close({result.value, result.gradient[0]}, {1112.130931, 15.99815224});
  }
}

TEST_CASE("the finest feature of a Signal sets the scan", "[slow]") {
  check_all_methods(integral_of(window(61.23456, 2e-3, 2e-3)), 1, 2e-3);
  // The width is in the unit of the argument.
  const Signal in_milliseconds = window(61234.56, 0.5, 0.5);
  const auto scaled = scalar_problem(1, 1, 100, [=](Real x, In p, Real t) { return p[0] * in_milliseconds(1000 * t); });
  check_close(costate::gradient(scaled, 1).gradient, 5e-4);

  int calls = 0;
  const Signal slow([&](double t) { return ++calls, std::cos(t / 30); }, 10);
  check_close(costate::solve(integral_of(slow), 1).value, 1 + 30 * std::sin(100.0 / 30));
  CHECK(calls < 2000);

  CHECK_THAT(misuse_of([] { window(0, 1, -1); }), contains("the finest feature of a Signal is -1"));
  CHECK_THAT(failure_of(costate::ErrorKind::limit, [] { costate::solve(integral_of(window(0, 1, 1e-20)), 1); }),
             contains("give a larger width"));
}

TEST_CASE("a Signal is scanned again in each solve") {
  double from = 0;
  const Signal moving([&](double t) { return t >= from && t < from + 0.02 ? 1.0 : 0.0; });
  costate::Solver solver(integral_of(moving));
  const Signal still = window(0, 0.02);
  costate::Solver delayed(scalar_problem(1, 0, 100, [=](Real x, In p, Real t) { return still(t - p[0]); }));
  for (const double start : {12.3, 77.7, 40.1}) {
    from = start;
    check_close(solver.gradient(1).gradient, 0.02);
    check_close(delayed.value(start), 0.02);
  }
}

TEST_CASE("a Signal is not scanned beyond the branch that reads it") {
  const Signal measured([](double t) { return t <= 40 ? 1.0 : throw std::out_of_range("no data"); });
  check_all_methods(scalar_problem(1, 0, 100, [=](Real x, In p, Real t) { return t < 40 ? p[0] * measured(t) : 0; }), 1,
                    40);
}

TEST_CASE("a pulse in a black box flips switches and fires events", "[slow]") {
  const double from = GENERATE(8.6, 47.3, 90.2);
  const Signal pulse = window(from, 0.02);
  check_all_methods(scalar_problem(1, 0, 100, [=](Real x, In p, Real t) { return pulse(t) > 0.5 ? p[0] : 0; }), 1,
                    0.02);

  auto stopped = scalar_problem(1, 0, 100, [](Real x, In p, Real t) { return p[0]; });
  stopped.stop_when([=](In x, In p, Real t) { return 1000 * pulse(t) - x[0] - 1; }, costate::Crossing::rising);
  check_all_methods(stopped, 1, from);

  costate::Problem<> dae(2, 1);
  dae.implicit_dynamics([=](In x, In xdot, In p, Real t, Out h) { h << xdot[0] - p[0] - x[1], x[1] - pulse(t); });
  dae.initial_state({0, 0});
  dae.span(0, 100);
  dae.terminal_cost([](In x, In p, Real t) { return x[0]; });
  dae.stop_when([](In x, In p, Real t) { return x[1] - 0.5; }, costate::Crossing::falling);
  const auto result = costate::gradient(dae, 1);
  check_close({result.value, result.gradient[0]}, {from + 0.04, from + 0.02});

  const auto gaussian = [=](double t) { return std::exp(-std::pow((t - from) / 0.02, 2)); };
  const costate::Function bump(gaussian, [=](double t) { return -2 * (t - from) / 4e-4 * gaussian(t); });
  // The pulse is delayed by p and weighted by t.
  check_all_methods(scalar_problem(1, 1, 100, [=](Real x, In p, Real t) { return t * bump(t - p[0]); }), 1,
                    0.02 * std::sqrt(std::numbers::pi));
}
