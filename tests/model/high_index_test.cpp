// DAEs of index 2 and 3. Expected values are closed forms, or come from the same model as an ODE in its free
// coordinates.
#include <cmath>
#include <cstdint>
#include <numbers>
#include <random>

#include "support/daes.hpp"

namespace high_index {

using costate::ErrorKind;
using daes::check_like;
using daes::entry;
using daes::implicit;
using Problem = costate::Problem<>;

// The states are x, y, their velocities and the tension, and p is the length and gravity.
Problem pendulum(double end) {
  auto problem = implicit(2, {0, 0, 0, 0, 0}, end, [](In x, In v, In p, Real t, Out h) {
    h << v[0] - x[2], v[1] - x[3], v[2] + x[4] * x[0], v[3] + x[4] * x[1] + p[1], x.head(2).squaredNorm() - p[0] * p[0];
  });
  problem.initial_state([](In p, Out x0) { x0 << p[0], 0, 0, 0, 0; });
  return problem;
}

Problem pendulum_in_angle(double end) {
  Problem problem(2, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << x[1], -p[1] / p[0] * sin(x[0]); });
  problem.initial_state({std::numbers::pi / 2, 0});
  problem.span(0, end);
  return problem;
}

Real sideways(In x, In p, Real t) { return p[0] * sin(x[0]); }
Real tension(In x, In p, Real t) { return x[1] * x[1] + p[1] / p[0] * cos(x[0]); }

TEST_CASE("the pendulum in Cartesian coordinates is that in its angle", "[slow]") {
  auto problem = pendulum(1.5);
  auto angle = pendulum_in_angle(1.5);
  problem.terminal_cost(entry(0));
  angle.terminal_cost(sideways);
  problem.running_cost(entry(4));
  angle.running_cost(tension);
  check_like(problem, angle, {1.2, 9.81});
  CHECK(costate::check_gradient(problem, {1.2, 9.81}, {.steps = 30}).passed);
  check_close(costate::gradient(problem, {1.2, 9.81}, {.checkpoints = 10}).gradient,
              costate::gradient(angle, {1.2, 9.81}).gradient);
  check_close(costate::Solver(problem).hessian({1.2, 9.81}).reshaped(),
              costate::Solver(angle).hessian({1.2, 9.81}).reshaped());
}

TEST_CASE("a pendulum stays on its circle, even at a loose tolerance", "[slow]") {
  const auto result = costate::solve(pendulum(100), {1, 9.81}, {.rtol = 1e-5});
  for (const double t : {1.0, 50.0, 99.9, 100.0}) {
    const Eigen::VectorXd x = result.state(t);
    CHECK_THAT(x.head(2).norm(), WithinAbs(1, 1e-5));
    CHECK_THAT(x.head(2).dot(x.segment(2, 2)), WithinAbs(0, 1e-4));
  }
}

TEST_CASE("a start off the constraints is moved onto them, and only the written states are shown") {
  auto problem = pendulum(0);
  problem.initial_state({3, -4, 1, 0, 0});
  problem.span(0, 0.1);
  problem.observation_cost(0, entry(0));
  const auto result = costate::sensitivities(problem, {2, 10});
  // The velocity keeps its part along the circle, and the tension is (0.8^2 + 10 * 1.6) / 4.
  check_close(result.state(0), {1.2, -1.6, 0.64, 0.48, 4.16});
  CHECK(result.sensitivity(0.1).rows() == 5);
  const auto adjoint = costate::gradient(problem, {2, 10}, {.keep_trajectory = true});
  check_close(adjoint.gradient, {0.6, 0});
  CHECK(adjoint.costate(0.05).size() == 5);
}

TEST_CASE("an event of a constrained model, and a fit of it", "[slow]") {
  auto problem = pendulum(1.2);
  auto angle = pendulum_in_angle(1.2);
  problem.event([](In x, In p, Real t) { return x[0] + 0.3; }, costate::Crossing::falling,
                [](In x, In p, Real t, Out after) { after.segment(2, 2) = -0.9 * x.segment(2, 2); });
  angle.event([](In x, In p, Real t) { return sideways(x, p, t) + 0.3; }, costate::Crossing::falling,
              [](In x, In p, Real t, Out after) { after[1] = -0.9 * x[1]; });
  const Eigen::VectorXd times = Eigen::VectorXd::LinSpaced(6, 0.2, 1.2);
  const auto truth = costate::solve(angle, {1, 9.81});
  const Eigen::VectorXd data = times.unaryExpr([&](double t) { return std::sin(truth.state(t)[0]); });
  problem.least_squares(times, data, [](In x, In p, Real t, Out y) { y << x[0]; });
  angle.least_squares(times, data, [](In x, In p, Real t, Out y) { y << sideways(x, p, t); });
  check_like(problem, angle, {1.1, 9});
  check_close(costate::minimize(problem, {1.1, 9}).parameters, {1, 9.81});
}

