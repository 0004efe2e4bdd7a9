// Eigen's linear algebra on Real. A large product becomes a single node. Eigen's own triangular solves skip entries
// that are zero, and would drop their derivatives with them, so plain substitution replaces them.
#pragma once

#include <Eigen/Dense>
#include <concepts>
#include <cstddef>
#include <utility>

#include "costate/detail/trace/eigen_checks.hpp"
#include "costate/detail/trace/matrix_product.hpp"

namespace costate::detail {

// Returns the entries of a factor in the order in which it is stored. A view of p then stays a run of p.
template <class Factor>
Reals entries(const Factor& factor) {
  const Eigen::internal::evaluator<Factor> values(factor);
  Reals result(static_cast<std::size_t>(factor.size()));
  auto* next = result.begin();
  for (Eigen::Index outer = 0; outer < (Factor::IsRowMajor ? factor.rows() : factor.cols()); ++outer) {
    for (Eigen::Index inner = 0; inner < (Factor::IsRowMajor ? factor.cols() : factor.rows()); ++inner) {
      *next++ = Factor::IsRowMajor ? values.coeff(outer, inner) : values.coeff(inner, outer);
    }
  }
  return result;
}

inline Eigen::VectorX<Real> to_vector(const Reals& values) {
  return Eigen::VectorX<Real>::Map(values.data(), std::ssize(values));
}

// Returns the entries of any expression as a vector of Real, which is not copied if it is one already.
template <class Derived>
decltype(auto) as_vector(const Derived& values) {
  if constexpr (std::same_as<Derived, Eigen::VectorX<Real>>) {
    return values;
  } else {
    return to_vector(entries(values));
  }
}

// The result of an operation holds plain numbers if all its arguments do.
template <class... Arguments>
auto to_vector_like(const Reals& values) {
  if constexpr ((OfReals<Arguments> || ...)) {
    return to_vector(values);
  } else {
    return Eigen::VectorXd(to_vector(values).unaryExpr([](const Real& value) { return Recorder::value(value); }));
  }
}

// A call costs about as much as this many scalar products, which also keep their zeros visible. One that serves a whole
// tile of samples pays much sooner.
inline constexpr std::size_t smallest_product_call = 100;
inline constexpr std::size_t smallest_product_for_samples = 6;

template <class Left, class Right>
Reals product(const Left& left, const Right& right) {
  if (left.cols() != right.rows()) {
    misuse(Recorder::subject(), " multiplies a ", left.rows(), " x ", left.cols(), " matrix by a ", right.rows(), " x ",
           right.cols(), " one");
  }
  const ProductShape shape{static_cast<std::size_t>(left.rows()), static_cast<std::size_t>(left.cols()),
                           static_cast<std::size_t>(right.cols()), Left::IsRowMajor != 0, Right::IsRowMajor != 0};
  Reals a = entries(left);
  Reals b = entries(right);
  if (shape.rows * shape.depth * shape.columns >=
      (Recorder::is_for_samples() ? smallest_product_for_samples : smallest_product_call)) {
    return ProductRule::record(shape, std::move(a), std::move(b));
  }
  Reals result;
  for (std::size_t j = 0; j < shape.columns; ++j) {
    for (std::size_t i = 0; i < shape.rows; ++i) {
      Real sum;
      for (std::size_t k = 0; k < shape.depth; ++k) {
        sum += a[shape.left(i, k)] * b[shape.right(k, j)];
      }
      result.push_back(sum);
    }
  }
  return result;
}

template <class Left, class Right>
struct TracedProduct : Eigen::internal::generic_product_impl_base<Left, Right, TracedProduct<Left, Right>> {
  template <class Destination>
  // NOLINTNEXTLINE(readability-identifier-naming): Eigen's name
  static void scaleAndAddTo(Destination& destination, const Left& left, const Right& right, const Real& factor) {
    const Reals values = product(left, right);
    check_shape(destination, left.rows(), right.cols());
    destination += factor * Eigen::Map<const Eigen::MatrixX<Real>>(values.data(), left.rows(), right.cols());
  }
};

// Solves T x = b, or x T = b, in place by substitution.
template <class Triangle, class Values, int Side, int Mode>
struct TracedSubstitution {
  static void run(const Triangle& triangle, Values& values) {
    if constexpr (Side == Eigen::OnTheLeft) {
      substitute<(Mode & Eigen::Lower) != 0>(triangle, values);
    } else {
      Eigen::Transpose<Values> transposed(values);
      substitute<(Mode & Eigen::Lower) == 0>(triangle.transpose(), transposed);
    }
  }

