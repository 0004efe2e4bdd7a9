// Plain numbers in memory: the scalar types, and buffers that are processed a SIMD pack at a time.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <boost/align/aligned_allocator.hpp>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <limits>
#include <type_traits>
#include <vector>

namespace costate {

// The types in which a problem can be solved.
template <class T>
concept Precision = std::same_as<T, double> || std::same_as<T, float>;

template <class T>
concept Arithmetic = std::is_arithmetic_v<T>;

namespace detail {

template <Precision Scalar>
inline constexpr double epsilon = std::numeric_limits<Scalar>::epsilon();
inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

template <Precision Scalar>
using Buffer = std::vector<Scalar, boost::alignment::aligned_allocator<Scalar, 64>>;

// Vectors are padded with zeros to whole packs, so one loop without a remainder serves every size.
inline constexpr std::size_t pack_size = 4;

template <Precision Scalar>
using Pack = Eigen::Array<Scalar, pack_size, 1>;

constexpr std::size_t padded(std::size_t size) { return (size + pack_size - 1) / pack_size * pack_size; }

template <Precision Scalar>
Eigen::Map<const Pack<Scalar>> pack(const Scalar* first) {
  return Eigen::Map<const Pack<Scalar>>(first);
}

template <Precision Scalar>
Eigen::Map<Pack<Scalar>> pack(Scalar* first) {
  return Eigen::Map<Pack<Scalar>>(first);
}

template <Precision Scalar>
Eigen::Map<const Eigen::VectorX<Scalar>> view(const Scalar* first, std::size_t size) {
  return {first, static_cast<Eigen::Index>(size)};
}

template <Precision Scalar>
Eigen::Map<Eigen::VectorX<Scalar>> view(Scalar* first, std::size_t size) {
  return {first, static_cast<Eigen::Index>(size)};
}

// The index of the first entry that is NaN or infinite, or `size`.
template <Precision Scalar>
std::size_t first_not_finite(const Scalar* values, std::size_t size) {
  return static_cast<std::size_t>(std::find_if(values, values + size, [](Scalar v) { return !std::isfinite(v); }) -
                                  values);
}

template <Precision Scalar>
bool all_finite(const Scalar* values, std::size_t size) {
  return (view(values, size) * Scalar{0}).sum() == 0;
}

}  // namespace detail
}  // namespace costate

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "costate relies on NaN and infinity to reject bad steps: add -fno-finite-math-only after -ffast-math or -Ofast"
#endif
