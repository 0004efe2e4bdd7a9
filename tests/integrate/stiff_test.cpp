// Stiff problems, small and large. Expected values are closed forms, or come from other solvers as noted.
#include <cmath>
#include <fstream>
#include <numbers>
#include <random>
#include <vector>

#include "benchmarks/workloads.hpp"
#include "support/checks.hpp"
#include "support/fits.hpp"

namespace {

using costate::GradientMethod;
using costate::LinearSolver;
using costate::Stepper;
using std::numbers::pi;

constexpr std::array all_methods{GradientMethod::continuous_adjoint, GradientMethod::discrete_adjoint,
                                 GradientMethod::forward_sensitivities};

// u' = p u_xx on n inner points from the lowest mode, which decays at the rate p * lowest_rate(n). F = u[n / 2] at t =
// 0.1.
template <int N = Eigen::Dynamic>
costate::Problem<N, 1> heat(Eigen::Index n, bool implicit = false) {
  const auto cells = static_cast<double>(n + 1);
  const auto diffusion = [=](const costate::Vector<N>& u, const costate::Vector<1>& p, Real t,
                             costate::Vector<N>& dudt) {
    for (Eigen::Index i = 0; i < n; ++i) {
      dudt[i] = p[0] * cells * cells * ((i > 0 ? u[i - 1] : 0) - 2 * u[i] + (i + 1 < n ? u[i + 1] : 0));
    }
  };
  costate::Problem<N, 1> problem(n, 1);
  problem.dynamics(diffusion);
  if (implicit) {
    problem.implicit_dynamics([=](const auto& u, const auto& udot, const auto& p, auto t, auto& h) {
      diffusion(u, p, t, h);
      h -= udot;
    });
  }
  problem.initial_state(Eigen::ArrayXd::LinSpaced(n, pi / cells, pi - pi / cells).sin());
  problem.span(0, 0.1);
  problem.terminal_cost([=](const auto& u, const auto& p, auto t) { return u[n / 2]; });
  return problem;
}

double heat_gradient(Eigen::Index n) {
  const auto cells = static_cast<double>(n + 1);
  const Eigen::Index point = n / 2 + 1;
  const double exponent = -0.1 * std::pow(2 * cells * std::sin(pi / 2 / cells), 2);
  return exponent * std::exp(exponent) * std::sin(pi * static_cast<double>(point) / cells);
}

}  // namespace

TEST_CASE("Robertson's kinetics: stiffness is noticed in both passes", "[slow]") {
  // From collocation, checked by a second method.
  const auto [problem, p] = workloads::robertson();
  for (const auto method : all_methods) {
    const auto result = costate::gradient(problem, p, {.method = method});
    INFO(result.stats);
    check_close(result.value, 3.44410775361651);
    check_close(result.gradient, {-14.429498617763857, -1.8547320209276596e-08, 5.5580672812371185e-05});
    CHECK(result.stats.forward.implicit_steps > 0);
    CHECK(result.stats.reverse.implicit_steps > 0);
    CHECK(result.stats.linear_solver == LinearSolver::dense);
    CHECK(result.stats.forward.steps < 2000);
  }
  CHECK(costate::check_gradient(problem, p).passed);

  auto longer = problem;
  longer.span(0, 1e11);
  // From the Test Set for IVP Solvers.
  check_close(costate::solve(longer, p).state(1e11),
              {0.2083340149701255e-7, 0.8333360770334713e-13, 0.9999999791665050});
}

TEST_CASE("air pollution, with rates over fifteen decades") {
  // From CVODES, checked by diffrax.
  const auto [problem, p] = workloads::pollu();
  std::ifstream file(TESTS_DIR "/benchmarks/reference/pollu.txt");
  const std::vector<double> expected{std::istream_iterator<double>(file), {}};
  REQUIRE(expected.size() == 26);
  for (const auto method : all_methods) {
    const auto result = costate::gradient(problem, p, {.method = method});
    check_close(result.value, expected[0]);
    CHECK(result.gradient.cwiseProduct(p).isApprox(Eigen::VectorXd::Map(&expected[1], 25).cwiseProduct(p), 1e-7));
  }
}

TEST_CASE("a problem that is not stiff stays explicit, and one that stops being stiff returns") {
  for (const auto method : all_methods) {
    const auto stats = costate::gradient(workloads::lotka_volterra().problem, {1.5, 1, 3, 1}, {.method = method}).stats;
    CHECK(stats.forward.implicit_steps + stats.reverse.implicit_steps == 0);
  }

  // x = p sin(w t) whatever the stiffness is.
  const auto problem = scalar_problem(1, 0, 3, [](Real x, In p, Real t) {
    const Real wave = where(t < 1, 0, sin(200 * (t - 1)));
    return -where(t < 1, 1e6, 0) * (x - p[0] * sin(t)) + p[0] * cos(t) + wave;
  });
  const auto result = costate::gradient(problem, 1);
  check_close(result.gradient, std::sin(3));
  CHECK(result.stats.forward.implicit_steps > 0);
  CHECK(result.stats.forward.implicit_steps < result.stats.forward.steps / 3);
}

