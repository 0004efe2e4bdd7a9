// A search that starts at a maximum or a saddle, or that a symmetry leads to one. The minima are closed forms.
#include <cmath>
#include <functional>

#include "support/checks.hpp"

namespace {

using OfP = std::function<Real(In)>;

template <costate::Precision Scalar = double>
costate::Objective<Scalar> objective_of(Eigen::Index parameters, const OfP& cost) {
  costate::Objective<Scalar> objective(parameters);
  objective.add(cost);
  return objective;
}

// Half the square of one residual.
costate::Objective<> square_of(Eigen::Index parameters, const OfP& residual) {
  costate::Objective<> objective(parameters);
  objective.add_squares(1, [=](In p, Out r) { r[0] = residual(p); });
  return objective;
}

// x'' = -w^2 x from (1, 0), with data from the frequency `truth` at a half, one and one and a half radians.
template <costate::Precision Scalar = double>
costate::Problem<Eigen::Dynamic, Eigen::Dynamic, Scalar> oscillator(double truth) {
  costate::Problem<Eigen::Dynamic, Eigen::Dynamic, Scalar> problem(2, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << x[1], -p[0] * p[0] * x[0]; });
  problem.initial_state({1, 0});
  const Eigen::Vector3d angles(0.5, 1, 1.5);
  problem.span(0, 1.5 / truth);
  problem.least_squares(Eigen::Vector3d(angles / truth), Eigen::Vector3d(angles.array().cos()),
                        [](In x, In p, Real t, Out y) { y << x[0]; });
  return problem;
}

template <costate::Precision Scalar>
void check_reaches(const costate::Minimum<Scalar>& best, double least, double tolerance = 1e-8) {
  INFO(best);
  CHECK(best.converged);
  CHECK_THAT(best.value, WithinAbs(least, tolerance));
}

}  // namespace

TEST_CASE("a fit leaves a maximum for the nearest minimum, in any units") {
  const double truth = GENERATE(0.5, 3.0, 1e-6, 1e5);
  CAPTURE(truth);
  const auto problem = oscillator(truth);
  check_close(std::abs(costate::minimize(problem, 0).parameters[0]), truth);
  check_close(costate::minimize(problem, 0, {.lower = 0}).parameters, truth);
  check_close(costate::minimize(problem, 0, {.lower = -2 * truth, .upper = 0}).parameters, -truth);
}

TEST_CASE("a maximum is left in float, in a batch, under a prior and from each start") {
  check_close(std::abs(costate::minimize(oscillator<float>(0.5), 0).parameters[0]), 0.5, 1e-4);
  check_reaches(costate::minimize(objective_of<float>(2, [](In p) { return pow(p[0] * p[1] - 1, 2); }), {0, 0}), 0);

  costate::Batch batch(oscillator(0.5));
  batch.add();
  batch.add();
  check_reaches(costate::minimize(batch, 0), 0);

  // The prior makes J'J regular at the maximum. F = ((p^2 - 1)^2 + p^2) / 2 is least at p^2 = 1/2.
  auto with_prior = square_of(1, [](In p) { return p[0] * p[0] - 1; });
  with_prior.add_prior(0, 0, 1);
  check_reaches(costate::minimize(with_prior, 0), 0.375);
  for (const auto& local : costate::minimize(with_prior, 0, {.starts = 4}).starts) {
    check_close(local.value, 0.375);
  }
}

TEST_CASE("a product of parameters that all start at zero", "[slow]") {
  const int count = GENERATE(2, 3, 4, 7);
  const double target = GENERATE(1.0, -1.0);
  CAPTURE(count, target);
  const Eigen::VectorXd zeros = Eigen::VectorXd::Zero(count);
  costate::Problem<> problem(1, count);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p.prod(); });
  problem.initial_state(0);
  problem.span(0, 1);
  auto squares = problem;
  problem.terminal_cost([=](In x, In p, Real t) { return pow(x[0] - target, 2); });
  squares.least_squares(1, Eigen::VectorXd::Constant(1, target));
  check_reaches(costate::minimize(problem, zeros), 0);
  check_reaches(costate::minimize(squares, zeros), 0);
  check_reaches(costate::minimize(problem, zeros, {.lower = 0}), target > 0 ? 0 : 1);
  check_reaches(costate::minimize(squares, zeros, {.fixed = {1}}), 0.5);
}

