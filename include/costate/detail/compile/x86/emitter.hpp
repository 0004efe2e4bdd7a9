// The back end for x86-64 processors with AVX, under the System V calling convention. It turns a program into
// straight-line code. With lanes, that code is the body of one loop, which takes a register's worth of lanes at a time.
//
// While the code runs, rbx points to the bases and rbp to the workspace. With lanes, r12 holds the offset of the
// current ones in bytes, and r13 that of the last. Without lanes the context lies on top of the stack.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "costate/backend.hpp"
#include "costate/detail/base/processor_width.hpp"
#include "costate/detail/compile/register_allocator.hpp"
#include "costate/detail/compile/x86/assembler.hpp"

namespace costate::detail::x86 {

// No instruction of a program takes more bytes than this, with its loads and spills.
inline constexpr std::size_t most_bytes_per_instruction = 128;
// The code of a longer program would reserve more than a gigabyte of address space.
inline constexpr std::size_t most_instructions = 8'000'000;

class Emitter final : public MachineCode, private Assembler, private Transfers {
 public:
  // The two further instructions leave room for the entry and the exit.
  Emitter(const Program& program, const DataLayout& layout, const Callbacks& callbacks, bool has_avx512)
      : Assembler(most_bytes_per_instruction * (program.instructions.size() + 2), layout, has_avx512),
        layout_(layout),
        callbacks_(callbacks) {
    // The allocator's tables are as long as the program, so they do not outlive the constructor.
    RegisterAllocator registers(program, (has_avx512 ? 0xFFFF'FFFFU : 0xFFFFU) & ~(1U << scratch | 1U << mask), *this);
    registers_ = &registers;
    emit_entry();
    const void* const loop = getCurr();
    for (std::size_t i = 0; i < program.instructions.size();) {
      if (program.instructions[i].is_packed_division) {
        emit_packed_divisions(program, i);
        i += divisions_per_pack;
      } else {
        registers.move_to(i);
        emit(program.instructions[i]);
        ++i;
      }
    }
    emit_exit(loop);
    registers_ = nullptr;
    setProtectModeRE();
  }

 private:
  // These two vector registers hold intermediate results, and are never allocated.
  static constexpr int scratch = 14;
  static constexpr int mask = 15;
  // Packed divisions borrow a third. It must lie below 16, since vinsertf128 cannot reach the registers of AVX-512.
  static constexpr int spare = 13;

  // These general registers hold pointers to bases. They are the ones that a function need not preserve.
  static constexpr std::array pointer_registers{Operand::RAX, Operand::RCX, Operand::RDX, Operand::RSI, Operand::RDI,
                                                Operand::R8,  Operand::R9,  Operand::R10, Operand::R11};

  [[nodiscard]] const void* start() const override { return getCode(); }

  // An odd number of pushes leaves the stack aligned for calls.
  void emit_entry() {
    push(rbx);
    push(rbp);
    push(rsi);
    mov(rbx, rdi);
    mov(rbp, memory(rbx, workspace_base * sizeof(void*)));
    if (layout_.has_lanes()) {
      push(r12);
      push(r13);
      xor_(r12, r12);
      imul(r13, memory(rsi, 0), static_cast<int>(layout_.number_bytes));
      sub(r13, static_cast<std::uint32_t>(layout_.bytes));
    }
  }

  void emit_exit(const void* loop) {
    if (layout_.has_lanes()) {
      add(r12, static_cast<std::uint32_t>(layout_.bytes));
      cmp(r12, r13);
      jbe(loop);
      // If some lanes are left, one more pass ends with the last of them.
      sub(r12, static_cast<std::uint32_t>(layout_.bytes));
      cmp(r12, r13);
      mov(r12, r13);
      jb(loop);
      pop(r13);
      pop(r12);
    }
    clear_upper_halves();
    pop(rsi);
    pop(rbp);
    pop(rbx);
    ret();
  }

  [[nodiscard, gnu::noinline]] Address memory(const Xbyak::Reg64& pointer, std::size_t offset) const {
    return ptr[pointer + offset];
  }

  // This may emit the load of a pointer, so the instruction that uses the address must be the next one.
  [[gnu::noinline]] Address address(Place place) {
    if (place.base == workspace_base) {
      return memory(rbp, place.index * layout_.bytes);
    }
    const bool is_in_lanes = layout_.has_lanes() && !layout_.lanes.shares(place);
    const auto [index, must_load] = pointers_.choose(place.base);
    const Xbyak::Reg64 pointer(pointer_registers[index]);
    if (must_load) {
      mov(pointer, memory(rbx, place.base * sizeof(void*)));
      if (is_in_lanes) {
        add(pointer, r12);
      }
    }
    return memory(pointer, place.index * layout_.number_bytes * (is_in_lanes ? layout_.lanes.stride : 1));
  }

  [[gnu::noinline]] void load(int to, Place from) override { read(to, address(from), layout_.lanes.shares(from)); }
  [[gnu::noinline]] void store(Place to, int from) override { write(address(to), from); }

  // The last operand of an instruction may stay in memory, unless it has to be spread over the lanes. This returns
  // no_register if it does stay there.
  int in_register_if_needed(Place place) {
    const bool is_needed = registers_->holds(place) || layout_.lanes.shares(place);
    return is_needed ? registers_->in_register(place) : RegisterAllocator::no_register;
  }

  // Code that was compiled without AVX runs slowly while the upper halves of the registers are in use.
  void clear_upper_halves() {
    if (std::exchange(uses_upper_halves_, false) || layout_.has_lanes()) {
      vzeroupper();
    }
  }

  [[gnu::noinline]] void call_back(std::uintptr_t function) {
    clear_upper_halves();
    mov(rax, function);
    call(rax);
    pointers_.forget();
  }

  void emit(const Instruction& instruction) {
    if (instruction.op == Op::call) {
      emit_call(instruction);
    } else if (instruction.op == Op::copy) {
      emit_copy(instruction);
    } else if (instruction.fusion != Fusion::none) {
      emit_fused(instruction);
    } else if (has_kind(instruction.op, OpKind::library)) {
      emit_library_function(instruction);
    } else if (is_arithmetic(instruction.op)) {
      emit_arithmetic(instruction);
    } else {
      emit_in_registers(instruction);
    }
  }

  void emit_call(const Instruction& instruction) {
    registers_->evict_all();
    mov(rdi, memory(rsp, 0));
    mov(rsi, rbx);
    mov(edx, instruction.out.index);
    call_back(callbacks_.call);
  }

  void emit_copy(const Instruction& instruction) {
    const int value = registers_->in_register(instruction.in[0]);
    store(instruction.out, value);
    registers_->release_operands();
    if (registers_->is_last_use(0)) {
      registers_->set_result(value);
    }
  }

  void emit_arithmetic(const Instruction& instruction) {
    const Op op = instruction.op;
    Place a = instruction.in[0];
    Place b = instruction.in[1];
    // On a tie or NaN the processor's min and max return their second operand, whereas those of C++ return their first.
    if (op == Op::min || op == Op::max || (has_kind(op, OpKind::commutative) && !registers_->holds(a))) {
      std::swap(a, b);
    }
    const int second = in_register_if_needed(b);
    const int first = registers_->in_register(a);
    const int to = registers_->result();
    if (second == RegisterAllocator::no_register) {
      arithmetic(op, to, first, address(b));
    } else {
      arithmetic(op, to, first, vector(second));
    }
  }

  // A fused multiply-add overwrites its term c, so that term is copied first if it is needed again.
  void emit_fused(const Instruction& instruction) {
    const bool is_swapped = !registers_->holds(instruction.in[0]);
    const Place b = instruction.in[is_swapped ? 0 : 1];
    const int second = in_register_if_needed(b);
    const int first = registers_->in_register(instruction.in[is_swapped ? 1 : 0]);
    int sum = RegisterAllocator::no_register;
    if (registers_->holds(instruction.in[2])) {
      const int term = registers_->in_register(instruction.in[2]);
      sum = registers_->is_last_use(2) ? term : registers_->allocate();
      if (sum != term) {
        move(sum, term);
      }
    } else {
      sum = registers_->allocate();
      load(sum, instruction.in[2]);
    }
    if (second == RegisterAllocator::no_register) {
      multiply_add(instruction.fusion, sum, first, address(b));
    } else {
      multiply_add(instruction.fusion, sum, first, vector(second));
    }
    registers_->release_operands();
    registers_->set_result(sum);
  }

  // Emits the operations that need all their operands in registers.
  void emit_in_registers(const Instruction& instruction) {
    std::array<int, 3> in{};
    for (std::size_t k = 0; k < instruction.operands(); ++k) {
      in[k] = registers_->in_register(instruction.in[k]);
    }
    const int to = registers_->result();
    switch (instruction.op) {
      case Op::sqrt:
        square_root(to, in[0]);
        break;
      case Op::negate:
      case Op::abs:
        load(mask, Program::negative_zero);
        logic(instruction.op == Op::negate ? Logic::differ : Logic::second_only, to, mask, in[0]);
        break;
      case Op::shift_up:
        shift(true, to, in[0]);
        break;
      case Op::shift_down:
        shift(false, mask, in[0]);
        logic(Logic::either, to, mask, in[1]);
        break;
      case Op::select:
        load(mask, Program::zero);
        compare(Op::equal, mask, in[0], mask);
        blend(to, mask, in[2], in[1]);
        break;
      case Op::masked_multiply:
        load(mask, Program::zero);
        compare(Op::equal, scratch, in[0], mask);
        compare(Op::equal, mask, in[1], mask);
        logic(Logic::either, mask, mask, scratch);
        arithmetic(Op::multiply, scratch, in[0], vector(in[1]));
        logic(Logic::second_only, to, mask, scratch);
        break;
      default:  // Only the comparisons are left.
        compare(instruction.op, mask, in[0], in[1]);
        load(scratch, Program::one);
        logic(Logic::both, to, mask, scratch);
    }
  }

  // Emits the pack of divisions or square roots that starts at position `first`. Its results go to memory.
  void emit_packed_divisions(const Program& program, std::size_t first) {
    const Instruction* const members = &program.instructions[first];
    registers_->evict(spare);
    registers_->lock(spare);
    for (std::size_t operand = 0; operand < members->operands(); ++operand) {
      std::array<int, divisions_per_pack> from{};
      for (std::size_t k = 0; k < divisions_per_pack; ++k) {
        from[k] = registers_->in_register(members[k].in[operand]);
      }
      gather_four(operand == 0 ? scratch : mask, spare, from);
    }
    registers_->unlock(spare);
    for (std::size_t k = 0; k < divisions_per_pack; ++k) {
      registers_->move_to(first + k);
      registers_->release_operands();
    }
    store_four(members->op, address(members->out), scratch, mask);
    uses_upper_halves_ = true;
  }

  // The operands wait in the scratch registers while all others are emptied. With lanes they are then passed through
  // the workspace.
  void emit_library_function(const Instruction& instruction) {
    move(scratch, registers_->in_register(instruction.in[0]));
    move(mask, registers_->in_register(instruction.in[instruction.operands() - 1]));
    registers_->release_operands();
    registers_->evict_all();
    mov(edi, static_cast<std::uint32_t>(instruction.op));
    if (layout_.has_lanes()) {
      store(instruction.out, scratch);
      store(Program::scratch, mask);
      lea(rsi, address(instruction.out));
      lea(rdx, address(Program::scratch));
      mov(ecx, static_cast<std::uint32_t>(layout_.bytes / layout_.number_bytes));
    } else {
      move(0, scratch);
      move(1, mask);
      registers_->set_result(0);
    }
    call_back(callbacks_.apply);
  }

  DataLayout layout_;
  Callbacks callbacks_;
  RegisterAllocator* registers_ = nullptr;
  PointerAllocator<pointer_registers.size()> pointers_;
  bool uses_upper_halves_ = false;
};

inline std::unique_ptr<MachineCode> generate(const BackEnd& back_end, const Program& program, const DataLayout& layout,
                                             const Callbacks& callbacks) {
  if (program.instructions.size() > most_instructions) {
    return nullptr;
  }
  try {
    return std::make_unique<Emitter>(program, layout, callbacks, back_end.vector_bytes == avx512_bytes);
  } catch (const Xbyak::Error&) {
    return nullptr;
  }
}

// Asks the processor what it can do, within what the user has allowed.
inline BackEnd back_end(Backend wanted) {
  if (wanted == Backend::interpreter || !__builtin_cpu_supports("avx")) {
    return {};
  }
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    return {&generate, 0};
  }
  const bool has_avx512 =
      wanted != Backend::avx2 && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return {&generate, has_avx512 ? avx512_bytes : avx2_bytes};
}

}  // namespace costate::detail::x86
