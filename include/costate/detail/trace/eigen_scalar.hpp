// Makes Real a scalar type of Eigen, which mixes with plain numbers in one expression.
#pragma once

#include <Eigen/Dense>
#include <concepts>
#include <cstddef>
#include <memory>

#include "costate/detail/base/recycler.hpp"
#include "costate/functions.hpp"

namespace costate::detail {

template <class Expression>
concept OfReals = std::same_as<typename Eigen::internal::traits<Expression>::Scalar, Real>;

}  // namespace costate::detail

// NOLINTBEGIN(readability-identifier-naming): Eigen's names
namespace Eigen {

template <>
struct NumTraits<costate::Real> : NumTraits<double> {
  using Real = costate::Real;
  using NonInteger = costate::Real;
  using Literal = costate::Real;
  using Nested = costate::Real;
  enum { RequireInitialization = 1 };

  static Real epsilon() { return NumTraits<double>::epsilon(); }
  static Real dummy_precision() { return NumTraits<double>::dummy_precision(); }
  static Real highest() { return NumTraits<double>::highest(); }
  static Real lowest() { return NumTraits<double>::lowest(); }
};

template <costate::Precision Plain, class Operation>
struct ScalarBinaryOpTraits<costate::Real, Plain, Operation> {
  using ReturnType = costate::Real;
};

template <costate::Precision Plain, class Operation>
struct ScalarBinaryOpTraits<Plain, costate::Real, Operation> {
  using ReturnType = costate::Real;
};

// Eigen's vectors and matrices of Real take part in recycling.
template <>
inline costate::Real* internal::conditional_aligned_new_auto<costate::Real, true>(std::size_t size) {
  if (size == 0) {
    return nullptr;
  }
  check_size_for_overflow<costate::Real>(size);
  void* const reused = costate::detail::Recycler::reuse({size * sizeof(costate::Real), 0});
  auto* const entries =
      static_cast<costate::Real*>(reused != nullptr ? reused : aligned_malloc(size * sizeof(costate::Real)));
  std::uninitialized_default_construct_n(entries, size);
  return entries;
}

template <>
inline void internal::conditional_aligned_delete_auto<costate::Real, true>(costate::Real* ptr, std::size_t size) {
  costate::detail::Recycler::discard(ptr, {size * sizeof(costate::Real), 0},
                                     [](void* block, std::size_t /*alignment*/) { aligned_free(block); });
}

}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)