TEST_CASE("a degenerate stationary point is left") {
  const double offset = GENERATE(0.0, 1.0, -1000.0);
  const double side = GENERATE(1.0, -1.0);
  CAPTURE(offset, side);
  const auto in_box = [&](const costate::Values& start, const OfP& cost) {
    return costate::minimize(objective_of(std::ssize(start), [=](In p) { return cost(p) + offset; }), start,
                             {.lower = -1, .upper = 1});
  };
  check_reaches(in_box(0, [](In p) { return -pow(p[0], 4); }), offset - 1);
  check_reaches(in_box(0, [](In p) { return -abs(p[0]); }), offset - 1);
  check_reaches(in_box(0, [=](In p) { return side * pow(p[0], 3); }), offset - 1);
  check_reaches(in_box(0.7 * side, [=](In p) { return side * pow(p[0], 3) + 2; }), offset + 1);
  check_reaches(in_box({0.5, 0.3, 0}, [=](In p) { return p[0] * p[0] + 50 * p[1] * p[1] + side * pow(p[2], 5); }),
                offset - 1);
  // F rises along every straight line from the origin, and falls along a parabola.
  check_reaches(in_box({0, 0}, [=](In p) { return pow(p[1] - side * p[0] * p[0], 2) - pow(p[0], 4) / 2; }),
                offset - 0.5);
  // These are minima, and the search stays.
  CHECK(in_box(0, [](In p) { return pow(p[0], 4); }).parameters[0] == 0);
  CHECK(in_box({0.5, 0.25}, [](In p) { return pow(p[0] - 0.5, 2); }).parameters == Eigen::Vector2d(0.5, 0.25));
}

TEST_CASE("a maximum from which F falls without bound is not converged") {
  for (const int power : {2, 3, 4}) {
    const auto end = costate::minimize(objective_of(1, [=](In p) { return -pow(p[0], power); }), GENERATE(0, 1));
    INFO(end);
    CHECK(end.stop == costate::Stop::blocked);
  }
}

TEST_CASE("only the curvature that the bounds leave open counts") {
  const costate::MinimizeOptions box{.lower = 0, .upper = 1};
  check_reaches(costate::minimize(objective_of(2, [](In p) { return p[0] * p[1]; }), {0, 0}, box), 0);
  check_reaches(costate::minimize(objective_of(1, [](In p) { return p[0] - 3 * p[0] * p[0]; }), 0, box), 0);
  const auto mixed =
      objective_of(3, [](In p) { return 5 * p[0] * p[1] + p[0] * p[0] + p[1] * p[1] - 0.1 * p[2] * p[2]; });
  check_reaches(costate::minimize(mixed, {0, 0, 0}, box), -0.1);
}

TEST_CASE("a symmetric start does not end on the ridge") {
  // Two rates that start equal stay equal under every step of the search.
  costate::Problem<> problem(2, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * x[0], -p[1] * x[1]; });
  problem.initial_state({1, 1});
  problem.span(0, 4);
  const Eigen::ArrayXd times = Eigen::ArrayXd::LinSpaced(8, 0.5, 4);
  problem.least_squares(times.matrix().eval(), ((-0.3 * times).exp() + (-2 * times).exp()).matrix().eval(),
                        [](In x, In p, Real t, Out y) { y << x[0] + x[1]; });
  for (const costate::Selection& logarithms : {costate::Selection(), costate::Selection::all()}) {
    const auto best = costate::minimize(problem, {1, 1}, {.log_scale = logarithms});
    check_close({best.parameters.minCoeff(), best.parameters.maxCoeff()}, {0.3, 2});
  }
}

