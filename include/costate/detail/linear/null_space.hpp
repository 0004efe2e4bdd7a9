// The null space of a sparse square matrix A. Its columns fall into blocks that share no row, and each block is treated
// on its own, so a diagonal matrix costs nothing. Each null vector is 1 in one free column and 0 in the others. Every
// row takes its largest entry as its pivot, which keeps the null vectors bounded.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>

#include "costate/detail/base/list.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/detail/linear/lu.hpp"
#include "costate/detail/linear/row_reduction.hpp"

namespace costate::detail {

template <Precision Scalar>
class NullSpace {
 public:
  struct Block {
    Indices rows{};
    Indices columns{};
    Indices free{};          // among the columns
    Buffer<double> basis{};  // one null vector after another, each over the columns
  };

  // A consists of the entries of `pattern` that are `present`. Without `search`, every block is reduced densely.
  NullSpace(const Pattern& pattern, const List<bool>& present, PivotSearch search)
      : pattern_(pattern),
        present_(present),
        search_(search),
        blocks_(pattern.size()),
        block_of_(pattern.size()),
        place_(pattern.size()),
        free_(pattern.size()) {
    Indices parent(pattern.size());
    std::iota(parent.begin(), parent.end(), 0U);
    const auto root = [&](std::uint32_t j) {
      while (parent[j] != j) {
        j = parent[j] = parent[parent[j]];
      }
      return j;
    };
    Indices column_of_row(pattern.size(), pattern.size());
    for (std::uint32_t i = 0; i < pattern.size(); ++i) {
      for (std::uint32_t e = pattern.starts[i]; e < pattern.starts[i + 1]; ++e) {
        if (present[e]) {
          column_of_row[i] = column_of_row[i] < pattern.size() ? column_of_row[i] : pattern.columns[e];
          const std::uint32_t joined = root(column_of_row[i]);
          parent[root(pattern.columns[e])] = joined;
        }
      }
    }
    for (std::uint32_t j = 0; j < pattern.size(); ++j) {
      block_of_[j] = root(j);
      place_[j] = static_cast<std::uint32_t>(blocks_[root(j)].columns.size());
      blocks_[root(j)].columns.push_back(j);
      if (column_of_row[j] < pattern.size()) {
        blocks_[root(column_of_row[j])].rows.push_back(j);
      }
    }
  }

  // Finds the null space for these values of the entries, and returns its dimension.
  std::size_t analyze(const Scalar* values) {
    values_ = values;
    std::fill(free_.begin(), free_.end(), false);
    std::size_t dimension = 0;
    for (Block& block : blocks_) {
      // Boundary conditions leave a large block with too few rows, and a floating network with one dependent row.
      const bool large =
          block.columns.size() > largest_small_block && block.rows.size() <= block.columns.size() && search_ != nullptr;
      if (!large || !(solve_sparse(block, block.rows.size()) || solve_sparse(block, block.rows.size() - 1))) {
        reduce(block);
      }
      for (const std::uint32_t j : block.free) {
        free_[j] = true;
        ++dimension;
      }
    }
    return dimension;
  }

  [[nodiscard]] const List<bool>& free() const { return free_; }
  [[nodiscard]] const Block& block_of(std::size_t column) const { return blocks_[block_of_[column]]; }

  // Entry `column` of null vector k of its block.
  [[nodiscard]] double entry(std::size_t column, std::size_t k) const {
    const Block& block = block_of(column);
    return block.basis[k * block.columns.size() + place_[column]];
  }

  // out += N u, or N' u, where N has the null vectors in the free columns and zeros elsewhere.
  void add_product(const Scalar* u, Scalar* out, bool transposed) const {
    for (std::size_t i = 0; i < free_.size(); ++i) {
      for (std::size_t k = 0; k < block_of(i).free.size(); ++k) {
        const std::size_t j = block_of(i).free[k];
        out[transposed ? j : i] += static_cast<Scalar>(entry(i, k)) * u[transposed ? i : j];
      }
    }
  }

 private:
  // Up to this size, dense elimination is quick enough that the sparse way is not tried.
  static constexpr std::size_t largest_small_block = 32;
  // An entry within so many roundings of the terms that made it counts as zero, and so lowers the rank.
  static constexpr double zero_roundings = 200;
  // Dense elimination takes cubic time, and the null vectors are stored in full. These two bound the time and the
  // memory.
  static constexpr std::size_t largest_dense_block = 2000;
  static constexpr std::size_t max_basis_entries = 50'000'000;

