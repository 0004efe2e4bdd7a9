// The matrix product  C = A B,  or  C += A B,  for matrices that fit in the cache. A block of C stays in registers
// while entries of B are broadcast against columns of A (Goto and van de Geijn, Anatomy of high-performance matrix
// multiplication, ACM Transactions on Mathematical Software 34, 2008). Nothing is repacked, and the width of the
// registers is chosen at run time. Eigen's products do neither.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "costate/detail/base/list.hpp"
#include "costate/detail/base/pack.hpp"

namespace costate::detail {

template <Precision Scalar>
inline constexpr std::size_t line_size = cache_line_bytes / sizeof(Scalar);

// Rounds up to whole cache lines. A product is up to three times as fast if each column of A starts on one.
template <Precision Scalar>
constexpr std::size_t padded_row(std::size_t size) {
  return (size + line_size<Scalar> - 1) / line_size<Scalar> * line_size<Scalar>;
}

// Entry (i, j) is at  i * down + j * across.
template <class Entry>
struct MatrixView {
  Entry* data = nullptr;
  std::size_t down = 1;
  std::size_t across = 0;

  [[nodiscard, gnu::always_inline]] Entry* at(std::size_t i, std::size_t j) const {
    return data + i * down + j * across;
  }
};

// std::min takes references, and GCC then keeps the positions of a block in memory.
[[gnu::always_inline]] inline std::size_t at_most(std::size_t a, std::size_t b) { return a < b ? a : b; }

// Transposes a square of registers. Each round moves the even entries to the first half, and the odd ones to the
// second.
template <class Register>
[[gnu::always_inline]] inline void transpose(std::array<Register, Register::size>& square) {
#pragma GCC unroll 4
  for (std::size_t round = 1; round < Register::size; round *= 2) {
    const std::array<Register, Register::size> before = square;
#pragma GCC unroll 8
    for (std::size_t k = 0; k < Register::size / 2; ++k) {
      square[k] = Register::template every_other<0>(before[2 * k], before[2 * k + 1]);
      square[Register::size / 2 + k] = Register::template every_other<1>(before[2 * k], before[2 * k + 1]);
    }
  }
}

// Copies a matrix whose rows start `stride` apart into one that is stored by columns. Each of its sides must fill the
// narrowest register.
template <Precision Scalar>
void store_by_columns(const Scalar* a, std::size_t stride, std::size_t rows, std::size_t columns, Scalar* out) {
  const auto loop = [=]<std::size_t Bytes>(Width<Bytes>) {
    using Register = Pack<Scalar, Bytes / sizeof(Scalar), Bytes>;
    for (std::size_t row = 0; row < rows; row += Register::size) {
      for (std::size_t column = 0; column < columns; column += Register::size) {
        const std::size_t i = at_most(row, rows - Register::size);
        const std::size_t j = at_most(column, columns - Register::size);
        std::array<Register, Register::size> square;
#pragma GCC unroll 8
        for (std::size_t k = 0; k < Register::size; ++k) {
          square[k] = Register::load(a + (i + k) * stride + j);
        }
        transpose(square);
#pragma GCC unroll 8
        for (std::size_t k = 0; k < Register::size; ++k) {
          square[k].store(out + (j + k) * rows + i);
        }
      }
    }
  };
  at_processor_width<avx2_bytes>(loop, std::min(processor_bytes(), std::min(rows, columns) * sizeof(Scalar)));
}

// A sum of products of one shape. In each term, A and B are moved by a multiple of their steps.
struct ProductTerms {
  using Shifts = std::array<std::uint32_t, 2>;
  static constexpr std::array<Shifts, 1> only_one{};

  std::span<const Shifts> shifts = only_one;
  std::size_t a_step = 0;
  std::size_t b_step = 0;
};

// A is stored by columns, and then so is C. Or A is stored by rows, and the product goes by dots, which is fast only if
// B is stored by columns.
template <Precision Scalar>
struct MatrixProduct {
  std::size_t rows;
  std::size_t depth;
  std::size_t columns;
  MatrixView<const Scalar> a;
  MatrixView<const Scalar> b;
  MatrixView<Scalar> c;
  bool adds = false;  // The columns of C must then fill whole cache lines, unless the product goes by dots.
  ProductTerms terms{};

