// Values from closed forms, or from collocation checked by a second method.
#include <cmath>
#include <vector>

#include "benchmarks/workloads.hpp"
#include "support/checks.hpp"
#include "support/references.hpp"

namespace {

void check_reference(const Reference& reference) {
  CAPTURE(reference.name, reference.p);
  const auto& problem = reference.problem;
  for (Method method : adaptive_methods()) {
    INFO(method.name);
    const auto result = costate::gradient(problem, reference.p, method.options);
    check_close(result.value, reference.value);
    check_close(result.gradient, reference.gradient);

    method.options.rtol = 1e-13;
    const auto tight = costate::gradient(problem, reference.p, method.options);
    check_close(tight.value, reference.value, 1e-9);
    check_close(tight.gradient, reference.gradient, 1e-9);
  }
  const auto check = costate::check_gradient(problem, reference.p);
  INFO(check);
  CHECK(check.passed);
  CHECK(check.max_error < 1e-6);
}

}  // namespace

TEST_CASE("the integral of an exponential", "[slow]") {
  for (const Reference& reference : references::exponential()) {
    check_reference(reference);
  }
}

TEST_CASE("regression on a sine and a cosine, with run-time and fixed sizes") {
  for (const Reference& reference : references::sincos()) {
    check_reference(reference);
    check_close(costate::gradient(references::sincos_problem<2, 3>(), reference.p).gradient, reference.gradient);
  }
}

TEST_CASE("float reaches 1e-4 by default") {
  const auto problem = references::sincos_problem<2, 3, float>();
  for (const Reference& reference : references::sincos()) {
    CAPTURE(reference.p);
    const costate::Gradient<float> result = costate::gradient(problem, reference.p);
    check_close(result.value, reference.value, 1e-4);
    check_close(result.gradient, reference.gradient, 1e-4);
    CHECK(costate::check_gradient(problem, reference.p).passed);
  }
  const auto minimum = costate::minimize(problem, {1, 1, 1});
  CHECK(minimum.converged);
  check_close(minimum.value, std::pow(std::cos(1.0), 2), 1e-4);
}

TEST_CASE("minimize finds the minimum of the regression") {
  const auto minimum = costate::minimize(references::sincos_problem<2, 3>(), {1, 1, 1});
  CHECK(minimum.converged);
  check_close(minimum.parameters, {std::pow(std::sin(1.0), 2), std::sin(1.0) * std::cos(1.0), 0});
  check_close(minimum.value, std::pow(std::cos(1.0), 2), 1e-9);
}

TEST_CASE("an end time that is a parameter") { check_reference(references::end_time()); }

TEST_CASE("Lotka-Volterra at a hundred times", "[slow]") { check_reference(references::lotka_volterra()); }

TEST_CASE("a bouncing ball") {
  for (const auto crossing : {costate::Crossing::falling, costate::Crossing::either}) {
    const Reference ball = references::bouncing_ball(crossing);
    check_reference(ball);
    const auto solution = costate::solve(ball.problem, ball.p);
    REQUIRE(solution.events.size() == 3);
    check_close({solution.events[0].time, solution.events[1].time, solution.events[2].time},
                {1.4278431229270645, 3.7123921196103677, 5.54003131695701}, 1e-12);
    check_close(solution.state(6), {2.260980578418968, 2.6593634297364948}, 1e-12);
    CHECK(solution.stats.switches == 0);
  }
}

TEST_CASE("a dose whose time and size are parameters") { check_reference(references::dosing()); }

TEST_CASE("a fall that ends at the ground") {
  const Reference fall = references::terminal_event();
  check_reference(fall);
  const auto result = costate::gradient(fall.problem, fall.p, {.keep_trajectory = true});
  check_close(result.final_time, 5.291844809148977, 1e-9);
  check_close(result.state(result.final_time)[1], -29.124492907944045, 1e-9);
  check_close(result.costate(0)[0], fall.gradient[0]);
  CHECK_THAT(misuse_of([&] { result.state(6); }), contains("outside the span"));
}

TEST_CASE("the Pleiades are right under default options") {
  const auto [problem, p] = workloads::pleiades();
  const auto result = costate::gradient(problem, p);
  check_close(result.value, 43.71851215457288);
  check_close(result.gradient.head(7), {-5.502067129757686, -5.9483206502251935, 6.560332963879935, 2.797553038124402,
                                        -0.8682332373754956, 3.1135404903271713, -15.024539946614594});
}

TEST_CASE("a matrix of parameters", "[slow]") {
  const auto [problem, p] = workloads::glv();
  for (const Method& method : adaptive_methods()) {
    if (method.options.method == costate::GradientMethod::forward_sensitivities) {
      continue;
    }
    INFO(method.name);
    const Eigen::VectorXd g = costate::gradient(problem, p, method.options).gradient;
    check_close({g[0], g[49], g[50], g[51], g[100], g[1234], g[2549]},
                {19.806435950534286, 5.064507096897535, 17.691993905014918, 20.582530298532923, 2.2722140435833094,
                 -0.3813336945019425, 5.010601080601086});
    check_close(g.norm(), 455.27645741059064);
  }
}
