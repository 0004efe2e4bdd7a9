#include <cmath>
#include <stdexcept>
#include <utility>

#include "support/checks.hpp"
#include "support/references.hpp"

namespace {

// Against fourth-order differences of the gradient, with each parameter in its own units.
void check_hessian(const costate::Problem<>& problem, const std::vector<double>& point, costate::Options options = {}) {
  const Eigen::VectorXd p = Eigen::VectorXd::Map(point.data(), std::ssize(point));
  const Eigen::MatrixXd hessian = p.asDiagonal() * costate::hessian(problem, p, options) * p.asDiagonal();
  options.rtol = 1e-13;
  options.atol = {};
  costate::Solver solver(problem, options);
  for (Eigen::Index k = 0; k < p.size(); ++k) {
    const auto difference = [&](double h) {
      const Eigen::VectorXd step = h * p[k] * Eigen::VectorXd::Unit(p.size(), k);
      return Eigen::VectorXd((solver.gradient(p + step).gradient - solver.gradient(p - step).gradient) / (2 * h));
    };
    const Eigen::VectorXd column = p.cwiseProduct(4 * difference(1e-3) - difference(2e-3)) / 3;
    CAPTURE(k, column, hessian);
    CHECK((hessian.col(k) - column).norm() <= 1e-6 * hessian.norm());
  }
}

}  // namespace

TEST_CASE("the Hessian of Lotka-Volterra") {
  // From differences of a complex-step gradient, checked by second-order sensitivities in CVODES.
  Eigen::Matrix4d expected;
  expected << 385.73922049461856, -511.7486616939548, -109.10048499009704, 322.67895267784223, -511.7486616939548,
      1488.55689061825, -141.6629591275608, 502.54202594110006, -109.10048499009704, -141.6629591275608,
      202.15735470278887, -1149.5008183198224, 322.67895267784223, 502.54202594110006, -1149.5008183198224,
      5460.2606258191945;
  const Reference reference = references::lotka_volterra();
  const Eigen::Vector4d v(1, -2, 0.5, 3);
  for (const Method& method : adaptive_methods()) {
    INFO(method.name);
    costate::Solver solver(reference.problem, method.options);
    check_close(solver.hessian(reference.p).reshaped(), expected.reshaped());
    check_close(solver.hessian_product(reference.p, v), expected * v);
  }
}

TEST_CASE("Hessians of stiff and implicit problems, with a moving end, and of fixed steps", "[slow]") {
  for (const Reference& reference : {references::robertson(), references::robertson_dae(), references::implicit(),
                                     references::end_time(), references::sincos()[1]}) {
    CAPTURE(reference.name);
    check_hessian(reference.problem, reference.p);
  }
  const Reference smooth = references::sincos()[1];
  check_hessian(smooth.problem, smooth.p, {.stepper = costate::Stepper::euler(), .steps = 5});
  check_hessian(smooth.problem, smooth.p, {.atol = 1e-12});
}

TEST_CASE("Hessians through products, kinks, tables, timed events and missing data") {
  const Eigen::MatrixXd mixing = Eigen::ArrayXd::LinSpaced(144, 0, 500).sin().reshaped(12, 12) / 4;
  const costate::Table table({0, 0.5, 2}, {1, 3, 2});
  costate::Problem<> problem(12, 3);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) {
    dxdt = p[0] * (mixing * x.array().tanh().matrix());
    dxdt[0] += max(x[1] - 1.1, 0.0) * p[1] + (t < 1 ? table(t) : abs(t - 1.5 * p[2]));
  });
  problem.initial_state([](In p, Out x0) { x0.setConstant(p[2] * p[2]); });
  problem.span(0, 2);
  problem.event_at(0.7, [](In x, In p, Real t, Out after) { after[1] += p[1] * p[0] * x[0]; });
  Eigen::Matrix2d data;
  data << 1, NAN, 2, 3;
  problem.least_squares({0.7, 2}, data, [](In x, In p, Real t, Out y) { y << x[0] * p[1], log(t - 1) + x[1]; },
                        {2, 0.5});
  check_hessian(problem, {0.8, 0.6, 0.9});
}

