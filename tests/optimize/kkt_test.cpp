// The KKT report at given points. Expected values are worked by hand.
#include <cmath>
#include <costate/kkt.hpp>
#include <functional>
#include <sstream>
#include <vector>

#include "support/checks.hpp"

namespace {

using costate::Extremum;
using InP = std::function<Real(In p)>;

Extremum kind_at_origin(const InP& objective, const std::vector<InP>& inequalities = {}) {
  costate::ConstrainedProblem problem(2, objective);
  for (const InP& g : inequalities) {
    problem.inequality(g);
  }
  return costate::check_kkt(problem, {0, 0}).kind;
}

}  // namespace

TEST_CASE("the KKT report classifies the extremes on an ellipse") {
  costate::ConstrainedProblem problem(2, InP([](In p) { return p[0] * p[1]; }));
  problem.equality(InP([](In p) { return p[0] * p[0] + p[1] * p[1] + p[0] * p[1]; }), 4);
  for (const double side : {1.0, -1.0}) {
    const auto top = costate::check_kkt(problem, {side * 2 / std::sqrt(3), side * 2 / std::sqrt(3)});
    CHECK(top.kind == Extremum::maximum);
    check_close(top.multipliers, -1.0 / 3);
    const auto bottom = costate::check_kkt(problem, {2 * side, -2 * side});
    CHECK(bottom.kind == Extremum::minimum);
    CHECK(bottom.independent);
    check_close(bottom.multipliers, 1);
  }
  const auto on_curve = costate::check_kkt(problem, {2, 0});
  CHECK(on_curve.kind == Extremum::none);
  CHECK(on_curve.feasible);
  CHECK(on_curve.stationarity > 0.1);
  const auto off_curve = costate::check_kkt(problem, {1, 1});
  CHECK_FALSE(off_curve.feasible);
  check_close(off_curve.feasibility, 1 / std::sqrt(18));
  std::ostringstream printed;
  printed << off_curve;
  CHECK_THAT(printed.str(), contains("NOT a KKT point"));
}

TEST_CASE("the second-order test looks at the critical cone, not at a subspace") {
  const InP left = [](In p) { return -p[0]; };
  const InP below = [](In p) { return -p[1]; };
  const InP indefinite = [](In p) { return p[0] * p[0] + p[1] * p[1] + 4 * p[0] * p[1]; };
  CHECK(kind_at_origin(indefinite) == Extremum::saddle);
  CHECK(kind_at_origin(indefinite, {left}) == Extremum::saddle);
  CHECK(kind_at_origin(indefinite, {left, below}) == Extremum::minimum);
  CHECK(kind_at_origin([&](In p) { return -indefinite(p); }, {left, below}) == Extremum::maximum);
  CHECK(kind_at_origin([](In p) { return p[0] * p[0] + p[1] * p[1] - 4 * p[0] * p[1]; }, {left, below}) ==
        Extremum::saddle);
  CHECK(kind_at_origin([](In p) { return p[0] * p[0] + pow(p[1], 4); }) == Extremum::undecided);
  CHECK(kind_at_origin([](In p) { return p[0] + p[1]; }, {left, below}) == Extremum::minimum);
  CHECK(kind_at_origin([](In p) { return p[0] - p[1]; }, {left, below}) == Extremum::saddle);
  CHECK(kind_at_origin([](In p) { return p[0] - p[1] * p[1]; }, {left}) == Extremum::saddle);
  CHECK(kind_at_origin([](In p) { return 1e-12 * (p[0] + p[1] * p[1]); }, {left}) == Extremum::minimum);
}

TEST_CASE("the KKT report covers bounds, complementarity and dependent gradients") {
  costate::ConstrainedProblem problem(2, InP([](In p) { return p[0] + p[1] / 10; }));
  const auto corner = costate::check_kkt(problem, {1, 2}, {.lower = {1, 2}});
  CHECK(corner.kind == Extremum::minimum);
  CHECK(corner.active_bounds == std::vector{0, 1});
  check_close(corner.bound_multipliers, {-1, -0.1});
  const auto nearly = costate::check_kkt(problem, {1.00005, 2}, {.lower = {1, 2}});
  CHECK(nearly.kind == Extremum::none);
  CHECK(nearly.complementarity > 1e-5);

  // The shortest multipliers have mixed signs here, and others do not.
  problem.inequality(InP([](In p) { return -p[0] - p[1]; }));
  const auto dependent = costate::check_kkt(problem, {0, 0}, {.lower = 0});
  CHECK_FALSE(dependent.independent);
  CHECK(dependent.kind == Extremum::minimum);

  // At the tip of a cusp the minimum has no multipliers.
  costate::ConstrainedProblem cusp(2, InP([](In p) { return p[0]; }));
  cusp.equality(InP([](In p) { return p[1] * p[1] - pow(p[0], 3); }));
  const auto tip = costate::check_kkt(cusp, {0, 0});
  CHECK_FALSE(tip.independent);
  CHECK(tip.kind == Extremum::none);
  CHECK_THAT(misuse_of([&] { cusp.between(InP([](In p) { return p[0]; }), 1, 0); }), contains("lower <= upper"));
}

TEST_CASE("a large parameter does not hide the others from the KKT report") {
  const costate::ConstrainedProblem wavy(2, InP([](In p) { return pow(p[0] - 2000, 2) + cos(p[1]); }));
  CHECK(costate::check_kkt(wavy, {2000, 1.5}).kind == Extremum::none);
  CHECK(costate::check_kkt(wavy, {2000, 0}).kind == Extremum::saddle);
  CHECK(costate::check_kkt(wavy, {2000, std::acos(-1)}).kind == Extremum::minimum);
  const costate::ConstrainedProblem bowl(2, InP([](In p) { return pow(p[0] - 2000, 2) + pow(p[1] - 1, 2); }));
  CHECK_FALSE(costate::check_kkt(bowl, {2000, 0}, {.lower = 0}).may_be_minimum);
}
