// The three steps of the adjoint method with Odeint's own integrate_adaptive, for a damped pendulum.
#include <boost/numeric/odeint/integrate/integrate_adaptive.hpp>
#include <boost/numeric/odeint/stepper/generation.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_dopri5.hpp>
#include <costate/costate.hpp>
#include <costate/odeint.hpp>
#include <functional>
#include <iostream>
#include <vector>

int main() {
  namespace odeint = boost::numeric::odeint;

  // p = (first angle, damping, g / length), and F is the integral of the squared angle plus the final squared speed.
  costate::Problem<2, 3> pendulum;
  pendulum.dynamics(
      [](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt << x[1], -p[1] * x[1] - p[2] * sin(x[0]); });
  pendulum.initial_state([](const auto& p, auto& x0) { x0 << p[0], 0; });
  pendulum.running_cost([](const auto& x, const auto& p, auto t) { return x[0] * x[0]; });
  pendulum.terminal_cost([](const auto& x, const auto& p, auto t) { return x[1] * x[1]; });
  pendulum.span(0.0, 5.0);
  const Eigen::Vector3d p(1.0, 0.3, 9.81);

  const costate::OdeintProblem ode(pendulum, p);
  const auto controlled = odeint::make_controlled(1e-11, 1e-11, odeint::runge_kutta_dopri5<std::vector<double>>());

  // 1. Integrate forward, and record the solution.
  costate::OdeintTrajectory solution(ode, controlled);
  std::vector<double> y = ode.initial_state();
  odeint::integrate_adaptive(controlled, ode.dynamics(), y, ode.start_time(), ode.end_time(), 0.01, std::ref(solution));

  // 2. Integrate the costate backward along it, and with it the gradient integral.
  std::vector<double> z = ode.final_adjoint(y);
  odeint::integrate_adaptive(controlled, ode.adjoint(std::ref(solution)), z, ode.end_time(), ode.start_time(), -0.01);

  // 3. Add what comes through the initial state.
  const Eigen::VectorXd gradient = ode.gradient(z);

  const auto result = costate::gradient(pendulum, p);
  std::cout.precision(10);
  std::cout << "by Odeint:   F = " << ode.value(y) << ", dF/dp = " << gradient.transpose() << '\n'
            << "by gradient: F = " << result.value << ", dF/dp = " << result.gradient.transpose() << '\n';
  return gradient.isApprox(result.gradient, 1e-8) ? 0 : 1;
}
