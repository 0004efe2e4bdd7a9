// An ObjectiveSolver on its own. Expected values are closed forms.
#include <optional>

#include "support/checks.hpp"

TEMPLATE_TEST_CASE("a copy of an ObjectiveSolver outlives the original", "", double, float) {
  // F = p0^2 p1 + ((p1 - 1) / 0.5)^2 / 2
  costate::Objective<TestType> objective(2);
  objective.add([](In p) { return p[0] * p[0] * p[1]; });
  objective.add_prior(1, 1, 0.5);
  std::optional<costate::ObjectiveSolver<TestType>> original(objective);
  costate::ObjectiveSolver<TestType> copy = *original;
  original.reset();

  Eigen::VectorXd gradient;
  check_close(copy({3, 2}, gradient), 20);
  check_close(gradient, {12, 13});
  check_close(copy.value({1, 3}), 11);
  check_close(copy.hessian({3, 2}).reshaped(), {4, 6, 6, 4});
}
