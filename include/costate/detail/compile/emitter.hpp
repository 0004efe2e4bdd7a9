// Turns a program into straight-line code for any processor. It places the operands, and leaves the instructions to an
// Assembler. With lanes, that code is the body of one loop, which takes a register's worth of lanes at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "costate/detail/compile/assembler.hpp"
#include "costate/detail/compile/register_allocator.hpp"

namespace costate::detail {

// The code of a longer program could take more than a gigabyte.
inline constexpr std::size_t most_instructions = 8'000'000;

class Emitter final : private Transfers {
 public:
  Emitter(Assembler& assembler, const Program& program, const DataLayout& layout, const Callbacks& callbacks)
      : assembler_(assembler),
        abilities_(assembler.abilities()),
        program_(program),
        layout_(layout),
        callbacks_(callbacks),
        registers_(program, ~0U >> (32 - abilities_.vectors) & ~(1U << scratch | 1U << mask), *this),
        pointers_(abilities_.pointers) {}

  void run() && {
    for (std::size_t i = 0; i < program_.instructions.size();) {
      if (program_.instructions[i].is_packed_division && abilities_.has_packed_divisions) {
        emit_packed_divisions(i);
        i += divisions_per_pack;
      } else {
        registers_.move_to(i);
        emit(program_.instructions[i]);
        ++i;
      }
    }
  }

 private:
  using Logic = Assembler::Logic;
  static constexpr int scratch = Assembler::scratch;
  static constexpr int mask = Assembler::mask;

  [[nodiscard]] bool is_in_lanes(Place place) const {
    return place.base != workspace_base && layout_.has_lanes() && !layout_.lanes.shares(place);
  }

  [[nodiscard]] std::size_t offset_of(Place place) const {
    const std::size_t stride = is_in_lanes(place) ? layout_.lanes.stride : 1;
    return place.index * (place.base == workspace_base ? layout_.bytes : stride * layout_.number_bytes);
  }

  // This may aim a pointer, so the address must be used before the next one is asked for.
  [[gnu::noinline]] Address address(Place place) {
    const std::size_t offset = offset_of(place);
    const std::size_t near =
        assembler_.reach(offset, layout_.lanes.shares(place) ? layout_.number_bytes : layout_.bytes);
    if (place.base == workspace_base && near == offset) {
      return {Address::workspace, offset};
    }
    const auto [pointer, must_aim] = pointers_.choose({place.base, offset - near});
    if (must_aim) {
      assembler_.aim(pointer, place.base, offset - near, is_in_lanes(place));
    }
    return {pointer, near};
  }

  [[gnu::noinline]] void load(int to, Place from) override {
    assembler_.read(to, address(from), layout_.lanes.shares(from));
  }
  [[gnu::noinline]] void store(Place to, int from) override { assembler_.write(address(to), from); }

  // The last operand of an instruction may stay in memory, unless it has to be spread over the lanes.
  int in_register_if_needed(Place place) {
    const bool is_needed = !abilities_.has_memory_operands || registers_.holds(place) || layout_.lanes.shares(place);
    return is_needed ? registers_.in_register(place) : Source::in_memory;
  }

  Source source(int vector, Place place) { return {vector, vector == Source::in_memory ? address(place) : Address{}}; }

  void emit(const Instruction& instruction) {
    const Op op = instruction.op;
    if (op == Op::call) {
      registers_.evict_all();
      assembler_.call_rule(callbacks_.call, instruction.out.index);
      pointers_.forget();
    } else if (op == Op::copy) {
      emit_copy(instruction);
    } else if (instruction.fusion != Fusion::none) {
      emit_fused(instruction);
    } else if (has_kind(op, OpKind::library)) {
      emit_library_function(instruction);
    } else if (op == Op::add || op == Op::subtract || op == Op::multiply || op == Op::divide || op == Op::min ||
               op == Op::max) {
      emit_arithmetic(instruction);
    } else {
      emit_in_registers(instruction);
    }
  }

  void emit_copy(const Instruction& instruction) {
    const int value = registers_.in_register(instruction.in[0]);
    store(instruction.out, value);
    registers_.release_operands();
    if (registers_.is_last_use(0)) {
      registers_.set_result(value);
    }
  }

  void emit_arithmetic(const Instruction& instruction) {
    const Op op = instruction.op;
    Place a = instruction.in[0];
    Place b = instruction.in[1];
    // On a tie or NaN the assembler's min and max return their second operand, whereas those of C++ return their first.
    if (op == Op::min || op == Op::max || (has_kind(op, OpKind::commutative) && !registers_.holds(a))) {
      std::swap(a, b);
    }
    const int second = in_register_if_needed(b);
    const int first = registers_.in_register(a);
    const int to = registers_.result();
    assembler_.arithmetic(op, to, first, source(second, b));
  }

