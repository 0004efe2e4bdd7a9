// check_gradient on an Objective, and random starts that the user draws.
#include <algorithm>
#include <cmath>
#include <limits>

#include "support/checks.hpp"

TEST_CASE("check_gradient takes differences of a whole Objective") {
  costate::Problem<> decay(1, 1);
  decay.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = -p[0] * x; });
  decay.initial_state(1);
  decay.span(0, 2);
  decay.terminal_cost([](In x, In p, Real t) { return x[0]; });
  decay.parameter_names({"rate"});
  costate::Objective<> sum(2);
  sum.add(decay, {1});
  sum.add([](In p) { return p[0] * p[1]; });
  const costate::GradientCheck check = costate::check_gradient(sum, {3, 0.5});
  CHECK(check.passed);
  CHECK(check.rows.at(1).name == "rate");
  check_close(check.finite_difference, {0.5, 3 - 2 * std::exp(-1.0)});
}

TEST_CASE("start_quantile draws the random starts, within the bounds") {
  costate::Objective<> bowl(3);
  bowl.add([](In p) { return p.squaredNorm(); });
  const auto draw = [](int place, double fraction) {
    return place == 0 ? 4 + fraction : place == 1 ? 1000 : std::numeric_limits<double>::quiet_NaN();
  };
  const auto ends = costate::minimize(
      bowl, {4.5, 100, 50},
      {.lower = 1, .upper = 100, .max_iterations = 0, .log_scale = {0}, .starts = 10, .start_quantile = draw});
  REQUIRE(ends.starts.size() == 10);
  for (const auto& start : ends.starts) {
    CHECK_THAT(start.parameters[0], WithinAbs(4.5, 0.5));
    CHECK(start.parameters[1] == 100);
  }
  CHECK(ends.starts.back().parameters[2] > ends.starts.front().parameters[2] + 10);
}
