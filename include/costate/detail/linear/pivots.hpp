// The pattern of a square sparse matrix, and the order in which to eliminate it.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>

#include "costate/detail/linear/row_reduction.hpp"

namespace costate::detail {

// The pattern is stored by rows. The entries of row i are those from starts[i] up to starts[i + 1].
struct Pattern {
  Indices starts{0};
  Indices columns{};

  [[nodiscard]] std::uint32_t size() const { return static_cast<std::uint32_t>(starts.size() - 1); }
  [[nodiscard]] std::uint32_t entries() const { return static_cast<std::uint32_t>(columns.size()); }
  void end_row() { starts.push_back(entries()); }

  [[nodiscard]] std::span<const std::uint32_t> row(std::size_t i) const {
    return {columns.data() + starts[i], columns.data() + starts[i + 1]};
  }

  // For each entry of the result, `sources` receives its index in this pattern.
  [[nodiscard]] Pattern transposed(Indices& sources) const {
    Pattern result{Indices(starts.size(), 0), columns};
    sources.resize(entries());
    for (const std::uint32_t j : columns) {
      ++result.starts[j + 1];
    }
    std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
    Indices next = result.starts;
    for (std::uint32_t i = 0; i < size(); ++i) {
      for (std::uint32_t e = starts[i]; e < starts[i + 1]; ++e) {
        sources[next[columns[e]]] = e;
        result.columns[next[columns[e]]++] = i;
      }
    }
    return result;
  }
};

// Pivot k is at (rows[k], columns[k]). A singular matrix has too few.
struct Pivots {
  Indices rows{};
  Indices columns{};
};

// `precision` is the epsilon of the type in which the values were computed.
using PivotSearch = Pivots (*)(const Pattern& pattern, const Buffer<double>& values, double precision);

// The diagonal is preferred while it is at least this fraction of the best entry in its column.
inline constexpr double pivot_threshold = 0.01;

// Always takes the diagonal pivot whose row and column have the fewest entries left to multiply (Markowitz, Management
// Science 3, 1957). Each row is held as the bits of one word, so a larger matrix than that keeps its order.
inline Indices markowitz_order(const Pattern& pattern) {
  const std::uint32_t n = pattern.size();
  Indices order(n);
  std::iota(order.begin(), order.end(), 0U);
  std::array<std::uint64_t, std::numeric_limits<std::uint64_t>::digits> rows{};
  if (n > rows.size()) {
    return order;
  }
  for (std::uint32_t i = 0; i < n; ++i) {
    for (const std::uint32_t j : pattern.row(i)) {
      rows[i] |= std::uint64_t{1} << j;
    }
  }
  for (auto* next = order.begin(); next != order.end(); ++next) {
    const auto cost = [&](std::uint32_t j) {
      const auto below =
          std::count_if(next, order.end(), [&](std::uint32_t i) { return i != j && (rows[i] >> j & 1U) != 0; });
      return below * std::popcount(rows[j] & ~(std::uint64_t{1} << j));
    };
    std::iter_swap(
        next, std::min_element(next, order.end(), [&](std::uint32_t a, std::uint32_t b) { return cost(a) < cost(b); }));
    for (auto* i = next + 1; i != order.end(); ++i) {
      rows[*i] = ((rows[*i] >> *next & 1U) != 0 ? rows[*i] | rows[*next] : rows[*i]) & ~(std::uint64_t{1} << *next);
    }
  }
  return order;
}

// Finds the pivots by a dense LU with threshold partial pivoting.
inline Pivots dense_pivots(const Pattern& pattern, const Buffer<double>& values, double precision) {
  const std::uint32_t n = pattern.size();
  constexpr double roundings = 16;  // a difference within so many roundings of its terms counts as zero
  RowReduction matrix(n, n, roundings * precision);
  for (std::uint32_t i = 0; i < n; ++i) {
    for (std::uint32_t e = pattern.starts[i]; e < pattern.starts[i + 1]; ++e) {
      matrix.set(i, pattern.columns[e], values[e]);
    }
  }
  Pivots pivots;
  for (const std::uint32_t column : markowitz_order(pattern)) {
    if (const auto best = static_cast<std::uint32_t>(matrix.best_row(column)); best < n) {
      pivots.rows.push_back(matrix.merit(column, column) >= pivot_threshold * matrix.merit(best, column) ? column
                                                                                                         : best);
      pivots.columns.push_back(column);
      matrix.eliminate(pivots.rows.back(), column, false);
    }
  }
  return pivots;
}

}  // namespace costate::detail