  // Calls visit(place of the column, value).
  template <std::invocable<std::uint32_t, Scalar> Visit>
  void for_each_entry(std::uint32_t row, Visit visit) const {
    for (std::uint32_t e = pattern_.starts[row]; e < pattern_.starts[row + 1]; ++e) {
      if (present_[e]) {
        visit(place_[pattern_.columns[e]], values_[e]);
      }
    }
  }

  // Guesses that the first `rank` rows are independent and span the rest. It puts each where its largest entry falls on
  // the diagonal, fills up with rows of the identity, and solves for the null vectors. Returns false on a wrong guess.
  bool solve_sparse(Block& block, std::size_t rank) {
    const std::size_t size = block.columns.size();
    Indices row_at(size, pattern_.size());
    for (std::size_t i = 0; i < rank; ++i) {
      std::size_t best = size;
      Scalar largest = 0;
      for_each_entry(block.rows[i], [&](std::uint32_t j, Scalar value) {
        if (row_at[j] == pattern_.size() && std::abs(value) > largest) {
          best = j;
          largest = std::abs(value);
        }
      });
      if (best == size) {
        return false;
      }
      row_at[best] = block.rows[i];
    }
    Pattern square;
    Buffer<Scalar> entries;
    const auto add = [&](std::uint32_t j, Scalar value) {
      square.columns.push_back(j);
      entries.push_back(value);
    };
    block.free.clear();
    for (std::uint32_t j = 0; j < size; ++j) {
      if (row_at[j] == pattern_.size()) {
        block.free.push_back(block.columns[j]);
        add(j, 1);
      } else {
        for_each_entry(row_at[j], add);
      }
      square.end_row();
    }
    Lu<Scalar> lu(square, false, search_);
    return block.free.size() * size <= max_basis_entries && lu.factor(entries.data()) && solve_for_basis(block, lu);
  }

  bool solve_for_basis(Block& block, Lu<Scalar>& lu) {
    block.basis.clear();
    for (const std::uint32_t free : block.free) {
      Buffer<Scalar> vector(block.columns.size());
      vector[place_[free]] = 1;
      lu.solve(vector.data());
      double sum = 0;
      double terms = 0;
      for_each_entry(block.rows.back(), [&](std::uint32_t j, Scalar value) {
        sum += value * vector[j];
        terms += std::abs(value) * std::max<Scalar>(std::abs(vector[j]), epsilon<Scalar>);
      });
      if (!(std::abs(sum) <= std::sqrt(epsilon<Scalar>) * terms)) {
        return false;
      }
      for (const Scalar value : vector) {
        // What has decayed to nothing would only fill the matrices that are built from it.
        block.basis.push_back(std::abs(value) < epsilon<Scalar> * epsilon<Scalar> ? 0 : value);
      }
    }
    return true;
  }

  void reduce(Block& block) {
    const std::size_t size = block.columns.size();
    const std::size_t rows = block.rows.size();
    if (size > largest_dense_block) {
      fail(ErrorKind::limit,
           "the derivative of implicit_dynamics with respect to xdot has several dependent rows in a block of ", size,
           " coupled variables, and the limit is ", largest_dense_block,
           "; write the algebraic equations without xdot");
    }
    RowReduction matrix(rows, size, zero_roundings * epsilon<Scalar>);
    for (std::size_t i = 0; i < rows; ++i) {
      for_each_entry(block.rows[i], [&](std::uint32_t j, Scalar value) { matrix.set(i, j, value); });
    }
    const Indices pivots = matrix.reduce(size);
    block.free.clear();
    block.basis.clear();
    for (std::size_t j = 0; j < size; ++j) {
      if (pivots[j] == rows) {
        block.free.push_back(block.columns[j]);
        for (std::size_t k = 0; k < size; ++k) {
          block.basis.push_back(pivots[k] < rows ? -matrix(pivots[k], j) / matrix(pivots[k], k)
                                                 : static_cast<double>(k == j));
        }
      }
    }
  }

  const Pattern& pattern_;
  const List<bool>& present_;
  PivotSearch search_;
  const Scalar* values_ = nullptr;
  List<Block> blocks_;  // most are empty
  Indices block_of_;
  Indices place_;  // of a column in its block
  List<bool> free_;
};

}  // namespace costate::detail
