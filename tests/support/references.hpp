// Problems with known answers: closed forms, or collocation in extended precision checked by a second method.
#pragma once

#include <costate/costate.hpp>
#include <string>
#include <vector>

#include "types.hpp"

struct Reference {
  std::string name;
  costate::Problem<> problem;
  std::vector<double> p;
  double value;
  std::vector<double> gradient;
};

namespace references {

using costate::Crossing;

inline Real first_state(In x, In p, Real t) { return x[0]; }

inline std::vector<Reference> exponential() {
  costate::Problem<> problem(1, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = p[1] * x; });
  problem.initial_state([](In p, Out x0) { x0 << p[0]; });
  problem.running_cost(first_state);
  problem.span(0, 2);
  return {{"exponential", problem, {1, 1}, 6.38905609893065, {6.38905609893065, 8.38905609893065}},
          {"exponential", problem, {2, 0.5}, 6.873127313836181, {3.4365636569180906, 8.0}},
          {"exponential", problem, {1.5, 0}, 3.0, {2.0, 3.0}},
          {"exponential", problem, {1.5, 1e-09}, 3.000000003, {2.000000002, 3.000000004}},
          {"exponential", problem, {3, -0.7}, 3.228870154535972, {1.0762900515119906, 2.498983386980476}},
          {"exponential", problem, {-2, -20}, -0.1, {0.05, -0.004999999999999999}},
          {"exponential", problem, {0.5, 5}, 2202.5465794806714, {4405.093158961343, 3964.7838430652087}}};
}

template <int N = Eigen::Dynamic, int M = Eigen::Dynamic, costate::Precision Scalar = double>
costate::Problem<N, M, Scalar> sincos_problem() {
  costate::Problem<N, M, Scalar> problem(2, 3);
  problem.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt = p[2] * x; });
  problem.initial_state([](const auto& p, auto& x0) { x0 << p[0], p[1]; });
  problem.running_cost(
      [](const auto& x, const auto& p, auto t) { return 0.5 * (pow(x[0] - sin(t), 2) + pow(x[1] - cos(t), 2)); });
  problem.span(0.0, 2.0);
  return problem;
}

inline std::vector<Reference> sincos() {
  const auto problem = sincos_problem();
  return {
      {"sincos", problem, {1, 1, 1}, 21.08022531914387, {21.402184007538317, 25.477116328177672, 74.35641666389367}},
      {"sincos",
       problem,
       {0.5, -0.3, 0.2},
       0.9089744328290169,
       {-0.2874205705136014, -1.9117987089837212, 0.147932803666787}},
      {"sincos", problem, {1, 2, 0}, 2.765258309801494, {0.5838531634528576, 3.0907025731743185, 7.453512865871591}},
      {"sincos",
       problem,
       {2, 1, -1.5},
       0.7598913827669327,
       {0.37184128790229315, -0.152523486518209, -0.14574522115299368}},
      {"sincos", problem, {0, 0, 0.5}, 1.0, {-2.6936541758073784, -1.1248995841011298, 0.0}}};
}

inline Reference end_time() {
  costate::Problem<> problem(1, 4);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt[0] = p[0] * x[0] * (1 - x[0] / p[1]); });
  problem.initial_state([](In p, Out x0) { x0[0] = p[2]; });
  problem.span(0, [](In p) { return p[3]; });
  problem.running_cost([](In x, In p, Real t) { return exp(-t / 10) * x[0]; });
  problem.terminal_cost([](In x, In p, Real t) { return x[0] * x[0] / t; });
  return {"end_time",
          problem,
          {0.9, 10, 0.5, 4},
          19.511557946234003,
          {42.1324555517545, 1.6959662224288612, 26.769269334687, 8.367796004145575}};
}

inline Reference lotka_volterra() {
  costate::Problem<> problem(2, 4);
  problem.dynamics(
      [](In x, In p, Real t, Out dxdt) { dxdt << (p[0] - p[1] * x[1]) * x[0], (p[3] * x[0] - p[2]) * x[1]; });
  problem.initial_state({1, 1});
  problem.span(0, 10);
  problem.least_squares(Eigen::VectorXd::LinSpaced(100, 0.1, 10), Eigen::MatrixXd::Ones(100, 2));
  return {"lotka_volterra",
          problem,
          {1.5, 1, 3, 1},
          508.91529923461457,
          {26.471494486674082, -393.07683571831666, 440.12594169357453, -1474.3138384935319}};
}

