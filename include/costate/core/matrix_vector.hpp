// Products of a matrix and a vector, for a matrix whose columns are padded with zeros to whole cache lines. In a matrix
// as it lies among the parameters nearly every load straddles two lines, which takes three times as long.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>

#include "costate/core/pack.hpp"

namespace costate::detail {

template <Precision Scalar>
constexpr std::size_t padded_row(std::size_t size) {
  constexpr std::size_t line = 64 / sizeof(Scalar);
  return (size + line - 1) / line * line;
}

template <Precision Scalar>
class AlignedMatrix {
  using Wide = WidePack<Scalar>;

 public:
  void assign(const Scalar* a, std::size_t rows, std::size_t columns, bool by_rows) {
    rows_ = rows;
    columns_ = columns;
    height_ = padded_row<Scalar>(rows);
    entries_.assign(height_ * (columns + 1), 0);
    for (std::size_t j = 0; j < columns; ++j) {
      for (std::size_t i = 0; i < rows; ++i) {
        entries_[j * height_ + i] = a[by_rows ? i * columns + j : j * rows + i];
      }
    }
  }

  // y = A x
  void multiply(const Scalar* x, Scalar* y) {
    std::size_t first = 0;
    multiply_rows<7>(x, first);
    multiply_rows<4>(x, first);
    multiply_rows<2>(x, first);
    multiply_rows<1>(x, first);
    std::copy_n(spare(), rows_, y);
  }

 private:
  Scalar* spare() { return &entries_[height_ * columns_]; }

  // `Count` registers at a time, so that their additions overlap.
  template <std::size_t Count>
  void multiply_rows(const Scalar* x, std::size_t& first) {
    for (; first + Count * Wide::size <= height_; first += Count * Wide::size) {
      std::array<Wide, Count> sums;
      for (std::size_t j = 0; j < columns_; ++j) {
#pragma GCC unroll 7
        for (std::size_t k = 0; k < Count; ++k) {
          sums[k] += Wide::load(&entries_[j * height_ + first + k * Wide::size]) * x[j];
        }
      }
#pragma GCC unroll 7
      for (std::size_t k = 0; k < Count; ++k) {
        sums[k].store(spare() + first + k * Wide::size);
      }
    }
  }

  std::size_t rows_ = 0;
  std::size_t columns_ = 0;
  std::size_t height_ = 0;
  Buffer<Scalar> entries_;  // and a spare column
};

// The matrices that a solve's kernels read from p, each copied once.
template <Precision Scalar>
class AlignedMatrices {
 public:
  // To be called when p has changed.
  void reset(const Scalar* p, std::size_t size) {
    p_ = p;
    end_ = p + size;
    used_ = 0;
  }

  // Null if `a` is no part of p.
  AlignedMatrix<Scalar>* find(const Scalar* a, std::size_t rows, std::size_t columns, bool by_rows) {
    if (std::less<>()(a, p_) || !std::less<>()(a, end_)) {
      return nullptr;
    }
    for (std::size_t k = 0; k < used_; ++k) {
      if (copies_[k].source == a && copies_[k].rows == rows && copies_[k].columns == columns &&
          copies_[k].by_rows == by_rows) {
        return &copies_[k].matrix;
      }
    }
    if (used_ == most_copies) {
      return nullptr;
    }
    copies_.resize(std::max(copies_.size(), used_ + 1));
    Copy& copy = copies_[used_++];
    copy.source = a;
    copy.rows = rows;
    copy.columns = columns;
    copy.by_rows = by_rows;
    copy.matrix.assign(a, rows, columns, by_rows);
    return &copy.matrix;
  }

 private:
  static constexpr std::size_t most_copies = 16;

  struct Copy {
    const Scalar* source = nullptr;
    std::size_t rows = 0;
    std::size_t columns = 0;
    bool by_rows = false;
    AlignedMatrix<Scalar> matrix{};
  };

  const Scalar* p_ = nullptr;
  const Scalar* end_ = nullptr;
  List<Copy> copies_;
  std::size_t used_ = 0;
};

}  // namespace costate::detail
