// Real as a scalar of Eigen: it mixes with plain numbers, and sizes are checked in release builds too.
#pragma once

#include <Eigen/Dense>
#include <algorithm>
#include <concepts>

#include "costate/autodiff/functions.hpp"

namespace costate {

template <int Size = Eigen::Dynamic>
using Vector = Eigen::Matrix<Real, Size, 1>;

template <int Rows = Eigen::Dynamic, int Columns = Eigen::Dynamic>
using Matrix = Eigen::Matrix<Real, Rows, Columns>;

namespace detail {

inline void check_index(Eigen::Index index, Eigen::Index size) {
  if (index < 0 || index >= size) {
    misuse(Recorder::subject(), " uses index ", index, " of a vector with ", size, " entries");
  }
}

template <class Destination>
void check_shape(const Destination& destination, Eigen::Index rows, Eigen::Index columns) {
  if (destination.rows() != rows || destination.cols() != columns) {
    misuse(Recorder::subject(), " combines a ", rows, " x ", columns, " value with one that is ", destination.rows(),
           " x ", destination.cols());
  }
}

}  // namespace detail
}  // namespace costate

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

// The layer of Eigen's matrices that gives strides, here with checked indices added.
template <int Rows, int Columns, int Options, int MaxRows, int MaxColumns>
class DenseCoeffsBase<Matrix<costate::Real, Rows, Columns, Options, MaxRows, MaxColumns>, DirectWriteAccessors>
    : public DenseCoeffsBase<Matrix<costate::Real, Rows, Columns, Options, MaxRows, MaxColumns>, WriteAccessors> {
  using Derived = Matrix<costate::Real, Rows, Columns, Options, MaxRows, MaxColumns>;

 public:
  using Scalar = costate::Real;

  Scalar& operator[](Index i) { return this->coeffRef(checked(i, this->size())); }
  Scalar& operator()(Index i) { return (*this)[i]; }
  Scalar& operator()(Index i, Index j) { return this->coeffRef(checked(i, this->rows()), checked(j, this->cols())); }
  const Scalar& operator[](Index i) const { return this->coeff(checked(i, this->size())); }
  const Scalar& operator()(Index i) const { return (*this)[i]; }
  const Scalar& operator()(Index i, Index j) const {
    return this->coeff(checked(i, this->rows()), checked(j, this->cols()));
  }

  [[nodiscard]] constexpr Index innerStride() const noexcept { return this->derived().innerStride(); }
  [[nodiscard]] constexpr Index outerStride() const noexcept { return this->derived().outerStride(); }
  [[nodiscard]] constexpr Index stride() const noexcept {
    return Derived::IsVectorAtCompileTime ? innerStride() : outerStride();
  }
  [[nodiscard]] constexpr Index rowStride() const noexcept {
    return Derived::IsRowMajor ? outerStride() : innerStride();
  }
  [[nodiscard]] constexpr Index colStride() const noexcept {
    return Derived::IsRowMajor ? innerStride() : outerStride();
  }

 private:
  static Index checked(Index index, Index size) {
    costate::detail::check_index(index, size);
    return index;
  }
};

// `v << a, b` on a vector. Too many values are refused; entries left out count as unset.
template <int Size>
struct CommaInitializer<costate::Vector<Size>> {
  template <class First>
  CommaInitializer(costate::Vector<Size>& vector, const First& first) : vector_(vector) {
    operator,(first);
  }
  CommaInitializer(const CommaInitializer&) = delete;
  CommaInitializer& operator=(const CommaInitializer&) = delete;
  ~CommaInitializer() { finished(); }

  CommaInitializer& operator,(const costate::Real& value) {
    if (next_ == vector_.size()) {
      costate::detail::misuse(costate::detail::Recorder::subject(), " writes more than ", next_,
                              " values to a vector with ", next_, " entries");
    }
    vector_.coeffRef(next_++) = value;
    return *this;
  }

  template <class Derived>
  CommaInitializer& operator,(const DenseBase<Derived>& values) {
    const typename Derived::PlainObject plain = values;
    for (Index i = 0; i < plain.size(); ++i) {
      operator,(plain.coeff(i));
    }
    return *this;
  }

  costate::Vector<Size>& finished() {
    std::fill(vector_.data() + next_, vector_.data() + vector_.size(), costate::detail::Recorder::unset());
    return vector_;
  }

 private:
  costate::Vector<Size>& vector_;
  Index next_ = 0;
};

namespace internal {

// Found by argument-dependent lookup before each assignment to Reals.
template <class Destination, class Source, class Plain>
void resize_if_allowed(Destination& destination, const Source& source,
                       const assign_op<costate::Real, Plain>& /*operation*/) {
  if constexpr (std::derived_from<Destination, PlainObjectBase<Destination>>) {
    destination.resize(Destination::RowsAtCompileTime == Dynamic ? source.rows() : destination.rows(),
                       Destination::ColsAtCompileTime == Dynamic ? source.cols() : destination.cols());
  }
  costate::detail::check_shape(destination, source.rows(), source.cols());
}

}  // namespace internal
}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)
