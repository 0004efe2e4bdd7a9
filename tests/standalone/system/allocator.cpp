// Counts calls of glibc's allocator, which Eigen and the standard library both end in.
#include <algorithm>
#include <cstddef>
#include <malloc.h>

#include "replacements.hpp"

namespace {
using namespace replacements;

void* counted(void* memory) {
  ++allocations;
  bytes_in_use += malloc_usable_size(memory);
  peak_bytes = std::max(peak_bytes, bytes_in_use);
  return memory;
}
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming,
// readability-inconsistent-declaration-parameter-name)
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);
void __libc_free(void* memory);

void free(void* memory) noexcept {
  bytes_in_use -= malloc_usable_size(memory);
  __libc_free(memory);
}

void* malloc(std::size_t size) noexcept { return counted(__libc_malloc(size)); }

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return counted(__libc_memalign(alignment, size));
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming,
// readability-inconsistent-declaration-parameter-name)
