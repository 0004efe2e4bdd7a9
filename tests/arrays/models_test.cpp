// Whole solves of models whose loops become arrays, against closed forms.
#include <cmath>

#include "support/checks.hpp"

using Eigen::Index;
using Eigen::VectorXd;

// At A = a I, the derivative of w' x(T) with respect to the matrix of x' = A x is T exp(a T) w x(0)'.
TEST_CASE("a product that is written as loops has the gradient of a matrix") {
  constexpr Index n = 70;
  const bool by_rows = GENERATE(false, true);
  const int uses = GENERATE(1, 2);
  const VectorXd x0 = VectorXd::LinSpaced(n, 1, 2);
  const VectorXd w = VectorXd::LinSpaced(n, -1, 3);
  costate::Problem<> problem(n, 1 + n * n);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) {
    dxdt = p[0] * x;
    for (Index k = 0; k < n * n; ++k) {
      dxdt[k / n] += p[1 + (by_rows ? k : k % n * n + k / n)] * x[k % n];
    }
    if (uses == 2) {
      const auto matrix = p.tail(n * n).reshaped(n, n);
      dxdt += by_rows ? costate::Vector<>(matrix.transpose() * x) : costate::Vector<>(matrix * x);
      dxdt += p[1] * x;  // so that one entry of the matrix has a plain term too
    }
  });
  problem.initial_state(x0);
  problem.span(0, 2);
  problem.terminal_cost([=](In x, In p, Real t) { return x.dot(w.cast<Real>()); });
  costate::Solver solver(problem);
  for (const double a : {-0.3, 0.1}) {
    VectorXd p(1 + n * n);
    p << 0.2, (a * Eigen::MatrixXd::Identity(n, n)).reshaped();
    const double growth = 2 * std::exp(2 * (0.2 + (uses == 2 ? 3 * a : a)));
    const Eigen::MatrixXd outer = uses * growth * (by_rows ? x0 * w.transpose() : w * x0.transpose());
    VectorXd expected(p.size());
    expected << growth * w.dot(x0), outer.reshaped();
    expected[1] += uses == 2 ? expected[0] : 0;
    CHECK((solver.gradient(p).gradient - expected).norm() < 1e-8 * expected.norm());
  }
}

// Each state decays at the rate c exp(p[i]), which is computed only once in a solve.
TEST_CASE("what a loop computes from p and the constants follows their changes") {
  constexpr Index n = 200;
  costate::Problem<> problem(n, n);
  const costate::Constants c = problem.constants({1});
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt = -(c[0] * p.array().exp()) * x.array(); });
  problem.initial_state(VectorXd::Ones(n));
  problem.span(0, 1);
  problem.terminal_cost([](In x, In p, Real t) { return x.sum(); });
  costate::Solver solver(
      problem, {.method = GENERATE(costate::GradientMethod::automatic, costate::GradientMethod::discrete_adjoint)});
  for (const auto& [shift, factor] : {std::pair{0.0, 1.0}, {0.5, 1.0}, {0.5, 2.0}}) {
    const Eigen::ArrayXd p = Eigen::ArrayXd::LinSpaced(n, -1, 0) + shift;
    const Eigen::ArrayXd rates = factor * p.exp();
    solver.set(c, {factor});
    check_close(solver.gradient(p).gradient, -rates * (-rates).exp(), 1e-8);
  }
}

// Two equal clusters of oscillators keep their shape, and their distance d obeys d' = -K sin(d). So tan(d / 2) decays
// at the rate K.
TEST_CASE("oscillators that are all coupled draw together at the known rate") {
  constexpr Index n = 80;
  costate::Problem<> problem(n, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) {
    for (Index i = 0; i < n; ++i) {
      Real sum = 0;
      for (Index j = 0; j < n; ++j) {
        sum += sin(x[j] - x[i]);
      }
      dxdt[i] = 1 + p[0] / n * sum;
    }
  });
  problem.initial_state(VectorXd::NullaryExpr(n, [](Index i) { return i % 2 == 0 ? 0.0 : 2.0; }));
  problem.span(0, 1.5);
  problem.terminal_cost([](In x, In p, Real t) { return tan((x[1] - x[0]) / 2); });
  const auto result = costate::gradient(problem, {0.8});
  check_close(result.value, std::tan(1) * std::exp(-1.2), 1e-8);
  check_close(result.gradient, -1.5 * std::tan(1) * std::exp(-1.2), 1e-8);
}

// The states stay negative, so each decays at the rate p[0].
TEST_CASE("a product in a value that is not chosen may be NaN") {
  constexpr Index n = 70;
  costate::Problem<> problem(n, 1 + n * n);
  problem.dynamics([](In x, In p, Real t, Out dxdt) {
    for (Index i = 0; i < n; ++i) {
      Real sum = 0;
      for (Index j = 0; j < n; ++j) {
        sum += p[1 + i * n + j] * sqrt(x[j]);
      }
      dxdt[i] = where(x[0] > 0, sum, -p[0] * x[i]);
    }
  });
  problem.initial_state(-VectorXd::Ones(n));
  problem.span(0, 1);
  problem.terminal_cost([](In x, In p, Real t) { return x.sum(); });
  const VectorXd gradient = costate::gradient(problem, VectorXd::Ones(1 + n * n)).gradient;
  check_close(gradient[0], n * std::exp(-1), 1e-8);
  CHECK(gradient.tail(n * n).isZero(0));
}
