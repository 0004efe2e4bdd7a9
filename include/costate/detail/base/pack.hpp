// A pack is four numbers that are handled at once, in the compiler's vector types. Vectors are padded with zeros to
// whole packs, so one loop without a remainder serves every size. Eigen's arrays would do the same, but take longer to
// compile.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "costate/detail/base/processor_width.hpp"
#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

inline constexpr std::size_t pack_size = 4;

constexpr std::size_t padded(std::size_t size) { return (size + pack_size - 1) / pack_size * pack_size; }

// The size of a register is part of the type, so that units built for different processors can be linked.
template <Precision Scalar, std::size_t Size = pack_size,
          std::size_t Bytes = std::min(register_bytes, Size * sizeof(Scalar))>
class Pack {
 public:
  static constexpr std::size_t size = Size;

  Pack() = default;
  // The zero must not be a literal. GCC would then fill the register lane by lane in a loop of processor_width.hpp.
  [[gnu::always_inline]] Pack(Scalar value) { high_ = low_ = value - low_; }

  [[gnu::always_inline]] Pack(Scalar a, Scalar b, Scalar c, Scalar d) {
    if constexpr (lanes == pack_size) {
      low_ = Register{a, b, c, d};
    } else {
      low_ = Register{a, b};
      high_ = Register{c, d};
    }
  }

  [[gnu::always_inline]] static Pack load(const Scalar* first) {
    Pack pack;
    pack.low_ = *reinterpret_cast<const InMemory*>(first);
    pack.high_ = *reinterpret_cast<const InMemory*>(first + Size - lanes);
    return pack;
  }

  // Loads exactly once. Compilers would otherwise read a pack again for each use, and in the loops
  // that call this, loads are scarcer than registers.
  [[gnu::always_inline]] static Pack load_once(const Scalar* first) {
    const auto* const registers = reinterpret_cast<const volatile InMemory*>(first);
    return {Register(registers[0]), lanes < Size ? Register(registers[1]) : Register{}};
  }

  // Loads entry by entry, because a vector load of numbers that were just stored one at a time stalls the processor.
  [[gnu::always_inline]] static Pack load_fresh(const volatile Scalar* first) {
    return {first[0], first[1], first[2], first[3]};
  }

  [[gnu::always_inline]] void store(Scalar* first) const {
    *reinterpret_cast<InMemory*>(first) = low_;
    if constexpr (lanes < Size) {
      *reinterpret_cast<InMemory*>(first + lanes) = high_;
    }
  }

  [[nodiscard, gnu::always_inline]] Scalar sum() const {
    if constexpr (Size > pack_size) {
      return (half(0) + half(1)).sum();
    }
    return ((*this)[0] + (*this)[2]) + ((*this)[1] + (*this)[3]);
  }
  [[nodiscard, gnu::always_inline]] Scalar largest() const {
    if constexpr (Size > pack_size) {
      return larger(half(0), half(1)).largest();
    }
    return std::max(std::max((*this)[0], (*this)[2]), std::max((*this)[1], (*this)[3]));
  }
  [[nodiscard, gnu::always_inline]] Scalar operator[](std::size_t i) const {
    return i < lanes ? low_[i] : high_[i % lanes];
  }

  // clang-format off
  [[gnu::always_inline]] friend Pack operator+(const Pack& a, const Pack& b) { return {a.low_ + b.low_, a.high_ + b.high_}; }
  [[gnu::always_inline]] friend Pack operator-(const Pack& a, const Pack& b) { return {a.low_ - b.low_, a.high_ - b.high_}; }
  [[gnu::always_inline]] friend Pack operator*(const Pack& a, const Pack& b) { return {a.low_ * b.low_, a.high_ * b.high_}; }
  [[gnu::always_inline]] friend Pack operator/(const Pack& a, const Pack& b) { return {a.low_ / b.low_, a.high_ / b.high_}; }
  [[gnu::always_inline]] Pack& operator+=(const Pack& other) { return *this = *this + other; }
  // clang-format on

  [[gnu::always_inline]] friend Pack larger(const Pack& a, const Pack& b) {
    return {a.low_ > b.low_ ? a.low_ : b.low_, a.high_ > b.high_ ? a.high_ : b.high_};
  }
  [[gnu::always_inline]] friend Pack smaller(const Pack& a, const Pack& b) {
    return {a.low_ < b.low_ ? a.low_ : b.low_, a.high_ < b.high_ ? a.high_ : b.high_};
  }
  // Negation would give -0 for zero, and a quotient by that is below every bound.
  [[gnu::always_inline]] friend Pack magnitude(const Pack& a) { return larger(a, Pack() - a); }

