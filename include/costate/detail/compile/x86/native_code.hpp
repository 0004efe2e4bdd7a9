// A program as x86-64 machine code (System V calling convention). When registers run out, the value whose next use is
// farthest away is spilled (Belady, IBM Systems Journal 5, 1966). With lanes, the whole program is one loop over as
// many of them at a time as a register holds, and each place of the workspace is one register wide.
#pragma once

#include "costate/detail/compile/x86/assembler.hpp"

#ifdef COSTATE_HAS_XBYAK

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <utility>

namespace costate::detail {

// What the emitted code calls back into, as addresses of plain functions.
struct Callbacks {
  // Scalar(Op, Scalar, Scalar, Scalar), or with lanes void(Op, Scalar* a_and_result, const Scalar* b, count)
  std::uintptr_t apply;
  std::uintptr_t call;  // void(context, bases, index of the call)
};

// The entry point is void(Scalar* const* bases, void* context).
class NativeCode : public Assembler {
 public:
  // Null if the program is too long, or the system refuses executable memory.
  static std::unique_ptr<NativeCode> of(const Program& program, RegisterFormat format, Lanes lanes,
                                        const Callbacks& callbacks) {
    try {
      return program.instructions.size() > max_instructions
                 ? nullptr
                 : std::make_unique<NativeCode>(program, format, lanes, callbacks);
    } catch (const Xbyak::Error&) {
      return nullptr;
    }
  }

  NativeCode(const Program& program, RegisterFormat format, Lanes lanes, const Callbacks& callbacks)
      : Assembler(max_bytes_per_instruction * (program.instructions.size() + 2), format),
        lanes_(lanes),
        callbacks_(callbacks),
        register_count_(format.avx512 ? 32 : 14) {
    registers_[14].locked = registers_[15].locked = true;
    const Indices next_uses = find_next_uses(program);
    push(rbx);
    push(rbp);
    push(format.is_packed() ? r12 : rsi);  // the context is needed only without lanes
    mov(rbx, rdi);
    mov(rbp, ptr[rbx + workspace_base * sizeof(void*)]);
    if (format.is_packed()) {
      xor_(r12, r12);  // the offset of the lanes
    }
    const void* const loop = getCurr();
    for (std::size_t i = 0; i < program.instructions.size();) {
      const Instruction& instruction = program.instructions[i];
      next_ = &next_uses[4 * i];
      instruction.in_quartet ? emit_quartet(&instruction) : emit(instruction);
      i += instruction.in_quartet ? quartet_size : 1;
    }
    if (format.is_packed()) {
      add(r12, static_cast<std::uint32_t>(format.bytes));
      cmp(r12, static_cast<std::uint32_t>(lanes.count * format.number_bytes));
      jb(loop);
    }
    clear_upper_halves();
    pop(format.is_packed() ? r12 : rsi);
    pop(rbp);
    pop(rbx);
    ret();
    setProtectModeRE();
  }

 private:
  // Beyond this the code would take a gigabyte of address space.
  static constexpr std::size_t max_instructions = 8'000'000;
  static constexpr std::size_t max_bytes_per_instruction = 128;
  static constexpr std::size_t pointer_count = 9;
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
    PerPlace next(never);
    for (auto i = static_cast<std::uint32_t>(program.instructions.size()); i-- > 0;) {
      const Instruction& instruction = program.instructions[i];
      uses[4 * i + 3] = next[instruction.out];
      for (std::size_t k = 0; k < instruction.operands(); ++k) {
        uses[std::size_t{4} * i + k] = next[instruction.in[k]];
      }
      for (std::size_t k = 0; k < instruction.operands(); ++k) {
        next[instruction.in[k]] = i;
      }
    }
    return uses;
  }

  // Base pointers are loaded on demand into the general registers that a call may overwrite.
  Xbyak::Address address(Place place) {
    if (place.base == workspace_base) {
      return ptr[rbp + place.index * format().bytes];
    }
    const std::array<Xbyak::Reg64, pointer_count> pointers{rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11};
    // Outputs share theirs with slots that are rarely read.
    const std::size_t k =
        (place.base < first_output_base ? place.base : place.base - first_output_base + index_of(Slot::constants)) %
        pointer_count;
    const bool in_lanes = format().is_packed() && !lanes_.shares(place);
    if (std::exchange(pointer_bases_[k], place.base) != place.base) {
      mov(pointers[k], ptr[rbx + place.base * sizeof(void*)]);
      if (in_lanes) {
        add(pointers[k], r12);
      }
    }
    return ptr[pointers[k] + place.index * format().number_bytes * (in_lanes ? lanes_.stride : 1)];
  }

