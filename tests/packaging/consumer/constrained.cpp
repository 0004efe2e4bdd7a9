// Needs the part of the library that calls Ipopt. On the unit circle, p0 + p1 is least at -(1, 1) / sqrt(2).
#include <cmath>
#include <costate/ipopt.hpp>
#include <cstdlib>

int main() {
  costate::ConstrainedProblem circle(2, [](const auto& p) { return p[0] + p[1]; });
  circle.equality([](const auto& p) { return p[0] * p[0] + p[1] * p[1]; }, 1);
  const auto lowest = costate::minimize(circle, {-1, 0});
  return std::abs(lowest.value + std::sqrt(2.0)) < 1e-6 ? EXIT_SUCCESS : EXIT_FAILURE;
}
