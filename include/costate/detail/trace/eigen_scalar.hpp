// Makes Real a scalar type of Eigen, which mixes with plain numbers in one expression.
#pragma once

#include <Eigen/Dense>
#include <concepts>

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

}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)
