#include <algorithm>
#include <cmath>
#include <vector>

#include "support/checks.hpp"
#include "support/references.hpp"

TEST_CASE("error bars cover the true error, and are not far above it") {
  std::vector<double> overestimates;
  for (const Reference& reference : references::all()) {
    for (const double rtol : {1e-4, 1e-6, 1e-8, 1e-10}) {
      CAPTURE(reference.name, reference.p, rtol);
      const auto result = costate::gradient_with_error(reference.problem, reference.p, {.rtol = rtol});
      const auto compare = [&](double computed, double exact, double estimate) {
        const double error = std::abs(computed - exact);
        CHECK(error <= 3 * estimate);
        overestimates.push_back(estimate == 0 ? 1 : estimate / error);
      };
      compare(result.value, reference.value, result.value_error);
      for (std::size_t i = 0; i < reference.p.size(); ++i) {
        compare(result.gradient.data()[i], reference.gradient[i], result.gradient_error.data()[i]);
      }
    }
  }
  std::sort(overestimates.begin(), overestimates.end());
  CHECK(overestimates[overestimates.size() * 2 / 3] <= 30);
}

TEST_CASE("error bars for fixed steps, for float, and after new data") {
  const Reference exact = references::sincos()[0];
  const auto check_bars = [&](const auto& result) {
    for (Eigen::Index i = 0; i < 3; ++i) {
      check_close(result.gradient_error[i], std::abs(result.gradient[i] - exact.gradient[static_cast<std::size_t>(i)]),
                  0.2);
    }
  };
  check_bars(costate::gradient_with_error(exact.problem, exact.p, {.stepper = costate::Stepper::euler(), .steps = 50}));
  check_bars(costate::gradient_with_error(references::sincos_problem<2, 3, float>(), exact.p, {.rtol = 1e-4}));

  auto problem = scalar_problem(1, 1, 1, [](Real x, In p, Real t) { return p[0] * x; });
  const auto c = problem.constants(1);
  problem.terminal_cost([c](In x, In p, Real t) { return c[0] * x[0]; });
  costate::Solver solver(problem);
  solver.set(c, 2);
  solver.initial_state(5);
  const auto result = solver.gradient_with_error(1);
  check_close(result.gradient, 15 * std::exp(1));
  CHECK(result.gradient_error[0] < 1e-8);
}

TEST_CASE("a gradient to a given accuracy") {
  for (const Reference& reference :
       {references::lotka_volterra(), references::robertson(), references::dosing(), references::sincos()[4]}) {
    CAPTURE(reference.name);
    const auto rough = costate::gradient_within(reference.problem, reference.p, {.relative = 1e-3});
    const auto fine = costate::gradient_within(reference.problem, reference.p, {.relative = 1e-10});
    check_close(rough.gradient, reference.gradient, 1e-3);
    check_close(fine.gradient, reference.gradient, 1e-10);
    CHECK(rough.rtol > 1e4 * fine.rtol);
  }
  const Reference reference = references::lotka_volterra();
  CHECK_THAT(
      failure_of(costate::ErrorKind::limit, [&] { costate::gradient_within(reference.problem, reference.p, {1e-17}); }),
      contains("ask for less"));
  CHECK_THAT(misuse_of([&] { costate::gradient_within(reference.problem, reference.p, {0}); }),
             contains("positive accuracy"));
}

TEST_CASE("error bars hold where rounding is all that is left") {
  // The solution p sin(t) is unstable, and the error grows by e^25.
  const auto unstable = scalar_problem(1, 0, 25, [](Real x, In p, Real t) { return x + p[0] * (cos(t) - sin(t)); });
  for (const double rtol : {1e-13, 1e-14, 1e-16}) {
    const auto result = costate::gradient_with_error(unstable, 1, {.rtol = rtol});
    CHECK(std::abs(result.gradient[0] - std::sin(25)) <= 3 * result.gradient_error[0]);
  }
  failure_of(costate::ErrorKind::limit, [&] { costate::gradient_within(unstable, 1, {1e-8}); });

  Reference late = references::bouncing_ball();
  late.problem.span(1.7e9, 1.7e9 + 6);
  const auto result = costate::gradient_with_error(late.problem, late.p);
  CHECK(std::abs(result.value - late.value) <= 3 * result.value_error);
  CHECK(std::abs(result.gradient[2] - late.gradient[2]) <= 3 * result.gradient_error[2]);
}