  // Most fused multiply-adds overwrite their term c, so the result takes its register unless it is needed again.
  void emit_fused(const Instruction& instruction) {
    const bool is_swapped = !registers_.holds(instruction.in[0]);
    const Place b = instruction.in[is_swapped ? 0 : 1];
    const int second = in_register_if_needed(b);
    const int first = registers_.in_register(instruction.in[is_swapped ? 1 : 0]);
    int term = RegisterAllocator::no_register;
    int sum = RegisterAllocator::no_register;
    if (registers_.holds(instruction.in[2])) {
      term = registers_.in_register(instruction.in[2]);
      sum = registers_.is_last_use(2) ? term : registers_.allocate();
    } else {
      term = sum = registers_.allocate();
      load(term, instruction.in[2]);
    }
    assembler_.multiply_add(instruction.fusion, sum, first, source(second, b), term);
    registers_.release_operands();
    registers_.set_result(sum);
  }

  // Emits the operations that need all their operands in registers.
  void emit_in_registers(const Instruction& instruction) {
    std::array<int, 3> in{};
    for (std::size_t k = 0; k < instruction.operands(); ++k) {
      in[k] = registers_.in_register(instruction.in[k]);
    }
    const int to = registers_.result();
    if (has_kind(instruction.op, OpKind::comparison)) {
      assembler_.compare(instruction.op, mask, in[0], in[1]);
      load(scratch, Program::one);
      assembler_.logic(Logic::both, to, mask, scratch);
    } else if (instruction.op == Op::select) {
      assembler_.compare_with_zero(mask, in[0]);
      assembler_.blend(to, in[2], in[1]);
    } else if (instruction.op == Op::masked_multiply) {
      assembler_.compare_with_zero(scratch, in[0]);
      assembler_.compare_with_zero(mask, in[1]);
      assembler_.logic(Logic::either, mask, mask, scratch);
      assembler_.arithmetic(Op::multiply, scratch, in[0], {in[1]});
      assembler_.logic(Logic::second_only, to, mask, scratch);
    } else if (instruction.op == Op::shift_down) {
      assembler_.unary(Op::shift_down, mask, in[0]);
      assembler_.logic(Logic::either, to, mask, in[1]);
    } else {
      assembler_.unary(instruction.op, to, in[0]);
    }
  }

  // Emits the pack of divisions or square roots that starts at position `first`. Its results go to memory.
  void emit_packed_divisions(std::size_t first) {
    const Instruction* const members = &program_.instructions[first];
    registers_.evict(Assembler::spare);
    registers_.lock(Assembler::spare);
    std::array<Assembler::Four, 2> in{};
    for (std::size_t operand = 0; operand < members->operands(); ++operand) {
      for (std::size_t k = 0; k < divisions_per_pack; ++k) {
        in[operand][k] = registers_.in_register(members[k].in[operand]);
      }
    }
    assembler_.divide_four(members->op, address(members->out), in[0], in[1]);
    registers_.unlock(Assembler::spare);
    for (std::size_t k = 0; k < divisions_per_pack; ++k) {
      registers_.move_to(first + k);
      registers_.release_operands();
    }
  }

  // The operands wait in the scratch registers while all others are emptied. With lanes they are then passed through
  // the workspace.
  void emit_library_function(const Instruction& instruction) {
    assembler_.move(scratch, registers_.in_register(instruction.in[0]));
    assembler_.move(mask, registers_.in_register(instruction.in[instruction.operands() - 1]));
    registers_.release_operands();
    registers_.evict_all();
    if (layout_.has_lanes()) {
      store(instruction.out, scratch);
      store(Program::scratch, mask);
      assembler_.call_library_in_lanes(callbacks_.apply, instruction.op, offset_of(instruction.out),
                                       offset_of(Program::scratch));
    } else {
      assembler_.move(0, scratch);
      assembler_.move(1, mask);
      registers_.set_result(0);
      assembler_.call_library(callbacks_.apply, instruction.op);
    }
    pointers_.forget();
  }

  Assembler& assembler_;
  Assembler::Abilities abilities_;
  const Program& program_;
  const DataLayout& layout_;
  Callbacks callbacks_;
  RegisterAllocator registers_;
  PointerAllocator pointers_;
};

}  // namespace costate::detail
