// Matrices of formulas. Their arithmetic skips the entries that are known to be zero, so a kernel that is recorded with
// them has the exact sparsity of the model.
#pragma once

#include <cstddef>
#include <cstdint>

#include "costate/detail/base/list.hpp"
#include "costate/real.hpp"

namespace costate::detail::mpc {

// sum += a b
[[gnu::noinline]] inline void add_product(Real& sum, const Real& a, const Real& b) {
  if (!is_zero(a) && !is_zero(b)) {
    sum = is_zero(sum) ? a * b : sum + a * b;
  }
}

// Entry by entry, sum += factor term.
[[gnu::noinline]] inline void add_product(Reals& sum, const Real& factor, const Reals& term) {
  for (std::size_t i = 0; i < sum.size(); ++i) {
    add_product(sum[i], factor, term[i]);
  }
}

class FormulaMatrix {
 public:
  FormulaMatrix() = default;
  FormulaMatrix(std::size_t rows, std::size_t columns) : rows_(rows), columns_(columns), entries_(rows * columns) {}

  static FormulaMatrix identity(std::size_t rows, std::size_t columns) {
    FormulaMatrix matrix(rows, columns);
    for (std::size_t i = 0; i < rows && i < columns; ++i) {
      matrix(i, i) = 1;
    }
    return matrix;
  }

  [[nodiscard]] std::size_t rows() const { return rows_; }
  [[nodiscard]] std::size_t columns() const { return columns_; }
  Real& operator()(std::size_t i, std::size_t j) { return entries_[j * rows_ + i]; }
  const Real& operator()(std::size_t i, std::size_t j) const { return entries_[j * rows_ + i]; }

  // By columns.
  [[nodiscard]] Reals& entries() { return entries_; }
  [[nodiscard]] const Reals& entries() const { return entries_; }

  // The leading block of this size. It is filled with zeros where it reaches beyond the matrix.
  [[nodiscard, gnu::noinline]] FormulaMatrix resized(std::size_t rows, std::size_t columns) const {
    FormulaMatrix block(rows, columns);
    for (std::size_t j = 0; j < columns && j < columns_; ++j) {
      for (std::size_t i = 0; i < rows && i < rows_; ++i) {
        block(i, j) = (*this)(i, j);
      }
    }
    return block;
  }

  [[nodiscard, gnu::noinline]] FormulaMatrix transposed() const {
    FormulaMatrix result(columns_, rows_);
    for (std::size_t j = 0; j < columns_; ++j) {
      for (std::size_t i = 0; i < rows_; ++i) {
        result(j, i) = (*this)(i, j);
      }
    }
    return result;
  }

  // Adds a b, or only its lower triangle.
  [[gnu::noinline]] void add(const FormulaMatrix& a, const FormulaMatrix& b, bool only_lower = false) {
    for (std::size_t j = 0; j < columns_; ++j) {
      for (std::size_t k = 0; k < a.columns_; ++k) {
        for (std::size_t i = only_lower ? j : 0; i < rows_ && !is_zero(b(k, j)); ++i) {
          add_product((*this)(i, j), a(i, k), b(k, j));
        }
      }
    }
  }

  // Adds the lower triangle of  z' middle z.  A symmetric matrix is always held as its lower triangle.
  [[gnu::noinline]] void add_congruence(FormulaMatrix middle, const FormulaMatrix& z) {
    middle.mirror();
    FormulaMatrix right(z.rows_, z.columns_);
    right.add(middle, z);
    add(z.transposed(), right, true);
  }

  // Fills the upper triangle from the lower.
  void mirror() {
    for (std::size_t j = 0; j < columns_; ++j) {
      for (std::size_t i = 0; i < j; ++i) {
        (*this)(i, j) = (*this)(j, i);
      }
    }
  }

  // Returns sum + A v. The entries of v beyond its end count as zero.
  [[nodiscard, gnu::noinline]] Reals times(const Reals& v, Reals sum = {}) const {
    sum.resize(rows_);
    for (std::size_t j = 0; j < columns_ && j < v.size(); ++j) {
      for (std::size_t i = 0; i < rows_; ++i) {
        add_product(sum[i], (*this)(i, j), v[j]);
      }
    }
    return sum;
  }

