// A user's callable with its types erased, and the arguments that it is traced with.
#pragma once

#include <algorithm>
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

// Gives other values to one of the blocks, and refuses the constants of another problem.
inline void set_block(List<Constants>& blocks, const Constants& constants, const Values& values) {
  offset_of(constants.key(), blocks);
  for (Constants& block : blocks) {
    block = block.key() == constants.key() ? block.with(values) : block;
  }
}

// A callable is given the slots up to Slot::control.
inline constexpr std::size_t argument_count = index_of(Slot::control) + 1;

class Arguments {
 public:
  // If there are `parameters`, only vector() gives them.
  explicit Arguments(const Vector<>* parameters = nullptr) : parameters_(parameters) {}

  Reals& operator[](Slot slot) {
    vectors_[index_of(slot)].resize(0);
    return slots_[index_of(slot)];
  }
  const Reals& operator[](Slot slot) const { return slots_[index_of(slot)]; }

  // As a user's callable takes them. All callables of a trace share one copy.
  [[nodiscard, gnu::noinline]] const Vector<>& vector(Slot slot) const {
    const Reals& values = (*this)[slot];
    Vector<>& copy = vectors_[index_of(slot)];
    if (copy.size() == 0) {
      copy.resize(static_cast<Eigen::Index>(values.size()));
      std::copy(values.begin(), values.end(), copy.data());
    }
    return slot == Slot::parameters && parameters_ != nullptr ? *parameters_ : copy;
  }

 private:
  std::array<Reals, argument_count> slots_;
  mutable std::array<Vector<>, argument_count> vectors_;
  const Vector<>* parameters_;
};

// Several of these may be traced into one graph, each giving one output.
struct Callable {
  std::string name;
  std::function<Reals(const Arguments&)> run;
  bool is_adapted = false;  // It is a user's own, and reads p only through Arguments::vector.

  explicit operator bool() const { return static_cast<bool>(run); }
};

}  // namespace costate::detail
