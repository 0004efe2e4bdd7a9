// Whether x' = A x decays, from the eigenvalues of A. They come from the double-shift QR iteration on a balanced
// Hessenberg form (Golub and Van Loan, Matrix Computations, section 7.5). Eigen's solver would take longer to compile
// than all the rest of the search for a steady state.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <utility>

#include "costate/detail/sensitivity/steady/row_basis.hpp"

namespace costate::detail {

struct Stability {
  double growth = 0;     // the largest real part of an eigenvalue, if it is positive beyond doubt
  bool circles = false;  // An oscillation neither grows nor decays.
  bool is_known = true;

  [[nodiscard]] bool may_attract() const { return growth == 0 && !circles; }
};

// Whether Gershgorin's discs, of the rows or of the columns, lie in the left half plane.
inline bool has_dominant_diagonal(const List<NoisyRow>& rows) {
  Buffer<double> of_row(rows.size());
  Buffer<double> of_column(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (const auto& [j, value, noise] : rows[i]) {
      const double excess = (i == j ? value : std::abs(value)) - std::max(noise, 4 * epsilon<double> * std::abs(value));
      of_row[i] += excess;
      of_column[j] += excess;
    }
  }
  return *std::max_element(of_row.begin(), of_row.end()) <= 0 ||
         *std::max_element(of_column.begin(), of_column.end()) <= 0;
}

class StabilityTest {
 public:
  // A is the part of `rows` whose rows and columns are `included`.
  static Stability of(const List<NoisyRow>& rows, List<bool> included) {
    StabilityTest test;
    test.peel(rows, included);
    Indices place(rows.size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      place[i] = static_cast<std::uint32_t>(test.n_);
      test.n_ += included[i] ? 1U : 0U;
    }
    if (test.n_ > largest_size) {
      test.found_.is_known = false;
      return test.found_;
    }
    test.values_.resize(test.n_ * test.n_);
    for_each_entry(rows, included,
                   [&](std::size_t i, const NoisyEntry& entry) { test.a(place[i], place[entry.index]) = entry.value; });
    test.balance();
    test.make_hessenberg();
    test.iterate();
    return test.found_;
  }

 private:
  // Beyond this size the eigenvalues would cost far more than following the flow.
  static constexpr std::size_t largest_size = 400;
  // The error of an eigenvalue, as a share of the largest entry.
  static constexpr double relative_doubt = 256 * epsilon<double>;

