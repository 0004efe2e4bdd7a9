// LU factors of the matrices  shift * A + B  for up to four complex shifts, one in each lane of a pack.
//
// An integrator factors the same pattern hundreds of times. So pivots are searched for once, by a dense or a sparse LU,
// and kept while they stay large enough; each further factorisation only repeats the arithmetic, row by row
// (Davis and Palamadai Natarajan, Algorithm 907: KLU, ACM Transactions on Mathematical Software 37, 2010).
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>

#include "costate/detail/base/pack.hpp"
#include "costate/detail/base/snapshot.hpp"
#include "costate/detail/linear/pivots.hpp"

namespace costate::detail {

// The first shift is real. A solve takes 1, 3, 5 or 7 real vectors: one for the first shift, and then a real and an
// imaginary part for each further shift.
template <Precision Scalar>
struct Shifts {
  std::array<Scalar, pack_size> real{};
  std::array<Scalar, pack_size> imaginary{};
};

// The pattern of L and U together, in the order of the pivots.
struct Fill {
  Pattern pattern{};
  Indices diagonal{};     // the entry of each pivot
  Indices alike{};        // how many rows of U from this one on have the same columns beyond each other
  double operations = 0;  // of one factorisation

  // Finds the fill of `matrix` for these pivots.
  static Fill of(const Pattern& matrix, const Indices& rows, const Indices& place_of_column) {
    Fill fill;
    Indices seen(matrix.size(), matrix.size());
    Indices pending;  // a heap with the least column on top
    for (std::uint32_t k = 0; k < matrix.size(); ++k) {
      const auto add = [&](std::uint32_t column) {
        if (std::exchange(seen[column], k) != k) {
          pending.push_back(column);
          std::push_heap(pending.begin(), pending.end(), std::greater<>());
        }
      };
      add(k);
      for (const std::uint32_t j : matrix.row(rows[k])) {
        add(place_of_column[j]);
      }
      while (!pending.empty()) {
        std::pop_heap(pending.begin(), pending.end(), std::greater<>());
        const std::uint32_t j = pending.back();
        pending.pop_back();
        if (j == k) {
          fill.diagonal.push_back(fill.pattern.entries());
        }
        fill.pattern.columns.push_back(j);
        if (j >= k) {
          continue;
        }
        for (std::uint32_t e = fill.diagonal[j] + 1; e < fill.pattern.starts[j + 1]; ++e) {
          add(fill.pattern.columns[e]);
          ++fill.operations;
        }
      }
      fill.pattern.end_row();
    }
    fill.count_alike();
    return fill;
  }

 private:
  void count_alike() {
    alike.assign(diagonal.size(), 1);
    for (auto k = static_cast<std::uint32_t>(alike.size()); k-- > 1;) {
      const std::uint32_t* const columns = pattern.columns.data();
      if (std::equal(columns + diagonal[k - 1] + 1, columns + pattern.starts[k], columns + diagonal[k],
                     columns + pattern.starts[k + 1])) {
        alike[k - 1] += alike[k];
      }
    }
  }
};

template <Precision Scalar>
class Lu {
 public:
  Lu(const Pattern& pattern, bool transposed, PivotSearch search)
      : pattern_(pattern), sources_(pattern.entries()), search_(search) {
    std::iota(sources_.begin(), sources_.end(), 0U);
    if (transposed) {
      pattern_ = pattern.transposed(sources_);
    }
  }

  [[nodiscard]] double operations() const { return fill_.operations; }
  [[nodiscard]] std::size_t entries() const { return fill_.pattern.entries(); }

  // After a failed factorisation, a row that depends on the others, if one is known.
  [[nodiscard]] std::optional<std::size_t> dependent_row() const { return dependent_row_; }

