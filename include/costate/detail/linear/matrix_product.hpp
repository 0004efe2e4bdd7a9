// The matrix product  C = S + A B,  for matrices that fit in the cache. A block of C stays in registers while entries
// of B are broadcast against columns of A (Goto and van de Geijn, Anatomy of high-performance matrix multiplication,
// ACM Transactions on Mathematical Software 34, 2008). Nothing is repacked, and the width of the registers is chosen at
// run time. Eigen's products do neither.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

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

  [[gnu::always_inline]] Entry* at(std::size_t i, std::size_t j) const { return data + i * down + j * across; }
};

// S and C are stored by columns, and A by columns or by rows. If A is stored by rows, B must be stored by columns for
// the product to be fast.
template <Precision Scalar>
struct MatrixProduct {
  std::size_t rows;
  std::size_t depth;
  std::size_t columns;
  MatrixView<const Scalar> a;
  MatrixView<const Scalar> b;
  MatrixView<Scalar> c;
  // S is zero if it has no data. It may be C itself if the rows fill whole cache lines.
  MatrixView<const Scalar> start{};

  [[gnu::noinline]] void run(std::size_t most_bytes = avx512_bytes) const {
    const bool by_dots = a.down != 1 && b.down == 1 && start.data == nullptr;
    const std::size_t bytes = (by_dots ? std::min(rows, depth) : rows) * sizeof(Scalar);
    if (bytes < narrowest_bytes || (a.down != 1 && !by_dots)) {
      run_by_entries();
      return;
    }
    const auto loop = [self = *this, by_dots]<std::size_t Bytes>(Width<Bytes>) {
      using Register = Pack<Scalar, Bytes / sizeof(Scalar), Bytes>;
      // The sums of a block fill half of the registers, of which AVX-512 has twice as many.
      constexpr std::size_t wide = Bytes == avx512_bytes ? 8 : 4;
      std::size_t j = 0;
      for (; !by_dots && j + wide <= self.columns; j += wide) {
        self.template run_columns<Register, 2, wide>(j);
      }
      for (; j < self.columns; ++j) {
        by_dots ? self.template run_dots<Register>(j) : self.template run_columns<Register, 7, 1>(j);
      }
    };
    at_processor_width(loop, std::min({processor_bytes(), most_bytes, bytes}));
  }

 private:
  void run_by_entries() const {
    for (std::size_t j = 0; j < columns; ++j) {
      for (std::size_t i = 0; i < rows; ++i) {
        Scalar sum = start.data == nullptr ? 0 : *start.at(i, j);
        for (std::size_t k = 0; k < depth; ++k) {
          sum += *a.at(i, k) * *b.at(k, j);
        }
        *c.at(i, j) = sum;
      }
    }
  }

  // Takes `Height` registers of rows at a time. Those that would pass the last row are moved back to end there.
  template <class Register, std::size_t Height, std::size_t Columns>
  [[gnu::always_inline]] void run_columns(std::size_t j) const {
    for (std::size_t first = 0; first < rows; first += Height * Register::size) {
      std::array<std::size_t, Height> row;  // NOLINT(cppcoreguidelines-pro-type-member-init)
      std::array<Register, Height * Columns> sums;
#pragma GCC unroll 16
      for (std::size_t k = 0; k < sums.size(); ++k) {
        row[k % Height] = std::min(first + k % Height * Register::size, rows - Register::size);
        if (start.data != nullptr) {
          sums[k] = Register::load(start.data + row[k % Height] + (j + k / Height) * start.across);
        }
      }
      const Scalar* left = a.data;
      const Scalar* right = b.at(0, j);
      for (std::size_t step = 0; step < depth; ++step, left += a.across, right += b.down) {
        std::array<Register, Height> column;
#pragma GCC unroll 8
        for (std::size_t k = 0; k < Height; ++k) {
          column[k] = Columns > 1 ? Register::load_once(left + row[k]) : Register::load(left + row[k]);
        }
#pragma GCC unroll 16
        for (std::size_t k = 0; k < sums.size(); ++k) {
          sums[k] += column[k % Height] * right[k / Height * b.across];
        }
      }
#pragma GCC unroll 16
      for (std::size_t k = 0; k < sums.size(); ++k) {
        sums[k].store(c.data + row[k % Height] + (j + k / Height) * c.across);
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
    std::array<Scalar, lanes> tail{};
    for (std::size_t k = (lanes - depth % lanes) % lanes; k < lanes; ++k) {
      tail[k] = x[last + k];
    }
    for (std::size_t first = 0; first < rows; first += lanes) {
      const std::size_t i = std::min(first, rows - lanes);
      std::array<Register, 2 * lanes - 1> sums;
      for (std::size_t k = 0; k < depth; k += lanes) {
        const Register factor = Register::load(k < last ? x + k : tail.data());
#pragma GCC unroll 16
        for (std::size_t lane = 0; lane < lanes; ++lane) {
          sums[lane] += Register::load(a.data + (i + lane) * a.down + std::min(k, last)) * factor;
        }
      }
      // Each sum of two joins the end of the queue, until one holds the totals.
#pragma GCC unroll 16
      for (std::size_t k = 0; k + 1 < lanes; ++k) {
        sums[lanes + k] = pair_sums(sums[2 * k], sums[2 * k + 1]);
      }
      sums.back().store(c.data + i + j * c.across);
    }
  }
};

}  // namespace costate::detail
