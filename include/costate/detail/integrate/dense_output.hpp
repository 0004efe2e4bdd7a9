// A solution as a piecewise polynomial in time; see tableau.hpp for the form of each piece.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/detail/base/pack.hpp"
#include "costate/detail/base/span.hpp"
#include "costate/detail/integrate/instant.hpp"

namespace costate::detail {

// Writes r_0 to r_3 from the values and the slopes at both ends.
template <Precision Scalar>
void hermite_coefficients(const Scalar* y, const Scalar* y_next, const Scalar* slope, const Scalar* next_slope,
                          Scalar h, std::size_t width, Scalar* r) {
  for_each_pack<Scalar>(width, [=]<class P>(P, std::size_t i) {
    const P change = P::load(y_next + i) - P::load(y + i);
    const P bend = h * P::load(slope + i) - change;
    P::load(y + i).store(r + i);
    change.store(r + width + i);
    bend.store(r + 2 * width + i);
    (change - bend - h * P::load(next_slope + i)).store(r + 3 * width + i);
  });
}

// Evaluates the polynomial with the coefficients r at the fraction s of its step.
template <Precision Scalar, std::convertible_to<std::size_t> Degree>
[[gnu::always_inline]] inline void evaluate_piece(const Scalar* r, Degree degree, std::size_t width, Scalar s,
                                                  Scalar* y) {
  for_each_processor_pack<Scalar>(width, [=]<class P>(P value, std::size_t i) {
    value = P::load(r + degree * width + i);
#pragma GCC unroll 7
    for (std::size_t k = degree; k > 0; --k) {
      value = P::load(r + (k - 1) * width + i) + (k % 2 == 1 ? s : 1 - s) * value;
    }
    value.store(y + i);
  });
}

template <Precision Scalar>
class DenseOutput {
 public:
  struct Piece {
    double begin;
    double end;
    double inverse_length;  // zero for a single point
    std::size_t offset;
    std::size_t degree;
    bool implicit;             // whether an implicit step made it
    bool is_at_pulse = false;  // its step was cut short at a pulse, which later passes must not step over
  };

  DenseOutput() = default;
  DenseOutput(const DenseOutput& other)
      : span_(other.span_),
        size_(other.size_),
        pieces_(other.pieces_),
        coefficients_(other.coefficients_.data(), other.coefficients_.data() + other.used()) {}
  DenseOutput(DenseOutput&&) noexcept = default;
  DenseOutput& operator=(DenseOutput other) noexcept {
    swap(other);
    return *this;
  }
  ~DenseOutput() = default;

  void swap(DenseOutput& other) noexcept {
    std::swap(span_, other.span_);
    std::swap(size_, other.size_);
    pieces_.swap(other.pieces_);
    coefficients_.swap(other.coefficients_);
  }

  // Begins an empty solution of `size` entries. The memory is kept, and grows past `bytes` only if it must.
  void start(Span span, std::size_t size, std::size_t bytes) {
    span_ = span;
    size_ = size;
    room_ = bytes / sizeof(Scalar);
    clear();
  }

  void clear() { pieces_.clear(); }
  void end_at(double t) { span_.end = t; }

  [[nodiscard]] std::size_t bytes_of_piece(std::size_t degree) const {
    return (degree + 1) * padded(size_) * sizeof(Scalar) + sizeof(Piece);
  }

  [[nodiscard]] const Span& span() const { return span_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] const List<Piece>& pieces() const { return pieces_; }
  [[nodiscard]] std::size_t bytes() const { return used() * sizeof(Scalar) + pieces_.size() * sizeof(Piece); }

  // Appends a piece, and returns where to write its coefficients.
  Scalar* append(double begin, double end, std::size_t degree, bool implicit) {
    const std::size_t offset = used();
    pieces_.push_back({begin, end, begin == end ? 0 : 1 / (end - begin), offset, degree, implicit});
    if (used() > coefficients_.size()) {
      grow();
    }
    return coefficients_.data() + offset;
  }

