// Checks and conversions of the numbers that a user passes.
#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <string_view>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/base/vectors.hpp"
#include "costate/values.hpp"

namespace costate::detail {

inline void require_size(const Values& values, std::size_t size, std::string_view name) {
  if (values.size() != size) {
    misuse(name, " has ", values.size(), " entries, expected ", size);
  }
}

template <Precision Scalar = double>
void require_finite(const Values& values, std::string_view name) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!(std::abs(values[i]) <= std::numeric_limits<Scalar>::max())) {
      misuse(name, "[", i, "] is ", values[i], ", expected a finite number");
    }
  }
}

// Returns a point that is in no way special. Each entry moves by about this fraction, or by this much if it is zero.
inline Values nearby(const Values& values, double fraction) {
  Buffer<double> moved(values.begin(), values.end());
  for (std::size_t i = 0; i < moved.size(); ++i) {
    moved[i] += fraction * (moved[i] == 0 ? 1 : std::abs(moved[i])) * (2 + std::sin(static_cast<double>(i * i)));
  }
  return moved;
}

// Returns `size` entries. The user may give that many, or one for all, or none, in which case they are `otherwise`.
inline Buffer<double> broadcast(const Values& values, std::size_t size, double otherwise, std::string_view name) {
  if (values.size() > 1) {
    require_size(values, size, name);
    return {values.begin(), values.end()};
  }
  Buffer<double> repeated(size, values.empty() ? otherwise : values[0]);
  return repeated;
}

}  // namespace costate::detail
