// The chain rule for one node:  seed * d(result)/d(operand),  with the derivative from graph/operation_table.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <numbers>

#include "costate/functions.hpp"

namespace costate::detail {

// A derivative may meet 0 * infinity where the true value is 0: in a value that where() does not choose, in the norm
// of a zero vector, in a saturated exponential. `masked` gives 0 there, at several times the cost of each product.
enum class Products { plain, masked };

// Plain products suffice for a polynomial, because sums and products of finite numbers never meet 0 * infinity.
inline Products products_for(const Graph& graph) {
  const auto may_meet_infinity = [](Op op) { return !has_kind(op, OpKind::polynomial); };
  return has_operation(graph, may_meet_infinity) ? Products::masked : Products::plain;
}

inline Real times(const Real& a, const Real& b, Products products) {
  return Recorder::record(products == Products::masked ? Op::masked_multiply : Op::multiply, a, b);
}

// Returns the weight of `a` in max(a, b). A tie is shared, as a central difference would have it. It is not found by an
// equality, which is refused in a model that takes this derivative itself.
[[gnu::noinline]] inline Real share_of_larger(const Real& a, const Real& b) {
  return where(b < a, 1, where(Condition(Recorder::record(Op::less_equal, b, a)), 0.5, 0));
}

inline Real masked_product(const Real& a, const Real& b) { return times(a, b, Products::masked); }

// Stands in the table for a derivative that the library does not have.
[[noreturn]] inline Real no_derivative(const char* refusal) { unsupported(refusal); }

// Records d r / d(operand `which`) for r = op(a, b).
// NOLINTNEXTLINE(readability-function-cognitive-complexity): it has one case for each entry of the table
inline Real partial(Op op, std::size_t which, const Real& a, const Real& b, const Real& r) {
  const bool first = which == 0;
  switch (op) {
#define COSTATE_OPERATION(id, name, operands, kinds, value, derivative, ...) \
  case Op::id:                                                               \
    return derivative;
#include "costate/detail/graph/operation_table.hpp"
  }
  return 1;
}

// Records seed * d r / d(operand `which`).
inline Real chain(Op op, std::size_t which, const Real& a, const Real& b, const Real& r, const Real& seed,
                  Products products) {
  if (op == Op::select) {
    return which == 0 ? Real() : where(Condition(a), which == 1 ? seed : Real(), which == 1 ? Real() : seed);
  }
  const Real scaled = op == Op::divide && which == 1 ? times(seed, 1 / b, products) : seed;
  return times(scaled, partial(op, which, a, b, r), products);
}

}  // namespace costate::detail
