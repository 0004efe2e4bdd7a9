// Derivatives inside a model. Each call runs a function once, and records its derivative as further formulas, so the
// library can differentiate the result again, and the calls can be nested. Whatever the function captures counts as
// fixed, even if x was computed from it. See docs/layers.md.
#pragma once

#include <concepts>
#include <functional>
#include <type_traits>

#include "costate/detail/base/linkage.hpp"
#include "costate/vector.hpp"

namespace costate {

struct ValueAndGradient {
  Real value;
  Vector<> gradient;
};

struct ValueAndProduct {
  Vector<> value;
  Vector<> product;
};

struct ValueAndTrace {
  Vector<> value;
  Real trace;
};

namespace detail {

using VectorFunction = std::function<Vector<>(const Vector<>&)>;

COSTATE_INLINE ValueAndGradient record_gradient(const VectorFunction& f, const Reals& x);
COSTATE_INLINE ValueAndProduct record_jacobian_product(const VectorFunction& f, const Reals& x, const Reals& v);
COSTATE_INLINE ValueAndTrace record_jacobian_trace(const VectorFunction& f, const Reals& x);

template <std::invocable<const Vector<>&> Fn>
VectorFunction returning_vector(Fn& f) {
  using Result = std::remove_cvref_t<std::invoke_result_t<Fn&, const Vector<>&>>;
  constexpr bool is_vector = std::derived_from<Result, Eigen::PlainObjectBase<Result>>;
  static_assert(is_vector,
                "costate: the function must return a vector, since an Eigen expression would outlive what it refers "
                "to; give it the return type `-> costate::Vector<>`");
  if constexpr (is_vector) {
    return [&f](const Vector<>& x) { return to_vector(entries(f(x))); };
  } else {
    return {};
  }
}

}  // namespace detail

// f(x) and its gradient, for an f that returns one number. It costs a few evaluations of f.
template <std::invocable<const Vector<>&> Fn, class Point>
ValueAndGradient gradient_of(Fn f, const Eigen::DenseBase<Point>& x) {
  static_assert(std::is_invocable_r_v<Real, Fn&, const Vector<>&>,
                "costate: gradient_of needs a function that returns one number");
  return detail::record_gradient([&](const Vector<>& at) -> Vector<> { return Vector<>::Constant(1, Real(f(at))); },
                                 detail::entries(x.derived()));
}

// f(x), and its Jacobian times v. It costs a few evaluations of f.
template <std::invocable<const Vector<>&> Fn, class Point, class Direction>
ValueAndProduct jacobian_product(Fn f, const Eigen::DenseBase<Point>& x, const Eigen::DenseBase<Direction>& v) {
  return detail::record_jacobian_product(detail::returning_vector(f), detail::entries(x.derived()),
                                         detail::entries(v.derived()));
}

// f(x), and the exact trace of its Jacobian. It costs up to one evaluation of f for each entry of x.
template <std::invocable<const Vector<>&> Fn, class Point>
ValueAndTrace jacobian_trace(Fn f, const Eigen::DenseBase<Point>& x) {
  return detail::record_jacobian_trace(detail::returning_vector(f), detail::entries(x.derived()));
}

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/derive/inner_derivatives.hpp"
#endif
