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

// Runs the first `count` of the lanes, which are at least a pack. Each place of the workspace has all the lanes.
template <Precision Scalar>
void interpret(const Program& program, Scalar* const* bases, const Lanes& lanes, std::size_t count) {
  const auto address = [&](Place place) {
    const std::size_t stride = place.base == workspace_base ? lanes.count : lanes.stride;
    return bases[place.base] + place.index * (lanes.shares(place) ? 1 : stride);
  };
  for (const auto& [op, out, in, fusion, is_packed_division] : program.instructions) {
    const std::array<const Scalar*, 3> from{address(in[0]), address(in[1]), address(in[2])};
    const std::array is_shared{lanes.shares(in[0]), lanes.shares(in[1]), lanes.shares(in[2])};
    Scalar* const to = address(out);
    if (op != Op::multiply && op != Op::add && op != Op::subtract) {
      for (std::size_t i = 0; i < count; ++i) {
        const auto at = [&](std::size_t k) { return from[k][is_shared[k] ? 0 : i]; };
        to[i] = op == Op::copy ? at(0) : apply(op, at(0), at(1), at(2));
      }
      continue;
    }
    for (std::size_t first = 0; first < count; first += pack_size) {
      const std::size_t i = std::min(first, count - pack_size);
      const Pack<Scalar> a = is_shared[0] ? Pack<Scalar>(*from[0]) : load(from[0] + i);
      const Pack<Scalar> b = is_shared[1] ? Pack<Scalar>(*from[1]) : load(from[1] + i);
      const Pack<Scalar> sum = op == Op::add ? a + b : a - b;
      (op == Op::multiply ? a * b : sum).store(to + i);
    }
  }
}

}  // namespace costate::detail
