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
#include <utility>

#include "costate/detail/base/vectors.hpp"
#include "costate/detail/compile/program.hpp"

namespace costate::detail {

// For each instruction, the tick at which all its operands are ready, or `never` while one has not been issued.
class ReadyTimes {
 public:
  static constexpr std::uint32_t never = std::numeric_limits<std::uint32_t>::max();

  explicit ReadyTimes(const List<Instruction>& instructions)
      : times_(instructions.size(), 0), waits_(instructions.size()), latest_use_(instructions.size(), never) {
    PerPlace writer(never);
    for (std::uint32_t i = 0; i < instructions.size(); ++i) {
      for (std::size_t k = 0; k < instructions[i].operands(); ++k) {
        if (const std::uint32_t source = writer[instructions[i].in[k]]; source != never) {
          const auto use = static_cast<std::uint32_t>(uses_.size());
          uses_.push_back({i, std::exchange(latest_use_[source], use)});
          ++waits_[i].missing;
          times_[i] = never;
        }
      }
      writer[instructions[i].out] = i;
    }
  }

  std::uint32_t operator[](std::uint32_t instruction) const { return times_[instruction]; }

  // The result of this instruction will be ready at `time`.
  void finish(std::uint32_t instruction, std::uint32_t time) {
    for (std::uint32_t use = latest_use_[instruction]; use != never; use = uses_[use].earlier) {
      Wait& wait = waits_[uses_[use].reader];
      wait.until = std::max(wait.until, time);
      times_[uses_[use].reader] = --wait.missing == 0 ? wait.until : never;
    }
  }

 private:
  struct Wait {
    std::uint32_t missing = 0;
    std::uint32_t until = 0;
  };

  // The uses of one result form a chain.
  struct Use {
    std::uint32_t reader;
    std::uint32_t earlier;
  };

  Indices times_;
  List<Wait> waits_;
  Indices latest_use_;
  List<Use> uses_;
};

// The program must have no calls.
inline void interleave(Program& program) {
  // Instructions from further ahead than this would start more chains than the registers can hold.
  constexpr std::size_t reach = 256;
  // The model processor issues this many instructions while it waits for one result.
  constexpr std::uint32_t latency = 10;
  const List<Instruction> given = program.instructions;
  // A library function empties the registers, so nothing moves across one.
  const auto stays = [&](std::uint32_t i) { return has_kind(given[i].op, OpKind::library); };
  ReadyTimes ready(given);
  Indices order = consecutive(0, given.size());
  std::uint32_t now = 0;
  const std::uint32_t* barrier = order.begin();
  for (std::uint32_t* next = order.begin(); next != order.end(); ++next) {
    if (barrier <= next) {
      barrier = std::find_if(next, order.end(), stays);
    }
    std::uint32_t* best = next;
    std::uint32_t start = ReadyTimes::never;
    const std::uint32_t* const last = next + std::min<std::ptrdiff_t>(reach, barrier - next);
    for (std::uint32_t* one = next; one != last && start > now; ++one) {
      if (ready[*one] < start) {
        best = one;
        start = ready[*one];
      }
    }
    std::rotate(next, best, best + 1);
    now = (stays(*next) ? now : std::max(start, now)) + 1;
    ready.finish(*next, now + (given[*next].op == Op::copy ? 0 : latency));
    program.instructions.data()[next - order.begin()] = given[*next];
  }
}

}  // namespace costate::detail