  [[gnu::noinline]] void run() const {
    // Up to this depth a dot product costs less than adding up its lanes, so idle rows in a register do no harm.
    constexpr std::size_t short_depth = 32;
    const bool by_dots = a.down != 1 && b.down == 1 && terms.a_step == 0;
    const std::size_t bytes = (!by_dots ? rows : depth <= short_depth ? depth : std::min(rows, depth)) * sizeof(Scalar);
    if (bytes < narrowest_bytes || (a.down != 1 && !by_dots)) {
      run_by_entries();
      return;
    }
    const auto loop = [self = *this, by_dots]<std::size_t Bytes>(Width<Bytes>) {
      using Register = Pack<Scalar, Bytes / sizeof(Scalar), Bytes>;
      // The sums of a block fill half of the registers, of which AVX-512 has twice as many.
      constexpr std::size_t wide = Bytes == avx512_bytes ? 8 : 4;
      if (by_dots) {
        for (std::size_t j = 0; j < self.columns; ++j) {
          self.template run_dots<Register>(j);
        }
      } else if (self.columns == 1) {
        self.template run_blocks<Register, 7, 1>();
      } else if (self.rows == Register::size) {
        self.template run_blocks<Register, 1, 8>();
      } else {
        self.template run_blocks<Register, 2, wide>();
      }
    };
    at_processor_width(loop, std::min(processor_bytes(), bytes));
  }

 private:
  void run_by_entries() const {
    for (std::size_t j = 0; j < columns; ++j) {
      for (std::size_t i = 0; i < rows; ++i) {
        Scalar sum = adds ? *c.at(i, j) : 0;
        for (const auto& [a_shift, b_shift] : terms.shifts) {
          sum += row_times_column(a.at(i, 0) + a_shift * terms.a_step, b.at(0, j) + b_shift * terms.b_step);
        }
        *c.at(i, j) = sum;
      }
    }
  }

  Scalar row_times_column(const Scalar* row, const Scalar* column) const {
    if (a.across == 1 && b.down == 1) {
      return dot(row, column, depth);
    }
    Scalar sum = 0;
    for (std::size_t k = 0; k < depth; ++k) {
      sum += row[k * a.across] * column[k * b.down];
    }
    return sum;
  }

  template <class Register, std::size_t Height, std::size_t Columns>
  [[gnu::always_inline]] void run_blocks() const {
    for (std::size_t j = 0; j < columns; j += Columns) {
      for (std::size_t i = 0; i < rows; i += Height * Register::size) {
        run_block<Register, Height, Columns>(i, j);
      }
    }
  }

  // A block has `Height` registers in each of its columns. Those that would pass the edge are moved back to end there.
  template <class Register, std::size_t Height, std::size_t Columns>
  [[gnu::always_inline]] void run_block(std::size_t i, std::size_t j) const {
    std::array<std::size_t, Height> row{};
    std::array<std::size_t, Columns> column{};
    std::array<Register, Height * Columns> sums;
#pragma GCC unroll 16
    for (std::size_t k = 0; k < Height * Columns; ++k) {
      row[k % Height] = at_most(i + k % Height * Register::size, rows - Register::size);
      column[k / Height] = at_most(j + k / Height, columns - 1);
      sums[k] = adds ? Register::load(c.data + row[k % Height] + column[k / Height] * c.across) : Register();
    }
    for (const ProductTerms::Shifts& shifts : terms.shifts) {
      add_term(a.data + shifts[0] * terms.a_step, b.data + shifts[1] * terms.b_step, row, column, sums);
    }
#pragma GCC unroll 16
    for (std::size_t k = 0; k < Height * Columns; ++k) {
      sums[k].store(c.data + row[k % Height] + column[k / Height] * c.across);
    }
  }

