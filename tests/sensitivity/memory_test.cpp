// Checkpoints must repeat the steps exactly, so their gradients are compared bit for bit.
#include <cmath>
#include <cstdint>
#include <utility>

#include "benchmarks/workloads.hpp"
#include "support/checks.hpp"
#include "support/references.hpp"

namespace {

using costate::ErrorKind;
using costate::GradientMethod;

template <int N, int M>
void check_checkpoints(const costate::Problem<N, M>& problem, const costate::Values& p, costate::Options options = {},
                       std::int64_t fewest = 1) {
  const auto stored = costate::gradient(problem, p, options);
  const auto steps = static_cast<std::int64_t>(stored.stats.forward.steps);
  for (const std::int64_t count : {fewest, fewest + 1, steps - 1, steps, steps + 1}) {
    CAPTURE(count, steps);
    options.checkpoints = count;
    const auto result = costate::gradient(problem, p, options);
    CHECK(result.value == stored.value);
    CHECK(result.gradient == stored.gradient);
    CHECK(result.events.size() == stored.events.size());
    CHECK(result.stats.checkpoints > 0);
    CHECK(std::cmp_less_equal(result.stats.checkpoints, count));
  }
}

costate::Problem<> rotation(double end) {
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[0] * x[1], -p[0] * x[0]; });
  problem.initial_state({0, 1});
  problem.span(0, end);
  problem.terminal_cost(references::first_state);
  return problem;
}

}  // namespace

TEST_CASE("any number of checkpoints gives the same gradient", "[slow]") {
  auto sawtooth = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return Real(2); });
  sawtooth.event([](In x, In p, Real t) { return x[0] - p[0]; }, costate::Crossing::rising,
                 [](In x, In p, Real t, Out after) { after << 0; });
  for (const auto method : {GradientMethod::automatic, GradientMethod::continuous_adjoint,
                            GradientMethod::discrete_adjoint, GradientMethod::forward_sensitivities}) {
    CAPTURE(method);
    check_checkpoints(sawtooth, 1.5, {.method = method});
    check_checkpoints(sawtooth, 0.3, {.method = method, .steps = 9});
    for (const Reference& reference : {references::robertson(), references::bouncing_ball(), references::dosing(),
                                       references::terminal_event(), references::implicit()}) {
      CAPTURE(reference.name);
      check_checkpoints(reference.problem, reference.p, {.rtol = 1e-6, .method = method});
    }
  }
}

TEST_CASE("checkpoints repeat branches, changes of method and every linear solver") {
  // Stiff only while the first state is positive, with pivots that differ between the branches.
  costate::Problem<> problem(3, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) {
    dxdt << x[1], -p[0] * x[0] + abs(x[2]) / 10, x[0] > 0 ? p[1] * (x[1] * x[0] - x[2]) : sin(x[1]);
  });
  problem.initial_state({1, 0, 1});
  problem.span(0, 12);
  problem.running_cost([](In x, In p, Real t) { return x[2] * x[2]; });
  for (const auto method : {GradientMethod::automatic, GradientMethod::continuous_adjoint}) {
    const costate::Work work = costate::solve(problem, {1, 1e5}, {.method = method}).stats.forward;
    REQUIRE((work.implicit_steps > 0 && work.implicit_steps < work.steps));
  }
  check_checkpoints(problem, {1, 1e5}, {.rtol = 1e-7}, 3);
  check_checkpoints(problem, {1, 1e5}, {.rtol = 1e-7, .method = GradientMethod::continuous_adjoint}, 3);

  const auto [heat, p] = workloads::diffusion(20);
  for (const auto solver : {costate::LinearSolver::sparse, costate::LinearSolver::krylov}) {
    check_checkpoints(heat, p, {.rtol = 1e-5, .stepper = costate::Stepper::radau(), .linear_solver = solver}, 4);
  }

  const Reference dae = references::robertson_dae();
  check_close(costate::gradient(dae.problem, dae.p, {.checkpoints = 5}).gradient,
              costate::gradient(dae.problem, dae.p).gradient, 1e-12);
}

