// The AVX and AVX-512 instructions that kernels use, for one precision and one width of register. Xbyak encodes them.
// Each function here chooses among the forms of an instruction, and takes registers by their numbers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <xbyak/xbyak.h>

#include "costate/detail/compile/back_end.hpp"

namespace costate::detail::x86 {

class Assembler : public Xbyak::CodeGenerator {
 protected:
  using Address = Xbyak::Address;
  using Operand = Xbyak::Operand;
  using Xmm = Xbyak::Xmm;

  // The memory is writable now, and executable only after setProtectModeRE().
  Assembler(std::size_t capacity, const DataLayout& layout, bool has_avx512)
      : CodeGenerator(capacity, Xbyak::DontSetProtectRWE),
        is_single_(layout.number_bytes == sizeof(float)),
        has_lanes_(layout.has_lanes()),
        has_avx512_(has_avx512) {
    const Operand::Kind wide = layout.bytes == 64 ? Operand::ZMM : Operand::YMM;
    for (std::size_t r = 0; r < vectors_.size(); ++r) {
      vectors_[r] = Xmm(has_lanes_ ? wide : Operand::XMM, static_cast<int>(r));
    }
  }

  // Returns register r at the width of the layout.
  [[nodiscard]] const Xmm& vector(int r) const { return vectors_[r]; }

  void move(int to, int from) { vmovaps(vector(to), vector(from)); }

  // With `is_shared`, one number in memory fills all lanes.
  void read(int to, const Address& from, bool is_shared) {
    if (has_lanes_ && !is_shared) {
      vmovups(vector(to), from);
    } else if (has_lanes_ && is_single_) {
      vbroadcastss(vector(to), from);
    } else if (has_lanes_) {
      vbroadcastsd(static_cast<const Xbyak::Ymm&>(vector(to)), from);
    } else if (is_single_) {
      vmovss(vector(to), from);
    } else {
      vmovsd(vector(to), from);
    }
  }

  void write(const Address& to, int from) {
    if (has_lanes_) {
      vmovups(to, vector(from));
    } else if (is_single_) {
      vmovss(to, vector(from));
    } else {
      vmovsd(to, vector(from));
    }
  }

  // Whether arithmetic() can emit the operation.
  static bool is_arithmetic(Op op) { return forms_of(op) != nullptr; }

  [[gnu::noinline]] void arithmetic(Op op, int to, int a, const Operand& b) {
    (this->*(*forms_of(op))[form()])(vector(to), vector(a), b);
  }

  // The register `sum` holds the term c of the fusion, and gets the result.
  [[gnu::noinline]] void multiply_add(Fusion fusion, int sum, int a, const Operand& b) {
    static constexpr std::array plus{&Code::vfmadd231ss, &Code::vfmadd231sd, &Code::vfmadd231ps, &Code::vfmadd231pd};
    static constexpr std::array minus{&Code::vfmsub231ss, &Code::vfmsub231sd, &Code::vfmsub231ps, &Code::vfmsub231pd};
    static constexpr std::array negated{&Code::vfnmadd231ss, &Code::vfnmadd231sd, &Code::vfnmadd231ps,
                                        &Code::vfnmadd231pd};
    const auto& difference = fusion == Fusion::product_minus ? minus : negated;
    (this->*(fusion == Fusion::product_plus ? plus : difference)[form()])(vector(sum), vector(a), b);
  }

  void square_root(int to, int a) {
    if (has_lanes_) {
      packed_square_root(vector(to), vector(a));
    } else if (is_single_) {
      vsqrtss(vector(to), vector(a), vector(a));
    } else {
      vsqrtsd(vector(to), vector(a), vector(a));
    }
  }

  enum class Logic { both, either, differ, second_only };

  // Combines two registers bit by bit.
  [[gnu::noinline]] void logic(Logic kind, int to, int a, int b) {
    static constexpr std::array<Mnemonic, 4> mnemonics{&Code::vandps, &Code::vorps, &Code::vxorps, &Code::vandnps};
    (this->*mnemonics[static_cast<std::size_t>(kind)])(vector(to), vector(a), vector(b));
  }

