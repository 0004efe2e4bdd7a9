// Reorders a program so that one chain of operations fills the waits of another.
//
// Depth first, a program is a row of chains in which each operation waits for the one before, and a processor looks
// only a few chains ahead. List scheduling weaves them together: at each tick of a model processor it takes the first
// instruction whose operands are ready (Gibbons and Muchnick, Efficient instruction scheduling for a pipelined
// architecture, SIGPLAN 1986). It looks only so far ahead that the values still fit the registers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "costate/detail/compile/program.hpp"

namespace costate::detail {

// The program must have no calls.
inline void interleave(Program& program) {
  // Instructions from further ahead than this would start more chains than the registers can hold.
  constexpr std::size_t reach = 256;
  // The model processor issues this many instructions while it waits for one result.
  constexpr std::uint32_t latency = 10;
  constexpr std::uint32_t never = std::numeric_limits<std::uint32_t>::max();
  PerPlace ready(0);
  for (const Instruction& instruction : program.instructions) {
    ready[instruction.out] = never;
  }
  // A library function empties the registers, so nothing moves across one.
  const auto stays = [](const Instruction& instruction) { return has_kind(instruction.op, OpKind::library); };
  std::uint32_t now = 0;
  for (auto* next = program.instructions.begin(); next != program.instructions.end(); ++next) {
    auto* best = next;
    std::uint32_t start = never;
    auto* const last = next + std::min<std::ptrdiff_t>(reach, program.instructions.end() - next);
    for (auto* one = next; one != last && start > now && !stays(*one); ++one) {
      std::uint32_t time = now;
      for (std::size_t k = 0; k < one->operands(); ++k) {
        time = std::max(time, ready[one->in[k]]);
      }
      best = time < start ? one : best;
      start = std::min(start, time);
    }
    std::rotate(next, best, best + 1);
    now = (stays(*next) ? now : start) + 1;
    ready[next->out] = now + (next->op == Op::copy ? 0 : latency);
  }
}

}  // namespace costate::detail
