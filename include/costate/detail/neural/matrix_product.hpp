// C = S + A B  for the small matrices of a tile of samples. A block of C stays in registers while entries of A are
// broadcast against rows of B (Goto and van de Geijn, Anatomy of high-performance matrix multiplication, ACM
// Transactions on Mathematical Software 34, 2008). The operands are in the cache already, so nothing is repacked, and
// the width of the registers is chosen at run time. Eigen's products do neither.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/backend.hpp"
#include "costate/detail/base/processor_width.hpp"
#include "costate/detail/linear/matrix_vector.hpp"

namespace costate::detail {

template <Precision Scalar>
struct MatrixProduct {
  std::size_t rows;
  std::size_t depth;
  std::size_t columns;  // is padded to whole cache lines, and is also the distance between rows of B and of C
  const Scalar* a;
  std::size_t a_row;       // the distance between rows of A
  std::size_t a_step = 1;  // the distance between the entries of one row of A
  const Scalar* b;
  const Scalar* start = nullptr;  // S, which may be C itself, or null for zero
  std::size_t start_row = 0;      // the distance between rows of S, or 0 to repeat its first row
  Scalar* c;

  void run(Backend backend) const {
    at_processor_width([&]<std::size_t Bytes>(Width<Bytes>) { run_with<Bytes, Bytes == avx512_bytes ? 4 : 2>(); },
                       std::min(processor_bytes(), backend == Backend::avx2 ? avx2_bytes : avx512_bytes));
  }

 private:
  // A register has this many bytes, and a block is `Count` registers wide. Its four rows then fill half of the
  // registers with sums: 16 of AVX-512's 32, or 8 of AVX2's 16.
  template <std::size_t Bytes, std::size_t Count>
  [[gnu::always_inline]] void run_with() const {
    constexpr std::size_t lanes = Bytes / sizeof(Scalar);
    std::size_t j = 0;
    for (; j + Count * lanes <= columns; j += Count * lanes) {
      run_columns<Bytes, 4, Count>(j);
    }
    // A row is a whole number of cache lines, so only the widest block can leave columns over.
    if constexpr (Count > 2) {
      for (; j + 2 * lanes <= columns; j += 2 * lanes) {
        run_columns<Bytes, 4, 2>(j);
      }
      for (; j < columns; j += lanes) {
        run_columns<Bytes, 8, 1>(j);
      }
    }
  }

  template <std::size_t Bytes, std::size_t Rows, std::size_t Count>
  [[gnu::always_inline]] void run_columns(std::size_t j) const {
    std::size_t i = 0;
    for (; i + Rows <= rows; i += Rows) {
      run_block<Bytes, Rows, Count>(i, j);
    }
    for (; i < rows; ++i) {
      run_block<Bytes, 1, Count>(i, j);
    }
  }

  template <std::size_t Bytes, std::size_t Rows, std::size_t Count>
  [[gnu::always_inline]] void run_block(std::size_t i, std::size_t j) const {
    using Register [[gnu::vector_size(Bytes), gnu::aligned(sizeof(Scalar)), gnu::may_alias]] = Scalar;
    const MatrixProduct self = *this;  // a copy, which the compiler knows that no store changes
    Register sums[Rows * Count];       // NOLINT(modernize-avoid-c-arrays): a template would drop the attributes
#pragma GCC unroll 16
    for (std::size_t k = 0; k < Rows * Count; ++k) {
      sums[k] = self.start == nullptr
                    ? Register{}
                    : reinterpret_cast<const Register*>(self.start + (i + k / Count) * self.start_row + j)[k % Count];
    }
    const Scalar* left = self.a + i * self.a_row;
    const Scalar* right = self.b + j;
    for (std::size_t step = 0; step < self.depth; ++step, left += self.a_step, right += self.columns) {
      // The row is read as volatile so that it is loaded once. Compilers would otherwise load it again for each use,
      // and the loads would then limit the speed.
      Register row[Count];  // NOLINT(modernize-avoid-c-arrays)
#pragma GCC unroll 4
      for (std::size_t k = 0; k < Count; ++k) {
        row[k] = reinterpret_cast<const volatile Register*>(right)[k];
      }
#pragma GCC unroll 16
      for (std::size_t k = 0; k < Rows * Count; ++k) {
        sums[k] += left[k / Count * self.a_row] * row[k % Count];
      }
    }
#pragma GCC unroll 16
    for (std::size_t k = 0; k < Rows * Count; ++k) {
      reinterpret_cast<Register*>(self.c + (i + k / Count) * self.columns + j)[k % Count] = sums[k];
    }
  }
};

}  // namespace costate::detail