  // Shifts each number by the length of its mantissa.
  void shift(bool is_upwards, int to, int a) {
    using Shift = void (Code::*)(const Xmm&, const Operand&, std::uint8_t);
    static constexpr std::array<Shift, 2> up{&Code::vpslld, &Code::vpsllq};
    static constexpr std::array<Shift, 2> down{&Code::vpsrld, &Code::vpsrlq};
    (this->*(is_upwards ? up : down)[is_single_ ? 0 : 1])(vector(to), vector(a),
                                                          is_single_ ? mantissa_bits<float> : mantissa_bits<double>);
  }

  // Sets all bits of `to` where the comparison holds, and clears them elsewhere.
  [[gnu::noinline]] void compare(Op op, int to, int a, int b) {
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

  // Emits  to = mask ? set : clear,  and may overwrite the mask.
  void blend(int to, int mask, int set, int clear) {
    if (has_avx512_) {
      constexpr std::uint8_t truth_table_of_choice = 0xCA;
      vpternlogd(vector(mask), vector(set), vector(clear), truth_table_of_choice);
      move(to, mask);
    } else {
      vblendvps(vector(to), vector(clear), vector(set), vector(mask));
    }
  }

  // Gathers the first numbers of four registers into `to`, and overwrites `spare`.
  void gather_four(int to, int spare, const std::array<int, 4>& from) {
    using Unpack = void (Code::*)(const Xmm&, const Xmm&, const Operand&);
    static constexpr std::array<Unpack, 2> unpack{&Code::vunpcklps, &Code::vunpcklpd};
    (this->*unpack[is_single_ ? 0 : 1])(vector(to), vector(from[0]), vector(from[1]));
    (this->*unpack[is_single_ ? 0 : 1])(vector(spare), vector(from[2]), vector(from[3]));
    if (is_single_) {
      vmovlhps(vector(to), vector(to), vector(spare));
    } else {
      const Xbyak::Ymm whole(to);
      vinsertf128(whole, whole, vector(spare), 1);
    }
  }

  // Stores the square roots of the four numbers in register a, or their quotients by those in b. It overwrites a.
  void store_four(Op op, const Address& to, int a, int b) {
    const Operand::Kind kind = is_single_ ? Operand::XMM : Operand::YMM;
    const Xmm first(kind, a);
    if (op == Op::sqrt) {
      packed_square_root(first, first);
    } else {
      (this->*(*forms_of(Op::divide))[form(true)])(first, first, Xmm(kind, b));
    }
    vmovups(to, first);
  }

 private:
  using Code = Xbyak::CodeGenerator;
  using Mnemonic = void (Code::*)(const Xmm&, const Operand&, const Operand&);

  // An instruction has four forms: for one float, one double, packed floats and packed doubles.
  using Forms = std::array<Mnemonic, 4>;

  [[nodiscard]] std::size_t form(bool is_packed) const { return (is_packed ? 2U : 0U) + (is_single_ ? 0U : 1U); }
  [[nodiscard]] std::size_t form() const { return form(has_lanes_); }

  // Returns null for an operation that is not one instruction with two operands.
  static const Forms* forms_of(Op op) {
    struct Row {
      Op op;
      Forms forms;
    };
    static constexpr std::array<Row, 6> table{{
        {Op::add, {&Code::vaddss, &Code::vaddsd, &Code::vaddps, &Code::vaddpd}},
        {Op::subtract, {&Code::vsubss, &Code::vsubsd, &Code::vsubps, &Code::vsubpd}},
        {Op::multiply, {&Code::vmulss, &Code::vmulsd, &Code::vmulps, &Code::vmulpd}},
        {Op::divide, {&Code::vdivss, &Code::vdivsd, &Code::vdivps, &Code::vdivpd}},
        {Op::min, {&Code::vminss, &Code::vminsd, &Code::vminps, &Code::vminpd}},
        {Op::max, {&Code::vmaxss, &Code::vmaxsd, &Code::vmaxps, &Code::vmaxpd}},
    }};
    for (const Row& row : table) {
      if (row.op == op) {
        return &row.forms;
      }
    }
    return nullptr;
  }

  void packed_square_root(const Xmm& to, const Xmm& a) {
    if (is_single_) {
      vsqrtps(to, a);
    } else {
      vsqrtpd(to, a);
    }
  }

  bool is_single_;
  bool has_lanes_;
  bool has_avx512_;
  std::array<Xmm, 32> vectors_;
};

}  // namespace costate::detail::x86
