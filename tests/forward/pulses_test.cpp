// Smooth pulses far narrower than a step, at many places and widths. Every answer is a closed form, unless the test
// names another source.
#include <cmath>
#include <functional>
#include <numbers>
#include <vector>

#include "support/checks.hpp"

namespace {

using costate::GradientMethod;
using std::numbers::pi;

Real bell(const Real& u) { return exp(-u * u) * std::numbers::inv_sqrtpi; }
Real logistic(const Real& u) { return 1 / (1 + exp(-u)); }

// Each has the area 1, and tails that are negligible beyond |u| = 100.
struct PulseShape {
  const char* name;
  std::function<Real(Real)> of;
};

std::vector<PulseShape> pulse_shapes() {
  return {{"Gaussian", bell},
          {"two tanh", [](Real u) { return (tanh(u + 2) - tanh(u - 2)) / 8; }},
          {"two erf", [](Real u) { return (erf(u + 2) - erf(u - 2)) / 8; }},
          {"logistic window", [](Real u) { return logistic(u + 1) * logistic(1 - u) * (1 - std::exp(-2)) / 2; }},
          {"sech", [](Real u) { return 1 / (pi * cosh(u)); }},
          {"rational", [](Real u) { return 4 * std::sin(pi / 8) / pi / (1 + pow(u, 8)); }},
          {"power", [](Real u) { return pow(1 + u * u, -10.0) * std::tgamma(10) / std::tgamma(9.5) / sqrt(pi); }},
          {"unnormalised", [](Real u) { return exp(100 - u * u) * std::exp(-100) * std::numbers::inv_sqrtpi; }}};
}

std::vector<Method> pulse_methods() {
  std::vector<Method> methods = adaptive_methods();
  methods.push_back({"backward", {.method = GradientMethod::backward_solve}});
  return methods;
}

}  // namespace

TEST_CASE("a smooth pulse is found wherever it lies, and whatever its width", "[slow]") {
  for (const PulseShape& shape : pulse_shapes()) {
    costate::Problem<> problem = scalar_problem(1, 1, 100, nullptr);
    const auto place = problem.constants({0, 0});  // the centre and the width
    problem.dynamics(
        [&](In x, In p, Real t, Out dxdt) { dxdt << p[0] * shape.of((t - place[0]) / place[1]) / place[1]; });
    for (const Method& method : pulse_methods()) {
      costate::Solver solver(problem, method.options);
      for (int k = 0; k < 6; ++k) {
        const double area = k % 2;  // with none, only the derivative sees the pulse
        const double centre = 10 + 80 * std::abs(std::sin(7.3 * k + 1));
        const double width = k < 2 ? 0.05 : (k < 4 ? 5e-3 : 1e-4);
        CAPTURE(shape.name, method.name, area, centre, width);
        solver.set(place, {centre, width});
        const auto result = solver.gradient(area);
        check_close({result.value, result.gradient[0]}, {1 + area, 1});
      }
    }
  }
}

TEST_CASE("the centre and the width of a pulse may be parameters", "[slow]") {
  const auto problem =
      scalar_problem(3, 0, 100, [](Real x, In p, Real t) { return p[0] * t * bell((t - p[1]) / p[2]); });
  for (const double centre : {9.1, 47.7, 88.3}) {
    check_all_methods(problem, {2, centre, 0.02}, {0.02 * centre, 0.04, 2 * centre});
  }
}

TEST_CASE("a pulse of a drug is found at any time") {
  // With the edges at c and c + d, x(100) = 1 + a s(k) (exp(k d) - 1) exp(k (c - 100)) / k, s(k) = z / sin(z) and
  // z = pi k w / 2.
  const auto final_level = [](double k, double c) {
    const double z = pi * k * 0.05 / 2;
    return z / std::sin(z) * std::expm1(k * 0.5) * std::exp(k * (c - 100)) / k;
  };
  for (const double c : {3.0, 17.7, 44.0, 61.3, 93.1}) {
    CAPTURE(c);
    const auto problem = scalar_problem(2, 1, 100, [=](Real x, In p, Real t) {
      return p[0] / 2 * (tanh((t - c) / 0.05) - tanh((t - c - 0.5) / 0.05)) + p[1] * (1 - x);
    });
    check_close(costate::solve(problem, {5, 0.1}).value, 1 + 5 * final_level(0.1, c), 1e-9);
    check_all_methods(problem, {5, 0.1},
                      {final_level(0.1, c), 5 * (final_level(0.1 + 1e-6, c) - final_level(0.1 - 1e-6, c)) / 2e-6});
  }
}