  // The values are in the order of the pattern given. Returns false if a matrix is singular to working precision.
  bool factor(const Scalar* a, const Scalar* b, const Shifts<Scalar>& shifts) {
    if (refactor(a, b, shifts) &&
        growth_.pack().largest() <= std::max(harmless_growth, most_added_growth * first_growth_)) {
      return true;
    }
    const bool regular = choose_pivots(a, b, shifts.real[0]) && refactor(a, b, shifts);
    first_growth_ = growth_.pack().largest();
    return regular;
  }

  // The next factorisation searches for its pivots.
  void forget_pivots() { factors_.clear(); }

  // Covers only the pivots. After restoring them, refactor() brings back the factors.
  void save_or_restore(Snapshot& snapshot) {
    bool chosen = !factors_.empty();
    snapshot(chosen, pivots_.rows, pivots_.columns, first_growth_);
    if (snapshot.restoring()) {
      if (chosen) {
        lay_out_factors();
      } else {
        forget_pivots();
      }
    }
  }

  // Factors with the pivots as they are. Returns false if there are none, or if one of them vanishes.
  bool refactor(const Scalar* a, const Scalar* b, const Shifts<Scalar>& shifts) {
    if (factors_.empty()) {
      return false;
    }
    const std::uint32_t n = pattern_.size();
    const std::uint32_t size = fill_.operations > operations_per_row_for_groups * n ? group : 1;
    growth_ = {};
    std::array<Row, group> rows;
    for (std::uint32_t first = 0; first < n; first += size) {
      const std::uint32_t count = std::min(size, n - first);
      for (std::uint32_t r = 0; r < count; ++r) {
        rows[r] = scatter(first + r, work_.data() + r * (n | 1U) * Number::size, a, b, shifts);
      }
      if (count > 1) {
        eliminate_in_bands(rows, first, count);
      }
      for (std::uint32_t r = 0; r < count; ++r) {
        eliminate_before(first + r, rows[r], first + r);
        if (!store(rows[r], first + r)) {
          dependent_row_ = pivots_.rows[first + r];
          return false;
        }
      }
    }
    return true;
  }

  // Factors one real matrix.
  bool factor(const Scalar* values) { return factor(values, values, {}); }

  // Solves in place for `count` vectors, `stride` apart.
  void solve(Scalar* b, std::size_t count = 1, std::size_t stride = 0) {
    if (count == 1) {
      solve_real(b);
      return;
    }
    at_processor_width<avx2_bytes>([&]<std::size_t Bytes>(Width<Bytes>) { solve_complex<Bytes>(b, count, stride); });
  }

 private:
  // A complex number in each lane.
  template <std::size_t Bytes>
  struct NumberIn {
    using Part = PackIn<Scalar, Bytes>;
    static constexpr std::size_t size = 2 * pack_size;

    Part real;
    Part imaginary;

    [[gnu::always_inline]] static NumberIn at(const Scalar* numbers, std::size_t i) {
      return {Part::load_once(numbers + i * size), Part::load_once(numbers + i * size + pack_size)};
    }

    [[gnu::always_inline]] void put(Scalar* numbers, std::size_t i) const {
      real.store(numbers + i * size);
      imaginary.store(numbers + i * size + pack_size);
    }

    [[gnu::always_inline]] NumberIn operator*(const NumberIn& other) const {
      return {real * other.real - imaginary * other.imaginary, real * other.imaginary + imaginary * other.real};
    }

    [[gnu::always_inline]] NumberIn operator+(const NumberIn& other) const {
      return {real + other.real, imaginary + other.imaginary};
    }
    [[gnu::always_inline]] NumberIn operator-(const NumberIn& other) const {
      return {real - other.real, imaginary - other.imaginary};
    }

    [[nodiscard, gnu::always_inline]] Part norm() const { return magnitude(real) + magnitude(imaginary); }
  };

  // Only the elimination and the solve take the width of the processor. All else has that of the unit.
  using Number = NumberIn<register_bytes>;

  // These are plain numbers, so that registers of any width can work on them.
  struct Largest {
    std::array<Scalar, pack_size> sizes{};

