// The NEON instructions that kernels use, under the calling convention AAPCS64. The code leaves x18 alone and keeps a
// frame record, as Apple's variant of it demands. It holds no address of its own, so it can be copied anywhere.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "costate/detail/compile/aarch64/encoding.hpp"
#include "costate/detail/compile/assembler.hpp"

namespace costate::detail::aarch64 {

class NeonAssembler final : public Assembler {
 public:
  explicit NeonAssembler(const DataLayout& layout)
      : number_bytes_(layout.number_bytes),
        has_lanes_(layout.has_lanes()),
        is_single_(layout.number_bytes == sizeof(float)) {}

  // Returns the whole function. Its entry is written last, when it is known which registers it must save.
  List<Word> finish() {
    const List<Word> body = std::move(words_);
    List<std::pair<Word, Word>> saved;  // a push and its pop
    const auto save = [&](Word push, Word pop, Word first) {
      saved.push_back({push | first | field(first + 1, 10), pop | first | field(first + 1, 10)});
      put(saved.back().first);
    };
    save(opcode::push_generals, opcode::pop_generals, frame);
    put(encode(opcode::add_immediate, frame, stack));
    for (Word r = bases; r <= (has_lanes_ ? loop : context); r += 2) {
      save(opcode::push_generals, opcode::pop_generals, r);
    }
    for (int r = first_preserved; r <= highest_; r += 2) {
      save(opcode::push_doubles, opcode::pop_doubles, vector(r));
    }
    read_arguments();
    append(words_, body);
    if (has_lanes_) {
      repeat_for_next_lanes();
    }
    for (; !saved.empty(); saved.pop_back()) {
      put(saved.back().second);
    }
    put(opcode::ret);
    return std::move(words_);
  }

 private:
  // The general registers. Those below `temporary` hold the pointers, and those from `bases` on outlast a call.
  static constexpr Word temporary = 16;
  static constexpr Word bases = 19;
  static constexpr Word workspace = 20;
  static constexpr Word context = 21;       // without lanes
  static constexpr Word current_lane = 21;  // an offset in bytes
  static constexpr Word last_lane = 22;     // the offset of the last pass
  static constexpr Word loop = 23;          // the address of the body, which a relative branch may not reach
  static constexpr Word frame = 29;
  static constexpr Word stack = 31;

  // A function must preserve v8 to v15. They get the numbers from here on, which the allocator hands out last.
  static constexpr int first_preserved = 24;

  static constexpr std::size_t largest_immediate = 0xFFF;
  static constexpr std::size_t largest_unscaled_offset = 0xFF;

  // Divisions are not packed, because that has not been shown to pay with only two doubles in a register.
  [[nodiscard]] Abilities abilities() const override { return {.vectors = 32, .pointers = temporary}; }

  [[nodiscard]] std::size_t reach(std::size_t offset, std::size_t bytes) const override {
    return offset <= largest_unscaled_offset ? offset : offset & largest_immediate * bytes;
  }

  void aim(int pointer, std::uint32_t base, std::size_t offset, bool is_in_lanes) override {
    const auto to = static_cast<Word>(pointer);
    if (base == workspace_base) {
      add_constant(to, workspace, offset);
      return;
    }
    load_base(to, base);
    if (is_in_lanes) {
      put(encode(opcode::add, to, to, current_lane));
    }
    add_constant(to, to, offset);
  }

  void read(int to, Address from, bool is_shared) override {
    if (has_lanes_ && is_shared) {
      const Word pointer = from.offset == 0 ? general(from) : temporary;
      add_constant(pointer, general(from), from.offset);
      put(encode(is_single_ ? opcode::ld1r_float : opcode::ld1r_double, vector(to), pointer));
    } else {
      transfer(opcode::loading, to, from);
    }
  }

  void write(Address to, int from) override { transfer(0, from, to); }

  void move(int to, int from) override {
    if (to != from) {
      emit(opcode::orr, to, from, from);
    }
  }

