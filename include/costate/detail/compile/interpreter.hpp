// Runs a program without machine code. It takes the operations as they are written, so it is the reference for the
// back ends.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "costate/detail/base/pack.hpp"
#include "costate/detail/compile/program.hpp"

namespace costate::detail {

// `call` runs one of Program::calls. The commonest operations are done in line, which saves the call of apply().
template <Precision Scalar, std::invocable<std::uint32_t> Call>
void interpret(const Program& program, Scalar* const* bases, Call call) {
  const auto at = [&](Place place) -> Scalar& { return bases[place.base][place.index]; };
  for (const auto& [op, out, in, fusion, is_packed_division] : program.instructions) {
    if (op == Op::multiply) {
      at(out) = at(in[0]) * at(in[1]);
    } else if (op == Op::add) {
      at(out) = at(in[0]) + at(in[1]);
    } else if (op == Op::subtract) {
      at(out) = at(in[0]) - at(in[1]);
    } else if (op == Op::copy) {
      at(out) = at(in[0]);
    } else if (op == Op::call) {
      call(out.index);
    } else {
      at(out) = apply(op, at(in[0]), at(in[1]), at(in[2]));
    }
  }
}

// An operand in lanes, or one number for them all.
template <Precision Scalar>
struct LaneOperand {
  const Scalar* first;
  bool is_shared;

  Scalar operator[](std::size_t lane) const { return first[is_shared ? 0 : lane]; }
  [[nodiscard]] Pack<Scalar> pack(std::size_t lane) const {
    return is_shared ? Pack<Scalar>(*first) : load(first + lane);
  }
};

template <Precision Scalar>
void apply_in_lanes(Op op, const std::array<LaneOperand<Scalar>, 3>& in, Scalar* out, std::size_t count) {
  if (op != Op::multiply && op != Op::add && op != Op::subtract) {
    for (std::size_t i = 0; i < count; ++i) {
      out[i] = op == Op::copy ? in[0][i] : apply(op, in[0][i], in[1][i], in[2][i]);
    }
    return;
  }
  for (std::size_t first = 0; first < count; first += pack_size) {
    const std::size_t i = std::min(first, count - pack_size);
    const Pack<Scalar> a = in[0].pack(i);
    const Pack<Scalar> b = in[1].pack(i);
    const Pack<Scalar> sum = op == Op::add ? a + b : a - b;
    (op == Op::multiply ? a * b : sum).store(out + i);
  }
}

// Runs the first `count` of the lanes, which are at least a pack. Each place of the workspace has all the lanes.
template <Precision Scalar>
void interpret(const Program& program, Scalar* const* bases, const Lanes& lanes, std::size_t count) {
  const auto address = [&](Place place) {
    const std::size_t stride = place.base == workspace_base ? lanes.count : lanes.stride;
    return bases[place.base] + place.index * (lanes.shares(place) ? 1 : stride);
  };
  const auto operand = [&](Place place) { return LaneOperand<Scalar>{address(place), lanes.shares(place)}; };
  for (const auto& [op, out, in, fusion, is_packed_division] : program.instructions) {
    apply_in_lanes<Scalar>(op, {operand(in[0]), operand(in[1]), operand(in[2])}, address(out), count);
  }
}

}  // namespace costate::detail
