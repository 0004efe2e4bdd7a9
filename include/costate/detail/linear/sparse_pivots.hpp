// Pivots for a large sparse matrix, from Eigen's orderings and its SparseLU.
#pragma once

#include <Eigen/OrderingMethods>
#include <Eigen/SparseCore>
#include <Eigen/SparseLU>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "costate/detail/linear/lu.hpp"

namespace costate::detail {

// Row i and column j go to place[i] and place[j]. Each row is scaled to a largest entry of one.
template <Precision Value>
Eigen::SparseMatrix<Value> to_sparse(const Pattern& pattern, const Buffer<Value>& values, const Indices& place) {
  std::vector<Eigen::Triplet<Value>> entries;
  for (std::uint32_t i = 0; i < pattern.size(); ++i) {
    const Value largest = std::max(largest_magnitude(values.data() + pattern.starts[i], pattern.row(i).size()),
                                   std::numeric_limits<Value>::min());
    for (std::uint32_t e = pattern.starts[i]; e < pattern.starts[i + 1]; ++e) {
      entries.emplace_back(place[i], place[pattern.columns[e]], values[e] / largest);
    }
  }
  Eigen::SparseMatrix<Value> matrix(pattern.size(), pattern.size());
  matrix.setFromTriplets(entries.begin(), entries.end());
  return matrix;
}

inline Indices inverse_permutation(const Indices& order) {
  Indices place(order.size());
  for (std::uint32_t k = 0; k < order.size(); ++k) {
    place[order[k]] = k;
  }
  return place;
}

// Orders by minimum degree if the pivots can be expected on the diagonal. Otherwise it takes the column variant of that
// ordering, which suits any order of the rows.
template <Precision Value>
Indices sparse_order(const Pattern& pattern) {
  Indices order(pattern.size());
  std::iota(order.begin(), order.end(), 0U);
  const auto missing = std::count_if(order.begin(), order.end(),
                                     [&](std::uint32_t i) { return std::ranges::count(pattern.row(i), i) == 0; });
  const Eigen::SparseMatrix<Value> matrix = to_sparse(pattern, Buffer<Value>(pattern.entries(), 1), order);
  Eigen::PermutationMatrix<Eigen::Dynamic> permutation;
  if (missing == 0) {
    Eigen::AMDOrdering<int>()(matrix, permutation);
  } else {
    Eigen::COLAMDOrdering<int>()(matrix, permutation);
  }
  order.assign(permutation.indices().data(), permutation.indices().data() + permutation.indices().size());
  return missing == 0 ? order : inverse_permutation(order);
}

template <Precision Value>
Pivots sparse_pivots(const Pattern& pattern, const Buffer<double>& values, double /*precision*/) {
  const Indices order = sparse_order<Value>(pattern);
  Eigen::SparseLU<Eigen::SparseMatrix<Value>, Eigen::NaturalOrdering<int>> lu;
  lu.isSymmetric(true);  // keeps the order of the columns
  lu.setPivotThreshold(pivot_threshold);
  lu.compute(to_sparse<Value>(pattern, values, inverse_permutation(order)));
  if (lu.info() != Eigen::Success) {
    return {};
  }
  Pivots pivots{order, order};
  for (std::uint32_t k = 0; k < pattern.size(); ++k) {
    pivots.rows.data()[lu.rowsPermutation().indices()[k]] = order[k];
  }
  return pivots;
}

// The operations of a factorisation with diagonal pivots, counted no further than `limit`, for the pattern made
// symmetric. Row k of L has an entry in each column on the ways up the elimination tree from its own entries to k, and
// a column of c entries takes c^2 operations (Liu, The role of elimination trees in sparse factorization, SIAM Journal
// on Matrix Analysis and Applications 11, 1990).
template <Precision Value>
double sparse_operations(const Pattern& pattern, double limit) {
  const Indices order = sparse_order<Value>(pattern);
  const Indices place = inverse_permutation(order);
  Indices unused;
  const Pattern transposed = pattern.transposed(unused);
  struct Column {
    std::uint32_t parent;
    std::uint32_t latest_row;
    std::uint32_t entries;
  };
  const std::uint32_t n = pattern.size();
  List<Column> columns(n, {n, n, 0});
  double operations = 0;
  for (std::uint32_t k = 0; k < n && operations <= limit; ++k) {
    for (const Pattern* const half : {&pattern, &transposed}) {
      for (const std::uint32_t entry : half->row(order[k])) {
        for (std::uint32_t j = place[entry]; j < k && std::exchange(columns[j].latest_row, k) != k;
             j = columns[j].parent) {
          columns[j].parent = std::min(columns[j].parent, k);
          operations += 2.0 * columns[j].entries++ + 1;
        }
      }
    }
  }
  return operations;
}

}  // namespace costate::detail