  Xmm load_into(int r, Place from) {
    load(vector(r), address(from), lanes_.shares(from));
    return vector(r);
  }

  [[nodiscard]] std::optional<int> find(Place place) const {
    for (int r = 0; r < register_count_; ++r) {
      if (registers_[r].holds == place) {
        return r;
      }
    }
    return std::nullopt;
  }

  void evict(int r) {
    const Register& victim = registers_[r];
    if (victim.holds && !victim.in_memory && victim.next_use != never) {
      store(address(*victim.holds), vector(r));
    }
    registers_[r] = {.holds = {}, .locked = r == 14 || r == 15};
  }

  void evict_all() {
    for (int r = 0; r < register_count_; ++r) {
      evict(r);
    }
  }

  int allocate() {
    int best = -1;
    for (int r = 0; r < register_count_; ++r) {
      if (!registers_[r].locked && (best < 0 || registers_[r].next_use > registers_[best].next_use)) {
        best = r;
      }
    }
    evict(best);
    return best;
  }

  Xmm in_register(Place place) {
    const std::optional<int> held = find(place);
    const int r = held ? *held : allocate();
    if (!held) {
      load_into(r, place);
      registers_[r].holds = place;
    }
    registers_[r].locked = true;
    return vector(r);
  }

  // Nothing if the instruction had better read it from memory.
  std::optional<Xmm> in_register_if_needed(Place place) {
    return find(place) || lanes_.shares(place) ? std::optional(in_register(place)) : std::nullopt;
  }

  void release_operands(const Instruction& instruction) {
    for (std::size_t k = 0; k < instruction.operands(); ++k) {
      if (const std::optional<int> r = find(instruction.in[k])) {
        registers_[*r].next_use = next_[k];
        registers_[*r].locked = false;
      }
    }
  }

  // The result may share a register with an operand, so it is written last.
  Xmm result(const Instruction& instruction) {
    release_operands(instruction);
    const int r = allocate();
    registers_[r] = {instruction.out, next_[3], false, false};
    return vector(r);
  }

  // Code for older processors is slow while they are in use.
  void clear_upper_halves() {
    if (std::exchange(has_upper_halves_, false) || format().is_packed()) {
      vzeroupper();
    }
  }

  void call_out(std::uintptr_t function) {
    clear_upper_halves();
    mov(rax, function);
    call(rax);
    pointer_bases_.fill(std::nullopt);
  }

  void emit_arithmetic(const Instruction& instruction) {
    Place a = instruction.in[0];
    Place b = instruction.in[1];
    // The processor's min and max return their second operand on a tie or NaN, and C++'s their first.
    const bool commutes = instruction.op == Op::add || instruction.op == Op::multiply;
    if (instruction.op == Op::min || instruction.op == Op::max || (commutes && !find(a))) {
      std::swap(a, b);
    }
    const std::optional<Xmm> second = in_register_if_needed(b);
    const Xmm first = in_register(a);
    const Xmm to = result(instruction);
    second ? arithmetic(instruction.op, to, first, *second) : arithmetic(instruction.op, to, first, address(b));
  }

  void emit_fused(const Instruction& instruction) {
    const bool swapped = !find(instruction.in[0]);
    const Place b = instruction.in[swapped ? 0 : 1];
    const std::optional<Xmm> second = in_register_if_needed(b);
    const Xmm first = in_register(instruction.in[swapped ? 1 : 0]);
    const std::optional<int> held = find(instruction.in[2]);
    if (held) {
      registers_[*held].locked = true;
    }
    const int sum = held && next_[2] == never ? *held : allocate();
    if (!held) {
      load_into(sum, instruction.in[2]);
    } else if (sum != *held) {
      vmovaps(vector(sum), vector(*held));
    }
    second ? multiply_add(instruction.fusion, vector(sum), first, *second)
           : multiply_add(instruction.fusion, vector(sum), first, address(b));
    release_operands(instruction);
    registers_[sum] = {instruction.out, next_[3], false, false};
  }

