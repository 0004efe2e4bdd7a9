// Decides which values of a program are held in which floating-point registers, for any processor. When registers run
// out, the value whose next use is farthest away is spilled (Belady, IBM Systems Journal 5, 1966).
//
// The emitter takes the instructions in order. For each one it calls move_to(), asks for the operands with
// in_register(), and asks for the register of the result with result(). The allocator calls back for the loads and
// stores that this needs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "costate/detail/compile/program.hpp"

namespace costate::detail {

// Emits the moves between registers and memory.
class Transfers {
 public:
  virtual void load(int to, Place from) = 0;
  virtual void store(Place to, int from) = 0;

 protected:
  ~Transfers() = default;
};

class RegisterAllocator {
 public:
  static constexpr int no_register = -1;

  // Register r is handed out only if bit r of `usable` is set. The emitter keeps the others as scratch.
  RegisterAllocator(const Program& program, std::uint32_t usable, Transfers& transfers)
      : program_(program), usable_(usable), transfers_(transfers), next_uses_(find_next_uses(program)) {}

  // Makes the instruction at this position of the program the current one.
  void move_to(std::size_t position) { position_ = position; }

  // Returns the register that holds a place, or no_register.
  [[nodiscard, gnu::noinline]] int find(Place place) const {
    for (int r = 0; r < most_registers; ++r) {
      if (registers_[r].holds == place) {
        return r;
      }
    }
    return no_register;
  }

  [[nodiscard]] bool holds(Place place) const { return find(place) != no_register; }

  // Whether no later instruction reads operand k of the current one.
  [[nodiscard]] bool is_last_use(std::size_t k) const { return next_use(k) == never; }

  // Loads an operand if no register holds it yet, and locks its register until release_operands().
  [[gnu::noinline]] int in_register(Place place) {
    int r = find(place);
    if (r == no_register) {
      r = allocate();
      transfers_.load(r, place);
      registers_[r].holds = place;
    }
    lock(r);
    return r;
  }

  // Unlocks the operands of the current instruction, and notes when each is read next.
  [[gnu::noinline]] void release_operands() {
    const Instruction& instruction = program_.instructions[position_];
    for (std::size_t k = 0; k < instruction.operands(); ++k) {
      if (const int r = find(instruction.in[k]); r != no_register) {
        registers_[r].next_use = next_use(k);
        unlock(r);
      }
    }
  }

  // Releases the operands, and finds a register for the result. It may be that of an operand, so the emitter must write
  // it last.
  int result() {
    release_operands();
    const int r = allocate();
    set_result(r);
    return r;
  }

  // Notes that register r holds the result of the current instruction. Only a copy has stored its result already.
  void set_result(int r) {
    const Instruction& instruction = program_.instructions[position_];
    registers_[r] = {instruction.out, next_use(result_column), instruction.op == Op::copy, false};
  }

  // Empties the unlocked register whose value is needed last, and returns it.
  [[gnu::noinline]] int allocate() {
    int best = no_register;
    for (int r = 0; r < most_registers; ++r) {
      const bool is_available = (usable_ >> r & 1U) != 0 && !registers_[r].is_locked;
      if (is_available && (best == no_register || registers_[r].next_use > registers_[best].next_use)) {
        best = r;
      }
    }
    evict(best);
    return best;
  }

  // Empties a register, after storing its value if that is still needed.
  [[gnu::noinline]] void evict(int r) {
    if (const Register& victim = registers_[r]; !victim.is_in_memory && victim.next_use != never) {
      transfers_.store(victim.holds, r);
    }
    registers_[r] = {};
  }

  // A called function may overwrite every register.
  void evict_all() {
    for (int r = 0; r < most_registers; ++r) {
      evict(r);
    }
  }

  void lock(int r) { registers_[r].is_locked = true; }
  void unlock(int r) { registers_[r].is_locked = false; }

 private:
  static constexpr int most_registers = 32;  // as AVX-512 and AArch64 have
  static constexpr std::uint32_t never = std::numeric_limits<std::uint32_t>::max();

  // The table of next uses has a row for each instruction, with a column for each operand and one for the result.
  static constexpr std::size_t result_column = 3;
  static constexpr std::size_t columns = result_column + 1;

  struct Register {
    Place holds = nowhere;
    std::uint32_t next_use = never;
    bool is_in_memory = true;
    bool is_locked = false;
  };

  static Indices find_next_uses(const Program& program) {
    Indices uses(columns * program.instructions.size());
    PerPlace next(never);
    for (auto i = static_cast<std::uint32_t>(program.instructions.size()); i-- > 0;) {
      const Instruction& instruction = program.instructions[i];
      uses[columns * i + result_column] = next[instruction.out];
      for (std::size_t k = 0; k < instruction.operands(); ++k) {
        uses[columns * i + k] = next[instruction.in[k]];
      }
      for (std::size_t k = 0; k < instruction.operands(); ++k) {
        next[instruction.in[k]] = i;
      }
    }
    return uses;
  }

  [[nodiscard]] std::uint32_t next_use(std::size_t column) const { return next_uses_[columns * position_ + column]; }

  const Program& program_;
  std::uint32_t usable_;
  Transfers& transfers_;
  Indices next_uses_;
  std::size_t position_ = 0;
  std::array<Register, most_registers> registers_{};
};

// Decides which general registers hold the pointers into the bases of an AddressTable. A target gets a register when
// the program first uses it. If a program uses more targets than there are registers, the one that has lain unused
// longest gives way.
class PointerAllocator {
 public:
  struct Target {
    std::uint32_t base;
    std::size_t offset;

    bool operator==(const Target&) const = default;
  };

  struct Choice {
    int pointer;
    bool must_aim;
  };

  explicit PointerAllocator(int count) : count_(count) {}

  Choice choose(Target target) {
    int oldest = 0;
    for (int k = 0; k < count_; ++k) {
      if (last_uses_[k] != 0 && targets_[k] == target) {
        last_uses_[k] = ++now_;
        return {k, false};
      }
      oldest = last_uses_[k] < last_uses_[oldest] ? k : oldest;
    }
    targets_[oldest] = target;
    last_uses_[oldest] = ++now_;
    return {oldest, true};
  }

  // A called function may overwrite every pointer.
  void forget() { last_uses_ = {}; }

 private:
  static constexpr int most_pointers = 16;  // as AArch64 has

  int count_;
  std::array<Target, most_pointers> targets_{};
  std::array<std::uint32_t, most_pointers> last_uses_{};  // 0 for an empty register
  std::uint32_t now_ = 0;
};

}  // namespace costate::detail
