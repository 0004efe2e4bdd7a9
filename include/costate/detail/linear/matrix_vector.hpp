// Products of a matrix and a vector, for a copy of the matrix whose columns are aligned for whole registers. In a
// matrix as it lies among the parameters nearly every load straddles two cache lines, which takes three times as long.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>

#include "costate/detail/base/list.hpp"
#include "costate/detail/base/pack.hpp"

namespace costate::detail {

template <Precision Scalar>
inline constexpr std::size_t line_size = cache_line_bytes / sizeof(Scalar);

template <Precision Scalar>
constexpr std::size_t padded_row(std::size_t size) {
  return (size + line_size<Scalar> - 1) / line_size<Scalar> * line_size<Scalar>;
}

// The last line of a column overlaps the one before, so that no vector is read or written past its end. The layout is
// the same for registers of any width.
template <Precision Scalar>
class AlignedMatrix {
 public:
  // A matrix must have at least this many rows, and as many columns.
  static constexpr std::size_t fewest = line_size<Scalar>;

  // Copies a matrix that is stored by columns.
  void assign(const Scalar* a, std::size_t rows, std::size_t columns) {
    rows_ = rows;
    columns_ = columns;
    height_ = padded_row<Scalar>(rows);
    entries_.resize(height_ * columns);
    for (std::size_t j = 0; j < columns; ++j) {
      for (std::size_t i = 0; i < height_; i += pack_size) {
        load(a + j * rows + row_at(i)).store(&entries_[j * height_ + i]);
      }
    }
    for (std::size_t k = 0; k < is_new_.size(); ++k) {
      is_new_[k] = k < height_ - rows ? 0 : 1;
    }
  }

  // y = A x
  void multiply(const Scalar* x, Scalar* y) const {
    at_processor_width([&, x, y]<std::size_t Bytes>(Width<Bytes>) {
      std::size_t first = 0;
      multiply_rows<Bytes, 7>(x, y, first);
      multiply_rows<Bytes, 4>(x, y, first);
      multiply_rows<Bytes, 2>(x, y, first);
      multiply_rows<Bytes, 1>(x, y, first);
    });
  }

  // y = A' x. This reads the same copy, because a transposed one would push it out of the cache.
  void multiply_transposed(const Scalar* x, Scalar* y) const {
    at_processor_width([&, x, y]<std::size_t Bytes>(Width<Bytes>) { multiply_columns<Bytes>(x, y); });
  }

 private:
  template <std::size_t Bytes>
  using Register = Pack<Scalar, Bytes / sizeof(Scalar), Bytes>;

  [[nodiscard]] std::size_t row_at(std::size_t place) const {
    return place + line_size<Scalar> < height_ ? place : place - (height_ - rows_);
  }

  // Takes `Count` registers of rows at a time, so that their additions overlap, for as long as that many are left.
  template <std::size_t Bytes, std::size_t Count>
  [[gnu::always_inline]] void multiply_rows(const Scalar* x, Scalar* y, std::size_t& first) const {
    using Wide = Register<Bytes>;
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
        sums[k].store(y + row_at(first + k * Wide::size));
      }
    }
  }

  template <std::size_t Bytes>
  [[gnu::always_inline]] void multiply_columns(const Scalar* x, Scalar* y) const {
    using Wide = Register<Bytes>;
    const std::size_t height = height_;
    const std::size_t last = height - line_size<Scalar>;
    std::array<Wide, line_size<Scalar> / Wide::size> last_of_x;
    for (std::size_t k = 0; k < last_of_x.size(); ++k) {
      last_of_x[k] = Wide::load(&is_new_[k * Wide::size]) * Wide::load(x + row_at(last + k * Wide::size));
    }
    for (std::size_t j = 0; j < columns_; j += Wide::size) {
      const std::size_t column = std::min(j, columns_ - Wide::size);
      const Scalar* const block = &entries_[column * height];
      std::array<Wide, Wide::size> sums;
      for (std::size_t i = 0; i < height; i += Wide::size) {
        const Wide factor = i < last ? Wide::load(x + i) : last_of_x[i / Wide::size % last_of_x.size()];
#pragma GCC unroll 16
        for (std::size_t k = 0; k < Wide::size; ++k) {
          sums[k] += Wide::load(block + k * height + i) * factor;
        }
      }
      // Each sum of two joins the end of the queue, until one holds the totals.
      std::array<Wide, Wide::size - 1> joined;
#pragma GCC unroll 16
      for (std::size_t k = 0; k < Wide::size - 1; ++k) {
        const Wide* const pair = 2 * k < Wide::size ? &sums[2 * k] : &joined[2 * k - Wide::size];
        joined[k] = pair_sums(pair[0], pair[1]);
      }
      joined.back().store(y + column);
    }
  }

  std::size_t rows_ = 0;
  std::size_t columns_ = 0;
  std::size_t height_ = 0;
  Buffer<Scalar> entries_;
  std::array<Scalar, line_size<Scalar>> is_new_{};  // 1 for the rows of the last line that the line before lacks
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

  // Returns the copy of `a`, which is stored by columns. It is null if `a` is no part of p, or if there is no room.
  AlignedMatrix<Scalar>* find(const Scalar* a, std::size_t rows, std::size_t columns) {
    if (std::less<>()(a, p_) || !std::less<>()(a, end_)) {
      return nullptr;
    }
    for (std::size_t k = 0; k < used_; ++k) {
      if (copies_[k].source == a && copies_[k].rows == rows && copies_[k].columns == columns) {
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
    copy.matrix.assign(a, rows, columns);
    return &copy.matrix;
  }

 private:
  // The copies are searched in turn at each product, so their number is kept small.
  static constexpr std::size_t most_copies = 16;

  struct Copy {
    const Scalar* source = nullptr;
    std::size_t rows = 0;
    std::size_t columns = 0;
    AlignedMatrix<Scalar> matrix{};
  };

  const Scalar* p_ = nullptr;
  const Scalar* end_ = nullptr;
  List<Copy> copies_;
  std::size_t used_ = 0;
};

}  // namespace costate::detail