    [[nodiscard, gnu::always_inline]] Pack<Scalar> pack() const { return load(sizes.data()); }

    template <std::size_t Bytes>
    [[gnu::always_inline]] void add(const NumberIn<Bytes>& number) {
      larger(PackIn<Scalar, Bytes>::load(sizes.data()), number.norm()).store(sizes.data());
    }
  };

  template <std::size_t Bytes>
  [[gnu::always_inline]] void solve_complex(Scalar* b, std::size_t count, std::size_t stride) {
    using Complex = NumberIn<Bytes>;
    const std::uint32_t n = pattern_.size();
    const std::uint32_t* const columns = fill_.pattern.columns.data();
    const std::uint32_t* const starts = fill_.pattern.starts.data();
    const std::uint32_t* const diagonal = fill_.diagonal.data();
    const Scalar* const factors = factors_.data();
    Scalar* const x = work_.data();
    const auto remainder = [&](Complex value, std::uint32_t first, std::uint32_t last) __attribute__((always_inline)) {
      // The terms go into two sums, so that the additions overlap.
      const auto term = [&](std::uint32_t e) __attribute__((always_inline)) {
        return Complex::at(factors, e) * Complex::at(x, columns[e]);
      };
      Complex other;
      std::uint32_t e = first;
      for (; e + 1 < last; e += 2) {
        other = other + term(e);
        value = value - term(e + 1);
      }
      return e < last ? value - other - term(e) : value - other;
    };
    for (std::uint32_t k = 0; k < n; ++k) {
      const Scalar* const entry = b + pivots_.rows[k];
      const auto part = [&](std::size_t i) { return i < count ? entry[i * stride] : 0; };
      remainder({{part(0), part(1), part(3), part(5)}, {0, part(2), part(4), part(6)}}, starts[k], diagonal[k])
          .put(x, k);
    }
    for (std::uint32_t k = n; k-- > 0;) {
      (remainder(Complex::at(x, k), diagonal[k] + 1, starts[k + 1]) * Complex::at(factors, diagonal[k])).put(x, k);
      Scalar* const entry = b + pivots_.columns[k];
      const Scalar* const lanes = x + k * Complex::size;
      entry[0] = lanes[0];
      for (std::size_t lane = 1; 2 * lane < count; ++lane) {
        entry[(2 * lane - 1) * stride] = lanes[lane];
        entry[2 * lane * stride] = lanes[pack_size + lane];
      }
    }
  }

  // Solves with the first shift alone.
  void solve_real(Scalar* b) {
    const std::uint32_t* const columns = fill_.pattern.columns.data();
    const Scalar* const factors = factors_.data();
    Scalar* const x = work_.data();
    const auto remainder = [&](Scalar value, std::uint32_t first, std::uint32_t last) {
      for (std::uint32_t e = first; e < last; ++e) {
        value -= factors[e * Number::size] * x[columns[e]];
      }
      return value;
    };
    for (std::uint32_t k = 0; k < pattern_.size(); ++k) {
      x[k] = remainder(b[pivots_.rows[k]], fill_.pattern.starts[k], fill_.diagonal[k]);
    }
    for (std::uint32_t k = pattern_.size(); k-- > 0;) {
      x[k] = remainder(x[k], fill_.diagonal[k] + 1, fill_.pattern.starts[k + 1]) *
             factors[fill_.diagonal[k] * Number::size];
      b[pivots_.columns[k]] = x[k];
    }
  }

  bool choose_pivots(const Scalar* a, const Scalar* b, Scalar shift) {
    const std::uint32_t n = pattern_.size();
    Buffer<double> values(sources_.size());
    for (std::size_t e = 0; e < values.size(); ++e) {
      values[e] = shift * a[sources_[e]] + b[sources_[e]];
    }
    factors_.clear();
    dependent_row_.reset();
    if (first_not_finite(values.data(), values.size()) < values.size()) {
      return false;
    }
    pivots_ = search_(pattern_, values, epsilon<Scalar>);
    place_of_column_.assign(n, 0);
    if (pivots_.rows.size() < n) {
      for (const std::uint32_t row : pivots_.rows) {
        place_of_column_[row] = 1;
      }
      if (!pivots_.rows.empty() || n == 1) {
        dependent_row_ = std::find(place_of_column_.begin(), place_of_column_.end(), 0U) - place_of_column_.begin();
      }
      return false;
    }
    lay_out_factors();
    return true;
  }

