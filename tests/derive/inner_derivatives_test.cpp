// The derivatives that a model takes inside itself.
#include <cmath>
#include <costate/network.hpp>

#include "support/checks.hpp"

namespace {

// Evaluates a formula of x on plain numbers.
Eigen::VectorXd value_at(const Eigen::VectorXd& x, Eigen::Index size, const std::function<void(In, Out)>& formula) {
  return costate::Network(x.size(), size, {}, [&](In at, In /*weights*/, Out y) { formula(at, y); })(Eigen::VectorXd(),
                                                                                                     x);
}

}  // namespace

TEST_CASE("inner derivatives have their closed forms, and can be nested") {
  const Eigen::Vector2d at(0.5, 2);
  const auto field = [](In z) { return costate::Vector<2>(z[0] * z[1], sin(z[0]) + z[1] * z[1] * z[1]); };
  const auto potential = [](In z) { return exp(z[0] * z[1]); };
  const double e = std::exp(1);
  check_close(value_at(at, 2, [&](In x, Out y) { y = gradient_of(potential, x).gradient; }), {2 * e, e / 2}, 1e-15);
  check_close(value_at(at, 2, [&](In x, Out y) { y = jacobian_product(field, x, Eigen::Vector2d(1, -1)).product; }),
              {1.5, std::cos(0.5) - 12}, 1e-15);
  check_close(value_at(at, 1, [&](In x, Out y) { y[0] = jacobian_trace(field, x).trace; }), 14, 1e-15);
  // The Laplacian, and then its gradient.
  const auto laplacian = [&](In z) {
    return jacobian_trace([&](In u) { return gradient_of(potential, u).gradient; }, z).trace;
  };
  check_close(value_at(at, 3, [&](In x, Out y) { y << laplacian(x), gradient_of(laplacian, x).gradient; }),
              {4.25 * e, 9.5 * e, 6.125 * e}, 1e-14);
}

TEST_CASE("an inner derivative holds fixed what its function captures") {
  // The derivative of x z at z = x is x, and that of x d(x + z)/dz with respect to x is 1.
  const Eigen::VectorXd three = Eigen::VectorXd::Constant(1, 3);
  check_close(value_at(three, 1, [](In x, Out y) { y = gradient_of([&](In z) { return x[0] * z[0]; }, x).gradient; }),
              3, 0);
  const auto outer = [](In x) { return x[0] * gradient_of([&](In z) { return x[0] + z[0]; }, x).gradient[0]; };
  check_close(value_at(three, 1, [&](In x, Out y) { y = gradient_of(outer, x).gradient; }), 1, 0);
  // The squares of roots are smooth at zero.
  const auto squares = [](In z) { return pow(sqrt(z[0]), 2) + abs(z[0] + 0) * z[0] + pow(abs(z[0]), 2); };
  check_close(value_at(0 * three, 1, [&](In x, Out y) { y = gradient_of(squares, x).gradient; }), 1, 0);
}

TEST_CASE("Hamilton's equations from an inner gradient can be differentiated twice more", "[slow]") {
  // H = (v^2 + p^2 q^2) / 2 gives q(1) = cos p.
  costate::Problem<> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) {
    const auto slope = gradient_of([&](In z) { return (z[1] * z[1] + pow(p[0] * z[0], 2)) / 2; }, x).gradient;
    dxdt << slope[1], -slope[0];
  });
  problem.initial_state({1, 0});
  problem.span(0, 1);
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  check_all_methods(problem, 2, -std::sin(2));
  check_close(costate::hessian_product(problem, 2, 1), -std::cos(2));
}

TEST_CASE("an inner derivative follows branches and kinks") {
  // q'' = -p^2 q while q > 0. From q = 0 with speed 1 it comes back at pi / p, so q(2) = pi / p - 2.
  const auto with_max = [](const Real& q) { return pow(max(q, 0), 2) / 2; };
  const auto with_if = [](const Real& q) { return q > 0 ? q * q / 2 : Real(0); };
  for (const std::function<Real(const Real&)>& energy : {std::function(with_max), std::function(with_if)}) {
    costate::Problem<> problem(2, 1);
    problem.dynamics([&](In x, In p, Real t, Out dxdt) {
      dxdt << x[1], -gradient_of([&](In q) { return p[0] * p[0] * energy(q[0]); }, x.head(1)).gradient;
    });
    problem.initial_state({0, 1});
    problem.span(0, 2);
    problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
    costate::Solver solver(problem);
    for (const double p : {3, 4}) {
      check_close(solver.gradient(p).gradient, -std::acos(-1) / (p * p));
    }
  }
}

TEST_CASE("inner derivatives of the wrong shape are refused") {
  const auto twice = [](In z) { return costate::Vector<2>(z[0], z[0]); };
  const Eigen::VectorXd one = Eigen::VectorXd::Ones(1);
  CHECK_THAT(misuse_of([&] { value_at(one, 1, [&](In x, Out y) { jacobian_trace(twice, x); }); }), contains("2 x 1"));
  CHECK_THAT(misuse_of([&] { value_at(one, 1, [&](In x, Out y) { jacobian_product(twice, x, twice(x)); }); }),
             contains("a direction of 2 entries"));
  CHECK_THAT(misuse_of([&] { costate::jacobian_trace(twice, one); }), contains("outside"));
}