TEST_CASE("a pulse with long tails, or very narrow, or at the start", "[slow]") {
  for (const double width : {1e-3, 1e-7}) {
    CAPTURE(width);
    const double area = width * (std::atan(62.9 / width) + std::atan(37.1 / width));
    const auto lorentzian = [=](Real x, In p, Real t) { return p[0] / (1 + pow((t - 37.1) / width, 2)); };
    check_all_methods(scalar_problem(1, 1, 100, lorentzian), 0, area);
    check_all_methods(scalar_problem(1, 1, 100, [=](Real x, In p, Real t) { return p[0] * t * exp(-t / width); }), 0,
                      width * width);
  }
  const auto needle = scalar_problem(1, 1, 100, [](Real x, In p, Real t) { return p[0] * bell((t - 0.37) / 1e-8); });
  check_close(costate::gradient(needle, 1e8).gradient, 1e-8);
}

TEST_CASE("a pulse in the running cost, times the state, backwards in time or in a DAE", "[slow]") {
  const double centre = GENERATE(13.3, 58.1, 86.9);
  const double amplitude = GENERATE(0.0, 0.5);
  CAPTURE(centre, amplitude);
  const auto pulse = [=](const Real& t) { return bell((t - centre) / 0.01) / 0.01; };

  auto in_cost = scalar_problem(1, 0, 100, [](Real x, In p, Real t) { return 1; });
  in_cost.running_cost([=](In x, In p, Real t) { return p[0] * x[0] * pulse(t); });
  check_all_methods(in_cost, amplitude, centre);
  check_close(costate::gradient(in_cost, amplitude, {.method = GradientMethod::backward_solve}).gradient, centre);

  auto growth = scalar_problem(1, 1, 100, [=](Real x, In p, Real t) { return p[0] * x * pulse(t); });
  check_all_methods(growth, amplitude, std::exp(amplitude));
  check_close(costate::Solver(growth).hessian(amplitude)(0, 0), std::exp(amplitude));
  growth.span(100, 0);
  check_all_methods(growth, amplitude, -std::exp(-amplitude));

  const auto single = scalar_problem<float>(1, 1, 100, [=](Real x, In p, Real t) { return p[0] * x * pulse(t); });
  check_close(costate::gradient(single, amplitude).gradient, std::exp(amplitude), 2e-3);

  costate::Problem<> dae(2, 1);
  dae.implicit_dynamics([=](In x, In xdot, In p, Real t, Out h) { h << xdot[0] - x[1], x[1] - p[0] * pulse(t) - 1; });
  dae.initial_state({0, 0});
  dae.span(0, 100);
  dae.terminal_cost([](In x, In p, Real t) { return x[0]; });
  for (const auto method : {GradientMethod::automatic, GradientMethod::forward_sensitivities}) {
    const auto result = costate::gradient(dae, amplitude, {.method = method});
    check_close({result.value, result.gradient[0]}, {100 + amplitude, 1});
  }
}

TEST_CASE("every pulse of a train is found", "[slow]") {
  const double amplitude = GENERATE(0.0, 1.0);
  const auto check_train = [&](double area, const std::function<Real(Real)>& train) {
    CAPTURE(amplitude, area);
    check_all_methods(scalar_problem(1, 1, 70, [=](Real x, In p, Real t) { return p[0] * train(t); }), amplitude, area);
  };
  check_train(7 * 0.003, [](Real t) { return bell((fmod(t, 10) - 3.3) / 0.003); });
  // The mean of exp(k cos) is the Bessel function I0(k), and that of cos^n is (n choose n / 2) / 2^n.
  const double k = 1e6;
  check_train(70 * (1 + 1 / (8 * k)) / std::sqrt(2 * pi * k),
              [=](Real t) { return exp(k * (cos(pi * t / 5 - 2) - 1)); });
  const double mean = std::exp(std::lgamma(65537) - 2 * std::lgamma(32769) - 65536 * std::numbers::ln2);
  check_train(70 * mean, [](Real t) { return pow(cos(pi * t / 10 - 1), 65536); });
  check_train(70 * mean, [](Real t) {
    Real power = cos(pi * t / 10 - 1);
    for (int squarings = 0; squarings < 16; ++squarings) {
      power *= power;
    }
    return power;
  });
}

