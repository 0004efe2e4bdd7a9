// A program as x86-64 machine code (System V calling convention, scalar AVX). When registers run out, the value whose
// next use is farthest away is spilled (Belady, IBM Systems Journal 5, 1966).
#pragma once

#include "costate/autodiff/backend.hpp"

#ifdef COSTATE_HAS_XBYAK

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <list>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "costate/autodiff/program.hpp"
#include "costate/core/compact_code.hpp"

COSTATE_COMPACT_BEGIN
#include <xbyak/xbyak.h>

namespace costate::detail {

// What the emitted code calls back into, as addresses of plain functions.
struct Callbacks {
  std::uintptr_t apply;  // Scalar(Op, Scalar, Scalar, Scalar)
  std::uintptr_t call;   // void(context, bases, index of the call)
};

// The entry point is void(Scalar* const* bases, void* context).
class NativeCode : public Xbyak::CodeGenerator {
 public:
  NativeCode(const Program& program, bool single_precision, const Callbacks& callbacks)
      : CodeGenerator(max_bytes_per_instruction * (program.instructions.size() + 1), Xbyak::DontSetProtectRWE),
        single_(single_precision) {
    const Indices next_uses = find_next_uses(program);
    push(rbx);
    push(rbp);
    push(rsi);  // the context, which also aligns the stack
    mov(rbx, rdi);
    mov(rbp, ptr[rbx + workspace_base * sizeof(void*)]);
    for (std::size_t i = 0; i < program.instructions.size(); ++i) {
      next_ = &next_uses[4 * i];
      emit(program.instructions[i], callbacks);
    }
    pop(rsi);
    pop(rbp);
    pop(rbx);
    ret();
    setProtectModeRE();
  }

 private:
  static constexpr std::size_t max_bytes_per_instruction = 128;
  static constexpr int register_count = 14;  // xmm14 and xmm15 are scratch
  static constexpr std::uint32_t never = std::numeric_limits<std::uint32_t>::max();

  struct Register {
    std::optional<Place> holds;
    std::uint32_t next_use = never;
    bool in_memory = true;
    bool locked = false;
  };

  // For each instruction, when its three operands and then its result are read next.
  static Indices find_next_uses(const Program& program) {
    Indices uses(4 * program.instructions.size());
    std::array<List<std::uint32_t>, workspace_base + 1> upcoming;
    const auto next = [&](Place place) -> std::uint32_t& {
      List<std::uint32_t>& of_base = upcoming[place.base];
      of_base.resize(std::max<std::size_t>(of_base.size(), place.index + 1), never);
      return of_base[place.index];
    };
    for (auto i = static_cast<std::uint32_t>(program.instructions.size()); i-- > 0;) {
      const Instruction& instruction = program.instructions[i];
      const std::size_t count = operand_count(instruction.op);
      uses[4 * i + 3] = next(instruction.out);
      for (std::size_t k = 0; k < count; ++k) {
        uses[std::size_t{4} * i + k] = next(instruction.in[k]);
      }
      for (std::size_t k = 0; k < count; ++k) {
        next(instruction.in[k]) = i;
      }
    }
    return uses;
  }

  // Base pointers are loaded on demand into the general registers that a call may overwrite.
  Xbyak::Address address(Place place) {
    const std::size_t offset = place.index * (single_ ? sizeof(float) : sizeof(double));
    if (place.base == workspace_base) {
      return ptr[rbp + offset];
    }
    const std::array<Xbyak::Reg64, pointer_count> pointers{rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11};
    // Outputs share theirs with slots that are rarely read.
    const std::size_t k =
        (place.base < first_output_base ? place.base : place.base - first_output_base + index_of(Slot::constants)) %
        pointer_count;
    if (pointer_bases_[k] != place.base) {
      mov(pointers[k], ptr[rbx + place.base * sizeof(void*)]);
      pointer_bases_[k] = place.base;
    }
    return ptr[pointers[k] + offset];
  }

  void load(const Xbyak::Xmm& to, Place from) { single_ ? vmovss(to, address(from)) : vmovsd(to, address(from)); }
  void store(Place to, const Xbyak::Xmm& from) { single_ ? vmovss(address(to), from) : vmovsd(address(to), from); }

  [[nodiscard]] std::optional<int> find(Place place) const {
    for (int r = 0; r < register_count; ++r) {
      if (registers_[r].holds == place) {
        return r;
      }
    }
    return std::nullopt;
  }

  void evict(int r) {
    const Register& victim = registers_[r];
    if (victim.holds && !victim.in_memory && victim.next_use != never) {
      store(*victim.holds, Xbyak::Xmm(r));
    }
    registers_[r] = {};
  }

  int allocate() {
    int best = -1;
    for (int r = 0; r < register_count; ++r) {
      if (!registers_[r].locked && (best < 0 || registers_[r].next_use > registers_[best].next_use)) {
        best = r;
      }
    }
    evict(best);
    return best;
  }

  Xbyak::Xmm in_register(Place place) {
    const std::optional<int> held = find(place);
    const int r = held ? *held : allocate();
    if (!held) {
      load(Xbyak::Xmm(r), place);
      registers_[r].holds = place;
    }
    registers_[r].locked = true;
    return Xbyak::Xmm(r);
  }

  void release_operands(const Instruction& instruction) {
    for (std::size_t k = 0; k < operand_count(instruction.op); ++k) {
      if (const std::optional<int> r = find(instruction.in[k])) {
        registers_[*r].next_use = next_[k];
        registers_[*r].locked = false;
      }
    }
  }

