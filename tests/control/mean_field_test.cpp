// The mean-field value function. Expected values are closed forms, or come from other methods on the joint state.
#include <costate/control.hpp>

#include "support/checks.hpp"

namespace {
namespace clouds {

using costate::Cloud;
using costate::mean_field_value;
using costate::MeanFieldValue;
using Eigen::ArrayXd;
using Eigen::MatrixXd;
using Eigen::VectorXd;
using Particle = costate::ControlProblem<1, 1>;

// Points that fill the interval from 0.5 to 1.5 in no order.
ArrayXd scattered(int count) { return 1 + (ArrayXd::LinSpaced(count, 1, count).square()).sin() / 2; }

double distance(const ArrayXd& actual, const ArrayXd& expected) { return (actual - expected).abs().maxCoeff(); }

// x' = u, on a span from 0.
Particle steered(double end) {
  Particle particle;
  particle.dynamics([](const auto& x, const auto& u, auto t, auto& dxdt) { dxdt = u; });
  particle.span(0, end);
  return particle;
}

// x' = a x + u, with the cost of (x^2 + u^2) / 2 along the way and x^2 / 2 at T = 2.
constexpr double growth = 0.75;

Particle regulated() {
  Particle particle = steered(2);
  particle.dynamics([](const auto& x, const auto& u, auto t, auto& dxdt) { dxdt = growth * x + u; });
  particle.running_cost([](const auto& x, const auto& u, auto t) { return (x[0] * x[0] + u[0] * u[0]) / 2; });
  particle.terminal_cost([](const auto& x, auto t) { return x[0] * x[0] / 2; });
  return particle;
}

// V = (P mean^2 + S variance) / 2, where -P' = 2 a P + 1 - P^2 and -S' = 2 a S + 1, and both end at 1.
double riccati(double t) { return growth + 1.25 * std::tanh(1.25 * (2 - t) + std::atanh(0.2)); }
double lyapunov(double t) { return (5 * std::exp(1.5 * (2 - t)) - 2) / 3; }

void check_regulated(costate::MeanFieldSolver& solver, double t, const ArrayXd& x, const ArrayXd& weights) {
  const MeanFieldValue result = solver.solve(t, {.states = x, .weights = weights});
  INFO("at t = " << t << ", " << result);
  const double mean = (weights * x).sum() / weights.sum();
  const ArrayXd offsets = x - mean;
  const double variance = (weights * offsets.square()).sum() / weights.sum();
  const double p = riccati(t);
  const double s = lyapunov(t);
  CHECK(result.converged);
  check_close(result.value, (p * mean * mean + s * variance) / 2, 1e-9);
  const ArrayXd lions = p * mean + s * offsets;
  CHECK(distance(result.derivative, lions) < 1e-6 * lions.abs().maxCoeff());
  const ArrayXd flat = p * mean * offsets + s * (offsets.square() - variance) / 2;
  CHECK(distance(result.flat_derivative, flat) < 1e-6 * result.value);
  check_close(result.feedback, -p * mean);
  check_close(result.control(t), -p * mean, 1e-4);
  const double rate = ((p * p - 2 * growth * p - 1) * mean * mean - (2 * growth * s + 1) * variance) / 2;
  CHECK_THAT(result.time_derivative, WithinAbs(rate, 1e-6 * result.value));
  CHECK_THAT(result.residual, WithinAbs(0, 1e-6 * result.value));
}

TEST_CASE("the mean-field value of a linear-quadratic problem follows Riccati's equations") {
  costate::MeanFieldSolver solver(regulated());
  for (const int count : {1, 2, 1000}) {
    check_regulated(solver, 0, scattered(count), ArrayXd::Ones(count));
  }
  ArrayXd weights = scattered(50).reverse();
  weights[7] = 0;  // The derivatives hold also where there is no mass.
  for (const double t : {0.7, 2 - 1e-3, 2 - 1e-12, 2.0}) {
    check_regulated(solver, t, scattered(50), weights);
  }
  for (const double unit : {1e-6, 1e6}) {
    check_regulated(solver, 0, unit * scattered(3), ArrayXd::Ones(3));
  }
  // The control changes a millionth of the cost of this cloud.
  check_regulated(solver, 0, Eigen::Array2d(-299, 301), ArrayXd::Ones(2));
}

TEST_CASE("the mean-field feedback closes a loop") {
  costate::MeanFieldSolver solver(regulated());
  ArrayXd x = scattered(5);
  const double h = 0.25;
  for (int k = 0; k <= 8; ++k) {
    const double u = solver.solve(k * h, {x}).feedback[0];
    check_close(u, -riccati(k * h) * x.mean());
    x = std::exp(growth * h) * x + std::expm1(growth * h) / growth * u + 0.1;  // with a push that the model lacks
  }
}

TEST_CASE("the mean-field residual shows a control that is not optimal") {
  // Under u = 0 the costate is S x, and the least mean of H is below that at 0 by half the square of its mean.
  const ArrayXd x = scattered(10);
  const MeanFieldValue result = mean_field_value(regulated(), 1, {x}, {.starts = 1, .max_iterations = 0});
  CHECK(result.stop == costate::Stop::max_iterations);
  check_close(result.residual, -std::pow(lyapunov(1) * x.mean(), 2) / 2);
  CHECK_THAT(printed(result), contains("10 particles has NOT converged") && contains("HJB residual"));
}

TEST_CASE("the particles of a cloud have targets of their own, and share two bounded controls") {
  costate::ControlProblem<2, 2, 2> particle;
  particle.dynamics([](const auto& x, const auto& u, const auto& y, auto t, auto& dxdt) { dxdt = u; });
  particle.running_cost([](const auto& x, const auto& u, const auto& y, auto t) { return u.squaredNorm() / 2; });
  particle.terminal_cost([](const auto& x, const auto& y, auto t) { return (x - y).squaredNorm() / 2; });
  particle.control_bounds(-1, 1);
  particle.span(0, 1);
  Cloud cloud{MatrixXd(40, 2), MatrixXd(40, 2)};
  cloud.states << scattered(40), scattered(40).reverse();
  cloud.labels << scattered(40).square() + 1, -3 * scattered(40);
  const MeanFieldValue result = mean_field_value(particle, 0, cloud);
  // The control is constant: half the mean distance to the targets, within its bounds.
  const Eigen::Vector2d u((cloud.labels - cloud.states).col(0).mean() / 2, -1);
  const MatrixXd misses = (cloud.states - cloud.labels).rowwise() + u.transpose();
  CHECK(result.converged);
  check_close(result.feedback, u);
  check_close(result.value, u.squaredNorm() / 2 + misses.squaredNorm() / 80, 1e-9);
  CHECK((result.derivative - misses).norm() < 1e-6);
  CHECK((result.final_states - cloud.labels - misses).norm() < 1e-6);
}

TEST_CASE("the mean-field control meets its bounds") {
  const ArrayXd x = scattered(3);
  const auto check_value = [&](Particle particle, double value, const ArrayXd& derivative, double feedback) {
    particle.control_bounds(-1, 1);
    const MeanFieldValue result = mean_field_value(particle, 0, {x});
    INFO(result);
    CHECK(result.converged);
    check_close(result.value, value, 1e-8);
    CHECK(distance(result.derivative, derivative) < 1e-5);
    check_close(result.feedback, feedback);
  };
  SECTION("at a corner") {
    Particle particle = steered(2.3);  // u = -min(T - t, 1)
    particle.running_cost([](const auto& y, const auto& u, auto t) { return y[0] + u[0] * u[0] / 2; });
    check_value(particle, 2.3 * x.mean() - 1.0 / 6 + 1.3 / 2 - (2.3 * 2.3 - 1) / 2, ArrayXd::Constant(3, 2.3), -1);
  }
  SECTION("with three switches") {
    Particle particle = steered(10);  // u = -sign(sin t)
    particle.dynamics([](const auto& y, const auto& u, auto t, auto& dydt) { dydt = sin(t) * u; });
    particle.terminal_cost([](const auto& y, auto t) { return y[0]; });
    particle.span(-0.5, 10);
    particle.control_bounds(-1, 1);
    const MeanFieldValue result = mean_field_value(particle, 0.5, {x});
    CHECK(result.converged);
    check_close(result.value, x.mean() - 6 - std::cos(0.5) - std::cos(10), 1e-9);
    check_close({result.control(3.1415)[0], result.control(3.1417)[0]}, {-1, 1});
  }
  SECTION("before a singular arc") {
    Particle particle = steered(2);  // The mean goes to 0 at full speed, and stays there.
    particle.running_cost([](const auto& y, const auto& u, auto t) { return y[0] * y[0]; });
    const double mean = x.mean();
    check_value(particle, std::pow(mean, 3) / 3 + 2 * (x - mean).square().mean(), mean * mean + 4 * (x - mean), -1);
  }
  SECTION("in place of a kink") {
    costate::ControlProblem<1, 2> particle;  // u = a - b, which is -1 while T - t exceeds the price of 0.7
    particle.dynamics([](const auto& y, const auto& u, auto t, auto& dydt) { dydt[0] = u[0] - u[1]; });
    particle.running_cost([](const auto& y, const auto& u, auto t) { return y[0] + 0.7 * u.sum(); });
    particle.control_bounds(0, 1);
    particle.span(0, 2);
    check_close(mean_field_value(particle, 0, {x}).value, 2 * x.mean() - 1.3 * 1.3 / 2, 1e-9);
  }
  SECTION("where the model has no slope") {
    Particle particle = steered(1);  // u = 1/16
    particle.running_cost([](const auto& y, const auto& u, auto t) { return -sqrt(u[0]); });
    particle.terminal_cost([](const auto& y, auto t) { return 2 * y[0]; });
    particle.control_bounds(0, 5);
    check_close(mean_field_value(particle, 0, {x}).value, 2 * x.mean() - 0.125, 1e-9);
  }
}

TEST_CASE("the model of a cloud may branch on the time") {
  Particle particle = steered(1);  // u = -1, and then -1/5
  particle.running_cost([](const auto& x, const auto& u, auto t) { return where(t < 0.37, 0.5, 2.5) * u[0] * u[0]; });
  particle.terminal_cost([](const auto& x, auto t) { return x[0]; });
  const MeanFieldValue result = mean_field_value(particle, 0, {VectorXd::Zero(2)});
  CHECK(result.converged);
  check_close({result.value, result.time_derivative}, {-0.37 / 2 - 0.63 / 10, 0.5}, 1e-9);
}

TEST_CASE("the mean-field search goes beyond a local optimum") {
  const Cloud origin{VectorXd::Zero(2)};
  Particle particle = steered(1);
  SECTION("of the cost") {
    // A constant u costs u^2 / 2 + (u^2 - 1)^2, which has a maximum at the guess.
    particle.running_cost([](const auto& x, const auto& u, auto t) { return u[0] * u[0] / 2; });
    particle.terminal_cost([](const auto& x, auto t) { return pow(x[0] * x[0] - 1, 2); });
    check_close(mean_field_value(particle, 0, origin, {.starts = 1}).value, 7.0 / 16, 1e-9);
    // With this term the slope is 4 (u + 2) u (u - 1), so the well at -2 is deeper than that at 1.
    particle.terminal_cost([](const auto& x, auto t) { return 4 * pow(x[0], 3) / 3 - 2.5 * x[0] * x[0]; });
    particle.guess([](double t) { return VectorXd::Ones(1); });
    check_close(mean_field_value(particle, 0, origin, {.starts = 1}).feedback, 1);
    check_close(mean_field_value(particle, 0, origin).feedback, -2);
  }
  SECTION("of H") {
    // H = 2 u^3 + u^2 has a local minimum at the guess, and is least at -1.
    particle.dynamics([](const auto& x, const auto& u, auto t, auto& dxdt) { dxdt[0] = pow(u[0], 3); });
    particle.running_cost([](const auto& x, const auto& u, auto t) { return u[0] * u[0]; });
    particle.terminal_cost([](const auto& x, auto t) { return 2 * x[0]; });
    particle.control_bounds(-1, 1);
    check_close(mean_field_value(particle, 0, origin, {.starts = 1}).value, -1, 1e-9);
  }
  SECTION("and says so if there is no optimum") {
    particle.running_cost([](const auto& x, const auto& u, auto t) { return x[0] * x[0] - u[0] * u[0]; });
    particle.control_bounds(-1, 1);
    const MeanFieldValue result = mean_field_value(particle, 0, origin, {.starts = 1});
    CHECK_FALSE(result.converged);
    CHECK_THAT(result.reason, contains("chatter"));
  }
}

TEST_CASE("a cloud that can reach its target has the value zero") {
  Particle particle = steered(2);
  particle.terminal_cost([](const auto& x, auto t) { return x[0] * x[0]; });
  particle.control_bounds(-1, 1);
  const MeanFieldValue result = mean_field_value(particle, 0, {scattered(1)});
  CHECK(result.converged);
  CHECK(result.value < 1e-14);
}

TEST_CASE("the mean-field value of two particles is the HJB solution on their joint state", "[slow]") {
  // x' = tanh(u - x), with a target for each particle, and a bound that is active for a while.
  const Eigen::Vector2d start(-0.5, 0.6);
  const Eigen::Vector2d targets(0.3, 0.9);
  costate::ControlProblem<1, 1, 1> particle;
  particle.dynamics(
      [](const auto& x, const auto& u, const auto& y, auto t, auto& dxdt) { dxdt[0] = tanh(u[0] - x[0]); });
  particle.running_cost([](const auto& x, const auto& u, const auto& y, auto t) { return 0.1 * u[0] * u[0]; });
  particle.terminal_cost([](const auto& x, const auto& y, auto t) { return pow(x[0] - y[0], 2); });
  particle.control_bounds(-1, 0.8);
  particle.span(0, 1);
  costate::MeanFieldSolver solver(particle);
  const MeanFieldValue result = solver.solve(0, {start, targets});
  CHECK(result.converged);
  CHECK(result.control(1)[0] == 0.8);

  costate::ControlProblem<2, 1> joint;
  joint.dynamics(
      [](const auto& x, const auto& u, auto t, auto& dxdt) { dxdt << tanh(u[0] - x[0]), tanh(u[0] - x[1]); });
  joint.initial_state(start);
  joint.running_cost([](const auto& x, const auto& u, auto t) { return 0.1 * u[0] * u[0]; });
  joint.terminal_cost(
      [=](const auto& x, auto t) { return (pow(x[0] - targets[0], 2) + pow(x[1] - targets[1], 2)) / 2; });
  joint.control_bounds(-1, 0.8);
  joint.span(0, 1);
  const auto on_grid = [&](Eigen::Index steps) {
    costate::ValueFunction v(joint, {.lower = {-0.8, 0}, .upper = {0.8, 1.2}, .nodes = 4 * steps + 1, .steps = steps});
    const VectorXd slopes = 2 * v.gradient(0, start);  // Each particle has half the mass.
    return Eigen::Vector3d(v.value(0, start), slopes[0], slopes[1]);
  };
  const Eigen::Vector3d grid = 2 * on_grid(20) - on_grid(10);  // The scheme is of first order.
  check_close(result.value, grid[0], 3e-3);
  check_close(VectorXd(result.derivative), VectorXd(grid.tail(2)), 3e-3);
  // The feedback of so coarse a grid is too rough to extrapolate.
  check_close(result.feedback, costate::optimal_control(joint).control(0), 1e-4);

  const auto value_at = [&](double t) { return solver.solve(t, {start, targets}).value; };
  check_close(solver.solve(0.1, {start, targets}).time_derivative, (value_at(0.101) - value_at(0.099)) / 0.002, 1e-5);
}

TEST_CASE("what a cloud cannot have is refused") {
  const Cloud cloud{scattered(3)};
  const auto refusal = [&](const std::function<void(Particle&)>& change) {
    Particle particle = regulated();
    change(particle);
    return misuse_of([&] { mean_field_value(particle, 0, cloud); });
  };
  const auto at_end = [](const auto& x, auto t, auto& c) { c = x; };
  CHECK_THAT(refusal([](Particle& p) { p.state_bounds(0, 1); }), contains("a penalty in running_cost"));
  CHECK_THAT(refusal([&](Particle& p) { p.terminal_constraint(1, at_end); }), contains("terminal_cost"));
  CHECK_THAT(refusal([](Particle& p) { p.span(0, costate::free_time(1)); }), contains("a free final time"));
  CHECK_THAT(refusal([](Particle& p) { p.add_phase(1); }), contains("phases"));
  CHECK_THAT(refusal([](Particle& p) { p.free_initial_state(); }), contains("a free initial state"));
  CHECK_THAT(refusal([](Particle& p) { p.control_rate_bounds(-1, 1); }), contains("the rate of the control"));
  CHECK_THAT(
      refusal([](Particle& p) { p.running_cost([](const auto& x, const auto& u, auto t) { return abs(u[0]); }); }),
      contains("a kink in u[0] alone, as it has at 0,"));

  Particle driven = regulated();
  driven.running_cost([price = costate::Signal([](double t) { return 1 + t; })](const auto& x, const auto& u, auto t) {
    return price(t) * u[0];
  });
  CHECK_THROWS_WITH(mean_field_value(driven, 0, cloud), contains("of its cloud, and the gradient needs"));

  costate::MeanFieldSolver solver(regulated());
  const auto of_cloud = [&](double t, const Cloud& other) { return misuse_of([&] { solver.solve(t, other); }); };
  CHECK_THAT(of_cloud(2.5, cloud), contains("expected one from 0 to 2"));
  CHECK_THAT(of_cloud(0, {}), contains("no particles"));
  CHECK_THAT(of_cloud(0, {MatrixXd::Ones(1, 3)}), contains("a row for each particle"));
  CHECK_THAT(of_cloud(0, {Eigen::Vector2d(1, NAN)}), contains("states(1, 0)"));
  CHECK_THAT(of_cloud(0, {cloud.states, cloud.states}), contains("labels"));
  CHECK_THAT(of_cloud(0, {cloud.states, {}, Eigen::Vector3d(1, -1, 1)}), contains("negative"));
  CHECK_THAT(misuse_of([&] { solver.solve(1, cloud).control(0.5); }), contains("from 1 to 2"));
}

TEST_CASE("a particle that blows up under every control is named") {
  Particle particle = regulated();
  particle.dynamics([](const auto& x, const auto& u, auto t, auto& dxdt) { dxdt[0] = x[0] * x[0] + u[0]; });
  particle.control_bounds(-0.1, 0.1);
  CHECK_THROWS_WITH(mean_field_value(particle, 0, {Eigen::Vector3d(0, 0.1, 5)}),
                    contains("particle 2 cannot be followed") && contains("blows up"));
}

}  // namespace clouds
}  // namespace
