// The partial derivatives of each operation, as  seed * d(result)/d(operand).
#pragma once

#include <algorithm>
#include <cstddef>
#include <numbers>

#include "costate/functions.hpp"

namespace costate::detail {

// A derivative may meet 0 * infinity where the true value is 0: in a value that where() does not choose, in the norm
// of a zero vector, in a saturated exponential. `masked` gives 0 there, at several times the cost of each product.
enum class Products { plain, masked };

// Sums and products of finite numbers never meet it.
inline Products products_for(const Graph& graph) {
  const auto is_polynomial = [](const Node& node) {
    return node.op == Op::negate || (node.op <= Op::multiply && node.op != Op::select);
  };
  return std::all_of(graph.nodes.begin(), graph.nodes.end(), is_polynomial) ? Products::plain : Products::masked;
}

inline Real times(const Real& a, const Real& b, Products products) {
  return Recorder::record(products == Products::masked ? Op::masked_multiply : Op::multiply, a, b);
}

// The weight of `a` in max(a, b). A tie is shared, as a central difference would have it.
inline Real share_of_larger(const Real& a, const Real& b) {
  return where(b < a, 1, 0) + where(Condition(Recorder::record(Op::equal, a, b)), 0.5, 0);
}

// d r / d(operand `which`) for r = op(a, b).
// clang-format off
inline Real partial(Op op, std::size_t which, const Real& a, const Real& b, const Real& r) {
  const bool first = which == 0;
  const auto masked = [](const Real& u, const Real& v) { return Recorder::record(Op::masked_multiply, u, v); };
  switch (op) {
    case Op::subtract: return first ? 1 : -1;
    case Op::multiply:
    case Op::masked_multiply: return first ? b : a;
    case Op::divide: return first ? 1 / b : -r;  // for b, chain() has divided the seed by b already
    case Op::min: return first ? share_of_larger(b, a) : share_of_larger(a, b);
    case Op::max: return first ? share_of_larger(a, b) : share_of_larger(b, a);
    case Op::pow: return first ? masked(b, pow(a, b - 1)) : masked(r, log(a));
    case Op::atan2: return (first ? b : -a) / (a * a + b * b);
    case Op::hypot: return masked(first ? a : b, 1 / r);
    case Op::negate: return -1;
    case Op::abs: return sign(a);
    case Op::sqrt: return 0.5 / r;
    case Op::cbrt: return 1 / (3 * r * r);
    case Op::exp: return r;
    case Op::expm1: return exp(a);
    case Op::log: return 1 / a;
    case Op::log1p: return 1 / (1 + a);
    case Op::sin: return cos(a);
    case Op::cos: return -sin(a);
    case Op::tan: return 1 + r * r;
    case Op::asin: return 1 / sqrt((1 - a) * (1 + a));
    case Op::acos: return -1 / sqrt((1 - a) * (1 + a));
    case Op::atan: return 1 / (1 + a * a);
    case Op::sinh: return cosh(a);
    case Op::cosh: return sinh(a);
    case Op::tanh: return (1 - r) * (1 + r);
    case Op::asinh: return 1 / hypot(a, 1);
    case Op::acosh: return 1 / (sqrt(a - 1) * sqrt(a + 1));
    case Op::atanh: return 1 / ((1 - a) * (1 + a));
    case Op::erf: return 2 * std::numbers::inv_sqrtpi * exp(-a * a);
    case Op::erfc: return -2 * std::numbers::inv_sqrtpi * exp(-a * a);
    case Op::tgamma: return r * Recorder::record(Op::digamma, a);
    case Op::lgamma: return Recorder::record(Op::digamma, a);
    case Op::digamma: unsupported("hessian and hessian_product do not support tgamma and lgamma of x or p");
    default: return 1;  // add, copy
  }
}
// clang-format on

inline Real chain(Op op, std::size_t which, const Real& a, const Real& b, const Real& r, const Real& seed,
                  Products products) {
  if (op == Op::select) {
    return which == 0 ? Real() : where(Condition(a), which == 1 ? seed : Real(), which == 1 ? Real() : seed);
  }
  const Real scaled = op == Op::divide && which == 1 ? times(seed, 1 / b, products) : seed;
  return times(scaled, partial(op, which, a, b, r), products);
}

}  // namespace costate::detail
