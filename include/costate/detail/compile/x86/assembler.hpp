// The AVX and AVX-512 instructions that kernels use, under the System V calling convention. Xbyak encodes them. Each
// function here chooses among the forms of an instruction, for one precision and one width of register.
//
// While the code runs, rbx points to the bases and rbp to the workspace. With lanes, r12 holds the offset of the
// current ones in bytes, and r13 that of the last. Without lanes the context lies on top of the stack.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <xbyak/xbyak.h>

#include "costate/detail/compile/assembler.hpp"

namespace costate::detail::x86 {

class AvxAssembler final : public Assembler, public MachineCode, private Xbyak::CodeGenerator {
 public:
  // The memory is writable now, and executable only after finish(). Two further instructions leave room for the entry
  // and the exit.
  AvxAssembler(std::size_t instructions, const DataLayout& layout, bool has_avx512)
      : CodeGenerator(most_bytes_per_instruction * (instructions + 2), Xbyak::DontSetProtectRWE),
        bytes_(static_cast<std::uint32_t>(layout.bytes)),
        is_single_(layout.number_bytes == sizeof(float)),
        has_lanes_(layout.has_lanes()),
        has_avx512_(has_avx512) {
    const Operand::Kind wide = layout.bytes == 64 ? Operand::ZMM : Operand::YMM;
    for (std::size_t r = 0; r < vectors_.size(); ++r) {
      vectors_[r] = Xmm(has_lanes_ ? wide : Operand::XMM, static_cast<int>(r));
    }
    // An odd number of pushes leaves the stack aligned for calls.
    push(rbx);
    push(rbp);
    push(rsi);
    mov(rbx, rdi);
    mov(rbp, memory(rbx, workspace_base * sizeof(void*)));
    if (has_lanes_) {
      push(r12);
      push(r13);
      xor_(r12, r12);
      imul(r13, memory(rsi, 0), static_cast<int>(layout.number_bytes));
      sub(r13, bytes_);
    }
    loop_ = getCurr();
  }

  void finish() {
    if (has_lanes_) {
      add(r12, bytes_);
      cmp(r12, r13);
      jbe(loop_);
      // If some lanes are left, one more pass ends with the last of them.
      sub(r12, bytes_);
      cmp(r12, r13);
      mov(r12, r13);
      jb(loop_);
      pop(r13);
      pop(r12);
    }
    clear_upper_halves();
    pop(rsi);
    pop(rbp);
    pop(rbx);
    ret();
    setProtectModeRE();
  }

 private:
  using Code = Xbyak::CodeGenerator;
  using Operand = Xbyak::Operand;
  using Xmm = Xbyak::Xmm;
  using Mnemonic = void (Code::*)(const Xmm&, const Operand&, const Operand&);

  // No instruction of a program takes more bytes than this, with its loads and spills.
  static constexpr std::size_t most_bytes_per_instruction = 128;

  // These general registers hold the pointers. They are the ones that a function need not preserve.
  static constexpr std::array pointer_registers{Operand::RAX, Operand::RCX, Operand::RDX, Operand::RSI, Operand::RDI,
                                                Operand::R8,  Operand::R9,  Operand::R10, Operand::R11};

  [[nodiscard]] const void* start() const override { return getCode(); }

  [[nodiscard]] Abilities abilities() const override {
    return {.vectors = has_avx512_ ? 32 : 16,
            .pointers = pointer_registers.size(),
            .has_memory_operands = true,
            .has_packed_divisions = true};
  }

  [[nodiscard]] std::size_t reach(std::size_t offset, std::size_t /*bytes*/) const override { return offset; }

  void aim(int pointer, std::uint32_t base, std::size_t /*offset*/, bool is_in_lanes) override {
    const Xbyak::Reg64 general(pointer_registers[pointer]);
    mov(general, memory(rbx, base * sizeof(void*)));
    if (is_in_lanes) {
      add(general, r12);
    }
  }

  [[gnu::noinline]] void read(int to, Address from, bool is_shared) override {
    const Xbyak::Address source = memory(from);
    if (has_lanes_ && !is_shared) {
      vmovups(vector(to), source);
    } else if (has_lanes_ && is_single_) {
      vbroadcastss(vector(to), source);
    } else if (has_lanes_) {
      vbroadcastsd(static_cast<const Xbyak::Ymm&>(vector(to)), source);
    } else if (is_single_) {
      vmovss(vector(to), source);
    } else {
      vmovsd(vector(to), source);
    }
  }