TEST_CASE("a pulse that is compared with a threshold is found") {
  for (const double centre : {7.7, 44.4, 91.3}) {
    CAPTURE(centre);
    // It is above p for a time of 2 w sqrt(-log p).
    const auto in_time = [=](Real x, In p, Real t) { return exp(-pow((t - centre) / 1e-3, 2)) > p[0] ? 1 : 0; };
    check_all_methods(scalar_problem(1, 0, 100, in_time), 0.5, -2e-3 / std::sqrt(std::numbers::ln2));
    auto in_state = scalar_problem(1, 0, 100, [](Real x, In p, Real t) { return 1; });
    in_state.running_cost([=](In x, In p, Real t) {
      return where(tanh(1e3 * (x[0] - centre)) - tanh(1e3 * (x[0] - centre - p[0])) > 1, 1, 0);
    });
    check_all_methods(in_state, 0.05, 1);
  }
}

TEST_CASE("a pulse is found through a clock, or where the state sweeps over a bump", "[slow]") {
  const double centre = GENERATE(13.3, 58.1, 86.9);
  const double amplitude = GENERATE(0.0, 2.0);
  for (const PulseShape& shape : pulse_shapes()) {
    CAPTURE(shape.name, centre, amplitude);
    auto clock = scalar_problem(1, 0, 100, [](Real x, In p, Real t) { return 1; });
    clock.running_cost([&](In x, In p, Real t) { return 1 + p[0] * shape.of((x[0] - centre) / 0.01); });
    check_close(costate::gradient(clock, amplitude).gradient, 0.01);
  }
  // A straight path passes a small hill at half of its width.
  costate::Problem<> path(2, 1);
  path.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << 0.6, 0.8; });
  path.initial_state({0, 0});
  path.span(0, 100);
  path.running_cost([=](In x, In p, Real t) {
    return 1 + p[0] * exp(-(pow(x[0] - 0.6 * centre - 0.004, 2) + pow(x[1] - 0.8 * centre + 0.003, 2)) / 1e-4);
  });
  check_all_methods(path, amplitude, 0.01 * std::sqrt(pi) * std::exp(-0.25));
}

TEST_CASE("each member of a batch finds its own pulse") {
  auto problem = scalar_problem(2, 1, 100, [](Real x, In p, Real t) { return p[0] * bell((t - p[1]) / 0.01); });
  Eigen::MatrixXd parameters(24, 2);
  for (int k = 0; k < parameters.rows(); ++k) {
    parameters.row(k) << k % 2, 5 + 90 * std::abs(std::sin(k * k));
  }
  const auto result = costate::gradients(problem, parameters);
  CHECK(result.stats.together == 24);
  for (int k = 0; k < parameters.rows(); ++k) {
    CAPTURE(k);
    check_close({result.values[k], result.gradients(k, 0)}, {1 + 0.01 * (k % 2), 0.01});
  }
}

TEST_CASE("broad formulas in time add no steps") {
  const auto steps_of = [](const std::function<Real(Real)>& forcing) {
    const auto problem = scalar_problem(1, 1, 100, [=](Real x, In p, Real t) { return p[0] * forcing(t); });
    return costate::solve(problem, 0).stats.forward.steps;
  };
  const std::size_t plain = steps_of([](Real t) { return 1; });
  CHECK(steps_of([](Real t) { return sin(t) + pow(t, 5); }) == plain);
  CHECK(steps_of([](Real t) { return exp(-t / 10) + tanh(t / 20 - 2) + 1 / (1 + t * t / 100); }) == plain);
}