  // The result may share a register with an operand, so it is written last.
  Xbyak::Xmm result(const Instruction& instruction) {
    release_operands(instruction);
    const int r = allocate();
    registers_[r] = {instruction.out, next_[3], false, false};
    return Xbyak::Xmm(r);
  }

  void call_out(std::uintptr_t function) {
    mov(rax, function);
    call(rax);
    pointer_bases_.fill(std::nullopt);
  }

  void evict_all() {
    for (int r = 0; r < register_count; ++r) {
      evict(r);
    }
  }

  void arithmetic(Op op, const Xbyak::Xmm& to, const Xbyak::Xmm& a, const Xbyak::Operand& b) {
    if (op == Op::add) {
      single_ ? vaddss(to, a, b) : vaddsd(to, a, b);
    } else if (op == Op::subtract) {
      single_ ? vsubss(to, a, b) : vsubsd(to, a, b);
    } else if (op == Op::multiply) {
      single_ ? vmulss(to, a, b) : vmulsd(to, a, b);
    } else if (op == Op::divide) {
      single_ ? vdivss(to, a, b) : vdivsd(to, a, b);
    } else if (op == Op::min) {
      single_ ? vminss(to, a, b) : vminsd(to, a, b);
    } else {
      single_ ? vmaxss(to, a, b) : vmaxsd(to, a, b);
    }
  }

  // Sets all bits of `to` if the comparison holds.
  void compare(Op op, const Xbyak::Xmm& to, const Xbyak::Xmm& a, const Xbyak::Operand& b) {
    const std::uint8_t ordering = op == Op::less_equal ? 2 : 1;
    const std::uint8_t predicate = op == Op::equal ? 0 : ordering;
    single_ ? vcmpss(to, a, b, predicate) : vcmpsd(to, a, b, predicate);
  }

  void emit_arithmetic(const Instruction& instruction) {
    Place a = instruction.in[0];
    Place b = instruction.in[1];
    // The processor's min and max return their second operand on a tie or NaN, and C++'s their first.
    const bool commutes = instruction.op == Op::add || instruction.op == Op::multiply;
    if (instruction.op == Op::min || instruction.op == Op::max || (commutes && !find(a))) {
      std::swap(a, b);
    }
    if (find(b)) {
      const Xbyak::Xmm second = in_register(b);
      const Xbyak::Xmm first = in_register(a);
      arithmetic(instruction.op, result(instruction), first, second);
    } else {
      const Xbyak::Xmm first = in_register(a);
      const Xbyak::Xmm to = result(instruction);
      arithmetic(instruction.op, to, first, address(b));
    }
  }

  void emit_in_registers(const Instruction& instruction) {
    std::array<Xbyak::Xmm, 3> in;
    for (std::size_t k = 0; k < operand_count(instruction.op); ++k) {
      in[k] = in_register(instruction.in[k]);
    }
    const Op op = instruction.op;
    if (op == Op::copy) {
      store(instruction.out, in[0]);
      release_operands(instruction);
      return;
    }
    const Xbyak::Xmm to = result(instruction);
    if (op == Op::sqrt) {
      single_ ? vsqrtss(to, in[0], in[0]) : vsqrtsd(to, in[0], in[0]);
    } else if (op == Op::negate || op == Op::abs) {
      load(xmm15, Program::negative_zero);
      op == Op::negate ? vxorps(to, xmm15, in[0]) : vandnps(to, xmm15, in[0]);
    } else if (op == Op::select) {
      compare(Op::equal, xmm15, in[0], address(Program::zero));
      vblendvps(to, in[1], in[2], xmm15);
    } else if (op == Op::masked_multiply) {
      compare(Op::equal, xmm14, in[0], address(Program::zero));
      compare(Op::equal, xmm15, in[1], address(Program::zero));
      vorps(xmm15, xmm15, xmm14);
      arithmetic(Op::multiply, xmm14, in[0], in[1]);
      vandnps(to, xmm15, xmm14);
    } else {
      compare(op, xmm15, in[0], in[1]);
      load(xmm14, Program::one);
      vandps(to, xmm15, xmm14);
    }
  }

  void emit_function(const Instruction& instruction, std::uintptr_t function) {
    const Xbyak::Xmm a = in_register(instruction.in[0]);
    vmovaps(xmm15, operand_count(instruction.op) > 1 ? in_register(instruction.in[1]) : a);
    release_operands(instruction);
    evict_all();
    vmovaps(xmm0, a);
    vmovaps(xmm1, xmm15);
    mov(edi, static_cast<std::uint32_t>(instruction.op));
    call_out(function);
    registers_[0] = {instruction.out, next_[3], false, false};
  }

  void emit(const Instruction& instruction, const Callbacks& callbacks) {
    const Op op = instruction.op;
    if (op == Op::call) {
      evict_all();
      mov(rdi, ptr[rsp]);
      mov(rsi, rbx);
      mov(edx, instruction.out.index);
      call_out(callbacks.call);
    } else if (op >= Op::floor || op == Op::pow || op == Op::atan2 || op == Op::hypot) {
      emit_function(instruction, callbacks.apply);
    } else if (op >= Op::add && op <= Op::max && op != Op::masked_multiply) {
      emit_arithmetic(instruction);
    } else {
      emit_in_registers(instruction);
    }
  }

  static constexpr std::size_t pointer_count = 9;

  bool single_;
  const std::uint32_t* next_ = nullptr;
  std::array<Register, register_count> registers_{};
  std::array<std::optional<std::uint32_t>, pointer_count> pointer_bases_{};
};

}  // namespace costate::detail
COSTATE_COMPACT_END

#endif
