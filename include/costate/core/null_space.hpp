// The null space of a sparse square matrix A. Its columns fall into blocks that share no row, and each block is reduced
// on its own, so a diagonal matrix costs nothing. Each null vector is 1 in one free column and 0 in the others.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>
#include "costate/core/compact_code.hpp"
#include "costate/core/error.hpp"

#include "costate/core/pivots.hpp"

COSTATE_COMPACT_BEGIN
namespace costate::detail {

template <Precision Scalar>
class NullSpace {
 public:
  struct Block {
    Indices rows{};
    Indices columns{};
    std::vector<double> basis{};  // columns x columns, by rows; empty if the block has no null vector
  };

  // A consists of the entries of `pattern` that are `present`.
  NullSpace(const Pattern& pattern, const std::vector<bool>& present)
      : pattern_(pattern), present_(present), block_of_(pattern.size()), place_(pattern.size()), free_(pattern.size()) {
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
    blocks_.resize(pattern.size());
    for (std::uint32_t j = 0; j < pattern.size(); ++j) {
      block_of_[j] = root(j);
      place_[j] = static_cast<std::uint32_t>(blocks_[root(j)].columns.size());
      blocks_[root(j)].columns.push_back(j);
      if (column_of_row[j] < pattern.size()) {
        blocks_[root(column_of_row[j])].rows.push_back(j);
      }
    }
  }

  // A square block with more than `largest` columns is taken to be regular. Returns the dimension.
  std::size_t analyze(const Scalar* values, std::size_t largest) {
    std::fill(free_.begin(), free_.end(), false);
    for (Block& block : blocks_) {
      block.basis.clear();
      if (!block.columns.empty() && (block.columns.size() <= largest || block.rows.size() != block.columns.size())) {
        reduce(block, values);
      }
    }
    return static_cast<std::size_t>(std::count(free_.begin(), free_.end(), true));
  }

  [[nodiscard]] const std::vector<bool>& free() const { return free_; }
  [[nodiscard]] const Block& block_of(std::size_t column) const { return blocks_[block_of_[column]]; }

  // Entry `column` of the null vector of the free column `of`, both in one block.
  [[nodiscard]] double entry(std::size_t column, std::size_t of) const {
    const Block& block = block_of(column);
    return block.basis[place_[column] * block.columns.size() + place_[of]];
  }

  // out += N u, or N' u, where N has the null vectors in the free columns and zeros elsewhere.
  void add_product(const Scalar* u, Scalar* out, bool transposed) const {
    for (std::size_t j = 0; j < free_.size(); ++j) {
      for (std::size_t k = 0; free_[j] && k < block_of(j).columns.size(); ++k) {
        const std::size_t i = block_of(j).columns[k];
        out[transposed ? j : i] += static_cast<Scalar>(entry(i, j)) * u[transposed ? i : j];
      }
    }
  }

 private:
  static constexpr std::size_t max_block = 2000;

  void reduce(Block& block, const Scalar* values) {
    const std::size_t size = block.columns.size();
    if (size > max_block) {
      fail(ErrorKind::limit, "the derivative of implicit_dynamics with respect to xdot is singular in a block of ",
           size, " coupled variables, and the limit is ", max_block, "; write the algebraic equations without xdot");
    }
    RowReduction matrix(block.rows.size(), size, 200 * epsilon<Scalar>);
    for (std::size_t i = 0; i < block.rows.size(); ++i) {
      for (std::uint32_t e = pattern_.starts[block.rows[i]]; e < pattern_.starts[block.rows[i] + 1]; ++e) {
        if (present_[e]) {
          matrix.set(i, place_[pattern_.columns[e]], values[e]);
        }
      }
    }
    const std::vector<std::size_t> pivots = matrix.reduce(size);
    for (std::size_t j = 0; j < size; ++j) {
      if (pivots[j] == block.rows.size()) {
        free_[block.columns[j]] = true;
        block.basis.resize(size * size);
        for (std::size_t k = 0; k < size; ++k) {
          const bool has_pivot = pivots[k] < block.rows.size();
          block.basis[k * size + j] =
              has_pivot ? -matrix(pivots[k], j) / matrix(pivots[k], k) : static_cast<double>(k == j);
        }
      }
    }
  }

  const Pattern& pattern_;
  const std::vector<bool>& present_;
  std::vector<Block> blocks_;  // most are empty
  Indices block_of_;
  Indices place_;  // of a column in its block
  std::vector<bool> free_;
};

}  // namespace costate::detail
COSTATE_COMPACT_END
