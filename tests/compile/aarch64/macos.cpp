// Runs the mapping of code for macOS on Linux, against stand-ins that enforce what Apple documents: there is only one
// mapping with MAP_JIT, it is writable or executable but never both, and new code runs only after the instruction cache
// is invalidated. With an argument, the stand-ins refuse the mapping, as macOS does without the entitlement.
#include <algorithm>
#include <cassert>
#include <cstdint>
#include <cstring>
#include <libkern/OSCacheControl.h>
#include <map>
#include <memory>
#include <mutex>
#include <pthread.h>
#include <sys/mman.h>
#include <utility>
#include <vector>

#define MAP_JIT 0x4000'0000

namespace {

bool is_entitled = true;
int mappings = 0;
std::pair<void*, std::size_t> region;
std::pair<const void*, std::size_t> invalidated;

void* map_as_on_macos(void* address, std::size_t bytes, int protection, int flags, int file, off_t offset) {
  assert(++mappings == 1);
  assert(protection == (PROT_READ | PROT_WRITE | PROT_EXEC) && flags == (MAP_PRIVATE | MAP_ANON | MAP_JIT));
  region = {is_entitled ? mmap(address, bytes, PROT_READ | PROT_EXEC, flags & ~MAP_JIT, file, offset) : MAP_FAILED,
            bytes};
  return region.first;
}

void pthread_jit_write_protect_np(int is_protected) {
  assert(mprotect(region.first, region.second, PROT_READ | (is_protected != 0 ? PROT_EXEC : PROT_WRITE)) == 0);
}

}  // namespace

void sys_icache_invalidate(void* start, std::size_t bytes) {
  invalidated = {start, bytes};
  __builtin___clear_cache(static_cast<char*>(start), static_cast<char*>(start) + bytes);
}

#define __APPLE__
#define mmap map_as_on_macos
#include <costate/detail/compile/aarch64/encoding.hpp>
#include <costate/detail/compile/aarch64/executable_memory.hpp>

int main(int argc, char** /*argv*/) {
  using namespace costate::detail::aarch64;
  is_entitled = argc == 1;
  // Functions of many lengths come and go. Each counts up to its length.
  std::vector<std::pair<std::unique_ptr<ExecutableMemory>, std::size_t>> alive(7);
  for (std::size_t k = 0; k < 60; ++k) {
    const std::size_t length = k * 37 % 200;
    std::vector<Word> words(length, opcode::add_immediate | field(1, 10));
    words.push_back(opcode::ret);
    auto& [memory, count] = alive[k * k % 11 % alive.size()];
    memory = std::make_unique<ExecutableMemory>(words.data(), words.size() * sizeof(Word));
    count = length;
    if (!is_entitled) {
      assert(memory->start() == nullptr);
      continue;
    }
    assert(invalidated == std::pair(memory->start(), words.size() * sizeof(Word)));
    for (const auto& [code, expected] : alive) {
      assert(!code || reinterpret_cast<std::size_t (*)(std::size_t)>(const_cast<void*>(code->start()))(0) == expected);
    }
  }
  // Memory that is given back is used again.
  alive.clear();
  assert(ExecutableMemory(&opcode::ret, sizeof(Word)).start() == (is_entitled ? region.first : nullptr));
}