  template <class Register, std::size_t Height, std::size_t Columns>
  [[gnu::always_inline]] void add_term(const Scalar* left, const Scalar* right,
                                       const std::array<std::size_t, Height>& row,
                                       const std::array<std::size_t, Columns>& column,
                                       std::array<Register, Height * Columns>& sums) const {
    for (std::size_t step = depth; step > 0; --step, left += a.across, right += b.down) {
      std::array<Register, Height> factors;
#pragma GCC unroll 8
      for (std::size_t k = 0; k < Height; ++k) {
        factors[k] = Columns > 1 ? Register::load_once(left + row[k]) : Register::load(left + row[k]);
      }
#pragma GCC unroll 8
      for (std::size_t l = 0; l < Columns; ++l) {
        const Register factor = right[column[l] * b.across];
#pragma GCC unroll 8
        for (std::size_t k = 0; k < Height; ++k) {
          sums[l * Height + k] += factors[k] * factor;
        }
      }
    }
  }

  // Takes the dot products of as many rows as a register has lanes. The last register of a row ends with the row, and
  // the entries that it shares with the one before count as zero.
  template <class Register>
  [[gnu::always_inline]] void run_dots(std::size_t j) const {
    constexpr std::size_t lanes = Register::size;
    const Scalar* const x = b.at(0, j);
    const std::size_t last = depth - lanes;
    const Register tail =
        depth % lanes == 0 ? Register::load(x + last) : last_entries<Register>(x + last, depth % lanes);
    std::array<std::size_t, lanes> row{};
#pragma GCC unroll 16
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      row[lane] = at_most(lane, rows - 1) * a.down;
    }
    for (std::size_t first = 0; first < rows; first += lanes) {
      const std::size_t i = rows < lanes ? 0 : at_most(first, rows - lanes);
      std::array<Register, 2 * lanes - 1> sums;
      const Scalar* entries = a.data + i * a.down;
#pragma GCC unroll 16
      for (std::size_t lane = 0; lane < lanes; ++lane) {
        sums[lane] = Register::load(entries + row[lane] + last) * tail;
      }
      for (std::size_t k = 0; k < last; k += lanes, entries += lanes) {
        const Register factor = Register::load(x + k);
#pragma GCC unroll 16
        for (std::size_t lane = 0; lane < lanes; ++lane) {
          sums[lane] += Register::load(entries + row[lane]) * factor;
        }
      }
      // Each sum of two joins the end of the queue, until one holds the totals.
#pragma GCC unroll 16
      for (std::size_t k = 0; k + 1 < lanes; ++k) {
        sums[lanes + k] = Register::template every_other<0>(sums[2 * k], sums[2 * k + 1]) +
                          Register::template every_other<1>(sums[2 * k], sums[2 * k + 1]);
      }
      store_dots(sums.back(), i, first, j);
    }
  }

  // Returns a register of numbers of which only the last `count` are kept.
  template <class Register>
  [[gnu::always_inline]] static Register last_entries(const Scalar* numbers, std::size_t count) {
    std::array<Scalar, Register::size> kept{};
    for (std::size_t k = Register::size - count; k < Register::size; ++k) {
      kept[k] = numbers[k];
    }
    return Register::load(kept.data());
  }

  // The totals belong to the rows from i on, of which those before `first` are done already.
  template <class Register>
  [[gnu::always_inline]] void store_dots(const Register& totals, std::size_t i, std::size_t first,
                                         std::size_t j) const {
    if (c.down == 1 && rows >= Register::size && (!adds || i == first)) {
      (adds ? totals + Register::load(c.at(i, j)) : totals).store(c.at(i, j));
      return;
    }
    std::array<Scalar, Register::size> each{};
    totals.store(each.data());
    for (std::size_t k = first; k < at_most(i + Register::size, rows); ++k) {
      *c.at(k, j) = adds ? *c.at(k, j) + each[k - i] : each[k - i];
    }
  }
};

}  // namespace costate::detail
