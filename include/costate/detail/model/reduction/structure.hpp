// The structural analysis of h(x, xdot, p, t) = 0. Let s_ij be 1 if equation i reads xdot_j, and 0 if it reads only
// x_j. The analysis finds the least offsets with  d_j >= c_i + s_ij,  such that the entries with equality pair each
// equation with a variable of its own. If equation i is differentiated c_i times, the equations can then be solved for
// the derivatives of order d_j, unless their Jacobian J is singular (Pantelides, SIAM Journal on Scientific and
// Statistical Computing 9, 1988; Pryce, BIT 41, 2001).
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/detail/linear/pivots.hpp"

namespace costate::detail {

struct Offsets {
  Indices of_equations{};  // c
  Indices of_variables{};  // d

  [[nodiscard]] std::uint32_t most_differentiations() const {
    return *std::max_element(of_equations.begin(), of_equations.end());
  }

  // How far the order of entry e, which is in row i, lies below that of its variable. It is negative if these offsets
  // do not serve the pattern.
  [[nodiscard]] int slack(const Pattern& pattern, const List<bool>& has_rate, std::size_t i, std::size_t e) const {
    return static_cast<int>(of_variables[pattern.columns[e]]) - static_cast<int>(of_equations[i]) -
           (has_rate[e] ? 1 : 0);
  }
};

class StructuralAnalysis {
 public:
  // The arguments must outlive this object.
  StructuralAnalysis(const Pattern& pattern, const List<bool>& has_rate)
      : pattern_(pattern),
        has_rate_(has_rate),
        n_(pattern.size()),
        offsets_{Indices(n_, 0), Indices(n_, 0)},
        reached_from_(n_, n_) {}

  // Refuses equations that cannot be paired with variables however they are differentiated.
  Offsets run(double t) && {
    unpair();
    for (std::uint32_t i = 0; i < n_; ++i) {
      if (!pair(i, Entries::all)) {
        refuse(t);
      }
    }
    for (std::uint32_t e = 0; e < pattern_.entries(); ++e) {
      offsets_.of_variables[pattern_.columns[e]] |= has_rate_[e] ? 1U : 0U;
    }
    unpair();
    for (std::uint32_t i = 0; i < n_; ++i) {
      while (!pair(i, Entries::highest)) {
        std::for_each(rows_.begin(), rows_.end(), [&](std::uint32_t row) { ++offsets_.of_equations[row]; });
        std::for_each(columns_.begin(), columns_.end(), [&](std::uint32_t j) { ++offsets_.of_variables[j]; });
      }
    }
    return std::move(offsets_);
  }

 private:
  enum class Entries { all, highest };

  static constexpr std::size_t most_entries_shown = 6;

  void unpair() {
    row_of_.assign(n_, n_);
    column_of_.assign(n_, n_);
  }

  // Finds a variable for equation `first`, for which other equations may change theirs. After a failure, rows_ are
  // equations that have only the columns_ between them, which are one too few.
  bool pair(std::uint32_t first, Entries entries) {
    std::for_each(columns_.begin(), columns_.end(), [&](std::uint32_t j) { reached_from_[j] = n_; });
    columns_.clear();
    rows_.assign(1, first);
    for (std::size_t next = 0; next < rows_.size(); ++next) {
      const std::uint32_t i = rows_[next];
      for (std::uint32_t e = pattern_.starts[i]; e < pattern_.starts[i + 1]; ++e) {
        const std::uint32_t j = pattern_.columns[e];
        if (reached_from_[j] != n_ || (entries == Entries::highest && offsets_.slack(pattern_, has_rate_, i, e) > 0)) {
          continue;
        }
        reached_from_[j] = i;
        columns_.push_back(j);
        if (row_of_[j] == n_) {
          shift_pairs(j);
          return true;
        }
        rows_.push_back(row_of_[j]);
      }
    }
    return false;
  }

  // Each equation on the way to this free column takes the column that it has reached.
  void shift_pairs(std::uint32_t column) {
    while (column != n_) {
      row_of_[column] = reached_from_[column];
      column = std::exchange(column_of_[row_of_[column]], column);
    }
  }

  static std::string listed(const char* symbol, Indices entries) {
    std::sort(entries.begin(), entries.end());
    std::string list;
    for (std::size_t k = 0; k < std::min(entries.size(), most_entries_shown); ++k) {
      list += text(k == 0 ? "" : ", ", symbol, "[", entries[k], "]");
    }
    return entries.size() > most_entries_shown ? list + ", ..." : list;
  }

  [[noreturn]] void refuse(double t) const {
    fail(ErrorKind::singular, "implicit_dynamics has no unique solution at t = ", t, ": ", listed("h", rows_),
         columns_.empty() ? " reads no variable" : text(" read only ", listed("x", columns_), ", which is one too few"),
         ", so another variable has no equation; replace one of these equations");
  }

  const Pattern& pattern_;
  const List<bool>& has_rate_;
  std::uint32_t n_;  // also stands for no row and no column
  Offsets offsets_;
  Indices row_of_;
  Indices column_of_;
  Indices reached_from_;  // the row from which the latest search came to each column
  Indices rows_;          // that it has visited
  Indices columns_;
};

}  // namespace costate::detail
