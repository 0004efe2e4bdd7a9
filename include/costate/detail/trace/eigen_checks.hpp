// Checks the sizes and indices of Eigen's expressions on Real, in release builds too. A callable runs only while it is
// traced, so the checks cost nothing per step. Expressions on plain numbers are untouched.
#pragma once

#include <algorithm>
#include <concepts>
#include <type_traits>

#include "costate/detail/trace/eigen_scalar.hpp"

namespace costate::detail {

template <class Expression>
inline constexpr bool is_constant_expression = false;

template <class Operation, class Plain>
inline constexpr bool is_constant_expression<Eigen::CwiseNullaryOp<Operation, Plain>> = true;

inline void check_index(Eigen::Index index, Eigen::Index size) {
  if (index < 0 || index >= size) {
    misuse(Recorder::subject(), " uses index ", index, " of a vector with ", size, " entries");
  }
}

inline void check_range(Eigen::Index first, Eigen::Index count, Eigen::Index size) {
  if (first < 0 || count < 0 || first + count > size) {
    misuse(Recorder::subject(), " takes ", count, " entries from index ", first, " of a vector with ", size,
           " entries");
  }
}

template <class Destination>
void check_shape(const Destination& destination, Eigen::Index rows, Eigen::Index columns) {
  if (destination.rows() != rows || destination.cols() != columns) {
    misuse(Recorder::subject(), " combines a ", rows, " x ", columns, " value with one that is ", destination.rows(),
           " x ", destination.cols());
  }
}

template <class Derived, int Access>
class CheckedEntries : public Eigen::DenseCoeffsBase<Derived, Access> {
  using Base = Eigen::DenseCoeffsBase<Derived, Access>;
  using Index = Eigen::Index;

 public:
  decltype(auto) operator[](Index i) { return Base::operator()(checked(i, this->size())); }
  decltype(auto) operator()(Index i) { return (*this)[i]; }
  decltype(auto) operator()(Index i, Index j) {
    return Base::operator()(checked(i, this->rows()), checked(j, this->cols()));
  }
  decltype(auto) operator[](Index i) const { return Base::operator()(checked(i, this->size())); }
  decltype(auto) operator()(Index i) const { return (*this)[i]; }
  decltype(auto) operator()(Index i, Index j) const {
    return Base::operator()(checked(i, this->rows()), checked(j, this->cols()));
  }

  // NOLINTBEGIN(readability-identifier-naming): Eigen's names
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
  // NOLINTEND(readability-identifier-naming)

 private:
  static Index checked(Index index, Index size) {
    check_index(index, size);
    return index;
  }
};

}  // namespace costate::detail

// NOLINTBEGIN(readability-identifier-naming): Eigen's names
namespace Eigen {

// These replace the base classes that give Eigen's expressions their strides, and add checks of the indices.
template <costate::detail::OfReals Derived>
class DenseCoeffsBase<Derived, DirectAccessors> : public costate::detail::CheckedEntries<Derived, ReadOnlyAccessors> {};

template <costate::detail::OfReals Derived>
class DenseCoeffsBase<Derived, DirectWriteAccessors> : public costate::detail::CheckedEntries<Derived, WriteAccessors> {
};

// These replace the base classes of blocks and reshaped views, and check that the view lies inside the whole.
template <costate::detail::OfReals Whole, int Rows, int Columns, bool InnerPanel>
class BlockImpl<Whole, Rows, Columns, InnerPanel, Dense>
    : public internal::BlockImpl_dense<Whole, Rows, Columns, InnerPanel> {
 public:
  using Base = internal::BlockImpl_dense<Whole, Rows, Columns, InnerPanel>;
  EIGEN_INHERIT_ASSIGNMENT_OPERATORS(BlockImpl)

  template <std::integral... Position>
  BlockImpl(Whole& whole, Position... position) : Base(whole, position...) {
    costate::detail::check_range(this->startRow(), this->rows(), whole.rows());
    costate::detail::check_range(this->startCol(), this->cols(), whole.cols());
  }
};

template <costate::detail::OfReals Whole, int Rows, int Columns, int Order>
class ReshapedImpl<Whole, Rows, Columns, Order, Dense>
    : public internal::ReshapedImpl_dense<Whole, Rows, Columns, Order,
                                          internal::traits<Reshaped<Whole, Rows, Columns, Order>>::HasDirectAccess> {
 public:
  using Base = typename ReshapedImpl::ReshapedImpl_dense;
  EIGEN_INHERIT_ASSIGNMENT_OPERATORS(ReshapedImpl)

  template <std::integral... Size>
  explicit ReshapedImpl(Whole& whole, Size... size) : Base(whole, size...) {
    if (this->rows() * this->cols() != whole.size()) {
      costate::detail::misuse(costate::detail::Recorder::subject(), " reshapes ", whole.size(), " entries to ",
                              this->rows(), " x ", this->cols());
    }
  }
};

// This implements `v << a, b` on a vector. Too many values are refused, and entries left out count as unset.
template <int Size>
struct CommaInitializer<Matrix<costate::Real, Size, 1>> {
  template <class First>
  CommaInitializer(Matrix<costate::Real, Size, 1>& vector, const First& first) : vector_(vector) {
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

  Matrix<costate::Real, Size, 1>& finished() {
    std::fill(vector_.data() + next_, vector_.data() + vector_.size(), costate::detail::Recorder::unset());
    return vector_;
  }

 private:
  Matrix<costate::Real, Size, 1>& vector_;
  Index next_ = 0;
};

namespace internal {

// Eigen finds these by argument-dependent lookup before each assignment to Reals.
template <class Destination, class Source, class Plain>
void resize_if_allowed(Destination& destination, const Source& source,
                       const assign_op<costate::Real, Plain>& /*operation*/) {
  if constexpr (std::derived_from<Destination, PlainObjectBase<Destination>>) {
    destination.resize(Destination::RowsAtCompileTime == Dynamic ? source.rows() : destination.rows(),
                       Destination::ColsAtCompileTime == Dynamic ? source.cols() : destination.cols());
  }
  costate::detail::check_shape(destination, source.rows(), source.cols());
}

template <class Destination, class Source, class Plain>
void resize_if_allowed(Destination& destination, const Source& source,
                       const add_assign_op<costate::Real, Plain>& /*operation*/) {
  costate::detail::check_shape(destination, source.rows(), source.cols());
}

template <class Destination, class Source, class Plain>
void resize_if_allowed(Destination& destination, const Source& source,
                       const sub_assign_op<costate::Real, Plain>& /*operation*/) {
  costate::detail::check_shape(destination, source.rows(), source.cols());
}

// A scalar times an expression cannot have the wrong size, and has an evaluator of its own.
template <class Operation, class Left, class Right>
  requires(costate::detail::OfReals<CwiseBinaryOp<Operation, Left, Right>> &&
           !costate::detail::is_constant_expression<std::remove_const_t<Left>>)
struct evaluator<CwiseBinaryOp<Operation, Left, Right>> : binary_evaluator<CwiseBinaryOp<Operation, Left, Right>> {
  using XprType = CwiseBinaryOp<Operation, Left, Right>;

  explicit evaluator(const XprType& expression) : binary_evaluator<XprType>(expression) {
    costate::detail::check_shape(expression.rhs(), expression.lhs().rows(), expression.lhs().cols());
  }
};

}  // namespace internal
}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)