  void write(Address to, int from) override {
    const Xbyak::Address target = memory(to);
    if (has_lanes_) {
      vmovups(target, vector(from));
    } else if (is_single_) {
      vmovss(target, vector(from));
    } else {
      vmovsd(target, vector(from));
    }
  }

  void move(int to, int from) override { vmovaps(vector(to), vector(from)); }

  void arithmetic(Op op, int to, int a, Source b) override { emit(mnemonic_of(op, has_lanes_), to, a, b); }

  void multiply_add(Fusion fusion, int to, int a, Source b, int c) override {
    static constexpr std::array plus{&Code::vfmadd231ss, &Code::vfmadd231sd, &Code::vfmadd231ps, &Code::vfmadd231pd};
    static constexpr std::array minus{&Code::vfmsub231ss, &Code::vfmsub231sd, &Code::vfmsub231ps, &Code::vfmsub231pd};
    static constexpr std::array negated{&Code::vfnmadd231ss, &Code::vfnmadd231sd, &Code::vfnmadd231ps,
                                        &Code::vfnmadd231pd};
    if (to != c) {
      move(to, c);
    }
    const auto& difference = fusion == Fusion::product_minus ? minus : negated;
    emit((fusion == Fusion::product_plus ? plus : difference)[form(has_lanes_)], to, a, b);
  }

  void unary(Op op, int to, int a) override {
    if (op == Op::negate || op == Op::abs) {
      read(scratch, {Address::workspace, std::size_t{Program::negative_zero.index} * bytes_}, false);
      emit<Mnemonic>(op == Op::negate ? &Code::vxorps : &Code::vandnps, to, scratch, {a});
    } else if (op != Op::sqrt) {
      using Shift = void (Code::*)(const Xmm&, const Operand&, std::uint8_t);
      static constexpr std::array<Shift, 2> up{&Code::vpslld, &Code::vpsllq};
      static constexpr std::array<Shift, 2> down{&Code::vpsrld, &Code::vpsrlq};
      (this->*(op == Op::shift_up ? up : down)[form(false)])(vector(to), vector(a),
                                                             is_single_ ? mantissa_bits<float> : mantissa_bits<double>);
    } else if (has_lanes_) {
      packed_square_root(vector(to), vector(a));
    } else if (is_single_) {
      vsqrtss(vector(to), vector(a), vector(a));
    } else {
      vsqrtsd(vector(to), vector(a), vector(a));
    }
  }

  void logic(Logic kind, int to, int a, int b) override {
    static constexpr std::array<Mnemonic, 3> mnemonics{&Code::vandps, &Code::vorps, &Code::vandnps};
    emit(mnemonics[static_cast<std::size_t>(kind)], to, a, {b});
  }

  [[gnu::noinline]] void compare(Op op, int to, int a, int b) override {
    enum Predicate : std::uint8_t { equal, less, less_equal };
    const Predicate ordering = op == Op::less_equal ? less_equal : less;
    const std::uint8_t predicate = op == Op::equal ? equal : ordering;
    if (has_avx512_ && is_single_) {
      vcmpps(k1, vector(a), vector(b), predicate);
      vpmovm2d(vector(to), k1);
    } else if (has_avx512_) {
      vcmppd(k1, vector(a), vector(b), predicate);
      vpmovm2q(vector(to), k1);
    } else if (is_single_) {
      vcmpps(vector(to), vector(a), vector(b), predicate);
    } else {
      vcmppd(vector(to), vector(a), vector(b), predicate);
    }
  }

  void compare_with_zero(int to, int a) override {
    emit<Mnemonic>(&Code::vxorps, to, to, {to});
    compare(Op::equal, to, a, to);
  }

  void blend(int to, int set, int clear) override {
    if (has_avx512_) {
      constexpr std::uint8_t truth_table_of_choice = 0xCA;
      vpternlogd(vector(mask), vector(set), vector(clear), truth_table_of_choice);
      move(to, mask);
    } else {
      vblendvps(vector(to), vector(clear), vector(set), vector(mask));
    }
  }

  void divide_four(Op op, Address to, const Four& a, const Four& b) override {
    const Operand::Kind kind = is_single_ ? Operand::XMM : Operand::YMM;
    const Xmm results(kind, scratch);
    gather_four(scratch, a);
    if (op == Op::sqrt) {
      packed_square_root(results, results);
    } else {
      gather_four(mask, b);
      (this->*mnemonic_of(Op::divide, true))(results, results, Xmm(kind, mask));
    }
    vmovups(memory(to), results);
    uses_upper_halves_ = true;
  }