  void lay_out_factors() {
    const std::uint32_t n = pattern_.size();
    place_of_column_.resize(n);
    for (std::uint32_t k = 0; k < n; ++k) {
      place_of_column_[pivots_.columns[k]] = k;
    }
    fill_ = Fill::of(pattern_, pivots_.rows, place_of_column_);
    factors_.resize(fill_.pattern.entries() * Number::size);
    work_.resize(group * (n | 1U) * Number::size);
  }

  // Large factors do not fit the caches, so a group of rows takes turns with a band of pivot rows.
  static constexpr std::uint32_t group = 8;
  static constexpr std::uint32_t band = 16;
  // With fewer operations for each row, the turns would cost more than they save.
  static constexpr double operations_per_row_for_groups = 20;
  // Old pivots are kept while the multipliers stay below this size, which costs few digits,
  static constexpr Scalar harmless_growth = 1e4;
  // or within this factor of their size when the pivots were chosen, since a new search might do no better.
  static constexpr Scalar most_added_growth = 100;
  // A pivot is taken to carry one rounding for each row, and these few more. The share of its terms that counts as
  // rounding is capped, because a large matrix in float would otherwise seem singular.
  static constexpr std::uint32_t fewest_roundings = 8;
  static constexpr double most_pivot_rounding = 1e-5;

  // A row while it is eliminated.
  struct Row {
    Scalar* values;      // by column
    std::uint32_t next;  // the entry of L to eliminate next
    Largest terms;       // the largest that its pivot has been
  };

  // Spreads row k of the matrices over `values`, by column.
  [[gnu::always_inline]] Row scatter(std::uint32_t k, Scalar* values, const Scalar* a, const Scalar* b,
                                     const Shifts<Scalar>& shifts) const {
    const Number shift{load(shifts.real.data()), load(shifts.imaginary.data())};
    for (const std::uint32_t j : fill_.pattern.row(k)) {
      Number().put(values, j);
    }
    for (std::uint32_t e = pattern_.starts[pivots_.rows[k]], last = pattern_.starts[pivots_.rows[k] + 1]; e < last;
         ++e) {
      Number{a[sources_[e]] * shift.real + b[sources_[e]], a[sources_[e]] * shift.imaginary}.put(
          values, place_of_column_[pattern_.columns[e]]);
    }
    return {values, fill_.pattern.starts[k], {}};
  }

  // Eliminates the columns before `first` from a group of rows that starts there.
  void eliminate_in_bands(std::array<Row, group>& rows, std::uint32_t first, std::uint32_t count) {
    for (std::uint32_t limit = band; limit < first + band; limit += band) {
      for (std::uint32_t r = 0; r < count; ++r) {
        eliminate_before(std::min(limit, first), rows[r], first + r);
      }
      limit = std::max(limit, next_column(rows, count) / band * band);
    }
  }

  [[nodiscard]] std::uint32_t next_column(const std::array<Row, group>& rows, std::uint32_t count) const {
    std::uint32_t least = pattern_.size();
    for (std::uint32_t r = 0; r < count; ++r) {
      least = std::min(least, fill_.pattern.columns[rows[r].next]);
    }
    return least;
  }

