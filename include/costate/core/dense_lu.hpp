// P D A = L U by Gaussian elimination with partial pivoting, where D scales each row of A to a largest entry of one
// (Golub and Van Loan, Matrix Computations, section 3.4). Plain loops, because Eigen's LU takes 5 s to compile.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/core/pack.hpp"

namespace costate::detail {

template <Precision Scalar>
class DenseLu {
 public:
  // Factors a matrix stored by rows. Returns false if it is singular to working precision.
  bool factor(const Scalar* matrix, std::size_t size) {
    size_ = size;
    lu_.assign(matrix, matrix + size * size);
    row_scale_.resize(size);
    pivot_.resize(size);
    for (std::size_t i = 0; i < size; ++i) {
      Scalar largest = 0;
      for (std::size_t j = 0; j < size; ++j) {
        largest = std::max(largest, std::abs(row(i)[j]));
      }
      row_scale_[i] = 1 / largest;
      for (std::size_t j = 0; j < size; ++j) {
        row(i)[j] *= row_scale_[i];
      }
    }
    for (std::size_t k = 0; k < size; ++k) {
      if (!eliminate(k)) {
        return false;
      }
    }
    return true;
  }

  // b <- A^-1 b
  void solve(Scalar* b) const {
    scale(b);
    for (std::size_t i = 0; i < size_; ++i) {
      std::swap(b[i], b[pivot_[i]]);
      b[i] -= dot(row(i), b, i);
    }
    for (std::size_t i = size_; i-- > 0;) {
      const std::size_t rest = size_ - i - 1;
      b[i] = (b[i] - dot(row(i) + i + 1, b + i + 1, rest)) / row(i)[i];
    }
  }

  // b <- A^-T b
  void solve_transposed(Scalar* b) const {
    for (std::size_t i = 0; i < size_; ++i) {
      const std::size_t rest = size_ - i - 1;
      b[i] /= row(i)[i];
      add_scaled(b + i + 1, -b[i], row(i) + i + 1, rest);
    }
    for (std::size_t i = size_; i-- > 0;) {
      add_scaled(b, -b[i], row(i), i);
      std::swap(b[i], b[pivot_[i]]);
    }
    scale(b);
  }

 private:
  Scalar* row(std::size_t i) { return lu_.data() + i * size_; }
  [[nodiscard]] const Scalar* row(std::size_t i) const { return lu_.data() + i * size_; }

  void scale(Scalar* b) const {
    for (std::size_t i = 0; i < size_; ++i) {
      b[i] *= row_scale_[i];
    }
  }

  bool eliminate(std::size_t k) {
    pivot_[k] = k;
    for (std::size_t i = k + 1; i < size_; ++i) {
      if (std::abs(row(i)[k]) > std::abs(row(pivot_[k])[k])) {
        pivot_[k] = i;
      }
    }
    if (pivot_[k] != k) {
      std::swap_ranges(row(k), row(k) + size_, row(pivot_[k]));
    }
    // A pivot that is only the rounding left from its own terms is zero, whatever the units of the column.
    Scalar cancelled = 0;
    for (std::size_t j = 0; j < k; ++j) {
      cancelled += std::abs(row(k)[j] * row(j)[k]);
    }
    if (!(std::abs(row(k)[k]) > 8 * epsilon<Scalar> * cancelled)) {
      return false;
    }
    const std::size_t rest = size_ - k - 1;
    for (std::size_t i = k + 1; i < size_; ++i) {
      if (row(i)[k] != 0) {
        row(i)[k] /= row(k)[k];
        add_scaled(row(i) + k + 1, -row(i)[k], row(k) + k + 1, rest);
      }
    }
    return true;
  }

  std::size_t size_ = 0;
  std::vector<Scalar> lu_;
  std::vector<Scalar> row_scale_;
  std::vector<std::size_t> pivot_;
};

}  // namespace costate::detail