  void emit_in_registers(const Instruction& instruction) {
    std::array<Xmm, 3> in;
    for (std::size_t k = 0; k < instruction.operands(); ++k) {
      in[k] = in_register(instruction.in[k]);
    }
    const Op op = instruction.op;
    if (op == Op::copy) {
      store(address(instruction.out), in[0]);
      release_operands(instruction);
      if (next_[0] == never) {
        registers_[in[0].getIdx()] = {instruction.out, next_[3], true, false};
      }
      return;
    }
    const Xmm to = result(instruction);
    const Xmm mask = vector(15);
    if (op == Op::sqrt) {
      square_root(to, in[0]);
    } else if (op == Op::negate || op == Op::abs) {
      load_into(15, Program::negative_zero);
      op == Op::negate ? vxorps(to, mask, in[0]) : vandnps(to, mask, in[0]);
    } else if (op == Op::shift_up) {
      shift_up(to, in[0]);
    } else if (op == Op::shift_down) {
      shift_down(mask, in[0]);
      vorps(to, mask, in[1]);
    } else if (op == Op::select) {
      compare(Op::equal, mask, in[0], load_into(15, Program::zero));
      blend(to, mask, in[2], in[1]);
    } else if (op == Op::masked_multiply) {
      compare(Op::equal, vector(14), in[0], load_into(15, Program::zero));
      compare(Op::equal, mask, in[1], mask);
      vorps(mask, mask, vector(14));
      arithmetic(Op::multiply, vector(14), in[0], in[1]);
      vandnps(to, mask, vector(14));
    } else {
      compare(op, mask, in[0], in[1]);
      vandps(to, mask, load_into(14, Program::one));
    }
  }

  void emit_quartet(const Instruction* members) {
    // Registers that only AVX-512 has cannot be the spare one.
    evict(13);
    registers_[13].locked = true;
    for (std::size_t operand = 0; operand < members->operands(); ++operand) {
      std::array<Xmm, quartet_size> from;
      for (std::size_t k = 0; k < quartet_size; ++k) {
        from[k] = in_register(members[k].in[operand]);
      }
      gather_four(14 + static_cast<int>(operand), 13, from);
    }
    registers_[13].locked = false;
    for (std::size_t k = 0; k < quartet_size; ++k, next_ += 4) {
      release_operands(members[k]);
    }
    store_four(members->op, address(members->out));
    has_upper_halves_ = true;
  }

  // The operands go through the scratch registers, and with lanes on through the workspace.
  void emit_function(const Instruction& instruction) {
    vmovaps(vector(14), in_register(instruction.in[0]));
    vmovaps(vector(15), in_register(instruction.in[instruction.operands() - 1]));
    release_operands(instruction);
    evict_all();
    mov(edi, static_cast<std::uint32_t>(instruction.op));
    if (format().is_packed()) {
      store(address(instruction.out), vector(14));
      store(address(Program::scratch), vector(15));
      lea(rsi, address(instruction.out));
      lea(rdx, address(Program::scratch));
      mov(ecx, static_cast<std::uint32_t>(format().bytes / format().number_bytes));
    } else {
      vmovaps(xmm0, xmm14);
      vmovaps(xmm1, xmm15);
      registers_[0] = {instruction.out, next_[3], false, false};
    }
    call_out(callbacks_.apply);
  }

  void emit(const Instruction& instruction) {
    const Op op = instruction.op;
    if (op == Op::call) {
      evict_all();
      mov(rdi, ptr[rsp]);
      mov(rsi, rbx);
      mov(edx, instruction.out.index);
      call_out(callbacks_.call);
    } else if (instruction.fusion != Fusion::none) {
      emit_fused(instruction);
    } else if (has_kind(op, OpKind::library)) {
      emit_function(instruction);
    } else if (op >= Op::add && op <= Op::max && op != Op::masked_multiply) {
      emit_arithmetic(instruction);
    } else {
      emit_in_registers(instruction);
    }
  }

  Lanes lanes_;
  Callbacks callbacks_;
  int register_count_;
  bool has_upper_halves_ = false;
  const std::uint32_t* next_ = nullptr;
  std::array<Register, 32> registers_{};
  std::array<std::optional<std::uint32_t>, pointer_count> pointer_bases_{};
};

}  // namespace costate::detail

#endif