  // Appends a piece of another solution. With `reversed`, it runs from its end to its beginning.
  void append_copy(const DenseOutput& other, std::size_t index, bool reversed) {
    const Piece& piece = other.pieces_[index];
    const std::size_t width = padded(size_);
    Scalar* const r =
        append(reversed ? piece.end : piece.begin, reversed ? piece.begin : piece.end, piece.degree, piece.implicit);
    pieces_.back().is_at_pulse = piece.is_at_pulse;
    std::copy_n(other.start_of(index), (piece.degree + 1) * width, r);
    if (!reversed) {
      return;
    }
    for (std::size_t k = 1; k <= piece.degree; k += 2) {
      for (std::size_t i = k * width; i < (k + 1) * width; ++i) {
        r[i - width] += r[i];
        r[i] = -r[i];
      }
    }
  }

  void append_point(double t, const Scalar* y) { std::copy_n(y, padded(size_), append(t, t, 0, false)); }
  void drop_last() { pieces_.pop_back(); }
  void mark_pulse() { pieces_.back().is_at_pulse = true; }

  // The exact value at the beginning of a piece.
  [[nodiscard]] const Scalar* start_of(std::size_t piece) const { return coefficients_.data() + pieces_[piece].offset; }

  // The last of the pieces from `first` to `last` that begins at or before t, searching from `near`.
  [[nodiscard, gnu::always_inline]] std::size_t walk(double t, std::size_t near, std::size_t first,
                                                     std::size_t last) const {
    if (const double s = (t - pieces_[near].begin) * pieces_[near].inverse_length; s > 0 && s < surely_inside)
        [[likely]] {
      return near;
    }
    return walk_far(t, near, first, last);
  }

  // The last piece that begins at or before t.
  [[nodiscard]] std::size_t find(double t) const {
    const auto after = std::partition_point(pieces_.begin() + 1, pieces_.end(),
                                            [&](const Piece& piece) { return !span_.before(t, piece.begin); });
    return static_cast<std::size_t>(after - pieces_.begin()) - 1;
  }

  // Writes the value of a piece at the time t. `y` must be padded to whole packs.
  [[gnu::noinline]] void evaluate(std::size_t index, Instant t, Scalar* y) const {
    const Piece& piece = pieces_[index];
    const auto s = static_cast<Scalar>(t.since(piece.begin) * piece.inverse_length);
    const Scalar* const r = coefficients_.data() + piece.offset;
    if (piece.degree == common_degree) {
      evaluate_piece(r, std::integral_constant<std::size_t, common_degree>(), padded(size_), s, y);
    } else {
      evaluate_piece(r, s == 0 ? 0 : piece.degree, padded(size_), s, y);
    }
  }

  // Writes the states at `count` times, one after another, searching the pieces from `first` to `last` from `near` on.
  // Returns the last piece used. The coefficients of a piece are loaded once for all its times.
  [[gnu::noinline]] std::size_t evaluate(const Instant* times, std::size_t count, std::size_t near, std::size_t first,
                                         std::size_t last, Scalar* y) const {
    const std::size_t width = padded(size_);
    std::array<Scalar, longest_run> s{};
    std::array<Scalar, longest_run> rest{};
    for (std::size_t done = 0, run = 0; done < count; done += run, y += run * width) {
      near = walk(times[done], near, first, last);
      const Piece& piece = pieces_[near];
      for (run = 0; done + run < count && run < s.size(); ++run) {
        s[run] = static_cast<Scalar>(times[done + run].since(piece.begin) * piece.inverse_length);
        rest[run] = 1 - s[run];
        if (run > 0 && !(s[run] > Scalar{0} && s[run] < Scalar{1} && piece.degree == common_degree)) {
          break;
        }
      }
      if (piece.degree != common_degree) {
        evaluate(near, times[done], y);
        continue;
      }
      at_processor_width(
          [=, &s, &rest, r = start_of(near)]<std::size_t Bytes>(Width<Bytes>) {
            // Each value is one chain of operations, so a pack takes two registers if it can.
            using Long = Pack<Scalar, 2 * WidePack<Scalar, Bytes>::size, Bytes>;
            std::size_t i = 0;
            if constexpr (Bytes > narrowest_bytes) {
              for (; i + Long::size <= width; i += Long::size) {
                evaluate_run<Long>(r + i, width, {s.data(), run}, rest.data(), y + i);
              }
            }
            for (; i < width; i += pack_size) {
              evaluate_run<PackIn<Scalar, Bytes>>(r + i, width, {s.data(), run}, rest.data(), y + i);
            }
          },
          bytes_for(2 * width));
    }
    return near;
  }

