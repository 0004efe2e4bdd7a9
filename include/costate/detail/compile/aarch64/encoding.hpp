// The A64 instructions that kernels use, as the Arm Architecture Reference Manual encodes them. Each is one word: an
// opcode, with the numbers of its registers in fields that nearly all instructions share.
#pragma once

#include <cstddef>
#include <cstdint>

namespace costate::detail::aarch64 {

using Word = std::uint32_t;

inline constexpr std::size_t neon_bytes = 16;

// Puts a value into the field that starts at this bit.
constexpr Word field(std::size_t value, unsigned first_bit) { return static_cast<Word>(value << first_bit); }

// The register d gets the result, or is the one that is stored. The registers n and m are the operands.
constexpr Word encode(Word opcode, Word d, Word n = 0, Word m = 0) { return opcode | d | n << 5U | m << 16U; }

// An instruction for one float and for a register of floats. The bit `for_doubles` turns either into that for doubles.
struct Forms {
  Word scalar;
  Word vector;
};
inline constexpr Word for_doubles = field(1, 22);

namespace opcode {

inline constexpr Forms fadd{0x1E20'2800, 0x4E20'D400};
inline constexpr Forms fsub{0x1E20'3800, 0x4EA0'D400};
inline constexpr Forms fmul{0x1E20'0800, 0x6E20'DC00};
inline constexpr Forms fdiv{0x1E20'1800, 0x6E20'FC00};
inline constexpr Forms fabs{0x1E20'C000, 0x4EA0'F800};
inline constexpr Forms fneg{0x1E21'4000, 0x6EA0'F800};
inline constexpr Forms fsqrt{0x1E21'C000, 0x6EA1'F800};

// These are for one float, and take a fourth register a at bit 10.
inline constexpr Word fmadd = 0x1F00'0000;   // d = a + n m
inline constexpr Word fmsub = 0x1F00'8000;   // d = a - n m
inline constexpr Word fnmsub = 0x1F20'8000;  // d = n m - a

// These are for a register of floats.
inline constexpr Word fmla = 0x4E20'CC00;  // d += n m
inline constexpr Word fmls = 0x4EA0'CC00;  // d -= n m
inline constexpr Word fcmeq = 0x4E20'E400;
inline constexpr Word fcmge = 0x6E20'E400;
inline constexpr Word fcmgt = 0x6EA0'E400;
inline constexpr Word fcmeq_zero = 0x4EA0'D800;

// These act on the bits of a whole register.
inline constexpr Word and_bits = 0x4E20'1C00;
inline constexpr Word orr = 0x4EA0'1C00;
inline constexpr Word bic = 0x4E60'1C00;   // d = n & ~m
inline constexpr Word bsl = 0x6E60'1C00;   // d = d ? n : m
inline constexpr Word bit = 0x6EA0'1C00;   // d = m ? n : d
inline constexpr Word bif = 0x6EE0'1C00;   // d = m ? d : n
inline constexpr Word shl = 0x4F00'5400;   // At bit 16 stands the width of a lane plus the shift.
inline constexpr Word ushr = 0x6F00'0400;  // At bit 16 stands twice the width of a lane minus the shift.

// These take an offset of twelve bits at bit 10, which counts in units of what they move. Without the bit `scaled` they
// take a signed one of nine bits at bit 12, which counts bytes. The bit `loading` turns a store into a load.
inline constexpr Word str_float = 0xBD00'0000;
inline constexpr Word str_double = 0xFD00'0000;
inline constexpr Word str_vector = 0x3D80'0000;
inline constexpr Word ldr_general = 0xF940'0000;
inline constexpr Word scaled = field(1, 24);
inline constexpr Word loading = field(1, 22);

// These fill all lanes from the address in n.
inline constexpr Word ld1r_float = 0x4D40'C800;
inline constexpr Word ld1r_double = 0x4D40'CC00;

// These move the register d and one at bit 10: stp d, d2, [sp, -16]! and ldp d, d2, [sp], 16.
inline constexpr Word push_generals = 0xA9BF'03E0;
inline constexpr Word pop_generals = 0xA8C1'03E0;
inline constexpr Word push_doubles = 0x6DBF'03E0;
inline constexpr Word pop_doubles = 0x6CC1'03E0;

// These act on general registers of 64 bits.
inline constexpr Word add = 0x8B00'0000;             // d = n + m
inline constexpr Word add_immediate = 0x9100'0000;   // d = n + the twelve bits at bit 10
inline constexpr Word add_pages = 0x9140'0000;       // d = n + 4096 times those bits
inline constexpr Word sub_immediate = 0xD100'0000;   // d = n - those bits
inline constexpr Word mov_shifted = 0xAA00'03E0;     // d = m, shifted up by the number at bit 10
inline constexpr Word movz = 0xD280'0000;            // d = the sixteen bits at bit 5
inline constexpr Word movk = 0xF280'0000;            // Those bits replace the quarter of d that is named at bit 21.
inline constexpr Word cmp = 0xEB00'001F;             // Compares n with m.
inline constexpr Word csel_lower = 0x9A80'3000;      // d = n if the comparison found it lower, and else m
inline constexpr Word adr_next = 0x1000'0020;        // d = the address of the next instruction
inline constexpr Word b_unless_lower = 0x5400'0002;  // Goes ahead by the number of instructions at bit 5.
inline constexpr Word br = 0xD61F'0000;              // Jumps to n.
inline constexpr Word blr = 0xD63F'0000;             // Calls n.
inline constexpr Word ret = 0xD65F'03C0;

}  // namespace opcode

}  // namespace costate::detail::aarch64