TEST_CASE("a stiff variable is accurate between the steps") {
  auto problem =
      scalar_problem(1, 0, 10, [](Real x, In p, Real t) { return -1e9 * (x - sin(p[0] * t)) + p[0] * cos(p[0] * t); });
  problem.observation_cost({1.234, 7.7}, [](In x, In p, Real t) { return x[0]; });
  for (const auto method : all_methods) {
    check_close(costate::gradient(problem, 1, {.method = method}).gradient,
                1.234 * std::cos(1.234) + 7.7 * std::cos(7.7) + 10 * std::cos(10));
  }
}

TEST_CASE("van der Pol's oscillator through its jumps", "[slow]") {
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << x[1], ((1 - x[0] * x[0]) * x[1] - x[0]) / p[0]; });
  problem.initial_state({2, 0});
  problem.span(0, 2);
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  const auto result = costate::gradient(problem, 1e-6);
  // From the Test Set for IVP Solvers.
  check_close(result.value, 1.706167732170483);
  CHECK(result.stats.forward.steps + result.stats.reverse.steps < 20'000);
  // The terms of p dF/dp are of order one, and cancel to 4e-4.
  const double difference = (costate::solve(problem, 1.01e-6).value - costate::solve(problem, 0.99e-6).value) / 0.02;
  CHECK_THAT(1e-6 * result.gradient[0], WithinAbs(difference, 1e-6));
}

TEST_CASE("a relaxation oscillation, whose timing amplifies every error", "[slow]") {
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << x[1], p[0] * (1 - x[0] * x[0]) * x[1] - x[0]; });
  problem.initial_state({2, 0});
  problem.span(0, 3000);
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  // From central differences of SciPy's LSODA.
  check_close(costate::gradient(problem, 1000).gradient, -3.5335059e-3);
}

TEST_CASE("transients of the adjoint that are shorter than time's resolution") {
  auto [problem, p] = workloads::robertson();
  problem.span(0, 1e11);
  // At the end y0 = p2^2 / (p0^2 p1 t) to five digits.
  const Eigen::RowVector3d last(0, 0, 1);
  for (const auto method : {GradientMethod::continuous_adjoint, GradientMethod::discrete_adjoint}) {
    const Eigen::VectorXd gradient = costate::Solver(problem, {.method = method}).pullback(p, 1e11, last);
    const double y0 = p[2] * p[2] / (p[0] * p[0] * p[1] * 1e11);
    check_close(gradient.cwiseProduct(p), {2 * y0, y0, -2 * y0}, 1e-4);
  }
}

TEST_CASE("stiffness is noticed in float") {
  const auto problem =
      scalar_problem<float>(1, 0, GENERATE(10.0, 4000.0), [](Real x, In p, Real t) { return 1e6 * (p[0] * p[0] - x); });
  check_close(costate::gradient(problem, 3).gradient, 6, 1e-4);

  costate::Problem<3, 3, float> robertson;
  robertson.dynamics(workloads::robertson_dynamics);
  robertson.initial_state({1, 0, 0});
  robertson.span(0, 1e5);
  robertson.observation_cost({1, 1e1, 1e2, 1e3, 1e4, 1e5},
                             [](const auto& y, const auto& p, auto t) { return y[0] + 1e4 * y[1]; });
  check_close(costate::gradient(robertson, {0.04, 3e7, 1e4}).gradient,
              {-14.429498617763857, -1.8547320209276596e-08, 5.5580672812371185e-05}, 1e-4);
}

TEST_CASE("Radau shows order 9, and damps what it does not resolve") {
  const auto error = [](int steps, GradientMethod method) {
    const auto problem = scalar_problem(1, 0.5, 4, [](Real x, In p, Real t) { return p[0] * cos(t) * x * x; });
    const auto result =
        costate::gradient(problem, 1, {.rtol = 1e-15, .stepper = Stepper::radau(), .method = method, .steps = steps});
    return std::abs(result.gradient[0] - std::sin(4) / std::pow(2 - std::sin(4), 2));
  };
  for (const auto method : all_methods) {
    CHECK(std::log2(error(5, method) / error(10, method)) > 8.5);
  }
  const auto decay = scalar_problem(1, 1, 1, [](Real x, In p, Real t) { return -p[0] * x; });
  CHECK(std::abs(costate::solve(decay, 1e9, {.stepper = Stepper::radau(), .steps = 1}).value) < 1e-8);
  // Implicit Euler gives (1 + p / n)^-n.
  check_close(costate::gradient(decay, 100, {.stepper = Stepper::implicit_euler(), .steps = 4}).gradient,
              -std::pow(26, -5), 1e-10);
}

