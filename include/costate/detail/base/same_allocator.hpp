// Stops a program from linking if it and the compiled form of the library disagree on how Eigen allocates.
//
// Eigen aligns its memory to 16 bytes, to 32 with AVX and to 64 with AVX-512. For 16 it relies on malloc, except under
// GCC's AddressSanitizer. Otherwise it takes a larger block, and stores the block's address in front of the data.
// Vectors pass between a program and the library, so one side would free or read the other's in the wrong way.
#pragma once

#include <Eigen/Core>

namespace costate::detail {

template <int Bytes, bool ByMalloc>
struct EigenAlignment {};

using AlignmentOfThisUnit = EigenAlignment<EIGEN_DEFAULT_ALIGN_BYTES, EIGEN_MALLOC_ALREADY_ALIGNED != 0>;

// The library defines this function for its own alignment alone. The name is what the linker reports as undefined.
bool build_costate_with_the_same_avx_and_address_sanitizer_flags(AlignmentOfThisUnit /*alignment*/);

// Each unit calls it when the program starts. Neither --gc-sections nor link-time optimisation drops such a call.
[[maybe_unused]] static const bool has_same_allocator =
    build_costate_with_the_same_avx_and_address_sanitizer_flags(AlignmentOfThisUnit());

}  // namespace costate::detail
