// Floating-point traps that the host program has enabled do not kill Ipopt.
#include "support/traps.hpp"

#include <cmath>
#include <costate/control.hpp>
#include <costate/ipopt.hpp>

#include "support/checks.hpp"
#include "support/controls.hpp"

TEST_CASE("traps do not kill a search with Ipopt") {
  const EnabledTraps traps;
  costate::ConstrainedProblem problem(1, [](In p) { return p[0] - log(p[0]); });
  problem.inequality([](In p) { return p[0] - 20; });
  check_close(costate::minimize(problem, 10).parameters, 1);
  check_close(costate::optimal_control(controls::bryson_denham()).value, 4);
  CHECK(traps.are_intact());
}