  void evaluate_rate(std::size_t index, Instant t, Scalar* rate) const {
    const Piece& piece = pieces_[index];
    const auto s = static_cast<Scalar>(t.since(piece.begin) * piece.inverse_length);
    const std::size_t width = padded(size_);
    for (std::size_t i = 0; i < width; i += pack_size) {
      Pack<Scalar> value;
      Pack<Scalar> slope;
      for (std::size_t k = piece.degree; k > 0; --k) {
        value += load(coefficients_.data() + piece.offset + k * width + i);
        slope = k % 2 == 1 ? s * slope + value : (1 - s) * slope - value;
        value = (k % 2 == 1 ? s : 1 - s) * value;
      }
      (static_cast<Scalar>(piece.inverse_length) * slope).store(rate + i);
    }
  }

 private:
  // Below this fraction of a piece, rounding cannot hide that a time belongs to the next one.
  static constexpr double surely_inside = 0.999;
  // So many times share one load of the coefficients, which covers the stages of a step of the default stepper.
  static constexpr std::size_t longest_run = 16;
  // This is the degree of the default stepper, for which the loops are unrolled.
  static constexpr std::size_t common_degree = 7;

  // Evaluates one pack of a piece at the fractions s of its step, of which `rest` holds 1 - s.
  template <class P>
  [[gnu::always_inline]] static void evaluate_run(const Scalar* r, std::size_t width, std::span<const Scalar> s,
                                                  const Scalar* rest, Scalar* y) {
    std::array<P, common_degree + 1> coefficients;
#pragma GCC unroll 8
    for (std::size_t k = 0; k <= common_degree; ++k) {
      coefficients[k] = P::load(r + k * width);
    }
    for (std::size_t j = 0; j < s.size(); ++j) {
      const std::array<P, 2> factors{rest[j], s[j]};
      P value = coefficients[common_degree];
#pragma GCC unroll 7
      for (std::size_t k = common_degree; k > 0; --k) {
        value = coefficients[k - 1] + factors[k % 2] * value;
      }
      value.store(y + j * width);
    }
  }

  [[nodiscard, gnu::noinline]] std::size_t walk_far(double t, std::size_t near, std::size_t first,
                                                    std::size_t last) const {
    while (near > first && span_.before(t, pieces_[near].begin)) {
      --near;
    }
    while (near < last && !span_.before(t, pieces_[near + 1].begin)) {
      ++near;
    }
    return near;
  }

  [[nodiscard]] std::size_t used() const {
    return pieces_.empty() ? 0 : pieces_.back().offset + (pieces_.back().degree + 1) * padded(size_);
  }

  // Memory that is only reserved costs nothing, whereas each move to a larger block copies all. So the blocks grow
  // fast, and the last move comes early, while the old one is small.
  void grow() {
    constexpr std::size_t growth = 8;
    if (used() > coefficients_.capacity() && used() <= room_) {
      coefficients_.reserve(2 * growth * used() > room_ ? room_ : growth * used());
    }
    coefficients_.resize(used());
  }

  Span span_;
  std::size_t size_ = 0;
  std::size_t room_ = 0;
  List<Piece> pieces_;
  Buffer<Scalar> coefficients_;
};

}  // namespace costate::detail
