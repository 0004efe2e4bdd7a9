// Products of a matrix and a vector. The last register of a column overlaps the one before it, where Eigen's kernels
// finish in narrower registers and scalars, which costs a quarter of the time at 50 rows.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>

#include "costate/core/vectors.hpp"

namespace costate::detail {

// A is stored by columns.
template <Precision T, int Lanes = Eigen::internal::packet_traits<T>::size>
class MatrixVector {
  using Register = Eigen::Array<T, Lanes, 1>;

 public:
  static constexpr Eigen::Index least_rows = Lanes;

  // y = A x
  static void multiply(const T* a, Eigen::Index rows, Eigen::Index columns, const T* x, T* y) {
    constexpr int count = 8;
    for (Eigen::Index first = 0; first < rows; first += Eigen::Index{count} * Lanes) {
      const auto start = [&](Eigen::Index k) { return std::min(first + k * Lanes, rows - Lanes); };
      std::array<Register, count> sums;
      sums.fill(Register::Zero());
      for (Eigen::Index j = 0; j < columns; ++j) {
#pragma GCC unroll 8
        for (unsigned k = 0; k < count; ++k) {
          sums[k] += Register::Map(a + j * rows + start(k)) * x[j];
        }
      }
      for (unsigned k = 0; k < count; ++k) {
        Register::Map(y + start(k)) = sums[k];
      }
    }
  }

  // y = A' x
  static void multiply_transposed(const T* a, Eigen::Index rows, Eigen::Index columns, const T* x, T* y) {
    constexpr int count = 5;
    // Its entries that the register before it covers are left out, by selection, since they may be infinite.
    const Register places = Register::LinSpaced(0, Lanes - 1);
    const auto overlap = static_cast<T>((Lanes - rows % Lanes) % Lanes);
    const Register tail = (places < overlap).select(0, Register::Map(x + rows - Lanes));
    for (Eigen::Index first = 0; first < columns; first += count) {
      const auto column = [&](Eigen::Index k) { return std::min(first + k, columns - 1); };
      std::array<Register, count> sums;
#pragma GCC unroll 5
      for (unsigned k = 0; k < count; ++k) {
        sums[k] = Register::Map(a + (column(k) + 1) * rows - Lanes) * tail;
      }
      for (Eigen::Index i = 0; i + Lanes < rows; i += Lanes) {
#pragma GCC unroll 5
        for (unsigned k = 0; k < count; ++k) {
          sums[k] += Register::Map(a + column(k) * rows + i) * Register::Map(x + i);
        }
      }
#pragma GCC unroll 5
      for (unsigned k = 0; k < count; ++k) {
        y[column(k)] = sums[k].sum();
      }
    }
  }
};

}  // namespace costate::detail
