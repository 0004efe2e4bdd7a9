// The x86-64 instructions of a kernel, for one precision and one width of register. Registers 14 and 15 are scratch.
#pragma once

#include "costate/backend.hpp"

#ifdef COSTATE_HAS_XBYAK

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "costate/detail/compile/program.hpp"

// The containers that it uses are included above; see compact_code.hpp.
#include <xbyak/xbyak.h>

namespace costate::detail {

struct InstructionSet {
  bool avx = false;
  bool avx2 = false;  // with fused multiply-add
  bool avx512 = false;

  static InstructionSet of(Backend backend) {
    const bool avx = backend != Backend::interpreter && __builtin_cpu_supports("avx");
    const bool avx2 = avx && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    return {
        avx, avx2,
        avx2 && backend != Backend::avx2 && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")};
  }
};

struct RegisterFormat {
  std::size_t number_bytes;
  std::size_t bytes;  // that one instruction works on
  bool avx512;

  [[nodiscard]] bool is_packed() const { return bytes > number_bytes; }
};

class Assembler : public Xbyak::CodeGenerator {
 protected:
  using Xmm = Xbyak::Xmm;
  using Operand = Xbyak::Operand;

  Assembler(std::size_t size, RegisterFormat format)
      : CodeGenerator(size, Xbyak::DontSetProtectRWE),
        format_(format),
        single_(format.number_bytes == sizeof(float)),
        variant_((format.is_packed() ? 2U : 0U) + (single_ ? 0U : 1U)) {}

  [[nodiscard]] const RegisterFormat& format() const { return format_; }

  [[nodiscard]] Xmm vector(int index) const {
    if (!format_.is_packed()) {
      return Xmm(index);
    }
    return format_.bytes == 64 ? Xmm(Operand::ZMM, index) : Xmm(Operand::YMM, index);
  }

  void load(const Xmm& to, const Xbyak::Address& from, bool broadcast) {
    if (!format_.is_packed()) {
      single_ ? vmovss(to, from) : vmovsd(to, from);
    } else if (broadcast) {
      single_ ? vbroadcastss(to, from) : vbroadcastsd(static_cast<const Xbyak::Ymm&>(to), from);
    } else {
      vmovups(to, from);
    }
  }

  void store(const Xbyak::Address& to, const Xmm& from) {
    if (format_.is_packed()) {
      vmovups(to, from);
    } else {
      single_ ? vmovss(to, from) : vmovsd(to, from);
    }
  }

  // From add to max.
  void arithmetic(Op op, const Xmm& to, const Xmm& a, const Operand& b) {
    using Code = Xbyak::CodeGenerator;
    static constexpr std::array<std::array<void (Code::*)(const Xmm&, const Operand&, const Operand&), 4>, 7> table{{
        {&Code::vaddss, &Code::vaddsd, &Code::vaddps, &Code::vaddpd},
        {&Code::vsubss, &Code::vsubsd, &Code::vsubps, &Code::vsubpd},
        {&Code::vmulss, &Code::vmulsd, &Code::vmulps, &Code::vmulpd},
        {},
        {&Code::vdivss, &Code::vdivsd, &Code::vdivps, &Code::vdivpd},
        {&Code::vminss, &Code::vminsd, &Code::vminps, &Code::vminpd},
        {&Code::vmaxss, &Code::vmaxsd, &Code::vmaxps, &Code::vmaxpd},
    }};
    (this->*table[static_cast<std::size_t>(op) - static_cast<std::size_t>(Op::add)][variant_])(to, a, b);
  }

  // `sum` holds c, and gets the result.
  void multiply_add(Fusion fusion, const Xmm& sum, const Xmm& a, const Operand& b) {
    using Code = Xbyak::CodeGenerator;
    static constexpr std::array<std::array<void (Code::*)(const Xmm&, const Xmm&, const Operand&), 4>, 3> table{{
        {&Code::vfmadd231ss, &Code::vfmadd231sd, &Code::vfmadd231ps, &Code::vfmadd231pd},
        {&Code::vfmsub231ss, &Code::vfmsub231sd, &Code::vfmsub231ps, &Code::vfmsub231pd},
        {&Code::vfnmadd231ss, &Code::vfnmadd231sd, &Code::vfnmadd231ps, &Code::vfnmadd231pd},
    }};
    (this->*table[static_cast<std::size_t>(fusion) - 1][variant_])(sum, a, b);
  }

  void square_root(const Xmm& to, const Xmm& a) {
    if (format_.is_packed()) {
      single_ ? vsqrtps(to, a) : vsqrtpd(to, a);
    } else {
      single_ ? vsqrtss(to, a, a) : vsqrtsd(to, a, a);
    }
  }

  // Of the first numbers of four registers. `spare` is lost.
  void gather_four(int to, int spare, const std::array<Xmm, 4>& from) {
    single_ ? vunpcklps(Xmm(to), from[0], from[1]) : vunpcklpd(Xmm(to), from[0], from[1]);
    single_ ? vunpcklps(Xmm(spare), from[2], from[3]) : vunpcklpd(Xmm(spare), from[2], from[3]);
    single_ ? vmovlhps(Xmm(to), Xmm(to), Xmm(spare)) : vinsertf128(Xbyak::Ymm(to), Xbyak::Ymm(to), Xmm(spare), 1);
  }

  // Stores the four square roots of register 14, or its quotients by register 15.
  void store_four(Op op, const Xbyak::Address& to) {
    const Xmm a = single_ ? Xmm(14) : Xmm(Operand::YMM, 14);
    const Xmm b = single_ ? Xmm(15) : Xmm(Operand::YMM, 15);
    if (op == Op::sqrt) {
      single_ ? vsqrtps(a, a) : vsqrtpd(a, a);
    } else {
      single_ ? vdivps(a, a, b) : vdivpd(a, a, b);
    }
    vmovups(to, a);
  }

  void shift_up(const Xmm& to, const Xmm& a) {
    single_ ? vpslld(to, a, mantissa_bits<float>) : vpsllq(to, a, mantissa_bits<double>);
  }
  void shift_down(const Xmm& to, const Xmm& a) {
    single_ ? vpsrld(to, a, mantissa_bits<float>) : vpsrlq(to, a, mantissa_bits<double>);
  }

  // Sets all bits of `to` where the comparison holds.
  void compare(Op op, const Xmm& to, const Xmm& a, const Xmm& b) {
    const std::uint8_t ordering = op == Op::less_equal ? 2 : 1;
    const std::uint8_t predicate = op == Op::equal ? 0 : ordering;
    if (format_.avx512) {
      single_ ? vcmpps(k1, a, b, predicate) : vcmppd(k1, a, b, predicate);
      single_ ? vpmovm2d(to, k1) : vpmovm2q(to, k1);
    } else {
      single_ ? vcmpps(to, a, b, predicate) : vcmppd(to, a, b, predicate);
    }
  }

  // to = mask ? set : clear. The mask is lost.
  void blend(const Xmm& to, const Xmm& mask, const Xmm& set, const Xmm& clear) {
    if (format_.avx512) {
      vpternlogd(mask, set, clear, 0xCA);
      vmovaps(to, mask);
    } else {
      vblendvps(to, clear, set, mask);
    }
  }

 private:
  RegisterFormat format_;
  bool single_;
  std::size_t variant_;  // ss, sd, ps or pd
};

}  // namespace costate::detail

#endif
