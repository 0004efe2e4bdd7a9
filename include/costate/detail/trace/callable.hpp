// A user's callable with its types erased, and the arguments that it is traced with.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <string>

#include "costate/constants.hpp"
#include "costate/detail/base/list.hpp"
#include "costate/vector.hpp"

namespace costate::detail {

// Returns where the block of constants with this key starts when all blocks are laid end to end.
inline std::size_t offset_of(const void* key, const List<Constants>& blocks) {
  std::size_t offset = 0;
  for (const Constants& block : blocks) {
    if (block.key() == key) {
      return offset;
    }
    offset += block.initial_values().size();
  }
  misuse("these constants belong to another problem, or were added after the Solver was made");
}

// A callable is given the slots up to Slot::control.
inline constexpr std::size_t argument_count = index_of(Slot::control) + 1;

class Arguments {
 public:
  Reals& operator[](Slot slot) { return slots_[index_of(slot)]; }
  const Reals& operator[](Slot slot) const { return slots_[index_of(slot)]; }

 private:
  std::array<Reals, argument_count> slots_;
};

// Several of these may be traced into one graph, each giving one output.
struct Callable {
  std::string name;
  std::function<Reals(const Arguments&)> run;

  explicit operator bool() const { return static_cast<bool>(run); }
};

}  // namespace costate::detail