  // Every other entry of `a` and then of `b`, from entry `First` on. Each pack must fit in one register.
  template <std::size_t First>
  [[gnu::always_inline]] static Pack every_other(const Pack& a, const Pack& b) {
    return a.pick<First>(b, std::make_index_sequence<lanes>());
  }

 private:
  // With more alignment, GCC would print a note about its ABI for each pack that is passed by value.
  using Register [[gnu::vector_size(Bytes), gnu::aligned(narrowest_bytes)]] = Scalar;
  // This takes the place of memcpy, which GCC splits into narrow moves under some tunings.
  using InMemory [[gnu::vector_size(Bytes), gnu::aligned(sizeof(Scalar)), gnu::may_alias]] = Scalar;
  static constexpr std::size_t lanes = Bytes / sizeof(Scalar);

  // These are references, because how a wide register is passed by value depends on the flags.
  [[gnu::always_inline]] Pack(const Register& low, const Register& high) : low_(low), high_(high) {}

  template <std::size_t First, std::size_t... Lane>
  [[nodiscard, gnu::always_inline]] Pack pick(const Pack& b, std::index_sequence<Lane...> /*lanes*/) const {
    static_assert(lanes == Size);
    // GCC 11 and Clang have no shuffle in common, and GCC compiles a plain list of the entries to scalar moves.
#ifdef __clang__
    return {__builtin_shufflevector(low_, b.low_, (2 * Lane + First)...), high_};
#else
    using Places = decltype(low_ < low_);
    return {__builtin_shuffle(low_, b.low_, Places{(2 * Lane + First)...}), high_};
#endif
  }

  [[nodiscard, gnu::always_inline]] auto half(std::size_t k) const {
    return Pack<Scalar, Size / 2, std::min(Bytes, Size / 2 * sizeof(Scalar))>::load(
        reinterpret_cast<const Scalar*>(&low_) + k * Size / 2);
  }

  Register low_{};
  Register high_{};  // unused, and optimised away, if one register holds the pack
};

// A pack of more than two registers is a pair of packs. GCC would keep a vector that is wider than the processor's on
// the stack, and compare it entry by entry.
template <Precision Scalar, std::size_t Size, std::size_t Bytes>
  requires(Size * sizeof(Scalar) > 2 * Bytes)
class Pack<Scalar, Size, Bytes> {
 public:
  static constexpr std::size_t size = Size;

  Pack() = default;

  // clang-format off
  [[gnu::always_inline]] Pack(Scalar value) : low_(value), high_(value) {}
  [[gnu::always_inline]] static Pack load(const Scalar* first) { return {Half::load(first), Half::load(first + Half::size)}; }
  [[gnu::always_inline]] void store(Scalar* first) const { low_.store(first); high_.store(first + Half::size); }

  [[nodiscard, gnu::always_inline]] Scalar sum() const { return (low_ + high_).sum(); }
  [[nodiscard, gnu::always_inline]] Scalar largest() const { return larger(low_, high_).largest(); }

  [[gnu::always_inline]] friend Pack operator+(const Pack& a, const Pack& b) { return {a.low_ + b.low_, a.high_ + b.high_}; }
  [[gnu::always_inline]] friend Pack operator-(const Pack& a, const Pack& b) { return {a.low_ - b.low_, a.high_ - b.high_}; }
  [[gnu::always_inline]] friend Pack operator*(const Pack& a, const Pack& b) { return {a.low_ * b.low_, a.high_ * b.high_}; }
  [[gnu::always_inline]] friend Pack operator/(const Pack& a, const Pack& b) { return {a.low_ / b.low_, a.high_ / b.high_}; }
  [[gnu::always_inline]] Pack& operator+=(const Pack& other) { return *this = *this + other; }
  [[gnu::always_inline]] friend Pack larger(const Pack& a, const Pack& b) { return {larger(a.low_, b.low_), larger(a.high_, b.high_)}; }
  [[gnu::always_inline]] friend Pack smaller(const Pack& a, const Pack& b) { return {smaller(a.low_, b.low_), smaller(a.high_, b.high_)}; }
  [[gnu::always_inline]] friend Pack magnitude(const Pack& a) { return {magnitude(a.low_), magnitude(a.high_)}; }
  // clang-format on

 private:
  using Half = Pack<Scalar, Size / 2, Bytes>;

  [[gnu::always_inline]] Pack(const Half& low, const Half& high) : low_(low), high_(high) {}

