// Where a solve begins and ends: the span, and the initial state. For their derivatives see
// sensitivity/boundary_derivatives.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "costate/detail/base/span.hpp"
#include "costate/detail/linear/lu.hpp"
#include "costate/detail/model/compiled_model.hpp"
#include "costate/detail/model/functions/evaluation.hpp"

namespace costate::detail {

template <Precision Scalar>
Span evaluate_span(const CompiledModel<Scalar>& model, const Inputs<Scalar>& fixed) {
  return {model.start() != nullptr ? evaluate_finite(*model.start(), fixed) : model.definition().start.time,
          model.end() != nullptr ? evaluate_finite(*model.end(), fixed) : model.definition().end.time};
}

// Solves g(x0, p) = 0. Only a program that calls initial_condition compiles the implementation.
template <Precision Scalar>
class InitialRoot {
 public:
  virtual ~InitialRoot() = default;

  // `x0` holds the guess. `start` has the parameters and the time.
  virtual void solve(const Inputs<Scalar>& start, Scalar* x0) = 0;

  // The factors of g_x at that root, or of its transpose.
  virtual Lu<Scalar>& factors(bool transposed) = 0;
};

template <Precision Scalar>
void evaluate_initial_state(const CompiledModel<Scalar>& model, InitialRoot<Scalar>* root, const Inputs<Scalar>& start,
                            std::span<Scalar> x0) {
  const InitialState& initial = model.definition().initial;
  std::transform(initial.values.begin(), initial.values.end(), x0.begin(),
                 [](double value) { return static_cast<Scalar>(value); });
  if (initial.is_condition()) {
    root->solve(start, x0.data());
  } else if (initial.callable) {
    evaluate_finite(*model.initial(), start, "x0", x0);
  }
  if (const std::size_t i = first_not_finite(x0.data(), x0.size()); i < x0.size()) {
    fail(ErrorKind::not_finite, "x0[", i, "] overflows at t = ", start.time, "; scale the state down, or use double");
  }
}

}  // namespace costate::detail