TEST_CASE("Hessians of branches that join up, and of squared norms at zero") {
  const costate::Table table({0, 0.3, 2}, {1, 3, 2});
  check_hessian(scalar_problem(
                    2, 0, 1, [=](Real x, In p, Real t) { return p[0] * table(x) + (x > p[1] ? pow(x - p[1], 3) : 0); }),
                {0.7, 0.6});
  const auto ramp = scalar_problem(2, 0, 1, [](Real x, In p, Real t) { return t > p[0] ? p[1] * (t - p[0]) : 0; });
  check_close(costate::hessian(ramp, {0.3, 2}).reshaped(), {2, -0.7, -0.7, 0});
  const auto squares =
      scalar_problem(2, 0, 1, [](Real x, In p, Real t) { return pow(p.norm(), 2) + abs(p[0]) * abs(p[0]); });
  check_close(costate::hessian(squares, {0, 0}).reshaped(), {4, 0, 0, 2});
}

TEST_CASE("a crossing that lands exactly on its level keeps the whole of its jump") {
  // With x = p[0] t or its negative, F is p[1]^2 / (2 p[0]) plus linear terms for the ramp, and 2 - p[1] / p[0] for the
  // step.
  const double sign = GENERATE(1.0, -1.0);
  costate::Problem<> ramp(1, 2);
  ramp.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt[0] = sign * p[0]; });
  ramp.initial_state(0);
  ramp.span(0, 2);
  costate::Problem<> step = ramp;
  ramp.running_cost([=](In x, In p, Real t) { return max(x[0], sign * p[1]); });
  step.running_cost([=](In x, In p, Real t) {
    const Real above = where(x[0] > sign * p[1], 1, where(x[0] == sign * p[1], 0.5, 0));
    return sign > 0 ? above : 1 - above;
  });
  for (const double level : {0.3, 0.5, 0.7, 1.1, 1.3}) {
    CAPTURE(sign, level);
    check_close(costate::hessian(ramp, {1, level}).reshaped(), {level * level, -level, -level, 1});
    check_close(costate::gradient(step, {1, level}).gradient, {level, -1});
  }
}

TEST_CASE("the whole Hessian agrees with its products, through doses, costs of each kind and a fast state") {
  const double rate = GENERATE(2, 1e4);
  costate::Problem<> problem(2, 4);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) {
    dxdt << rate * (p[0] * sin(x[1]) - x[0]), (t < 1.5 ? 1 : p[2]) - p[1] * x[0] * x[1];
  });
  problem.initial_state([](In p, Out x0) { x0 << 1, p[3] * p[0]; });
  problem.span(0, 2);
  problem.event_at({0, 1, 1, 2}, [](In x, In p, Real t, Out after) { after[1] += p[3] / (1 + x[1] * x[1]); });
  problem.least_squares({0, 0.4, 1}, Eigen::Vector3d(1, NAN, 2), [](In x, In p, Real t, Out y) { y << p[2] * x[1]; });
  problem.observation_cost({1, 1.7, 2}, [](In x, In p, Real t) { return exp(x[1]); });
  problem.running_cost([](In x, In p, Real t) { return p[1] * x[0] * x[0]; });
  problem.terminal_cost([](In x, In p, Real t) { return x[0] * x[1] * p[0]; });
  costate::Solver solver(problem);
  const Eigen::Vector4d p(0.7, 1.1, 0.6, 0.4);
  const Eigen::Vector4d v(1, -2, 0.5, 3);
  check_close(Eigen::VectorXd(solver.hessian(p) * v), solver.hessian_product(p, v), 1e-7);
}