 private:
  std::size_t rows_ = 0;
  std::size_t columns_ = 0;
  Reals entries_;
};

// Says how a matrix passes from one kernel to the next. Only the entries that are not constant are stored.
class StoredMatrix {
 public:
  StoredMatrix() = default;

  explicit StoredMatrix(const FormulaMatrix& matrix)
      : constants_(matrix.rows(), matrix.columns()), places_(matrix.entries().size(), missing) {
    for (std::size_t i = 0; i < places_.size(); ++i) {
      constants_.entries()[i] = Recorder::is_constant(matrix.entries()[i]) ? matrix.entries()[i] : Real();
    }
    widen(matrix);
  }

  // Also stores the entries in which this matrix differs from the constants. Returns whether there were any.
  [[gnu::noinline]] bool widen(const FormulaMatrix& matrix) {
    const std::uint32_t before = size_;
    for (std::size_t i = 0; i < places_.size(); ++i) {
      if (places_[i] == missing &&
          !Recorder::is_constant(matrix.entries()[i], Recorder::value(constants_.entries()[i]))) {
        places_[i] = size_++;
      }
    }
    return size_ > before;
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  // Where an entry is stored, or `missing` if it is constant.
  [[nodiscard]] std::uint32_t place(std::size_t i, std::size_t j) const { return places_[j * constants_.rows() + i]; }

  // The value of a constant entry. For a stored one it is the value that the first matrix had, or zero.
  [[nodiscard]] double constant(std::size_t i, std::size_t j) const { return Recorder::value(constants_(i, j)); }

  [[nodiscard, gnu::noinline]] Reals pack(const FormulaMatrix& matrix) const {
    Reals stored(size_);
    for (std::size_t i = 0; i < places_.size(); ++i) {
      if (places_[i] != missing) {
        stored[places_[i]] = matrix.entries()[i];
      }
    }
    return stored;
  }

  [[nodiscard, gnu::noinline]] FormulaMatrix unpack(const Reals& stored) const {
    FormulaMatrix matrix = constants_;
    for (std::size_t i = 0; i < places_.size(); ++i) {
      if (places_[i] != missing) {
        matrix.entries()[i] = stored[places_[i]];
      }
    }
    return matrix;
  }

 private:
  FormulaMatrix constants_;
  Indices places_;
  std::uint32_t size_ = 0;
};

// Gaussian elimination of a square matrix, without a search for pivots.
class FormulaLu {
 public:
  [[gnu::noinline]] explicit FormulaLu(FormulaMatrix matrix) : factors_(std::move(matrix)) {
    FormulaMatrix& a = factors_;
    for (std::size_t k = 0; k < a.rows(); ++k) {
      a(k, k) = 1 / a(k, k);
      for (std::size_t i = k + 1; i < a.rows(); ++i) {
        a(i, k) = is_zero(a(i, k)) ? Real() : -a(i, k) * a(k, k);
        for (std::size_t j = k + 1; j < a.rows(); ++j) {
          add_product(a(i, j), a(i, k), a(k, j));
        }
      }
    }
  }

  // Replaces the right-hand side that starts at `x` by the solution.
  [[gnu::noinline]] void solve(Real* x) const {
    const std::size_t n = factors_.rows();
    for (std::size_t i = 0; i < n; ++i) {
      for (std::size_t j = 0; j < i; ++j) {
        add_product(x[i], factors_(i, j), x[j]);
      }
    }
    for (std::size_t i = n; i-- > 0;) {
      Real known;
      for (std::size_t j = i + 1; j < n; ++j) {
        add_product(known, factors_(i, j), x[j]);
      }
      x[i] = is_zero(x[i]) && is_zero(known) ? Real() : (x[i] - known) * factors_(i, i);
    }
  }

 private:
  FormulaMatrix factors_;  // the negated multipliers, the reciprocals of the pivots, and the rest of U
};

}  // namespace costate::detail::mpc
