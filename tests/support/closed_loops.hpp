// The closed loops that the benchmark and the tests of Mpc share. benchmarks/peers/mpc_casadi.py states the same.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <costate/control/mpc.hpp>

namespace closed_loops {

// Holds u over a time h, in classical Runge-Kutta steps. `slope` takes (x, u, dxdt).
template <class Slope, class State, class Control>
State advance(const Slope& slope, State x, const Control& u, double h, int steps = 5) {
  const auto f = [&](const State& y) {
    State dxdt = y;
    slope(y, u, dxdt);
    return dxdt;
  };
  h /= steps;
  for (int step = 0; step < steps; ++step) {
    const State a = f(x);
    const State b = f(x + h / 2 * a);
    const State c = f(x + h / 2 * b);
    x += h / 6 * (a + 2 * b + 2 * c + f(x + h * c));
  }
  return x;
}

// The position of the cart, the angle of the pole from upright, and their rates.
inline constexpr auto cart_pole_slope = [](const auto& x, const auto& u, auto& dxdt) {
  using std::cos, std::sin;
  const auto s = -sin(x[1]);
  const auto c = -cos(x[1]);
  const auto k = 1 + 0.3 * s * s;
  const auto push = 0.15 * s * x[3] * x[3] + u[0];
  dxdt << x[2], x[3], (push + 2.943 * c * s) / k, -(push * c + 12.753 * s) / (0.5 * k);
};

// The cart follows sin 0.8 t. The horizon is 1 s.
template <int Controls = 1>
costate::ControlProblem<4, Controls> cart_pole() {
  const auto tracking = [](const auto& x, auto t) {
    const auto miss = x[0] - sin(0.8 * t);
    return 10 * miss * miss + 10 * x[1] * x[1] + 0.1 * x[2] * x[2] + 0.1 * x[3] * x[3];
  };
  costate::ControlProblem<4, Controls> problem;
  problem.dynamics([](const auto& x, const auto& u, auto /*t*/, auto& dxdt) { cart_pole_slope(x, u, dxdt); });
  problem.running_cost([=](const auto& x, const auto& u, auto t) { return tracking(x, t) + 0.01 * u[0] * u[0]; });
  problem.terminal_cost(tracking);
  problem.control_bounds(-10, 10);
  problem.span(0, 1);
  return problem;
}

// The same with |x| <= 0.8 as a soft constraint.
inline costate::ControlProblem<4, 1> soft_cart_pole() {
  costate::ControlProblem<4, 1> problem = cart_pole();
  problem.soft_constraint(2,
                          [](const auto& x, const auto& /*u*/, auto /*t*/, auto& c) { c << x[0] - 0.8, -0.8 - x[0]; },
                          {.linear = 100, .quadratic = 1000});
  return problem;
}

// The same with the excess as a second control.
inline costate::ControlProblem<4, 2> slack_cart_pole() {
  costate::ControlProblem<4, 2> problem = cart_pole<2>();
  problem.path_constraint(
      2, [](const auto& x, const auto& u, auto /*t*/, auto& c) { c << x[0] - 0.8 - u[1], -0.8 - x[0] - u[1]; });
  problem.running_cost([](const auto& /*x*/, const auto& u, auto /*t*/) { return 1000 * u[1] * u[1] + 100 * u[1]; });
  problem.control_bounds({-10, 0}, {10, INFINITY});
  return problem;
}

// Position, velocity, the quaternion of the attitude, and the angular velocity. The controls are the four thrusts.
inline constexpr auto quadrotor_slope = [](const auto& x, const auto& u, auto& dxdt) {
  const auto& [a, b, c, d] = std::array{x[6], x[7], x[8], x[9]};
  const auto& [p, q, r] = std::array{x[10], x[11], x[12]};
  const auto thrust = u[0] + u[1] + u[2] + u[3];
  dxdt << x[3], x[4], x[5],                                                                  //
      2 * (b * d + a * c) * thrust - 0.1 * x[3], 2 * (c * d - a * b) * thrust - 0.1 * x[4],  //
      (1 - 2 * (b * b + c * c)) * thrust - 9.81 - 0.1 * x[5],                                //
      -0.5 * (b * p + c * q + d * r), 0.5 * (a * p + c * r - d * q),                         //
      0.5 * (a * q + d * p - b * r), 0.5 * (a * r + b * q - c * p),                          //
      17 * (u[1] - u[3]) - q * r, 17 * (u[2] - u[0]) + p * r, 0.8 * (u[0] - u[1] + u[2] - u[3]);
};

// It flies the figure of eight (2 sin t, sin 2 t, 1). The horizon is 1.5 s.
inline costate::ControlProblem<13, 4> quadrotor() {
  const auto tracking = [](const auto& x, auto t) {
    const costate::Vector<3> miss(x[0] - 2 * sin(t), x[1] - sin(2 * t), x[2] - 1);
    return 10 * miss.squaredNorm() + 0.1 * x.template segment<3>(3).squaredNorm() +
           x.template segment<3>(7).squaredNorm() + 0.05 * x.template tail<3>().squaredNorm();
  };
  costate::ControlProblem<13, 4> problem;
  problem.dynamics([](const auto& x, const auto& u, auto /*t*/, auto& dxdt) { quadrotor_slope(x, u, dxdt); });
  problem.running_cost([=](const auto& x, const auto& u, auto t) {
    return tracking(x, t) + 0.1 * (u.array() - 9.81 / 4).square().sum();
  });
  problem.terminal_cost(tracking);
  problem.control_bounds(0, 5);
  problem.span(0, 1.5);
  return problem;
}

}  // namespace closed_loops
