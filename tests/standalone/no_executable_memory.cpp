#include <cmath>
#include <costate/detail/compile/find_back_end.hpp>

#include "support/checks.hpp"
#include "system/replacements.hpp"

TEST_CASE("without executable memory the interpreter gives the same answer") {
  const auto problem = scalar_problem(1, 1, 1, [](Real x, In p, Real t) { return -p[0] * x; });
  const auto allowed = costate::gradient(problem, 1);
  if (costate::detail::find_back_end(costate::Backend::native).generate != nullptr) {
    CHECK(allowed.stats.backend == costate::Backend::native);
  }
  replacements::refuse_executable_memory = true;
  const auto refused = costate::gradient(problem, 1);
  replacements::refuse_executable_memory = false;
  CHECK(refused.stats.backend == costate::Backend::interpreter);
  check_close(refused.gradient, allowed.gradient, 1e-13);
  check_close(refused.gradient, -std::exp(-1));
}
