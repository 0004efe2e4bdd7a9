// Published problems of optimal control, each with the guess and the optimum of its source. Betts is Practical Methods
// for Optimal Control and Estimation Using Nonlinear Programming.
#pragma once

#include <cmath>
#include <costate/control_problem.hpp>
#include <initializer_list>
#include <numbers>

#include "controls.hpp"

namespace controls {

inline constexpr double degree = std::numbers::pi / 180;

inline costate::Curve line(const costate::Values& first, const costate::Values& last, double end) {
  return [=](double t) -> Eigen::VectorXd {
    return Eigen::VectorXd::NullaryExpr(static_cast<Eigen::Index>(first.size()), [&](Eigen::Index i) {
      return std::lerp(first.begin()[i], last.begin()[i], t / end);
    });
  };
}

// The re-entry of the space shuttle with the greatest cross range, in feet, slugs and seconds (Betts, section 6.1).
inline constexpr double shuttle_optimum = -34.141176 * degree;
inline constexpr double shuttle_heat_optimum = -30.6255 * degree;

inline Problem shuttle(bool limits_heat) {
  Problem problem(6, 2);
  problem.dynamics([](In x, In u, Real t, Out dxdt) {
    const Real r = 20902900 + x[0];
    const Real& v = x[3];
    const Real g = 1.4076539e16 / (r * r);
    const Real pressure = 2690 * 0.002378 * exp(-x[0] / 23800) * v * v / 2 / (203000 / 32.174);
    const Real a = u[0] / degree;
    const Real lift = pressure * (-0.20704 + 0.029244 * a);
    const Real drag = pressure * (0.07854 - 0.0061592 * a + 0.000621408 * a * a);
    dxdt << v * sin(x[4]), v * cos(x[4]) * sin(x[5]) / (r * cos(x[2])), v * cos(x[4]) * cos(x[5]) / r,
        -drag - g * sin(x[4]), lift * cos(u[1]) / v + cos(x[4]) * (v / r - g / v),
        lift * sin(u[1]) / (v * cos(x[4])) + v * cos(x[4]) * sin(x[5]) * tan(x[2]) / r;
  });
  const costate::Values start{260000, 0, 0, 25600, -degree, 90 * degree};
  problem.initial_state(start);
  problem.terminal_cost([](In x, Real t) { return -x[2]; });
  problem.terminal_constraint(3, [](In x, Real t, Out c) { c << x[0] - 80000, x[3] - 2500, x[4] + 5 * degree; });
  problem.control_bounds({-90 * degree, -89 * degree}, {90 * degree, degree});
  problem.state_bounds({0, -HUGE_VAL, -89 * degree, 1, -89 * degree, -HUGE_VAL},
                       {INFINITY, INFINITY, 89 * degree, INFINITY, 89 * degree, INFINITY});
  if (limits_heat) {
    problem.path_constraint(1, [](In x, In u, Real t, Out c) {
      const Real a = u[0] / degree;
      c << 17700 * sqrt(0.002378 * exp(-x[0] / 23800)) * pow(x[3] / 1e4, 3.07) *
                   (1.0672181 - 0.019213774 * a + 2.1286289e-4 * a * a - 1.0117249e-6 * a * a * a) -
               70;
    });
  }
  problem.span(0, costate::free_time(2000));
  problem.guess(line({17.4 * degree, -75 * degree}, {17.4 * degree, 0}, 2000),
                line(start, {80000, 75 * degree, 25 * degree, 2500, -5 * degree, 10 * degree}, 2000));
  return problem;
}

// The longest flight of a hang glider through a thermal (Betts, third edition, section 10.54).
inline constexpr double glider_optimum = -1248.03103;

inline Problem glider() {
  constexpr double vx = 13.2275675;
  constexpr double vy = -1.28750052;
  Problem problem(4, 1);
  problem.dynamics([](In x, In u, Real t, Out dxdt) {
    const Real distance = pow(x[0] / 100 - 2.5, 2);
    const Real w = x[3] - 2.5 * (1 - distance) * exp(-distance);
    const Real k = 1.13 * 14 * sqrt(x[2] * x[2] + w * w) / 200;
    const Real drag = 0.034 + 0.069662 * u[0] * u[0];
    dxdt << x[2], x[3], -k * (u[0] * w + drag * x[2]), k * (u[0] * x[2] - drag * w) - 9.80665;
  });
  problem.initial_state({0, 1000, vx, vy});
  problem.terminal_cost([](In x, Real t) { return -x[0]; });
  problem.terminal_constraint(3, [=](In x, Real t, Out c) { c << x[1] - 900, x[2] - vx, x[3] - vy; });
  problem.control_bounds(0, 1.4);
  problem.span(0, costate::free_time(100));
  problem.guess(line(1, 1, 100), line({0, 1000, vx, vy}, {1250, 900, vx, vy}, 100));
  return problem;
}

// A span that is ten thousand times as long as the layers at its ends. The first value is that of GPOPS-II, and the
// second a closed form.
inline constexpr double hyper_optimum = 3.36206;
inline constexpr double hyper_linear_optimum = (2.25 * (std::numbers::sqrt2 - 1) + std::numbers::sqrt2 + 1) / 2;

inline Problem hyper(bool is_linear) {
  const double first = is_linear ? 1.5 : 1;
  const double last = is_linear ? 1 : 1.5;
  Problem problem(1, 1);
  problem.dynamics([=](In x, In u, Real t, Out dxdt) { dxdt << u[0] - (is_linear ? x[0] : pow(x[0], 3)); });
  problem.initial_state(first);
  problem.running_cost([](In x, In u, Real t) { return (x[0] * x[0] + u[0] * u[0]) / 2; });
  problem.terminal_constraint(1, [=](In x, Real t, Out c) { c << x[0] - last; });
  problem.span(0, 1e4);
  problem.guess(line(0, 0, 1e4), line(first, last, 1e4));
  return problem;
}

// The highest circular orbit in a given time (Bryson and Ho, Applied Optimal Control, section 2.5). The direction of
// the thrust is an angle, a vector in the unit ball, or a unit vector.
inline constexpr double orbit_optimum = -1.5252777;
enum class Steering { angle, ball, unit };

inline Problem orbit(Steering steering) {
  const bool by_angle = steering == Steering::angle;
  Problem problem(3, by_angle ? 1 : 2);
  problem.dynamics([=](In x, In u, Real t, Out dxdt) {
    const Real thrust = 0.1405 / (1 - 0.0749 * t);
    dxdt << x[1], x[2] * x[2] / x[0] - 1 / (x[0] * x[0]) + thrust * (by_angle ? sin(u[0]) : u[0]),
        -x[1] * x[2] / x[0] + thrust * (by_angle ? cos(u[0]) : u[1]);
  });
  problem.initial_state({1, 0, 1});
  problem.terminal_cost([](In x, Real t) { return -x[0]; });
  problem.terminal_constraint(2, [](In x, Real t, Out c) { c << x[1], x[2] - 1 / sqrt(x[0]); });
  const auto length = [](In x, In u, Real t, Out c) { c << u.squaredNorm() - 1; };
  if (!by_angle) {
    problem.control_bounds(-1.1, 1.1);
    steering == Steering::ball ? problem.path_constraint(1, length) : problem.path_equality(1, length);
  }
  problem.span(0, 3.32);
  problem.guess(by_angle ? line(0, 360 * degree, 3.32) : line({0, 1}, {1, 0}, 3.32),
                line({1, 0, 1}, {1.5, 0, 0.5}, 3.32));
  return problem;
}

// Sakawa's free-flying robot with the least fuel (Betts, section 6.13). Each thruster is two positive controls whose
// sum is limited, or two that are bounded alone, or one control whose absolute value is the cost.
inline constexpr double flyer_optimum = 7.910154646;
enum class Thrusters { summed, boxed, signed_ones };

inline Problem flyer(Thrusters thrusters) {
  const bool is_signed = thrusters == Thrusters::signed_ones;
  Problem problem(6, is_signed ? 2 : 4);
  problem.dynamics([=](In x, In u, Real t, Out dxdt) {
    const Real a = is_signed ? u[0] : u[0] - u[1];
    const Real b = is_signed ? u[1] : u[2] - u[3];
    dxdt << x[3], x[4], x[5], (a + b) * cos(x[2]), (a + b) * sin(x[2]), 0.2 * (a - b);
  });
  const costate::Values start{-10, -10, 90 * degree, 0, 0, 0};
  problem.initial_state(start);
  problem.running_cost([=](In x, In u, Real t) { return is_signed ? abs(u[0]) + abs(u[1]) : u.sum(); });
  problem.terminal_constraint(6, [](In x, Real t, Out c) { c = x; });
  problem.control_bounds(is_signed ? -1 : 0, thrusters == Thrusters::summed ? 1000 : 1);
  if (thrusters == Thrusters::summed) {
    problem.path_constraint(2, [](In x, In u, Real t, Out c) { c << u[0] + u[1] - 1, u[2] + u[3] - 1; });
  }
  problem.span(0, 12);
  const costate::Values rest = Eigen::VectorXd::Zero(is_signed ? 2 : 4);
  problem.guess(line(rest, rest, 12), line(start, {0, 0, 0, 0, 0, 0}, 12));
  return problem;
}

// The ascent of a Delta III to a transfer orbit with the greatest final mass (Benson's thesis of 2005; Betts, section
// 6.15). The states are the position, the velocity and the mass.
inline constexpr double delta3_optimum = -7529.712287;

inline Problem delta3() {
  using Vector3 = Eigen::Matrix<Real, 3, 1>;
  constexpr double mu = 3.986012e14;
  constexpr double radius = 6378145;
  constexpr double spin = 7.29211585e-5;
  const auto burning = [](double thrust, double flow) {
    return [=](In x, In u, Real t, Out dxdt) {
      const Vector3 r = x.head(3);
      const Vector3 wind(x[3] + spin * r[1], x[4] - spin * r[0], x[5]);
      const Real drag = 1.225 * exp((radius - r.norm()) / 7200) * std::numbers::pi * wind.norm();
      dxdt << x.segment(3, 3), -mu * r / pow(r.norm(), 3) + (thrust * u - drag * wind) / x[6], -flow;
    };
  };
  Problem problem(7, 3);
  const auto add_stage = [&](double end, int boosters, double dropped) {
    auto phase = problem.add_phase(end);
    phase.dynamics(burning(boosters * 628500.0 + 1083100, boosters * 17010 / 75.2 + 95550.0 / 261));
    phase.jump([=](In x, Real t, Out after) { after[6] -= dropped; });
  };
  add_stage(75.2, 6, 6 * (19290 - 17010));
  add_stage(150.4, 3, 3 * (19290 - 17010));
  add_stage(261, 0, 104380 - 95550);
  problem.add_phase().dynamics(burning(110094, 16820.0 / 700));

  const Eigen::Vector3d pad = radius * Eigen::Vector3d(std::cos(28.5 * degree), 0, std::sin(28.5 * degree));
  Eigen::VectorXd start(7);
  start << pad, 0, spin * pad[0], 0, 9 * 19290 + 104380 + 19300 + 4164;
  problem.initial_state(start);
  problem.control_bounds(-1.1, 1.1);
  problem.path_constraint(2, [](In x, In u, Real t, Out c) { c << u.squaredNorm() - 1, radius - x.head(3).norm(); });
  problem.span(0, costate::free_time(950, 261, 961));
  problem.terminal_cost([](In x, Real t) { return -x[6]; });

  // The orbit is given by its normal and the direction of its perigee.
  constexpr double axis = 24361140;
  constexpr double eccentricity = 0.7308;
  const double tilt = 28.5 * degree;
  const Eigen::Vector3d node(std::cos(269.8 * degree), std::sin(269.8 * degree), 0);
  const Eigen::Vector3d normal(std::sin(tilt) * node[1], -std::sin(tilt) * node[0], std::cos(tilt));
  const Eigen::Vector3d side(-std::cos(tilt) * node[1], std::cos(tilt) * node[0], std::sin(tilt));
  const Eigen::Vector3d perigee = std::cos(130.5 * degree) * node + std::sin(130.5 * degree) * side;
  const Eigen::Vector3d ahead = std::cos(130.5 * degree) * side - std::sin(130.5 * degree) * node;
  const double momentum = std::sqrt(mu * axis * (1 - eccentricity * eccentricity));
  problem.terminal_constraint(6, [=](In x, Real t, Out c) {
    const auto cross = [](const Vector3& a, const Vector3& b) {
      return Vector3(a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]);
    };
    const Vector3 r = x.head(3);
    const Vector3 v = x.segment(3, 3);
    c << cross(r, v) / momentum - normal.cast<Real>(),
        cross(v, cross(r, v)) / mu - r / r.norm() - (eccentricity * perigee).cast<Real>();
  });
  Eigen::VectorXd arrival(7);
  arrival << axis * (1 - eccentricity) * perigee, momentum / (axis * (1 - eccentricity)) * ahead, 19300 + 4164;
  problem.guess(line({0, 1, 0}, {0, 1, 0}, 950), [=](double t) { return t < 150.4 ? start : arrival; });
  return problem;
}

// Spends a fortune that earns interest, with a logarithmic utility. The optimum is a closed form.
inline constexpr double savings_optimum = -24.255378;

inline Problem savings() {
  Problem problem(1, 1);
  problem.dynamics([](In x, In u, Real t, Out dxdt) { dxdt << 0.05 * x[0] - u[0]; });
  problem.initial_state(100);
  problem.running_cost([](In x, In u, Real t) { return -exp(-0.01 * t) * log(u[0]); });
  problem.terminal_constraint(1, [](In x, Real t, Out c) { c << x[0]; });
  problem.span(0, 10);
  return problem;
}

}  // namespace controls