  template <bool Downwards, class Left, class Right>
  static void substitute(const Left& triangle, Right& x) {
    const Eigen::Index size = triangle.rows();
    for (Eigen::Index column = 0; column < x.cols(); ++column) {
      for (Eigen::Index step = 0; step < size; ++step) {
        const Eigen::Index i = Downwards ? step : size - 1 - step;
        const Eigen::Index first = Downwards ? 0 : i + 1;
        for (Eigen::Index j = first; j < first + step; ++j) {
          x.coeffRef(i, column) -= triangle.coeff(i, j) * x.coeff(j, column);
        }
        if constexpr ((Mode & Eigen::UnitDiag) == 0) {
          x.coeffRef(i, column) /= triangle.coeff(i, i);
        }
      }
    }
  }
};

template <class Decomposition, class Right>
concept SolvesWithReals = std::same_as<typename Decomposition::Scalar, Real> || OfReals<Right>;

// A decomposition of plain numbers acts through its inverse, which is then one constant matrix.
template <class Decomposition, class Right, class Result>
void traced_solve(const Decomposition& decomposition, const Right& right, Result& result) {
  if (decomposition.rows() != right.rows()) {
    misuse(Recorder::subject(), " solves a system of ", decomposition.rows(), " equations with ", right.rows(),
           " right-hand entries");
  }
  using Plain = Eigen::MatrixX<typename Decomposition::Scalar>;
  if constexpr (std::same_as<typename Decomposition::Scalar, Real>) {
    result.resize(decomposition.cols(), right.cols());
    decomposition._solve_impl(right.template cast<Real>().eval(), result);
  } else {
    const Plain inverse = decomposition.solve(Plain(Plain::Identity(right.rows(), right.rows())));
    result = inverse * right;
  }
}

}  // namespace costate::detail

namespace Eigen::internal {

template <class Left, class Right>
  requires(costate::detail::OfReals<Left> || costate::detail::OfReals<Right>)
struct generic_product_impl<Left, Right, DenseShape, DenseShape, GemvProduct>
    : costate::detail::TracedProduct<Left, Right> {};

template <class Left, class Right>
  requires(costate::detail::OfReals<Left> || costate::detail::OfReals<Right>)
struct generic_product_impl<Left, Right, DenseShape, DenseShape, GemmProduct>
    : costate::detail::TracedProduct<Left, Right> {};

template <class Left, class Right>
  requires(costate::detail::OfReals<Left> || costate::detail::OfReals<Right>)
struct generic_product_impl<Left, Right, DenseShape, DenseShape, CoeffBasedProductMode>
    : costate::detail::TracedProduct<Left, Right> {};

template <class Triangle, costate::detail::OfReals Values, int Side, int Mode>
struct triangular_solver_selector<Triangle, Values, Side, Mode, NoUnrolling, 1>
    : costate::detail::TracedSubstitution<Triangle, Values, Side, Mode> {};

template <class Triangle, costate::detail::OfReals Values, int Side, int Mode>
struct triangular_solver_selector<Triangle, Values, Side, Mode, NoUnrolling, Dynamic>
    : costate::detail::TracedSubstitution<Triangle, Values, Side, Mode> {};

template <class Decomposition, class Right>
  requires costate::detail::SolvesWithReals<Decomposition, Right>
struct solve_traits<Decomposition, Right, Dense> {
  using PlainObject = Matrix<costate::Real, Decomposition::ColsAtCompileTime, Right::ColsAtCompileTime>;
};

template <class Decomposition, class Right>
  requires costate::detail::SolvesWithReals<Decomposition, Right>
struct evaluator<Solve<Decomposition, Right>> : evaluator<typename Solve<Decomposition, Right>::PlainObject> {
  using Result = typename Solve<Decomposition, Right>::PlainObject;

  explicit evaluator(const Solve<Decomposition, Right>& solve) {
    costate::detail::traced_solve(solve.dec(), solve.rhs(), result_);
    ::new (static_cast<evaluator<Result>*>(this)) evaluator<Result>(result_);
  }

 private:
  Result result_;
};

template <class Destination, class Decomposition, class Right, class Scalar>
  requires costate::detail::SolvesWithReals<Decomposition, Right>
struct Assignment<Destination, Solve<Decomposition, Right>, assign_op<Scalar, Scalar>, Dense2Dense> {
  static void run(Destination& destination, const Solve<Decomposition, Right>& solve,
                  const assign_op<Scalar, Scalar>& /*operation*/) {
    typename Solve<Decomposition, Right>::PlainObject result;
    costate::detail::traced_solve(solve.dec(), solve.rhs(), result);
    destination = result;
  }
};

}  // namespace Eigen::internal