  void arithmetic(Op op, int to, int a, Source b) override {
    if (op == Op::min || op == Op::max) {
      // The processor's own fmin and fmax treat NaN and the two zeros otherwise.
      compare(Op::less, mask, op == Op::min ? a : b.vector, op == Op::min ? b.vector : a);
      blend(to, a, b.vector);
    } else if (op == Op::add || op == Op::subtract) {
      emit(form(op == Op::add ? opcode::fadd : opcode::fsub), to, a, b.vector);
    } else {
      emit(form(op == Op::multiply ? opcode::fmul : opcode::fdiv), to, a, b.vector);
    }
  }

  void multiply_add(Fusion fusion, int to, int a, Source b, int c) override {
    if (!has_lanes_) {
      const Word difference = fusion == Fusion::product_minus ? opcode::fnmsub : opcode::fmsub;
      emit(sized(fusion == Fusion::product_plus ? opcode::fmadd : difference) | field(vector(c), 10), to, a, b.vector);
    } else if (fusion == Fusion::product_minus) {
      // The term is negated first, since negating c - a b would give a zero the wrong sign.
      const int sum = to == a || to == b.vector ? scratch : to;
      unary(Op::negate, sum, c);
      emit(sized(opcode::fmla), sum, a, b.vector);
      move(to, sum);
    } else {
      move(to, c);
      emit(sized(fusion == Fusion::product_plus ? opcode::fmla : opcode::fmls), to, a, b.vector);
    }
  }

  void unary(Op op, int to, int a) override {
    const std::size_t width = 8 * number_bytes_;
    const std::size_t shift = is_single_ ? mantissa_bits<float> : mantissa_bits<double>;
    if (op == Op::shift_up) {
      emit(opcode::shl | field(width + shift, 16), to, a);
    } else if (op == Op::shift_down) {
      emit(opcode::ushr | field(2 * width - shift, 16), to, a);
    } else if (op == Op::sqrt) {
      emit(form(opcode::fsqrt), to, a);
    } else {
      emit(form(op == Op::abs ? opcode::fabs : opcode::fneg), to, a);
    }
  }

  void logic(Logic kind, int to, int a, int b) override {
    const Word symmetric = kind == Logic::both ? opcode::and_bits : opcode::orr;
    emit(kind == Logic::second_only ? opcode::bic : symmetric, to, b, a);
  }

  void compare(Op op, int to, int a, int b) override {
    const Word ordering = op == Op::less_equal ? opcode::fcmge : opcode::fcmgt;
    emit(sized(op == Op::equal ? opcode::fcmeq : ordering), to, b, a);
  }

  void compare_with_zero(int to, int a) override { emit(sized(opcode::fcmeq_zero), to, a); }

  void blend(int to, int set, int clear) override {
    if (to == clear) {
      emit(opcode::bit, to, set, mask);
    } else if (to == set) {
      emit(opcode::bif, to, clear, mask);
    } else {
      emit(opcode::bsl, mask, set, clear);
      move(to, mask);
    }
  }

  void call_rule(std::uintptr_t function, std::uint32_t index) override {
    add_constant(0, context, 0);
    add_constant(1, bases, 0);
    set_constant(2, index);
    call(function);
  }

  void call_library(std::uintptr_t function, Op op) override {
    set_constant(0, static_cast<std::uint32_t>(op));
    call(function);
  }

  void call_library_in_lanes(std::uintptr_t function, Op op, std::size_t a, std::size_t b) override {
    add_constant(1, workspace, a);
    add_constant(2, workspace, b);
    set_constant(3, neon_bytes / number_bytes_);
    call_library(function, op);
  }