  [[gnu::noinline]] void eliminate_before(std::uint32_t limit, Row& row, std::uint32_t k) {
    at_processor_width<avx2_bytes>([&, limit, k]<std::size_t Bytes>(Width<Bytes>) {
      for (std::uint32_t j = fill_.pattern.columns[row.next]; j < limit; j = fill_.pattern.columns[row.next]) {
        const std::uint32_t alike = std::min(fill_.alike[j], limit - j);
        if (alike >= 4) {
          eliminate<Bytes, 4>(row, j, k);
        } else if (alike >= 2) {
          eliminate<Bytes, 2>(row, j, k);
        } else {
          eliminate<Bytes, 1>(row, j, k);
        }
      }
    });
  }

  // Subtracts multiples of the pivot rows from j on, which are alike, in one pass over row k.
  template <std::size_t Bytes, std::uint32_t Count>
  [[gnu::always_inline]] void eliminate(Row& row, std::uint32_t j, std::uint32_t k) {
    using Complex = NumberIn<Bytes>;
    Scalar* const factors = factors_.data();
    Scalar* const values = row.values;
    std::array<Complex, Count> l;
    std::array<const Scalar*, Count> u;
#pragma GCC unroll 4
    for (std::uint32_t i = 0; i < Count; ++i) {
      Complex v = Complex::at(values, j + i);
#pragma GCC unroll 4
      for (std::uint32_t earlier = 0; earlier < i; ++earlier) {
        v = v - l[earlier] * Complex::at(factors, fill_.diagonal[j + earlier] + i - earlier);
      }
      l[i] = v * Complex::at(factors, fill_.diagonal[j + i]);
      l[i].put(factors, row.next++);
      u[i] = factors + (fill_.diagonal[j + i] + Count - i) * Complex::size;
      growth_.add(l[i]);
    }
    row.terms.add(Complex::at(values, k));
    const std::uint32_t* const columns = fill_.pattern.columns.data() + fill_.diagonal[j] + Count;
    for (std::uint32_t e = 0, count = fill_.pattern.starts[j + 1] - fill_.diagonal[j] - Count; e < count; ++e) {
      // The products are added in pairs, so that they overlap.
      const auto term = [&](std::uint32_t i) __attribute__((always_inline)) { return l[i] * Complex::at(u[i], e); };
      const Complex v = Complex::at(values, columns[e]) - term(0);
      if constexpr (Count == 4) {
        ((v - term(1)) - (term(2) + term(3))).put(values, columns[e]);
      } else {
        (Count == 2 ? v - term(Count - 1) : v).put(values, columns[e]);
      }
    }
  }

  // Stores row k of U with the inverse of its pivot, unless that pivot is only the rounding of its terms.
  [[gnu::always_inline]] bool store(const Row& row, std::uint32_t k) {
    const auto rounding =
        static_cast<Scalar>(std::min(epsilon<Scalar> * (fewest_roundings + pattern_.size()), most_pivot_rounding));
    const Number pivot = Number::at(row.values, k);
    // The pivot is scaled before it is inverted, since its square may overflow.
    const Pack<Scalar> scale = Scalar{1} / pivot.norm();
    const Number unit{pivot.real * scale, pivot.imaginary * scale};
    const Pack<Scalar> factor = scale / (unit.real * unit.real + unit.imaginary * unit.imaginary);
    Number{unit.real * factor, Scalar{0} - unit.imaginary * factor}.put(factors_.data(), fill_.diagonal[k]);
    for (std::uint32_t e = fill_.diagonal[k] + 1, last = fill_.pattern.starts[k + 1]; e < last; ++e) {
      Number::at(row.values, fill_.pattern.columns[e]).put(factors_.data(), e);
    }
    return (rounding * row.terms.pack() - pivot.norm()).largest() < 0;
  }

  Pattern pattern_;
  Indices sources_;  // where the value of each entry is
  PivotSearch search_;
  Pivots pivots_;
  Indices place_of_column_;
  Fill fill_;
  Buffer<Scalar> factors_;
  Buffer<Scalar> work_;
  Largest growth_;  // the largest multipliers
  Scalar first_growth_ = 0;
  std::optional<std::size_t> dependent_row_;
};

}  // namespace costate::detail