TEST_CASE("one direction of negative curvature among many is found", "[slow]") {
  const int count = GENERATE(10, 60, 500);
  const int place = GENERATE(0, 7);
  const bool is_pair = GENERATE(false, true);
  CAPTURE(count, place, is_pair);
  // The curvatures of the others range from 2 to 20. Along q the saddle has F = 1.01, and the minimum F = 1.
  const auto cost = [=](In p) {
    const Real q = is_pair ? p[place] - p[place + 1] : p[place];
    Real sum = 1 + 0.01 * pow(q * q - 1, 2) + pow((is_pair ? p[place] : 0) + p[place + 1] - 1, 2);
    for (int i = 0; i < count; ++i) {
      sum += i == place || i == place + 1 ? 0 : std::pow(10, 1.0 * i / count) * pow(p[i] - 2 - std::sin(i), 2);
    }
    return sum;
  };
  const auto best = costate::minimize(objective_of(count, cost), Eigen::VectorXd::Zero(count));
  check_reaches(best, 1);
}

TEST_CASE("a saddle is left in a model without second derivatives") {
  const costate::Function square([](double u) { return u * u; }, [](double u) { return 2 * u; });
  auto problem = scalar_problem(1, 0, 1, [=](Real x, In p, Real t) { return pow(square(p[0]) - 4, 2); });
  problem.event([](In x, In p, Real t) { return t - 0.5; }, costate::Crossing::rising,
                [](In x, In p, Real t, Out after) { after[0] += 1; });
  check_reaches(costate::minimize(problem, 0), 1);
}

TEST_CASE("a point of inflection is left whatever the target", "[slow]") {
  const int power = GENERATE(3, 5);
  const int others = GENERATE(0, 2);
  const double size = GENERATE(1e-3, 0.01, 0.1, 0.3, 0.5, 0.7, 1.0, 1.5, 2.0, 10.0, 100.0);
  const double target = size * GENERATE(1, -1);
  CAPTURE(power, others, target);
  // x0(1) = p0^power, and xi(1) = pi has the target i.
  costate::Problem<> problem(1 + others, 1 + others);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) {
    dxdt = p;
    dxdt[0] = pow(p[0], power);
  });
  const Eigen::VectorXd zeros = Eigen::VectorXd::Zero(1 + others);
  problem.initial_state(zeros);
  problem.span(0, 1);
  Eigen::VectorXd targets = Eigen::VectorXd::LinSpaced(1 + others, 0, others);
  targets[0] = target;
  auto squares = problem;
  problem.terminal_cost([=](In x, In p, Real t) { return (x - targets.cast<Real>()).squaredNorm(); });
  squares.least_squares(1, targets.transpose().eval());
  check_reaches(costate::minimize(problem, zeros), 0);
  check_reaches(costate::minimize(squares, zeros), 0);
}

TEST_CASE("a point of inflection is left in float and at a loose tolerance, from a start on it or above it", "[slow]") {
  const int power = GENERATE(3, 5);
  const int others = GENERATE(0, 1);
  const double target = std::pow(10, GENERATE(range(-6, 6)) / 2.0) * GENERATE(1, -1);
  const double root = std::copysign(std::pow(std::abs(target), 1.0 / power), target);
  const Eigen::VectorXd start = GENERATE(0.0, -1e-6, -0.6) * root * Eigen::VectorXd::Unit(1 + others, 0);
  CAPTURE(power, others, target, start[0]);
  const auto cost = [=](In p) { return pow(pow(p[0], power) / target - 1, 2) + others * pow(p[others] - 2, 2); };
  check_reaches(costate::minimize(objective_of(1 + others, cost), start), 0);
  check_reaches(costate::minimize(objective_of(1 + others, cost), start, {.solver = {.rtol = 1e-4}}), 0);
  check_reaches(costate::minimize(objective_of<float>(1 + others, cost), start), 0);
}
