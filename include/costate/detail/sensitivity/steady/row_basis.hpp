// Gaussian elimination, one row at a time, of a matrix whose rank is not known. Each entry carries its uncertainty, and
// counts as zero below it. So the rank depends neither on units nor on how slow a process is, as it would with a
// threshold on singular values.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

// An entry of a sparse vector.
struct NoisyEntry {
  std::size_t index = 0;
  double value = 0;
  double noise = 0;
};

using NoisyRow = List<NoisyEntry>;

class RowBasis {
 public:
  // Each row takes as its pivot the entry that is largest when multiplied by the weight of its column.
  explicit RowBasis(Buffer<double> weights = {}) : weights_(std::move(weights)), work_(weights_.size()) {}

  [[nodiscard]] std::size_t rows() const { return rows_.size(); }
  [[nodiscard]] std::size_t rank() const { return rank_; }
  [[nodiscard]] bool is_dependent(std::size_t row) const { return rows_[row].pivot.value == 0; }
  [[nodiscard]] std::size_t pivot_column(std::size_t row) const { return rows_[row].pivot.index; }

  void add(const NoisyRow& given) {
    Row row;
    row.others = reduce(given, rows_.size(), row.factors);
    const auto merit = [&](const NoisyEntry& entry) { return std::abs(entry.value) * weights_[entry.index]; };
    if (!row.others.empty()) {
      for (NoisyEntry& entry : row.others) {
        if (merit(entry) > merit(row.others.back())) {
          std::swap(entry, row.others.back());
        }
      }
      row.pivot = row.others.back();
      row.others.pop_back();
      ++rank_;
    }
    rows_.push_back(std::move(row));
  }

  // Returns what is left of `given` once the first `count` rows have cleared their pivot columns in it. `factors`
  // receives the multiples of those rows that were subtracted.
  NoisyRow reduce(const NoisyRow& given, std::size_t count, NoisyRow& factors) {
    for (const NoisyEntry& entry : given) {
      work_[entry.index] = {entry.index, entry.value, std::max(entry.noise, least_noise * std::abs(entry.value))};
    }
    for (std::size_t k = 0; k < count; ++k) {
      const NoisyEntry& pivot = rows_[k].pivot;
      const NoisyEntry entry = is_dependent(k) ? NoisyEntry() : std::exchange(work_[pivot.index], {});
      if (is_significant(entry)) {
        const double factor = entry.value / pivot.value;
        const double noise = std::max(entry.noise, std::abs(factor) * pivot.noise) / std::abs(pivot.value);
        subtract(factors.push_back({k, factor, noise}), rows_[k].others, work_);
      }
    }
    return take_significant(work_);
  }

  // Returns the coefficients with which the given rows add up to zero, for a row that depends on those before it.
  [[nodiscard]] NoisyRow dependence(std::size_t row) const {
    NoisyRow coefficients(row + 1);
    coefficients[row] = {row, 1, least_noise};
    for (std::size_t k = row + 1; k-- > 0;) {
      if (is_significant(coefficients[k])) {
        subtract(coefficients[k], rows_[k].factors, coefficients);
      }
    }
    return take_significant(coefficients);
  }

  // Solves the independent rows for the right-hand side `b`, which has an entry for each row and is overwritten.
  // Returns whether the dependent rows then hold too, within their noise.
  bool solve(NoisyRow& b, double* x) const {
    bool is_consistent = true;
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      for (const NoisyEntry& factor : rows_[i].factors) {
        subtract(factor, b[factor.index], b[i]);
      }
      is_consistent = is_consistent && !(is_dependent(i) && is_significant(b[i]));
    }
    std::fill_n(x, weights_.size(), 0);
    for (std::size_t i = rows_.size(); i-- > 0;) {
      double sum = b[i].value;
      for (const NoisyEntry& entry : rows_[i].others) {
        sum -= entry.value * x[entry.index];
      }
      if (!is_dependent(i)) {
        x[pivot_column(i)] = sum / rows_[i].pivot.value;
      }
    }
    return is_consistent;
  }

 private:
  // The noise of a sum is taken as that of its worst term, because adding the bounds up would make them grow
  // exponentially. This margin over the rounding of one operation makes up for it.
  static constexpr double least_noise = 32 * epsilon<double>;

  struct Row {
    NoisyEntry pivot;  // zero in a dependent row
    NoisyRow others;
    NoisyRow factors;
  };

  static bool is_significant(const NoisyEntry& entry) { return std::abs(entry.value) > entry.noise; }

  static void subtract(const NoisyEntry& factor, const NoisyEntry& term, NoisyEntry& from) {
    from.value -= factor.value * term.value;
    from.noise = std::max({from.noise, std::abs(factor.value) * term.noise, factor.noise * std::abs(term.value)});
  }

  static void subtract(const NoisyEntry& factor, const NoisyRow& sparse, NoisyRow& dense) {
    for (const NoisyEntry& term : sparse) {
      subtract(factor, term, dense[term.index]);
    }
  }

  // Leaves `dense` zero.
  static NoisyRow take_significant(NoisyRow& dense) {
    NoisyRow sparse;
    for (std::size_t j = 0; j < dense.size(); ++j) {
      if (is_significant(dense[j])) {
        sparse.push_back({j, dense[j].value, dense[j].noise});
      }
      dense[j] = {};
    }
    return sparse;
  }

  Buffer<double> weights_;
  NoisyRow work_;
  List<Row> rows_;
  std::size_t rank_ = 0;
};

}  // namespace costate::detail
