// A copy of machine code that can be run. No thread can ever both write to it and execute it. The instruction cache of
// AArch64 does not see stores, so it is invalidated before the code runs.
//
// On macOS this follows Apple's article "Porting just-in-time compilers to Apple silicon": the memory is mapped with
// MAP_JIT, and a thread lifts the protection only for itself while it writes. Elsewhere the pages are first writable,
// and then executable.
#pragma once

#include <cstddef>
#include <cstring>
#include <sys/mman.h>

#ifdef __APPLE__
#include <libkern/OSCacheControl.h>
#include <map>
#include <mutex>
#include <pthread.h>
#endif

namespace costate::detail::aarch64 {

#ifdef __APPLE__

// Apple allows a program with the Hardened Runtime only one mapping with MAP_JIT. So all kernels share one, which has
// to be global.
class JitRegion {
 public:
  // The region is never destroyed, because a static object may hold kernels to the very end.
  [[gnu::visibility("default")]] static JitRegion& shared() {
    static auto* const region = new JitRegion;
    return *region;
  }

  // Copies the code into the first gap that holds it. Returns null if there is none.
  void* map(const void* code, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    std::size_t gap = 0;
    for (auto block = ends_.begin(); block != ends_.end() && block->first - gap < bytes; ++block) {
      gap = block->second;
    }
    if (start_ == MAP_FAILED || bytes > size - gap) {
      return nullptr;
    }
    ends_[gap] = gap + (bytes + alignment - 1) / alignment * alignment;
    void* const copy = static_cast<char*>(start_) + gap;
    pthread_jit_write_protect_np(0);
    std::memcpy(copy, code, bytes);
    pthread_jit_write_protect_np(1);
    sys_icache_invalidate(copy, bytes);
    return copy;
  }

  void unmap(void* copy) {
    const std::lock_guard lock(mutex_);
    ends_.erase(static_cast<std::size_t>(static_cast<char*>(copy) - static_cast<char*>(start_)));
  }

 private:
  // This is address space, of which only the pages that are written take memory. It holds the longest program.
  static constexpr std::size_t size = std::size_t{1} << 30U;
  // Kernels share no cache line, so that writing one does not disturb a thread that runs another.
  static constexpr std::size_t alignment = 128;

  void* start_ = mmap(nullptr, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON | MAP_JIT, -1, 0);
  std::mutex mutex_;
  std::map<std::size_t, std::size_t> ends_;  // of the blocks in use, by their starts
};

inline void* map_code(const void* code, std::size_t bytes) { return JitRegion::shared().map(code, bytes); }
inline void unmap_code(void* copy, std::size_t /*bytes*/) { JitRegion::shared().unmap(copy); }

#else

inline void unmap_code(void* copy, std::size_t bytes) { munmap(copy, bytes); }

inline void* map_code(const void* code, std::size_t bytes) {
  void* const copy = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (copy == MAP_FAILED) {
    return nullptr;
  }
  std::memcpy(copy, code, bytes);
  if (mprotect(copy, bytes, PROT_READ | PROT_EXEC) != 0) {
    unmap_code(copy, bytes);
    return nullptr;
  }
  __builtin___clear_cache(static_cast<char*>(copy), static_cast<char*>(copy) + bytes);
  return copy;
}

#endif

class ExecutableMemory {
 public:
  ExecutableMemory(const void* code, std::size_t bytes) : start_(map_code(code, bytes)), bytes_(bytes) {}
  ExecutableMemory(const ExecutableMemory&) = delete;
  ExecutableMemory& operator=(const ExecutableMemory&) = delete;

  ~ExecutableMemory() {
    if (start_ != nullptr) {
      unmap_code(start_, bytes_);
    }
  }

  // Returns null if the system has refused.
  [[nodiscard]] const void* start() const { return start_; }

 private:
  void* start_;
  std::size_t bytes_;
};

}  // namespace costate::detail::aarch64