TEST_CASE("a prescribed path gives the force that it takes") {
  auto problem = implicit(1, {0, 0, 0}, 2,
                          [](In x, In v, In p, Real t, Out h) { h << v[0] - x[1], v[1] - x[2], x[0] - sin(p[0] * t); });
  problem.terminal_cost(entry(2));
  daes::check_result(problem, 1, -std::sin(2), -2 * std::sin(2) - 2 * std::cos(2));
}

TEST_CASE("circuits whose constraint is a sum of their equations") {
  // A source lies across the capacitor p0, whose ends are grounded through the resistances p1 and 1.
  auto loop = implicit(2, {0, 0, 0}, 2, [](In x, In v, In p, Real t, Out h) {
    h << p[0] * (v[0] - v[1]) + x[0] / p[1] - x[2], p[0] * (v[1] - v[0]) + x[1] + x[2], x[0] - x[1] - sin(t);
  });
  loop.terminal_cost(entry(2));
  daes::check_result(loop, {0.5, 2}, 0.5 * std::cos(2) + std::sin(2) / 3, {std::cos(2), -std::sin(2) / 9});

  // The coils p0 and 2 have a resistance of 3 between them, so that i = (1 - exp(-3 t / (p0 + 2))) / 3.
  auto coils = implicit(1, {0, 0, 0, 0}, 1, [](In x, In v, In p, Real t, Out h) {
    h << p[0] * v[0] - 1 + x[2], 2 * v[1] - x[3], x[0] - (x[2] - x[3]) / 3, (x[2] - x[3]) / 3 - x[1];
  });
  coils.terminal_cost(entry(0));
  daes::check_result(coils, 1, (1 - std::exp(-1)) / 3, -std::exp(-1) / 9);

  // From t = 0.5 on a node is grounded, and the two currents may differ.
  coils.implicit_dynamics([](In x, In v, In p, Real t, Out h) {
    h << p[0] * v[0] - 1 + x[2], 2 * v[1] - x[3], x[0] - (x[2] - x[3]) / 3,
        (x[2] - x[3]) / 3 - x[1] - where(t > 0.5, x[3], 0);
  });
  CHECK_THAT(failure_of(ErrorKind::singular, [&] { costate::solve(coils, 1); }), contains("changes its index"));
}

// The last of the coordinates q is a function s of the others and of time. The constraint binds the positions, or
// with `index` 2 a first-order flow. The ODE is in the free coordinates, with the reaction eliminated by hand.
class RandomConstraint {
 public:
  RandomConstraint(std::uint32_t seed, int index) : index_(index), free_(1 + seed % 3) {
    std::mt19937 random(seed);
    const auto draw = [&] { return static_cast<double>(random()) / 0x1p31 - 1; };
    coupling_ = Eigen::MatrixXd::NullaryExpr(free_ + 1, free_ + 1, draw);
    for (Eigen::VectorXd* vector : {&heights_, &start_, &masses_}) {
      *vector = Eigen::VectorXd::NullaryExpr(free_ + 1, draw);
    }
    masses_.array() += 1.5;
  }

  [[nodiscard]] Problem constrained() const {
    const Eigen::Index n = free_ + 1;
    Problem problem((index_ - 1) * n + 1, 3);
    problem.implicit_dynamics([*this, n](In x, In v, In p, Real t, Out h) {
      const Vector q = x.head(n);
      const Eigen::Index last = x.size() - 1;
      if (index_ == 3) {
        h.head(n) = v.head(n) - x.segment(n, n);
      }
      h.segment(last - n, n) = masses_.cwiseProduct(v.segment(last - n, n)) - force(q, p) - normal(q, p) * x[last];
      h[last] = sinh(q[free_] - surface(q, p, t));
    });
    problem.initial_state([*this, n](In p, Out x0) {
      x0.setZero();
      x0.head(n) = lifted(start_.cast<Real>(), p, 0);
      if (index_ == 3) {
        x0[2 * n - 1] = p[2];
      }
    });
    problem.span(0, 1);
    problem.terminal_cost([n](In x, In p, Real t) { return x.head(n).squaredNorm(); });
    problem.running_cost(entry((index_ - 1) * n));
    return problem;
  }

