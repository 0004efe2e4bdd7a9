// The plans of Mpc against closed forms, and against CasADi 3.7.2 with Ipopt on a far finer integration.
#include <cmath>
#include <numbers>

#include "support/closed_loops.hpp"
#include "support/horizons.hpp"

namespace horizons {
namespace {

// The error of the integration is relative to the range of the cost, which is several times its value.
constexpr double default_error = 1e-4;

Problem linear(const Eigen::MatrixXd& model, double horizon) {
  const auto n = static_cast<int>(model.rows());
  const auto dynamics = [=](In x, In u, Real t, Out dxdt) {
    for (int i = 0; i < n; ++i) {
      dxdt[i] = model(i, n) * u[0];
      for (int j = 0; j < n; ++j) {
        dxdt[i] += model(i, j) * x[j];
      }
    }
  };
  return make(n, 1, horizon, dynamics, [](In x, In u, Real t) { return x.squaredNorm() + square(u[0]); });
}

// A car at 8 m/s, with a round obstacle of radius 2 ahead.
Problem car(double side) {
  Problem problem = make(
      4, 2, 3,
      [](In x, In u, Real t, Out dxdt) { dxdt << x[3] * cos(x[2]), x[3] * sin(x[2]), x[3] * tan(u[1]) / 2.5, u[0]; },
      [](In x, In u, Real t) { return square(x[1]) + square(x[3] - 8) + 0.1 * square(u[0]) + 10 * square(u[1]); });
  problem.control_bounds({-4, -0.5}, {2, 0.5});
  problem.path_constraint(1, [=](In x, In u, Real t, Out c) { c[0] = 4 - square(x[0] - 12) - square(x[1] - side); });
  return problem;
}

// The cart-pole with its position, its force and its cost in other units.
Problem scaled_cart_pole(double length, double force, double money) {
  const auto plain = [=](In x) {
    costate::Vector<> y = x;
    y[0] /= length;
    y[2] /= length;
    return y;
  };
  const auto tracking = [=](In x, Real t) {
    const costate::Vector<> y = plain(x);
    return money * (10 * square(y[0] - sin(0.8 * t)) + 10 * square(y[1]) + 0.1 * square(y[2]) + 0.1 * square(y[3]));
  };
  Problem problem = make(
      4, 1, 1,
      [=](In x, In u, Real t, Out dxdt) {
        closed_loops::cart_pole_slope(plain(x), std::array{u[0] / force}, dxdt);
        dxdt[0] *= length;
        dxdt[2] *= length;
      },
      [=](In x, In u, Real t) { return tracking(x, t) + money * 0.01 * square(u[0] / force); });
  problem.terminal_cost(tracking);
  problem.control_bounds(-10 * force, 10 * force);
  return problem;
}

double tracking_error(costate::Mpc mpc) {
  Eigen::Vector4d x(0, 0.2, 0, 0);
  double error = 0;
  for (int k = 0; k < 100; ++k) {
    const double t = 0.05 * k;
    error += 0.05 * std::pow(x[0] - std::sin(0.8 * t), 2);
    x = closed_loops::advance(closed_loops::cart_pole_slope, x, converged_step(mpc, x, t).control, 0.05);
  }
  return error;
}

}  // namespace

TEST_CASE("Mpc agrees with Riccati's equation for a slow, a fast and a stiff model") {
  const Eigen::MatrixXd slow{{0, 1, 0}, {2, 0, 1}};
  const Eigen::MatrixXd fast{{0, 60, 0}, {-60, 0, 30}};  // six radians in each interval
  const Eigen::MatrixXd stiff{{1, 1, 0}, {0, -1e7, 1e7}};
  for (const Eigen::MatrixXd& model : {slow, fast, stiff}) {
    INFO(model(1, 2));
    const Optimum exact = held_optimum(model, Eigen::Vector2d(1, 0), 0.1, 20);
    costate::Mpc mpc(linear(model, 2));
    // A model at rest shows nothing of its speed, and must not be taken for a slow one.
    CHECK(converged_step(mpc, {0, 0}, 0).control[0] == 0);
    const costate::Move move = converged_step(mpc, {1, 0}, 0.1);
    check_close({move.control[0], move.value}, {exact.control, exact.value}, 3 * default_error);
  }
  const Optimum exact = held_optimum(slow, Eigen::Vector2d(1, 0), 2.0 / 7, 7);
  const costate::Move move = first_move(linear(slow, 2), {1, 0}, {.intervals = 7, .accuracy = 1e-9});
  check_close({move.control[0], move.value}, {exact.control, exact.value}, 1e-6);
}

TEST_CASE("Mpc meets a terminal equality, whatever the cost is measured in") {
  for (const int n : {2, 8, 20}) {
    const costate::Move move = first_move(docking(), {1, 0}, {.intervals = n});
    check_close({move.control[0], move.value}, {-1.5 * n / (n + 1), 1.5 * n * n / (n * n - 1)});
    CHECK(move.constraint_error < 1e-6);
    check_close(move.plan->times, Eigen::VectorXd::LinSpaced(n + 1, 0, 2), 1e-15);
    CHECK_THAT(move.plan->states(n / 2, 0), WithinAbs(0.5, 1e-6));
    check_close(move.plan->controls(n - 1, 0), -move.control[0]);
  }
  Problem dear = docking();
  dear.running_cost([](In x, In u, Real t) { return 1e14 * square(u[0]); });
  costate::Mpc mpc(dear);
  converged_step(mpc, {0, 0}, 0);
  check_close(converged_step(mpc, {1000, 0}, 0.1).control[0], -1500.0 * 20 / 21);
}

TEST_CASE("Mpc keeps each kind of constraint") {
  const Cost pull = [](In x, In u, Real t) { return square(u[0] - 2); };
  Problem problem = tank(pull);
  SECTION("a bound on the state") {
    problem.state_bounds(-1, 0.5);
    check_close(first_move(problem, 0).control[0], 0.5);
  }
  SECTION("a terminal inequality that is active, and one that is not") {
    problem.terminal_inequality(2, [](In x, Real t, Out c) { c << x[0] - 1.5, -x[0]; });
    check_close(first_move(problem, 0).control[0], 1.5);
  }
  SECTION("a constraint on the state and the control, at the start of each interval") {
    problem.path_constraint(1, [](In x, In u, Real t, Out c) { c[0] = u[0] - 1 - x[0] * t; });
    check_close(first_move(problem, 0, {.intervals = 2}).plan->controls, {1, 1.25});
  }
  SECTION("an equality on the state, at the end of each interval") {
    problem.path_equality(1, [](In x, In u, Real t, Out c) { c[0] = x[0] - t * t; });
    check_close(first_move(problem, 0, {.intervals = 2}).plan->controls, {0.5, 1.5});
  }
  SECTION("a control whose bounds are equal") {
    problem.control_bounds(0.25, 0.25);
    CHECK(first_move(problem, 0).control[0] == 0.25);
  }
  SECTION("a soft constraint, whose price balances the pull unless it is higher") {
    for (const auto& [penalty, control] : {std::pair{costate::Penalty{1, 2}, 7.0 / 6}, {{0, 3}, 1.25}, {{3, 0}, 1}}) {
      Problem soft = problem;
      soft.soft_constraint(
          1, [](In x, In u, Real t, Out c) { c[0] = u[0] - 1; }, penalty);
      const costate::Move move = first_move(soft, 0);
      const double e = control - 1;
      check_close({move.control[0], move.value},
                  {control, (1 - e) * (1 - e) + e * (penalty.linear + e * penalty.quadratic)}, 1e-5);
    }
  }
}

TEST_CASE("Mpc settles on the kink of abs or max of the control") {
  // The pull is 4 t - 2 on average, which is -1.5, -0.5, 0.5 and 1.5. Its variance adds 1 / 12 to the cost.
  const auto pulled = [](const std::function<Real(Real u)>& kink) {
    return first_move(tank([=](In x, In u, Real t) { return square(u[0] - 4 * t + 2) + kink(u[0]); }), 0,
                      {.intervals = 4});
  };
  const costate::Move sparse = pulled([](Real u) { return 2 * abs(u); });
  check_close(sparse.plan->controls, {-0.5, 0, 0, 0.5}, 1e-5);
  check_close(sparse.value, 1.125 + 1.0 / 12, 1e-5);
  check_close(pulled([](Real u) { return (max(u, 0.25) * 4 - 1) / 2; }).plan->controls, {-1.5, -0.5, 0.25, 0.5}, 1e-5);
}

TEST_CASE("Mpc stays at rest between bounds that are not symmetric") {
  Problem problem = mass([](In x, In u, Real t) { return x.squaredNorm() + square(u[0]); });
  problem.state_bounds(-0.2, 1);
  costate::Mpc mpc(problem);
  for (int k = 0; k < 30; ++k) {
    CHECK(std::abs(converged_step(mpc, {0, 0}, 0.1 * k).control[0]) < 1e-9);
  }
  const Optimum exact = held_optimum(Eigen::MatrixXd{{0, 1, 0}, {0, 0, 1}}, Eigen::Vector2d(0.1, 0), 0.1, 20);
  check_close(converged_step(mpc, {0.1, 0}, 3).control[0], exact.control, default_error);
}

TEST_CASE("Mpc follows a circle of controls from its centre, where the constraint has no slope") {
  Problem problem = make(
      1, 2, 1, [](In x, In u, Real t, Out dxdt) { dxdt[0] = u[0]; },
      [](In x, In u, Real t) { return 3 * u[0] - 4 * u[1]; });
  problem.path_equality(1, [](In x, In u, Real t, Out c) { c[0] = u.squaredNorm() - 1; });
  check_close(first_move(problem, 0).control, {-0.6, 0.8});
}

TEST_CASE("Mpc starts inside the bounds if the model is not defined on them") {
  Problem problem = tank([](In x, In u, Real t) { return 4 * u[0] - log(u[0]); });
  for (const double upper : {1e20, 1e15}) {  // The first counts as absent, and the second gives a wild guess.
    problem.control_bounds(0, upper);
    check_close(first_move(problem, 0).control[0], 0.25);
  }
}

TEST_CASE("Mpc steers round an obstacle, also if it is dead ahead") {
  const costate::Move move = first_move(car(0.3), {0, 0, 0, 8}, {.intervals = 30});
  check_close({move.value, move.control[0], move.plan->states(30, 0)}, {2.77110549, -0.425509457, 23.5793996},
              default_error);
  const costate::Move ahead = first_move(car(0), {0, 0, 0, 8}, {.intervals = 30});
  CHECK(ahead.plan->states(30, 0) > 20);
  CHECK(ahead.plan->states.col(1).cwiseAbs().maxCoeff() > 1.9);
}

TEST_CASE("Mpc swings up a pendulum that hangs at the maximum of its cost") {
  Problem problem = make(
      2, 1, 4, [](In x, In u, Real t, Out dxdt) { dxdt << x[1], u[0] - 9.81 * sin(x[0]) - 0.1 * x[1]; },
      [](In x, In u, Real t) { return 1 + cos(x[0]) + 0.01 * square(x[1]) + 0.01 * square(u[0]); });
  problem.control_bounds(-5, 5);
  const costate::Move move = first_move(problem, {0, 0}, {.intervals = 40});
  check_close({move.value, std::abs(move.plan->states(40, 0))}, {3.75597223, 3.145272724}, default_error);
}

TEST_CASE("Mpc controls a reactor far from the origin of its units, and Robertson's stiff kinetics") {
  Problem reactor = make(
      2, 1, 1,
      [](In x, In u, Real t, Out dxdt) {
        const Real rate = 7.2e10 * exp(-8750 / x[1]) * x[0];
        dxdt << 1 - x[0] - rate, 350 - x[1] + 209.2 * rate + 2.092 * (u[0] - x[1]);
      },
      [](In x, In u, Real t) { return square(x[1] - 350) + 0.01 * square(u[0] - 300); });
  reactor.control_bounds(250, 350);
  const costate::Move move = first_move(reactor, {0.877, 324.5});
  check_close({move.value, move.plan->states(20, 0)}, {59.7061361, 0.572903059}, default_error);

  // A runaway is too fast for long intervals. Its huge derivatives must not spoil the steps after it.
  reactor.span(0, 5);
  costate::Mpc mpc(reactor);
  CHECK(!mpc.step({1, 350}, 0).converged);
  check_close(converged_step(mpc, {0.877, 324.5}, 0.25).value, 67.6600218, default_error);

  Problem kinetics = make(
      3, 1, 20,
      [](In x, In u, Real t, Out dxdt) {
        const Real back = 1e4 * x[1] * x[2];
        const Real onward = 3e7 * x[1] * x[1];
        dxdt << u[0] - 0.14 * x[0] + back, 0.04 * x[0] - back - onward, onward - 0.1 * x[2];
      },
      [](In x, In u, Real t) { return square(x[2] - 0.2) + 0.1 * square(u[0]); });
  kinetics.control_bounds(0, 1);
  const costate::Move feed = first_move(kinetics, {1, 0, 0});
  check_close({feed.value, feed.control[0], feed.plan->states(20, 1)}, {0.179943714, 0.39859008, 1.66207964e-5},
              default_error);
}

TEST_CASE("Mpc finds the same plan in any units, in as many iterations") {
  const costate::Move plain = first_move(scaled_cart_pole(1, 1, 1), {0, 0.2, 0, 0});
  check_close({plain.value, plain.plan->states(20, 0)}, {3.52292894, 0.60261937}, default_error);
  for (const auto& [length, force, money] : {std::array{1e-8, 1e7, 1e12}, {1e6, 1e-9, 1e-14}}) {
    const costate::Move move = first_move(scaled_cart_pole(length, force, money), {0, 0.2, 0, 0});
    check_close({move.value / money, move.plan->states(20, 0) / length}, {3.52292894, 0.60261937}, default_error);
    CHECK(move.iterations == plain.iterations);
  }
}

TEST_CASE("Mpc tracks as FATROP does in a closed loop") {
  // The peer sums its cost over the nodes, whereas Mpc integrates it.
  constexpr double tolerance = 0.005;
  check_close(tracking_error(costate::Mpc(closed_loops::cart_pole())), 0.18592, tolerance);
  check_close(tracking_error(costate::Mpc(closed_loops::soft_cart_pole())), 0.22341, tolerance);
  check_close(tracking_error(costate::Mpc(closed_loops::slack_cart_pole())), 0.22341, tolerance);
}

}  // namespace horizons