TEST_CASE("a second derivative is resolved where the first ones are at rest") {
  const auto problem =
      scalar_problem(3, 0, 1, [](Real x, In p, Real t) { return p[0] * p[1] * cos(200 * x) * 1e-3 + p[2]; });
  check_close(costate::hessian(problem, {0, 0, 1})(0, 1), 1e-3 * std::sin(200) / 200);
}

TEST_CASE("a Hessian follows new constants and data") {
  auto problem = scalar_problem(1, 1, 1, [](Real x, In p, Real t) { return p[0] * x; });
  const auto c = problem.constants(0);
  problem.terminal_cost([c](In x, In p, Real t) { return c[0] * x[0]; });
  costate::Solver solver(problem);
  check_close(solver.hessian(1)(0, 0), std::exp(1));
  solver.set(c, 2);
  check_close(solver.hessian(1)(0, 0), 3 * std::exp(1));
  solver.initial_state(2);
  check_close(solver.hessian_product(1, 0.5), 3 * std::exp(1));
  CHECK_THAT(misuse_of([&] { solver.hessian_product(1, {1, 2}); }), contains("v has 2 entries, expected 1"));
}

TEST_CASE("a Hessian that is not supported is refused by name") {
  const auto refusal = [](const costate::Problem<>& problem, const costate::Values& p) {
    CHECK_THROWS_AS(costate::hessian(problem, p), costate::Unsupported);
    return misuse_of([&] { costate::hessian(problem, p); });
  };
  const Reference ball = references::bouncing_ball();
  const Reference dosing = references::dosing();
  CHECK_THAT(refusal(ball.problem, ball.p), contains("do not support event or stop_when"));
  CHECK_THAT(refusal(dosing.problem, dosing.p), contains("an event whose time depends on p"));
  CHECK_THAT(refusal(scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return where(x < p[0], 2, 1); }), 1),
             contains("(x[0] < p[0])"));
  CHECK_THAT(
      refusal(scalar_problem(3, 0, 1, [](Real x, In p, Real t) { return where(t < p[0], p[1], p[2]); }), {0.5, 1, 1}),
      contains("(t < p[0])"));
  const costate::Function square([](double u) { return u * u; }, [](double u) { return 2 * u; });
  CHECK_THAT(refusal(scalar_problem(1, 0, 1, [=](Real x, In p, Real t) { return square(p[0]); }), 1),
             contains("a Function"));
  CHECK_THAT(refusal(scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return lgamma(p[0]); }), 2),
             contains("lgamma"));
  auto moving = scalar_problem(1, 1, 2, [](Real x, In p, Real t) { return x; });
  moving.span([](In p) { return p[0]; }, 2);
  CHECK_THAT(refusal(moving, 1), contains("a start of the span"));
}

TEST_CASE("an objective takes differences only for a Hessian that is not supported") {
  // F = p^3 in each of two members, through a Function.
  const costate::Function cube([](double u) { return u * u * u; }, [](double u) { return 3 * u * u; });
  costate::Batch batch(scalar_problem(1, 0, 1, [=](Real x, In p, Real t) { return cube(p[0]); }));
  batch.add();
  batch.add();
  CHECK_THROWS_AS(costate::BatchSolver(batch).hessian(2), costate::Unsupported);
  CHECK_THAT(misuse_of([&] { costate::BatchSolver(batch).hessian(2); }), contains("in member #0"));
  check_close(costate::ObjectiveSolver(costate::Objective(batch)).hessian(2)(0, 0), 24);

  // Differences would succeed here, and so hide the model's own exception.
  bool throws = false;
  costate::ObjectiveSolver solver(costate::Objective(scalar_problem(1, 0, 1, [&](Real x, In p, Real t) {
    return std::exchange(throws, false) ? throw std::invalid_argument("a broken model") : p[0] * p[0];
  })));
  throws = true;
  CHECK_THAT(misuse_of([&] { solver.hessian(2); }), contains("a broken model"));
}
