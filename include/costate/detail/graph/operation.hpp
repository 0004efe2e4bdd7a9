// The operations of a graph and their values. Tracing, constant folding and the interpreter all compute with `apply`.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "costate/detail/base/gamma.hpp"
#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

enum class Op : std::uint32_t {
  // No operand.
  constant,
  input,
  call,
  result,
  // Three operands.
  select,  // a != 0 ? b : c
  // Two operands.
  add,
  subtract,
  multiply,
  masked_multiply,  // zero if either factor is, even if the other is not finite
  divide,
  min,
  max,
  less,          // comparisons give 0 or 1
  less_at_kink,  // less, between the two sides of abs, min or max
  less_equal,
  equal,
  shift_down,  // the bits of a above its mantissa, moved to the end and merged with those of b
  pow,
  atan2,
  hypot,
  // One operand.
  copy,
  negate,
  abs,
  sqrt,
  shift_up,  // the last bits of a, moved above the mantissa
  floor,
  cbrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  erf,
  erfc,
  tgamma,
  lgamma,
  digamma,
};

inline constexpr std::size_t op_count = static_cast<std::size_t>(Op::digamma) + 1;

constexpr std::size_t operand_count(Op op) {
  if (op < Op::select) {
    return 0;
  }
  if (op == Op::select) {
    return 3;
  }
  return op < Op::copy ? 2 : 1;
}

constexpr bool is_comparison(Op op) { return op >= Op::less && op <= Op::equal; }
constexpr bool is_kink(Op op) { return op == Op::abs || op == Op::min || op == Op::max; }

// Those that processors have no instruction for.
constexpr bool is_library_function(Op op) { return op >= Op::floor || (op >= Op::pow && op <= Op::hypot); }

template <Precision Scalar>
inline constexpr unsigned mantissa_bits = std::numeric_limits<Scalar>::digits - 1;

// clang-format off
template <Precision Scalar>
[[gnu::noinline]] Scalar apply(Op op, Scalar a, Scalar b, Scalar c) {
  using Bits = std::conditional_t<std::same_as<Scalar, float>, std::uint32_t, std::uint64_t>;
  switch (op) {
    case Op::select: return a != 0 ? b : c;
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::masked_multiply: return a == 0 || b == 0 ? 0 : a * b;
    case Op::divide: return a / b;
    case Op::min: return b < a ? b : a;
    case Op::max: return b > a ? b : a;
    case Op::less:
    case Op::less_at_kink: return a < b ? 1 : 0;
    case Op::less_equal: return a <= b ? 1 : 0;
    case Op::equal: return a == b ? 1 : 0;
    case Op::shift_down: return std::bit_cast<Scalar>(std::bit_cast<Bits>(a) >> mantissa_bits<Scalar> | std::bit_cast<Bits>(b));
    case Op::shift_up: return std::bit_cast<Scalar>(std::bit_cast<Bits>(a) << mantissa_bits<Scalar>);
    case Op::pow: return std::pow(a, b);
    case Op::atan2: return std::atan2(a, b);
    case Op::hypot: return std::hypot(a, b);
    case Op::negate: return -a;
    case Op::abs: return std::abs(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::floor: return std::floor(a);
    case Op::cbrt: return std::cbrt(a);
    case Op::exp: return std::exp(a);
    case Op::expm1: return std::expm1(a);
    case Op::log: return std::log(a);
    case Op::log1p: return std::log1p(a);
    case Op::sin: return std::sin(a);
    case Op::cos: return std::cos(a);
    case Op::tan: return std::tan(a);
    case Op::asin: return std::asin(a);
    case Op::acos: return std::acos(a);
    case Op::atan: return std::atan(a);
    case Op::sinh: return std::sinh(a);
    case Op::cosh: return std::cosh(a);
    case Op::tanh: return std::tanh(a);
    case Op::asinh: return std::asinh(a);
    case Op::acosh: return std::acosh(a);
    case Op::atanh: return std::atanh(a);
    case Op::erf: return std::erf(a);
    case Op::erfc: return std::erfc(a);
    case Op::tgamma: return std::tgamma(a);
    case Op::lgamma: return static_cast<Scalar>(log_gamma(a));
    case Op::digamma: return static_cast<Scalar>(digamma(a));
    default: return a;
  }
}
// clang-format on

}  // namespace costate::detail