  Half low_;
  Half high_;
};

template <Precision Scalar>
[[gnu::always_inline]] inline Pack<Scalar> load(const Scalar* first) {
  return Pack<Scalar>::load(first);
}

// A pack in registers of at most this size.
template <Precision Scalar, std::size_t Bytes>
using PackIn = Pack<Scalar, pack_size, std::min(Bytes, pack_size * sizeof(Scalar))>;

// As many numbers as a register of this size holds, and at least a pack.
template <Precision Scalar, std::size_t Bytes = register_bytes>
using WidePack = Pack<Scalar, std::max(pack_size, Bytes / sizeof(Scalar)), Bytes>;

// A short vector was likely just stored in narrow packs, and a wide load would wait for those to reach the cache.
inline constexpr std::size_t longest_short_vector = 4 * pack_size;

// Calls body(a pack of zeros, index) over the whole packs below `size`, with wide ones as far as they go.
template <Precision Scalar, std::size_t Bytes = register_bytes, std::invocable<Pack<Scalar>, std::size_t> Body>
[[gnu::always_inline, gnu::flatten]] inline void for_each_pack(std::size_t size, Body body) {
  using Wide = WidePack<Scalar, Bytes>;
  std::size_t i = 0;
  if constexpr (Wide::size > pack_size) {
    if (size > longest_short_vector) {
      for (; i + Wide::size <= size; i += Wide::size) {
        body(Wide(), i);
      }
    }
  }
  for (; i + pack_size <= size; i += pack_size) {
    body(PackIn<Scalar, Bytes>(), i);
  }
}

// The size of the registers for a loop over a vector. A short one keeps the width of the code around the loop.
[[gnu::always_inline]] inline std::size_t bytes_for(std::size_t size) {
  return size > longest_short_vector ? processor_bytes() : std::min(processor_bytes(), register_bytes);
}

// As for_each_pack, at the width of the processor.
template <Precision Scalar, std::invocable<Pack<Scalar>, std::size_t> Body>
[[gnu::always_inline]] inline void for_each_processor_pack(std::size_t size, Body body) {
  at_processor_width([=]<std::size_t Bytes>(Width<Bytes>) { for_each_pack<Scalar, Bytes>(size, body); },
                     bytes_for(size));
}

template <Precision Scalar>
Scalar dot(const Scalar* a, const Scalar* b, std::size_t size) {
  Pack<Scalar> sums;
  std::size_t i = 0;
  for (; i + pack_size <= size; i += pack_size) {
    sums += load(a + i) * load(b + i);
  }
  Scalar sum = sums.sum();
  for (; i < size; ++i) {
    sum += a[i] * b[i];
  }
  return sum;
}

// sum += factor * term
template <Precision Scalar>
void add_scaled(Scalar* sum, std::type_identity_t<Scalar> factor, const Scalar* term, std::size_t size) {
  for_each_processor_pack<Scalar>(
      size, [=]<class P>(P, std::size_t i) { (P::load(sum + i) + factor * P::load(term + i)).store(sum + i); });
  for (std::size_t i = size - size % pack_size; i < size; ++i) {
    sum[i] += factor * term[i];
  }
}

// Zero times an entry is NaN unless the entry is finite, so one sum tests them all.
template <Precision Scalar>
bool all_finite(const Scalar* values, std::size_t size) {
  // A long vector is summed in wide registers, and in two chains, since one would wait for each addition.
  constexpr std::size_t long_vector = 64;
  if (size >= long_vector) {
    Scalar sum = 0;
    at_processor_width([=, &sum]<std::size_t Bytes>(Width<Bytes>) {
      using Wide = WidePack<Scalar, Bytes>;
      Wide front;
      Wide back;
      for (std::size_t i = 0; 2 * i < size; i += Wide::size) {
        front += Scalar{0} * Wide::load(values + i);
        back += Scalar{0} * Wide::load(values + size - Wide::size - i);
      }
      sum = (front + back).sum();
    });
    return sum == 0;
  }
  WidePack<Scalar> wide_zeros;
  Pack<Scalar> zeros;
  for_each_pack<Scalar>(size, [&]<class P>(P, std::size_t i) {
    if constexpr (P::size > pack_size) {
      wide_zeros += Scalar{0} * P::load(values + i);
    } else {
      zeros += Scalar{0} * P::load(values + i);
    }
  });
  const std::size_t rest = size % pack_size;
  return wide_zeros.sum() + zeros.sum() == 0 && first_not_finite(values + size - rest, rest) == rest;
}

}  // namespace costate::detail