  template <class Visit>
  static void for_each_entry(const List<NoisyRow>& rows, const List<bool>& included, Visit visit) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      for (const NoisyEntry& entry : rows[i]) {
        if (included[i] && included[entry.index]) {
          visit(i, entry);
        }
      }
    }
  }

  double& a(std::size_t i, std::size_t j) { return values_[i * n_ + j]; }

  // A state that reads no other, or that no other reads, has its diagonal entry as an exact eigenvalue.
  void peel(const List<NoisyRow>& rows, List<bool>& included) {
    for (bool has_peeled = true; std::exchange(has_peeled, false);) {
      List<bool> reads(rows.size(), false);
      List<bool> is_read(rows.size(), false);
      Buffer<double> diagonal(rows.size());
      for_each_entry(rows, included, [&](std::size_t i, const NoisyEntry& entry) {
        if (i == entry.index) {
          diagonal[i] = entry.value;
        } else {
          reads[i] = is_read[entry.index] = true;
        }
      });
      for (std::size_t i = 0; i < rows.size(); ++i) {
        if (included[i] && !(reads[i] && is_read[i])) {
          note(diagonal[i], 0);
          included[i] = false;
          has_peeled = true;
        }
      }
    }
  }

  void note(double real, double imaginary) {
    // An oscillation whose frequency is this far above the doubt is no artefact of rounding.
    constexpr double clear_margin = 1e4;
    found_.growth = std::max(found_.growth, real > doubt_ ? real : 0);
    found_.circles = found_.circles || (std::abs(real) <= doubt_ && imaginary > clear_margin * doubt_);
  }

  // Scales the states so that the units of the model do not matter.
  void balance() {
    constexpr int sweeps = 6;
    for (std::size_t step = 0; step < sweeps * n_; ++step) {
      const std::size_t i = step % n_;
      double row = 0;
      double column = 0;
      for (std::size_t j = 0; j < n_; ++j) {
        row += j == i ? 0 : std::abs(a(i, j));
        column += j == i ? 0 : std::abs(a(j, i));
      }
      const double factor = std::ldexp(1.0, (std::ilogb(row) - std::ilogb(column)) / 2);
      for (std::size_t j = 0; j < n_ && factor != 1; ++j) {
        a(i, j) /= factor;
        a(j, i) *= factor;
      }
    }
    doubt_ = relative_doubt * largest_magnitude(values_.data(), values_.size());
  }

  // By elimination with pivoting, which skips the zeros of a sparse matrix.
  void make_hessenberg() {
    for (std::size_t k = 1; k < n_; ++k) {
      std::size_t best = k;
      for (std::size_t i = k; i < n_; ++i) {
        best = std::abs(a(i, k - 1)) > std::abs(a(best, k - 1)) ? i : best;
      }
      for (std::size_t j = 0; j < n_; ++j) {
        std::swap(a(k, j), a(best, j));
      }
      for (std::size_t i = 0; i < n_; ++i) {
        std::swap(a(i, k), a(i, best));
      }
      for (std::size_t i = k + 1; i < n_; ++i) {
        if (a(i, k - 1) != 0) {
          eliminate(i, k);
        }
      }
    }
  }

  void eliminate(std::size_t i, std::size_t k) {
    const double factor = std::exchange(a(i, k - 1), 0) / a(k, k - 1);
    for (std::size_t j = k; j < n_; ++j) {
      a(i, j) -= factor * a(k, j);
    }
    for (std::size_t j = 0; j < n_; ++j) {
      a(j, k) += factor * a(j, i);
    }
  }

  void iterate() {
    constexpr int most_sweeps = 100;  // for one pair of eigenvalues, which usually takes three
    int sweeps = 0;
    for (std::size_t end = n_; end > 0 && found_.is_known;) {
      std::size_t first = end - 1;
      while (first > 0 && std::abs(a(first, first - 1)) > doubt_ * (epsilon<double> / relative_doubt)) {
        --first;
      }
      if (end - first > 2) {
        sweep(first, end, ++sweeps);
        found_.is_known = sweeps < most_sweeps;
        continue;
      }
      const std::size_t last = end - 1;
      const double half_gap = (a(first, first) - a(last, last)) / 2;
      const double square = first == last ? 0 : half_gap * half_gap + a(first, last) * a(last, first);
      note(a(last, last) + half_gap + std::sqrt(std::max(square, 0.0)), std::sqrt(std::max(-square, 0.0)));
      end = first;
      sweeps = 0;
    }
  }

  // One step on the block from `first` to `end`, shifted by the eigenvalues of its last two rows.
  void sweep(std::size_t first, std::size_t end, int count) {
    constexpr int period_of_odd_shifts = 10;  // which break the cycles that symmetry can cause
    const std::size_t last = end - 1;
    const double nudge =
        count % period_of_odd_shifts == 0 ? std::abs(a(last, last - 1)) + std::abs(a(last - 1, last - 2)) : 0;
    const double near = a(first, first) - a(last, last) - nudge;
    const double far = a(first, first) - a(last - 1, last - 1) - nudge;
    const double below = a(first + 1, first);
    std::array v{near * far - a(last, last - 1) * a(last - 1, last) + a(first, first + 1) * below,
                 below * (near + far + a(first + 1, first + 1) - a(first, first)), below * a(first + 2, first + 1)};
    for (std::size_t k = first; k < last; ++k) {
      if (k > first) {
        v = {a(k, k - 1), a(k + 1, k - 1), k + 2 < end ? a(k + 2, k - 1) : 0};
      }
      reflect(v, k, first, end);
    }
  }

  // Applies from both sides the reflection that maps v, in the rows from k on, to a multiple of the first unit vector.
  void reflect(const std::array<double, 3>& v, std::size_t k, std::size_t first, std::size_t end) {
    const double length = std::copysign(std::sqrt(v[0] * v[0] + v[1] * v[1] + v[2] * v[2]), v[0]);
    if (length == 0) {
      return;
    }
    const double head = v[0] + length;
    const double scale = head / length;
    const double u1 = v[1] / head;
    const double u2 = v[2] / head;
    const auto apply = [=](double& x, double& y, double& z) {
      const double share = scale * (x + u1 * y + u2 * z);
      x -= share;
      y -= share * u1;
      z -= share * u2;
    };
    // In the last two rows u2 is zero, so any entry may stand for the third.
    const std::size_t third = std::min(k + 2, end - 1);
    for (std::size_t j = k > first ? k - 1 : first; j < end; ++j) {
      apply(a(k, j), a(k + 1, j), a(third, j));
    }
    for (std::size_t i = first; i < std::min(k + 4, end); ++i) {
      apply(a(i, k), a(i, k + 1), a(i, third));
    }
  }

  std::size_t n_ = 0;
  Buffer<double> values_;
  double doubt_ = 0;
  Stability found_;
};

}  // namespace costate::detail