TEST_CASE("a budget bounds the memory at the price of two more forward passes") {
  const auto problem = rotation(1000);
  const auto stored = costate::gradient(problem, 1);
  const auto bounded = costate::gradient(problem, 1, {.memory = 30'000});
  REQUIRE(stored.stats.bytes > 150'000);
  CHECK(bounded.stats.bytes <= 30'000);
  CHECK(bounded.gradient == stored.gradient);
  CHECK(bounded.stats.forward.steps < 3 * stored.stats.forward.steps);
  check_close(bounded.gradient, 1000 * std::cos(1000));

  costate::ForwardIntegrator whole(problem);
  whole.integrate(1);
  const Eigen::VectorXd direct = costate::AdjointIntegrator(whole).integrate().direct_gradient;
  check_close(direct, stored.gradient);
  costate::ForwardIntegrator forward(problem, {.memory = 100'000});
  forward.integrate(1);
  for (int pass = 0; pass < 2; ++pass) {
    CHECK(costate::AdjointIntegrator(forward).integrate().direct_gradient == direct);
    check_close(forward.differentiate(false).gradient, stored.gradient);
  }
}

TEST_CASE("what does not fit the budget is refused") {
  const auto problem = rotation(1000);
  const auto solution = costate::solve(problem, 1, {.memory = 100'000});
  check_close(solution.state(1000), {std::sin(1000), std::cos(1000)});
  CHECK_THAT(failure_of(ErrorKind::limit, [&] { solution.state(1); }), contains("raise Options::memory"));
  CHECK_THAT(failure_of(ErrorKind::limit,
                        [&] { costate::gradient(problem, 1, {.keep_trajectory = true, .memory = 100'000}); }),
             contains("Options::memory"));
  CHECK_THAT(failure_of(ErrorKind::limit, [&] { costate::gradient(problem, 1, {.memory = 100}); }),
             contains("needs at least"));
  CHECK_THAT(misuse_of([&] { costate::gradient(problem, 1, {.memory = 0}); }), contains("memory is 0"));

  double calls = 0;
  const costate::Signal drifting([&](double t) { return ++calls * 1e-12; });
  const auto impure = scalar_problem(1, 1, 1, [&](Real x, In p, Real t) { return p[0] * x + drifting(t); });
  CHECK_THAT(failure_of(ErrorKind::not_reproducible, [&] { costate::gradient(impure, 1, {.checkpoints = 2}); }),
             contains("Signal"));
}

TEST_CASE("the backward solve is right, or refuses") {
  const costate::Options backward{.method = GradientMethod::backward_solve};
  for (const Reference& reference : references::all()) {
    CAPTURE(reference.name, reference.p);
    if (reference.name.starts_with("robertson")) {
      CHECK_THAT(
          failure_of(ErrorKind::not_reproducible, [&] { costate::gradient(reference.problem, reference.p, backward); }),
          contains("does not recover the state"));
    } else {
      const auto result = costate::gradient(reference.problem, reference.p, backward);
      check_close(result.gradient, reference.gradient);
      CHECK(result.stats.method == GradientMethod::backward_solve);
    }
  }
  const auto decay = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return -p[0] * (x - cos(t)); });
  check_close(costate::gradient(decay, 50, backward).gradient, -3.27546831799e-4);
  failure_of(ErrorKind::not_reproducible, [&] { costate::gradient(decay, 1000, backward); });

  const auto long_run = costate::gradient(rotation(1000), 1, backward);
  check_close(long_run.gradient, 1000 * std::cos(1000));
  CHECK(long_run.stats.bytes < 50'000);
  check_close(costate::gradient(rotation(1), 1, {.method = backward.method, .steps = 100}).gradient, std::cos(1));
  check_close(costate::solve(rotation(1000), 1, backward).state(1), {std::sin(1), std::cos(1)});

  auto sawtooth = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return where(x < 0.005, 2, 4); });
  sawtooth.event([](In x, In p, Real t) { return x[0] - p[0]; }, costate::Crossing::rising,
                 [](In x, In p, Real t, Out after) { after << 0; });
  check_close(costate::gradient(sawtooth, 0.0141, backward).gradient, -104.5);
}
