// Stands in for a system that refuses to make memory executable.
#include <cerrno>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "replacements.hpp"

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int mprotect(void* address, std::size_t size, int protection) noexcept {
  if (replacements::refuse_executable_memory && (protection & PROT_EXEC) != 0) {
    errno = EACCES;
    return -1;
  }
  return static_cast<int>(syscall(SYS_mprotect, address, size, protection));
}
