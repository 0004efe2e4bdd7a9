// This layer's share of the compiled form: the symbol that tells how the library's Eigen allocates.
#pragma once

#include "costate/detail/base/same_allocator.hpp"

namespace costate::detail {

bool build_costate_with_the_same_avx_and_address_sanitizer_flags(AlignmentOfThisUnit /*alignment*/) { return true; }

}  // namespace costate::detail