TEST_CASE("implicit Euler takes long steps through Robertson's transient") {
  const auto [problem, p] = workloads::robertson();
  CHECK(costate::check_gradient(problem, p, {.stepper = Stepper::implicit_euler(), .steps = 10}).passed);
}

TEST_CASE("every linear solver gives the same gradient, on both sides of the sizes at which the choice changes",
          "[slow]") {
  for (const Eigen::Index n : {63, 64, 65, 150}) {
    for (const bool implicit : {false, true}) {
      for (const auto solver :
           {LinearSolver::automatic, LinearSolver::dense, LinearSolver::sparse, LinearSolver::krylov}) {
        const auto result = costate::gradient(heat(n, implicit), 1,
                                              {.rtol = 1e-8, .stepper = Stepper::radau(), .linear_solver = solver});
        CAPTURE(n, implicit, result.stats);
        check_close(result.gradient, heat_gradient(n));
        const auto by_size = n <= 64 ? LinearSolver::dense : LinearSolver::sparse;
        CHECK(result.stats.linear_solver == (solver == LinearSolver::automatic ? by_size : solver));
      }
    }
  }
}

TEST_CASE("every linear solver serves a problem of a small fixed size") {
  for (const auto solver : {LinearSolver::dense, LinearSolver::sparse, LinearSolver::krylov}) {
    const auto result = costate::gradient(heat<5>(5), 1, {.stepper = Stepper::radau(), .linear_solver = solver});
    check_close(result.gradient, heat_gradient(5));
    CHECK(result.stats.linear_solver == solver);
  }
}

TEST_CASE("a large problem needs no options, and reuses its factorisations", "[slow]") {
  for (const auto method : all_methods) {
    const auto result = costate::gradient(heat(2000), 1, {.method = method});
    INFO(result.stats);
    check_close(result.gradient, heat_gradient(2000));
    CHECK(result.stats.linear_solver == LinearSolver::sparse);
  }
  const costate::Work work = costate::solve(heat(100), 1, {.stepper = Stepper::radau(), .steps = 50}).stats.forward;
  CHECK(work.factorizations == 1);
}

TEST_CASE("a preconditioner spares Krylov steps", "[slow]") {
  constexpr Eigen::Index n = 400;
  // Solves (shift - p D) v by the Thomas algorithm. D is symmetric, so `transposed` makes no difference.
  const auto exact = [](const costate::Linearization& at, Eigen::Map<Eigen::VectorXd>& v) {
    const double off = -at.p[0] * (n + 1) * (n + 1);
    Eigen::VectorXd diagonal = Eigen::VectorXd::Constant(n, at.shift - 2 * off);
    for (Eigen::Index i = 1; i < n; ++i) {
      diagonal[i] -= off * off / diagonal[i - 1];
      v[i] -= off / diagonal[i - 1] * v[i - 1];
    }
    for (Eigen::Index i = n - 1; i >= 0; --i) {
      v[i] = (v[i] - (i + 1 < n ? off * v[i + 1] : 0)) / diagonal[i];
    }
  };
  const auto result =
      costate::gradient(heat(n), 1, {.rtol = 1e-8, .stepper = Stepper::radau(), .preconditioner = exact});
  check_close(result.gradient, heat_gradient(n));
  CHECK(result.stats.linear_solver == LinearSolver::krylov);
  CHECK(result.stats.forward.steps < 30);
  CHECK(result.stats.reverse.steps < 300);
}

TEST_CASE("a Jacobian too dense to form is left matrix-free", "[slow]") {
  // Every state is drawn to the mean, which decays as exp(-p t).
  constexpr Eigen::Index n = 3000;
  costate::Problem<> problem(n, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = 1e6 * (x.mean() - x.array()).matrix() - p[0] * x; });
  problem.initial_state(Eigen::VectorXd::LinSpaced(n, 1, 3));
  problem.span(0, 1);
  problem.terminal_cost([](In x, In p, Real t) { return x[7]; });
  const auto result = costate::gradient(problem, 1, {.rtol = 1e-8});
  check_close(result.gradient, -2 * std::exp(-1));
  CHECK(result.stats.linear_solver == LinearSolver::krylov);
}

