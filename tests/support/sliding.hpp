// What the tests of sliding share: the ways to write a sign.
#pragma once

#include <cstddef>

#include "support/nearby.hpp"

namespace sliding {

using closed_forms::check_nearby;
using closed_forms::differences;

inline constexpr std::size_t spellings = 7;

// A positive `size` with the sign of u.
inline Real signed_like(std::size_t spelling, const Real& size, const Real& u) {
  switch (spelling) {
    case 0:
      return size * sign(u);
    case 1:
      return u > 0 ? size : -size;
    case 2:
      return where(u >= 0, size, -size);
    case 3:
      return copysign(size, u);
    case 4:
      return size * u / abs(u);
    case 5:
      return abs(u) > 0 ? size * u / abs(u) : Real(0);
    default:
      if (u > 0) {
        return size;
      }
      return u < 0 ? -size : Real(0);
  }
}

}  // namespace sliding
