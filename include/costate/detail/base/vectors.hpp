// Vectors of plain numbers and of positions.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <type_traits>

#include "costate/concepts.hpp"
#include "costate/detail/base/list.hpp"

namespace costate::detail {

template <Precision Scalar>
inline constexpr double epsilon = std::numeric_limits<Scalar>::epsilon();
inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

using Indices = List<std::uint32_t>;

// The index of something that is not there.
inline constexpr std::uint32_t missing = ~std::uint32_t{0};

// Returns `count` numbers from `first` on.
inline Indices consecutive(std::size_t first, std::size_t count) {
  Indices numbers(count);
  std::iota(numbers.begin(), numbers.end(), static_cast<std::uint32_t>(first));
  return numbers;
}

template <Precision Scalar>
using Buffer = List<Scalar>;

// `count` entries of a list of indices, from `place` on, that hold the numbers from `first` on.
struct IndexRun {
  std::size_t place;
  std::size_t first;
  std::size_t count;
};

inline void find_runs(const Indices& indices, List<IndexRun>& runs) {
  runs.clear();
  for (std::size_t k = 0; k < indices.size(); ++k) {
    if (k == 0 || indices[k] != indices[k - 1] + 1) {
      runs.push_back({k, indices[k], 0});
    }
    ++runs.back().count;
  }
}

template <Precision Scalar>
Eigen::VectorX<Scalar> to_eigen(const Scalar* first, std::size_t size) {
  Eigen::VectorX<Scalar> vector(static_cast<Eigen::Index>(size));
  std::copy_n(first, size, vector.data());
  return vector;
}

template <Precision Scalar>
Scalar largest_magnitude(const Scalar* values, std::size_t size) {
  Scalar largest = 0;
  for (std::size_t i = 0; i < size; ++i) {
    largest = std::max(largest, std::abs(values[i]));
  }
  return largest;
}

// A number between 1/2 and 1 that no model is likely to hold.
inline double generic_weight(std::size_t index) { return 0.75 + std::sin(static_cast<double>(1 + index * index)) / 4; }

// The index of the first entry that is NaN or infinite, or `size`.
template <Precision Scalar>
std::size_t first_not_finite(const Scalar* values, std::size_t size) {
  std::size_t i = 0;
  while (i < size && std::isfinite(values[i])) {
    ++i;
  }
  return i;
}

}  // namespace costate::detail

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "costate relies on NaN and infinity to reject bad steps: add -fno-finite-math-only after -ffast-math or -Ofast"
#endif