TEST_CASE("all gradient methods agree on seeded random problems", "[slow]") {
  for (unsigned seed = 0; seed < 24; ++seed) {
    std::mt19937 random(seed);
    const auto draw = [&](Eigen::Index rows, Eigen::Index columns) {
      return Eigen::MatrixXd::NullaryExpr(rows, columns,
                                          [&] { return static_cast<double>(random()) / std::mt19937::max() * 2 - 1; })
          .eval();
    };
    const Eigen::Index n = 2 + seed % 11;
    const Eigen::MatrixXd coupling = draw(n, n) / std::sqrt(n);
    const Eigen::MatrixXd input = draw(n, 3);
    const Eigen::VectorXd rates = (seed % 2 * 6.0 * draw(n, 1).array().abs()).exp() + 1;
    Eigen::MatrixXd mass = Eigen::MatrixXd::Identity(n, n) + 0.2 * draw(n, n) / n;
    mass.col(0) *= seed % 3 == 2 ? 0 : 1;
    const auto rhs = [=](In x, In p, Real t, Out dxdt) {
      dxdt = (coupling * x).array().tanh().matrix() * p[0] + input * p * cos(3 * t);
      dxdt += dxdt.cwiseProduct(rates) / 4 - rates.cwiseProduct(x) - x.array().cube().matrix();
    };
    costate::Problem<> problem(n, 3);
    problem.dynamics(rhs);
    if (seed % 3 > 0) {
      problem.implicit_dynamics([=](In x, In xdot, In p, Real t, Out h) {
        rhs(x, p, t, h);
        h -= (1 + p[1] * p[1]) * (mass * xdot);
      });
    }
    problem.initial_state([=](In p, Out x0) { x0 = input * p; });
    problem.span(0, [](In p) { return 2 + p[2]; });
    problem.running_cost([](In x, In p, Real t) { return sin(x[0]) * x[1]; });
    problem.terminal_cost([](In x, In p, Real t) { return t * x.squaredNorm(); });
    problem.least_squares({0, 0.3, 0.9}, draw(3, n));
    const Eigen::VectorXd p = draw(3, 1) / 2;

    const auto check = costate::check_gradient(problem, p);
    INFO(seed << '\n' << check);
    CHECK(check.passed);
    for (const auto method : all_methods) {
      CHECK(costate::gradient(problem, p, {.method = method}).gradient.isApprox(check.gradient, 1e-7));
    }
  }
}

TEST_CASE("STAT5 dimerisation, against measurements that are not shipped") {
  // Expected values from collocation, checked by a second method.
  const auto folder = fits::data_folder();
  if (!folder) SKIP("COSTATE_TEST_DATA does not name a folder with boehm.csv");
  const costate::Problem<> problem = fits::boehm(*folder);
  for (const auto method : all_methods) {
    const auto result = costate::gradient(problem, {-1.5, -3, -2, -1.5, 2, 4, 0.7, 0.7, 0.7}, {.method = method});
    check_close(result.value, 433.11530216459914);
    check_close(result.gradient,
                {871.6829967190301, 11.08349889822939, -12.511166127307707, 1210.3526197114356, 0.06639857817163325,
                 -587.3778904738062, -529.4395259503583, -759.6212213111484, -35.56761175251643});
  }
}

TEST_CASE("a fast transient keeps its gradient on Unix time") {
  // The first state splits between two paths within a millisecond, and F = p0 / (p0 + p1).
  const double start = 1.7e9;
  costate::Problem<> problem(2, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -(p[0] + p[1]) * x[0], p[0] * x[0]; });
  problem.initial_state({1, 0});
  problem.span(start, start + 10);
  problem.least_squares(start + 10, std::vector{0.0}, [](In x, In p, Real t, Out y) { y << sqrt(2 * x[1]); });
  for (const auto& stepper : {costate::Stepper(), costate::Stepper::radau()}) {
    for (const auto method : {costate::GradientMethod::continuous_adjoint, costate::GradientMethod::discrete_adjoint,
                              costate::GradientMethod::forward_sensitivities}) {
      CAPTURE(method);
      check_close(costate::gradient(problem, {1e3, 3e3}, {.stepper = stepper, .method = method}).gradient,
                  {3e3 / 16e6, -1e3 / 16e6});
    }
  }
}

// The first state rests at p[0], and the second is its integral. After each observation the first costate dies out.
TEST_CASE("the continuous adjoint does not follow each of many transients to its end") {
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << 1e4 * (p[0] - x[0]), p[0]; });
  problem.initial_state([](In p, Out x0) { x0 << p[0], 0; });
  problem.span(0, 100);
  problem.observation_cost(Eigen::ArrayXd::LinSpaced(100, 1, 100), [](In x, In p, Real t) { return x[0] + x[1]; });
  const auto result =
      costate::gradient(problem, 2, {.method = costate::GradientMethod::continuous_adjoint, .max_steps = 40'000});
  check_close(result.gradient, 100 + 5050, 1e-8);
}
