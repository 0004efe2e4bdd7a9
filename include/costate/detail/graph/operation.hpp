// The operations of a graph, with their names, kinds and values, all taken from operation_table.hpp. Tracing, constant
// folding and the interpreter compute with the same `apply`, so they agree in every bit.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "costate/detail/base/gamma.hpp"
#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

enum class Op : std::uint32_t {
#define COSTATE_OPERATION(id, ...) id,
#include "costate/detail/graph/operation_table.hpp"
};

// What the transformations of a graph need to know about an operation. It may be of several kinds.
struct OpKind {
  enum Flag : std::uint32_t {
    none = 0,
    leaf = 1U << 0U,              // It is a constant or an input.
    commutative = 1U << 1U,       // Its two operands may be exchanged.
    sum_or_product = 1U << 2U,    // It adds, subtracts or multiplies two operands.
    polynomial = 1U << 3U,        // Its derivative never meets 0 * infinity while the operands are finite.
    comparison = 1U << 4U,        // It compares two operands.
    step = 1U << 5U,              // It is constant between jumps, which makes it a switch.
    kink = 1U << 6U,              // It is continuous, but its derivative jumps.
    library = 1U << 7U,           // Machine code computes it by calling apply(), and needs no instruction for it.
    never_negative = 1U << 8U,    // Its value is at least 0.
    half_line_domain = 1U << 9U,  // It is defined wherever its first operand is positive, but not everywhere.
    other_domain = 1U << 10U,     // It is undefined even for some positive operands.
    exponential = 1U << 11U,      // It is flat on one side of 0, so it can make a pulse; see derive/pulses.hpp.
    sigmoid = 1U << 12U,          // It is flat, or a plain exponential, on both sides of 0.
  };
};

struct OpDescription : OpKind {
  const char* name;
  std::uint32_t operands;
  std::uint32_t kinds;

  static constexpr auto of_all() {
    return std::array{
#define COSTATE_OPERATION(id, name, operands, kinds, ...) OpDescription{{}, name, operands, kinds},
#include "costate/detail/graph/operation_table.hpp"
    };
  }
};

inline constexpr auto op_descriptions = OpDescription::of_all();
inline constexpr std::size_t op_count = op_descriptions.size();

constexpr const char* name_of(Op op) { return op_descriptions[static_cast<std::size_t>(op)].name; }
constexpr std::size_t operand_count(Op op) { return op_descriptions[static_cast<std::size_t>(op)].operands; }

constexpr bool has_kind(Op op, OpKind::Flag kind) {
  return (op_descriptions[static_cast<std::size_t>(op)].kinds & kind) != 0;
}

template <Precision Scalar>
inline constexpr unsigned mantissa_bits = std::numeric_limits<Scalar>::digits - 1;

template <Precision Scalar>
using BitsOf = std::conditional_t<std::same_as<Scalar, float>, std::uint32_t, std::uint64_t>;

// Moves the last bits of a into the place of the exponent.
template <Precision Scalar>
Scalar shift_bits_up(Scalar a) {
  return std::bit_cast<Scalar>(std::bit_cast<BitsOf<Scalar>>(a) << mantissa_bits<Scalar>);
}

// Moves the sign and the exponent of a to the last bits, and merges them with the bits of b.
template <Precision Scalar>
Scalar shift_bits_down(Scalar a, Scalar b) {
  using Bits = BitsOf<Scalar>;
  return std::bit_cast<Scalar>(std::bit_cast<Bits>(a) >> mantissa_bits<Scalar> | std::bit_cast<Bits>(b));
}

// A root is continued for this many widths beyond the edge of its domain, which neither the error of a step nor that
// of its dense output reaches.
inline constexpr int edge_reach = 256;

// The value of an operation. Operands that it does not have are ignored.
template <Precision Scalar>
[[gnu::noinline]] Scalar apply(Op op, Scalar a, Scalar b, Scalar c) {
  switch (op) {
#define COSTATE_OPERATION(id, name, operands, kinds, value, ...) \
  case Op::id:                                                   \
    return static_cast<Scalar>(value);
#include "costate/detail/graph/operation_table.hpp"
  }
  return a;
}

}  // namespace costate::detail
