// Runs a loop with the widest registers that the processor has, whatever flags the program was built with. The loop is
// a generic lambda, which is compiled once for each width. That takes time, so this is only for the few hottest loops.
//
// The choice never changes while a program runs, so a computation that is repeated gives the same bits.
#pragma once

#include <concepts>
#include <cstddef>

namespace costate::detail {

inline constexpr std::size_t narrowest_bytes = 16;
inline constexpr std::size_t avx2_bytes = 32;
inline constexpr std::size_t avx512_bytes = 64;

// The size of the registers that the flags of this unit allow everywhere.
#if defined(__AVX512F__)
inline constexpr std::size_t register_bytes = avx512_bytes;
#elif defined(__AVX__)
inline constexpr std::size_t register_bytes = avx2_bytes;
#else
inline constexpr std::size_t register_bytes = narrowest_bytes;
#endif

template <std::size_t Bytes>
struct Width {};

// The size of the widest registers that this processor has.
inline std::size_t processor_bytes() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return __builtin_cpu_supports("avx512f") ? avx512_bytes : avx2_bytes;
  }
#endif
  return narrowest_bytes;
}

// Only code that is inlined here gets the wider instructions. Clang flattens just one level, so whatever the loop calls
// must be marked always_inline. Code that is not inlined, as at -O0, is slower but still right. The loop is copied, so
// that the compiler knows that no store changes what it has captured. Below -O2, GCC leaves the upper halves of the
// registers in use, which makes the code that follows several times as slow.
#ifdef __x86_64__
template <std::invocable<Width<avx512_bytes>> Loop>
[[gnu::target("avx512f,fma"), gnu::flatten]] void run_with_avx512(const Loop& loop) {
  Loop{loop}(Width<avx512_bytes>());
  __builtin_ia32_vzeroupper();
}

template <std::invocable<Width<avx2_bytes>> Loop>
[[gnu::target("avx2,fma"), gnu::flatten]] void run_with_avx2(const Loop& loop) {
  Loop{loop}(Width<avx2_bytes>());
  __builtin_ia32_vzeroupper();
}
#endif

// Calls loop(Width<size>()) once, with the largest size up to `bytes`, which must not exceed processor_bytes(). A loop
// that gains nothing from AVX-512 lowers `MostBytes`, and is then not compiled for it.
template <std::size_t MostBytes = avx512_bytes, std::invocable<Width<narrowest_bytes>> Loop>
[[gnu::always_inline]] inline void at_processor_width(const Loop& loop,
                                                      [[maybe_unused]] std::size_t bytes = processor_bytes()) {
#ifdef __x86_64__
  if constexpr (MostBytes >= avx512_bytes) {
    if (bytes >= avx512_bytes) {
      run_with_avx512(loop);
      return;
    }
  }
  if (bytes >= avx2_bytes) {
    run_with_avx2(loop);
    return;
  }
#endif
  loop(Width<narrowest_bytes>());
}

}  // namespace costate::detail
