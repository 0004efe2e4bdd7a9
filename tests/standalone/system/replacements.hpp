// What the tests see of the C library's functions that this folder replaces.
#pragma once

#include <cstddef>

namespace replacements {

inline std::size_t allocations = 0;
inline std::size_t bytes_in_use = 0;
inline std::size_t peak_bytes = 0;

inline bool refuse_executable_memory = false;

}  // namespace replacements
