// Gauss-Jordan elimination of a small dense matrix, for its rank, its null space or its inverse. Beside each entry it
// keeps the size of the terms that made it, so that what is only their rounding counts as zero, whatever the units.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

class RowReduction {
 public:
  // `tolerance` is the relative size below which a difference is zero.
  RowReduction(std::size_t rows, std::size_t columns, double tolerance)
      : rows_(rows),
        columns_(columns),
        tolerance_(tolerance),
        values_(rows * columns),
        terms_(rows * columns),
        row_sizes_(rows) {}

  void set(std::size_t i, std::size_t j, double value) {
    values_[i * columns_ + j] = value;
    terms_[i * columns_ + j] = std::abs(value);
    row_sizes_[i] = std::max(row_sizes_[i], std::abs(value));
  }

  [[nodiscard]] double operator()(std::size_t i, std::size_t j) const { return values_[i * columns_ + j]; }

  // The merit of an entry as a pivot is its size within its row, or zero if that row has a pivot already.
  [[nodiscard]] double merit(std::size_t i, std::size_t j) const {
    return row_sizes_[i] > 0 ? std::abs((*this)(i, j)) / row_sizes_[i] : 0;
  }

  // Returns the row of the best pivot in this column, or the number of rows if there is none.
  [[nodiscard]] std::size_t best_row(std::size_t column) const {
    std::size_t best = rows_;
    for (std::size_t i = 0; i < rows_; ++i) {
      best = merit(i, column) > (best == rows_ ? 0 : merit(best, column)) ? i : best;
    }
    return best;
  }

  // Clears `column` in the rows that have no pivot yet, and with `fully` in all other rows.
  void eliminate(std::size_t row, std::size_t column, bool fully) {
    row_sizes_[row] = 0;
    for (std::size_t i = 0; i < rows_; ++i) {
      if (i == row || (*this)(i, column) == 0 || (!fully && row_sizes_[i] == 0)) {
        continue;
      }
      const double factor = (*this)(i, column) / (*this)(row, column);
      for (std::size_t j = 0; j < columns_; ++j) {
        double& value = values_[i * columns_ + j];
        double& terms = terms_[i * columns_ + j];
        terms = std::max(terms, std::abs(factor) * terms_[row * columns_ + j]);
        value -= factor * (*this)(row, j);
        value = std::abs(value) <= tolerance_ * terms ? 0 : value;
      }
    }
  }

  // Each row in turn takes its largest entry among the first `count` columns as its pivot. Returns the pivot row of
  // each of those, or the number of rows where there is none.
  Indices reduce(std::size_t count) {
    Indices pivots(count, static_cast<std::uint32_t>(rows_));
    for (std::size_t i = 0; i < rows_; ++i) {
      std::size_t best = 0;
      for (std::size_t j = 1; j < count; ++j) {
        best = std::abs((*this)(i, j)) > std::abs((*this)(i, best)) ? j : best;
      }
      if ((*this)(i, best) != 0) {
        pivots[best] = static_cast<std::uint32_t>(i);
        eliminate(i, best, true);
      }
    }
    return pivots;
  }

 private:
  std::size_t rows_;
  std::size_t columns_;
  double tolerance_;
  Buffer<double> values_;
  Buffer<double> terms_;
  Buffer<double> row_sizes_;
};

// Inverts a regular matrix that is stored by rows.
inline Buffer<double> inverse(const Buffer<double>& matrix, std::size_t size) {
  RowReduction both(size, 2 * size, epsilon<double>);
  for (std::size_t k = 0; k < matrix.size(); ++k) {
    both.set(k / size, k % size, matrix[k]);
    both.set(k / size, size + k / size, 1);
  }
  const Indices pivots = both.reduce(size);
  Buffer<double> result(matrix.size());
  for (std::size_t k = 0; k < matrix.size(); ++k) {
    result[k] = both(pivots[k / size], size + k % size) / both(pivots[k / size], k / size);
  }
  return result;
}

}  // namespace costate::detail
