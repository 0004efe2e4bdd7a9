// What the emitter asks of a processor: its instructions for one DataLayout, and its calling convention. Vector
// registers and pointers are named by their numbers. A result may go to the register of any operand.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "costate/detail/compile/back_end.hpp"

namespace costate::detail {

// This many bytes after the target of a pointer. The pointer to the workspace is always at hand.
struct Address {
  static constexpr int workspace = -1;

  int pointer = workspace;
  std::size_t offset = 0;
};

// An operand that is in a register, or else in memory.
struct Source {
  static constexpr int in_memory = -1;

  int vector = in_memory;
  Address address{};
};

class Assembler {
 public:
  // These two vector registers hold intermediate results, and are never allocated.
  static constexpr int scratch = 14;
  static constexpr int mask = 15;
  // Packed divisions borrow a third.
  static constexpr int spare = 13;

  struct Abilities {
    int vectors;
    int pointers;
    bool has_memory_operands = false;   // Without them, every Source is a register.
    bool has_packed_divisions = false;  // Without them, the members of a pack are taken one by one.
  };

  [[nodiscard]] virtual Abilities abilities() const = 0;

  // Returns the part of an offset that a load or a store of `bytes` can hold. The rest must be in the pointer.
  [[nodiscard]] virtual std::size_t reach(std::size_t offset, std::size_t bytes) const = 0;
  // Aims a pointer `offset` bytes after a base, or after the current lanes of that base.
  virtual void aim(int pointer, std::uint32_t base, std::size_t offset, bool is_in_lanes) = 0;

  // With `is_shared`, one number in memory fills all lanes.
  virtual void read(int to, Address from, bool is_shared) = 0;
  virtual void write(Address to, int from) = 0;
  virtual void move(int to, int from) = 0;

  // Emits +, -, *, /, min or max. On a tie or NaN, min and max give b, and they may overwrite the mask.
  virtual void arithmetic(Op op, int to, int a, Source b) = 0;
  // The result goes to c or to a register that is no operand. This may overwrite the scratch register.
  virtual void multiply_add(Fusion fusion, int to, int a, Source b, int c) = 0;
  // Emits sqrt, negate, abs, or a shift by the length of the mantissa. This may overwrite the scratch register.
  virtual void unary(Op op, int to, int a) = 0;

  // Combines two registers bit by bit.
  enum class Logic { both, either, second_only };
  virtual void logic(Logic kind, int to, int a, int b) = 0;
  // These two set all bits of `to` where the comparison holds, and clear them elsewhere. In the second, `to` is not a.
  virtual void compare(Op op, int to, int a, int b) = 0;
  virtual void compare_with_zero(int to, int a) = 0;
  // Emits  to = mask ? set : clear,  and may overwrite the mask.
  virtual void blend(int to, int set, int clear) = 0;

  // Stores the square roots of four numbers a, or their quotients by b.
  using Four = std::array<int, divisions_per_pack>;
  virtual void divide_four(Op /*op*/, Address /*to*/, const Four& /*a*/, const Four& /*b*/) {}

  // These call the Callbacks, which may overwrite every vector register and pointer. The second takes its operands from
  // registers 0 and 1, and leaves its result in 0. The third takes them from the workspace, at these offsets.
  virtual void call_rule(std::uintptr_t function, std::uint32_t index) = 0;
  virtual void call_library(std::uintptr_t function, Op op) = 0;
  virtual void call_library_in_lanes(std::uintptr_t function, Op op, std::size_t a, std::size_t b) = 0;

 protected:
  ~Assembler() = default;
};

}  // namespace costate::detail