  [[nodiscard]] Problem reduced() const {
    Problem problem((index_ - 1) * free_, 3);
    problem.dynamics([*this](In x, In p, Real t, Out dxdt) {
      const Vector q = lifted(x, p, t);
      dxdt.head(free_) = x.tail(free_);
      dxdt.tail(free_) =
          (force(q, p) + normal(q, p) * reaction(x, p, t)).cwiseQuotient(masses_.cast<Real>()).head(free_);
    });
    problem.initial_state([*this](In p, Out x0) {
      x0.setZero();
      x0.head(free_) = start_.head(free_).cast<Real>();
    });
    problem.span(0, 1);
    problem.terminal_cost([*this](In x, In p, Real t) { return lifted(x, p, t).squaredNorm(); });
    problem.running_cost([*this](In x, In p, Real t) { return reaction(x, p, t); });
    return problem;
  }

 private:
  using Vector = costate::Vector<>;

  [[nodiscard]] Real surface(In q, In p, const Real& t) const {
    return p[0] * (heights_.head(free_).array() * q.head(free_).array().sin()).sum() + p[2] * sin(t);
  }

  // The gradient of the constraint.
  [[nodiscard]] Vector normal(In q, In p) const {
    Vector gradient = -p[0] * heights_.array() * q.array().cos();
    gradient[free_] = 1;
    return gradient;
  }

  [[nodiscard]] Vector force(In q, In p) const { return p[1] * (coupling_ * q).array().sin() - q.array(); }

  [[nodiscard]] Vector lifted(In x, In p, const Real& t) const {
    Vector q(free_ + 1);
    q << x.head(free_), surface(x, p, t);
    return q;
  }

  [[nodiscard]] Real reaction(In x, In p, const Real& t) const {
    const Vector q = lifted(x, p, t);
    const Vector mobility = normal(q, p).cwiseQuotient(masses_.cast<Real>());
    const Real bend =
        (heights_.head(free_).array() * x.head(free_).array().sin() * x.tail(free_).array().square()).sum();
    const Real drive = index_ == 2 ? p[2] * cos(t) : -p[2] * sin(t) - p[0] * bend;
    return (drive - mobility.dot(force(q, p))) / mobility.dot(normal(q, p));
  }

  int index_;
  Eigen::Index free_;
  Eigen::MatrixXd coupling_;
  Eigen::VectorXd heights_;
  Eigen::VectorXd start_;
  Eigen::VectorXd masses_;
};

TEST_CASE("random constrained models agree with their ODE", "[slow]") {
  const std::uint32_t seed = GENERATE(range(0U, 4U));
  const int index = GENERATE(2, 3);
  CAPTURE(seed, index);
  const RandomConstraint model(seed, index);
  check_like(model.constrained(), model.reduced(), {0.8, 1.3, 0.6});
}

TEST_CASE("constraints that cannot be reduced are refused with the cause") {
  const auto refusal = [](ErrorKind kind, const costate::Values& x0, const daes::Residual& h) {
    return failure_of(kind, [&] { costate::solve(implicit(1, x0, 2, h), 1); });
  };
  CHECK_THAT(refusal(ErrorKind::singular, {0, 0, 0},
                     [](In x, In v, In p, Real t, Out h) { h << v[0] - x[1] - x[2], x[0] - t, x[0] * x[0] - t * t; }),
             contains("h[1], h[2] read only x[0]"));
  CHECK_THAT(refusal(ErrorKind::no_convergence, {1, 0},
                     [](In x, In v, In p, Real t, Out h) { h << v[0] - x[1], x[0] * x[0] + 2; }),
             contains("found no point that meets the constraints"));
  CHECK_THROWS_WITH(
      costate::solve(
          implicit(1, {0, 0}, 2, [](In x, In v, In p, Real t, Out h) { h << v[0] - x[1], x[0] - where(t < 1, 0, 1); }),
          1),
      contains("takes an impulse"));
}

}  // namespace high_index
