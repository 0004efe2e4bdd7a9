#include <cstddef>

#include "support/horizons.hpp"
#include "system/replacements.hpp"

TEST_CASE("no step of Mpc allocates, however it ends") {
  using horizons::square;
  double weight = 1;
  horizons::Problem problem(2, 1);
  const costate::Constants given = problem.constants({1, 1});  // the target, and the speed of the actuator
  problem.dynamics([=](In x, In u, Real t, Out dxdt) { dxdt << sin(x[1]), given[1] * (u[0] - x[1]); });
  problem.running_cost([&, given](In x, In u, Real t) {
    return square(x[0] - (t < 0.5 ? Real(0) : given[0])) + weight * square(u[0]) + sqrt(x[0] + 5);
  });
  problem.soft_constraint(1, [](In x, In u, Real t, Out c) { c[0] = x[1] - 0.2; }, {.linear = 1});
  problem.state_bounds(-2, 2);
  problem.control_bounds(-1, 1);
  problem.span(0, 1);
  costate::Mpc mpc(problem);
  costate::Mpc hurried(problem, {.max_iterations = 1});
  const Eigen::VectorXd x = Eigen::Vector2d(0.3, 0);

  std::size_t before = replacements::allocations;
  const costate::Move first = mpc.step(x, 0);
  const costate::Move infeasible = mpc.step({3, 0}, 0.05);
  const costate::Stop undefined = mpc.step({-6, 0}, 0.1).stop;
  mpc.set(given, {0.5, 1e8});
  const costate::Stop stiff = mpc.step(2 * x, 0.15).stop;
  const costate::Stop cut_short = hurried.step(x, 0).stop;
  std::size_t count = replacements::allocations - before;
  CHECK(count == 0);
  CHECK((first.converged && infeasible.stop == costate::Stop::infeasible && undefined == costate::Stop::blocked));
  CHECK((stiff == costate::Stop::converged && cut_short == costate::Stop::max_iterations));

  // A captured number costs a new trace only when it first changes.
  weight = 2;
  before = replacements::allocations;
  const double control = mpc.step(x, 0.2).control[0];
  CHECK(replacements::allocations > before);
  weight = 3;
  before = replacements::allocations;
  const double weaker = mpc.step(x, 0.2).control[0];
  count = replacements::allocations - before;
  CHECK(count == 0);
  CHECK(std::abs(weaker) < 0.8 * std::abs(control));
}

TEST_CASE("no step of Mpc allocates for tables, signals or products of matrices") {
  constexpr int n = 10;
  const Eigen::MatrixXd a = -Eigen::MatrixXd::Identity(n, n);
  const Eigen::MatrixXd b = Eigen::MatrixXd::Ones(n, 1);
  const costate::Table table({0, 1}, {0, 1});
  const costate::Signal signal([](double t) { return 2 - t; });
  costate::Mpc mpc(horizons::make(
      n, 1, 1, [=](In x, In u, Real t, Out dxdt) { dxdt = a * x + b * u; },
      [=](In x, In u, Real t) { return horizons::square(u[0] - table(t) - signal(t)); }));
  const Eigen::VectorXd x = Eigen::VectorXd::Ones(n);
  const std::size_t before = replacements::allocations;
  const double first = mpc.step(x, 0).control[0];
  const double second = mpc.step(x, 0.05).control[0];
  const std::size_t count = replacements::allocations - before;
  CHECK(count == 0);
  check_close({first, second}, {2, 2});
}