  void read_arguments() {
    add_constant(bases, 0, 0);
    load_base(workspace, workspace_base);
    if (has_lanes_) {
      put(encode(opcode::ldr_general, last_lane, 1));
      put(encode(opcode::mov_shifted, last_lane, 0, last_lane) | field(std::countr_zero(number_bytes_), 10));
      put(encode(opcode::sub_immediate, last_lane, last_lane) | field(neon_bytes, 10));
      set_constant(current_lane, 0);
      put(encode(opcode::adr_next, loop));
    } else {
      add_constant(context, 1, 0);
    }
  }

  // Unless this was the last pass, the next starts a register further on, or else ends with the last lane.
  void repeat_for_next_lanes() {
    put(encode(opcode::cmp, 0, current_lane, last_lane));
    const std::size_t branch = words_.size();
    put(opcode::b_unless_lower);
    add_constant(current_lane, current_lane, neon_bytes);
    put(encode(opcode::cmp, 0, current_lane, last_lane));
    put(encode(opcode::csel_lower, current_lane, current_lane, last_lane));
    put(encode(opcode::br, 0, loop));
    words_[branch] |= field(words_.size() - branch, 5);
  }

  [[gnu::noinline]] void put(Word word) { words_.push_back(word); }

  // Returns the processor's number for a vector register, and notes that it is in use.
  Word vector(int r) {
    highest_ = std::max(highest_, r);
    return static_cast<Word>(r >= first_preserved ? r - 16 : r + (r >= 8 ? 8 : 0));
  }

  static Word general(Address at) {
    return at.pointer == Address::workspace ? workspace : static_cast<Word>(at.pointer);
  }

  [[nodiscard]] Word sized(Word code) const { return is_single_ ? code : code | for_doubles; }
  [[nodiscard]] Word form(Forms forms) const { return sized(has_lanes_ ? forms.vector : forms.scalar); }

  [[gnu::noinline]] void emit(Word code, int d, int n, int m = 0) {
    put(encode(code, vector(d), vector(n), vector(m)));
  }

  void transfer(Word direction, int r, Address at) {
    const std::size_t bytes = has_lanes_ ? neon_bytes : number_bytes_;
    const Word scalar = is_single_ ? opcode::str_float : opcode::str_double;
    const Word word = encode((has_lanes_ ? opcode::str_vector : scalar) | direction, vector(r), general(at));
    put(at.offset % bytes == 0 ? word | field(at.offset / bytes, 10) : (word & ~opcode::scaled) | field(at.offset, 12));
  }

  void load_base(Word to, std::uint32_t base) {
    const std::size_t near = base & largest_immediate;
    const Word table = near == base ? bases : to;
    add_constant(table, bases, (base - near) * sizeof(void*));
    put(encode(opcode::ldr_general, to, table) | field(near, 10));
  }

  [[gnu::noinline]] void set_constant(Word to, std::uint64_t value) {
    put(opcode::movz | to | field(value & 0xFFFFU, 5));
    for (std::size_t quarter = 1; (value >>= 16U) != 0; ++quarter) {
      put(opcode::movk | to | field(value & 0xFFFFU, 5) | field(quarter, 21));
    }
  }

  // Emits nothing if there is nothing to do.
  [[gnu::noinline]] void add_constant(Word to, Word from, std::size_t value) {
    const std::size_t pages = value / (largest_immediate + 1);
    const std::size_t rest = value & largest_immediate;
    if (pages > largest_immediate) {
      set_constant(temporary, value);
      put(encode(opcode::add, to, from, temporary));
      return;
    }
    if (pages > 0) {
      put(encode(opcode::add_pages, to, std::exchange(from, to)) | field(pages, 10));
    }
    if (rest > 0 || from != to) {
      put(encode(opcode::add_immediate, to, from) | field(rest, 10));
    }
  }

  void call(std::uintptr_t function) {
    set_constant(temporary, function);
    put(encode(opcode::blr, 0, temporary));
  }

  std::size_t number_bytes_;
  bool has_lanes_;
  bool is_single_;
  int highest_ = 0;  // of the vector registers in use
  List<Word> words_;
};

}  // namespace costate::detail::aarch64
