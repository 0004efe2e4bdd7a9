// A constrained search that meets a KKT point which is no optimum. The optima are closed forms.
#include <cmath>
#include <costate/ipopt.hpp>
#include <functional>

#include "support/checks.hpp"

namespace {

void check_optimum(const costate::ConstrainedOptimum<>& best, double value) {
  INFO(best);
  CHECK(best.converged);
  CHECK_THAT(best.value, WithinAbs(value, 1e-7));
}

}  // namespace

TEST_CASE("a constrained search leaves a maximum and a saddle") {
  const int count = GENERATE(3, 20);
  costate::ConstrainedProblem sphere(
      count, [=](In p) { return p.cwiseAbs2().dot(Eigen::VectorXd::LinSpaced(count, 1, count).cast<Real>()); });
  sphere.equality([](In p) { return p.squaredNorm(); }, 1);
  // Each axis is a KKT point.
  for (const int axis : {0, 1, count - 1}) {
    CAPTURE(count, axis);
    check_optimum(costate::minimize(sphere, Eigen::VectorXd::Unit(count, axis)), 1);
    check_optimum(costate::maximize(sphere, Eigen::VectorXd::Unit(count, axis)), count);
  }
}

TEST_CASE("a constrained search leaves a degenerate stationary point") {
  const double side = GENERATE(1.0, -1.0);
  const double offset = GENERATE(0.0, 5.0);
  CAPTURE(side, offset);
  const auto in_ball = [&](const costate::Values& start, const std::function<Real(In)>& cost) {
    costate::ConstrainedProblem problem(std::ssize(start), [=](In p) { return cost(p) + offset; });
    problem.inequality([](In p) { return p.squaredNorm(); }, 9);
    return costate::minimize(problem, start);
  };
  check_optimum(in_ball(0, [](In p) { return -pow(p[0], 4); }), offset - 81);
  check_optimum(in_ball(0, [=](In p) { return side * pow(p[0], 3); }), offset - 27);
  check_optimum(in_ball({side, 1}, [=](In p) { return side * pow(p[0], 3) + p[1] * p[1]; }), offset - 27);
  for (const int count : {2, 3, 4}) {
    CAPTURE(count);
    check_optimum(in_ball(Eigen::VectorXd::Zero(count), [=](In p) { return pow(p.prod() - side, 2); }), offset);
  }
  check_optimum(in_ball({0, 0}, [](In p) { return pow(p[0], 4); }), offset);

  // Without the ball nothing keeps Ipopt from creeping up to the point of inflection.
  const costate::ConstrainedProblem cubic(1, [=](In p) { return side * pow(p[0], 3) + pow(p[0], 4) + offset; });
  check_optimum(costate::minimize(cubic, side), offset - 27.0 / 256);
}
