// Stands in for a system that refuses to make memory executable.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>

#include "support/checks.hpp"

namespace {
bool refuse = false;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int mprotect(void* address, std::size_t size, int protection) noexcept {
  if (refuse && (protection & PROT_EXEC) != 0) {
    errno = EACCES;
    return -1;
  }
  return static_cast<int>(syscall(SYS_mprotect, address, size, protection));
}

TEST_CASE("without executable memory the interpreter gives the same answer") {
  const auto problem = scalar_problem(1, 1, 1, [](Real x, In p, Real t) { return -p[0] * x; });
  const auto allowed = costate::gradient(problem, 1);
#ifdef COSTATE_HAS_XBYAK
  CHECK(allowed.stats.backend == costate::Backend::native);
#endif
  refuse = true;
  const auto refused = costate::gradient(problem, 1);
  refuse = false;
  CHECK(refused.stats.backend == costate::Backend::interpreter);
  check_close(refused.gradient, allowed.gradient, 1e-13);
  check_close(refused.gradient, -std::exp(-1));
}