  void call_rule(std::uintptr_t function, std::uint32_t index) override {
    mov(rdi, memory(rsp, 0));
    mov(rsi, rbx);
    mov(edx, index);
    call_back(function);
  }

  void call_library(std::uintptr_t function, Op op) override {
    mov(edi, static_cast<std::uint32_t>(op));
    call_back(function);
  }

  void call_library_in_lanes(std::uintptr_t function, Op op, std::size_t a, std::size_t b) override {
    lea(rsi, memory(rbp, a));
    lea(rdx, memory(rbp, b));
    mov(ecx, bytes_ / (is_single_ ? sizeof(float) : sizeof(double)));
    call_library(function, op);
  }

  // Returns register r at the width of the layout.
  [[nodiscard]] const Xmm& vector(int r) const { return vectors_[r]; }

  [[nodiscard, gnu::noinline]] Xbyak::Address memory(const Xbyak::Reg64& pointer, std::size_t offset) const {
    return ptr[pointer + offset];
  }

  [[nodiscard, gnu::noinline]] Xbyak::Address memory(Address at) const {
    return memory(at.pointer == Address::workspace ? rbp : Xbyak::Reg64(pointer_registers[at.pointer]), at.offset);
  }

  template <std::invocable<Code&, Xmm, Xmm, Operand> Member>
  [[gnu::noinline]] void emit(Member mnemonic, int to, int a, Source b) {
    if (b.vector == Source::in_memory) {
      (this->*mnemonic)(vector(to), vector(a), memory(b.address));
    } else {
      (this->*mnemonic)(vector(to), vector(a), vector(b.vector));
    }
  }

  // An instruction has four forms: for one float, one double, packed floats and packed doubles.
  [[nodiscard]] std::size_t form(bool is_packed) const { return (is_packed ? 2U : 0U) + (is_single_ ? 0U : 1U); }

  [[nodiscard]] Mnemonic mnemonic_of(Op op, bool is_packed) const {
    struct Row {
      Op op;
      std::array<Mnemonic, 4> forms;
    };
    static constexpr std::array<Row, 6> table{{
        {Op::add, {&Code::vaddss, &Code::vaddsd, &Code::vaddps, &Code::vaddpd}},
        {Op::subtract, {&Code::vsubss, &Code::vsubsd, &Code::vsubps, &Code::vsubpd}},
        {Op::multiply, {&Code::vmulss, &Code::vmulsd, &Code::vmulps, &Code::vmulpd}},
        {Op::divide, {&Code::vdivss, &Code::vdivsd, &Code::vdivps, &Code::vdivpd}},
        {Op::min, {&Code::vminss, &Code::vminsd, &Code::vminps, &Code::vminpd}},
        {Op::max, {&Code::vmaxss, &Code::vmaxsd, &Code::vmaxps, &Code::vmaxpd}},
    }};
    const Row* row = table.data();
    while (row->op != op) {
      ++row;
    }
    return row->forms[form(is_packed)];
  }

  void packed_square_root(const Xmm& to, const Xmm& a) {
    if (is_single_) {
      vsqrtps(to, a);
    } else {
      vsqrtpd(to, a);
    }
  }

  // Gathers the first numbers of four registers into `to`.
  [[gnu::noinline]] void gather_four(int to, const Four& from) {
    static_assert(spare < 16, "vinsertf128 cannot reach the registers of AVX-512");
    using Unpack = void (Code::*)(const Xmm&, const Xmm&, const Operand&);
    static constexpr std::array<Unpack, 2> unpack{&Code::vunpcklps, &Code::vunpcklpd};
    emit(unpack[form(false)], to, from[0], {from[1]});
    emit(unpack[form(false)], spare, from[2], {from[3]});
    if (is_single_) {
      vmovlhps(vector(to), vector(to), vector(spare));
    } else {
      const Xbyak::Ymm whole(to);
      vinsertf128(whole, whole, vector(spare), 1);
    }
  }

  // Code that was compiled without AVX runs slowly while the upper halves of the registers are in use.
  void clear_upper_halves() {
    if (std::exchange(uses_upper_halves_, false) || has_lanes_) {
      vzeroupper();
    }
  }

  [[gnu::noinline]] void call_back(std::uintptr_t function) {
    clear_upper_halves();
    mov(rax, function);
    call(rax);
  }

  std::uint32_t bytes_;
  bool is_single_;
  bool has_lanes_;
  bool has_avx512_;
  bool uses_upper_halves_ = false;
  const void* loop_ = nullptr;
  std::array<Xmm, 32> vectors_;
};

}  // namespace costate::detail::x86