inline Reference implicit() {
  costate::Problem<> problem(2, 5);
  problem.implicit_dynamics([](In x, In v, In p, Real t, Out h) {
    h << (1 + p[0] * x[1] * x[1]) * v[0] + p[1] * pow(v[0], 3) + 0.3 * sin(t) * v[1] - x[1],
        0.2 * x[0] * v[0] + (2 + p[0] * cos(t)) * v[1] + 0.1 * pow(v[1], 3) + p[2] * sin(x[0]) + 0.4 * x[1];
  });
  problem.initial_condition(
      [](In x, In p, Out g) { g << x[0] + pow(x[0], 3) + 0.5 * x[1] - p[3], exp(x[1]) - 0.3 * x[0] - p[0] * p[4]; },
      {1, 0});
  problem.span(0, 3);
  problem.running_cost([](In x, In p, Real t) { return pow(x[0] - cos(t), 2) + p[1] * x[1] * x[1]; });
  problem.terminal_cost([](In x, In p, Real t) { return 0.5 * p[2] * x[0] * x[0] + p[4] * x[0] * x[1]; });
  return {"implicit",
          problem,
          {0.5, 0.3, 2, 1.5, 3},
          2.3127876552959856,
          {1.1719449006461906, 1.1593227172716656, 0.07037136936269958, 0.568568396948281, 0.06646182697487386}};
}

inline void kinetics(In y, In p, Real t, Out dydt) {
  const Real slow = p[0] * y[0] - p[2] * y[1] * y[2];
  dydt << -slow, slow - p[1] * y[1] * y[1], p[1] * y[1] * y[1];
}

inline Reference robertson() {
  costate::Problem<> problem(3, 3);
  problem.dynamics(kinetics);
  problem.initial_state({1, 0, 0});
  problem.span(0, 1e5);
  problem.observation_cost({1, 10, 100, 1e3, 1e4, 1e5}, [](In y, In p, Real t) { return y[0] + 1e4 * y[1]; });
  return {"robertson",
          problem,
          {0.04, 3e7, 1e4},
          3.44410775361651,
          {-14.429498617763857, -1.8547320209276596e-08, 5.5580672812371185e-05}};
}

inline Reference robertson_dae() {
  costate::Problem<> problem(3, 3);
  problem.implicit_dynamics([](In y, In ydot, In p, Real t, Out h) {
    kinetics(y, p, t, h);
    h -= ydot;
    h[2] = y.sum() - 1;
  });
  problem.initial_state({1, 0, 0});
  problem.span(0, 100);
  problem.running_cost([](In y, In p, Real t) { return y[2] + 1e4 * y[1]; });
  return {"robertson_dae",
          problem,
          {0.04, 3e7, 1e4},
          38.53353486045578,
          {473.37552784452436, 9.639511614891115e-08, -0.0015930921782801204}};
}

inline Reference bouncing_ball(Crossing crossing = Crossing::falling) {
  costate::Problem<> problem(2, 3);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << x[1], -p[1]; });
  problem.initial_state([](In p, Out x0) { x0 << p[0], 0; });
  problem.event(first_state, crossing, [](In x, In p, Real t, Out after) { after[1] = -p[2] * x[1]; });
  problem.span(0, 6);
  problem.running_cost([](In x, In p, Real t) { return x[0] * x[0]; });
  problem.terminal_cost([](In x, In p, Real t) { return x[0] + x[1] * x[1] / 2; });
  return {"bouncing_ball",
          problem,
          {10, 9.81, 0.8},
          149.18907186004984,
          {41.92279243139035, -12.549516939064505, 745.7856370768003}};
}

inline Reference dosing() {
  costate::Problem<> problem(2, 4);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * x[0], p[0] * x[0] - p[1] * x[1]; });
  problem.initial_state({5, 0});
  problem.event_at([](In p) { return p[2]; }, [](In x, In p, Real t, Out after) { after[0] += p[3]; });
  problem.span(0, 12);
  problem.running_cost([](In x, In p, Real t) { return pow(x[1] - 3, 2); });
  problem.terminal_cost([](In x, In p, Real t) { return x[1]; });
  return {"dosing",
          problem,
          {1.2, 0.25, 4.5, 3},
          13.362911975556091,
          {2.677424639486841, 104.82926767518647, -1.910857114926547, -3.1527507823594307}};
}

inline Reference terminal_event() {
  costate::Problem<> problem(2, 3);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << x[1], p[2] * x[1] * x[1] - p[1]; });
  problem.initial_state([](In p, Out x0) { x0 << p[0], 0; });
  problem.stop_when(first_state, Crossing::falling);
  problem.span(0, 100);
  problem.running_cost([](In x, In p, Real t) { return x[1] * x[1] / 100; });
  problem.terminal_cost([](In x, In p, Real t) { return t * t + t * x[1] / 10; });
  return {"terminal_event",
          problem,
          {100, 9.81, 0.01},
          35.37989649252441,
          {0.5305168822923358, -1.6931059275446754, 627.7539401805466}};
}

inline std::vector<Reference> all() {
  std::vector<Reference> list = exponential();
  for (const Reference& reference : sincos()) {
    list.push_back(reference);
  }
  list.insert(list.end(), {end_time(), lotka_volterra(), implicit(), robertson(), robertson_dae(), bouncing_ball(),
                           dosing(), terminal_event()});
  return list;
}

}  // namespace references
