// Rewrites exp, expm1, log, log1p, sin, cos and tanh as arithmetic without branches, for SIMD lanes. The argument is
// reduced,
//
//   x = k ln 2 + r,    x = 2^k (1 + s) / (1 - s),    x = k pi/2 + r,
//
// with the constant split into parts whose products with k are subtracted one by one, each by a fused multiply-add.
// Taylor's series then gives the function of the small rest (Muller, Elementary Functions, chapter 11).
#pragma once

#include <cmath>
#include <cstddef>
#include <initializer_list>
#include <numbers>

#include "costate/detail/base/list.hpp"
#include "costate/detail/compile/program.hpp"
#include "costate/detail/derive/replay.hpp"

namespace costate::detail {

class VectorMath {
 public:
  explicit VectorMath(bool single)
      : single_(single), whole_(single ? 0x1p23 : 0x1p52), bias_(single ? 127 : 1023), top_(single ? 89 : 710) {}

  // Beyond this angle the reduction loses digits.
  [[nodiscard]] double largest_angle() const { return single_ ? 1e5 : 1e12; }

  // Functions that feed a switch stay with the C library. If there are sines or cosines, the output
  // `largest_angle_output` gets the largest of their angles.
  [[nodiscard]] Graph expand(const Graph& graph) const {
    Replay replay(graph);
    Real angle;
    const List<bool> exact = feeds_switch(graph);
    replay.run([&](NodeId id, const Real& copy) {
      const Op op = exact[id] ? Op::copy : graph.nodes[id].op;
      if (op == Op::sin || op == Op::cos) {
        angle = max(angle, abs(replay.operand(id, 0)));
      }
      return has_kind(op, OpKind::library) ? apply(op, replay.operand(id, 0), copy) : copy;
    });
    replay.copy_outputs();
    if (!is_zero(angle)) {
      while (replay.graph().outputs.size() < largest_angle_output) {
        replay.output({});
      }
      replay.output({angle});
    }
    return simplify(replay.graph());
  }

 private:
  // exp(-40) is below the rounding of 1, so expm1 and tanh have reached their limits there.
  static constexpr double saturated = 40;

  [[nodiscard]] Real apply(Op op, const Real& x, const Real& otherwise) const {
    switch (op) {
      case Op::exp:
        return exp(x);
      case Op::expm1:
        return 2 * half_expm1(clamp(x, -saturated, top_));
      case Op::tanh: {
        const Real half = half_expm1(clamp(x + x, -saturated, saturated));
        return half / (half + 1);
      }
      case Op::log:
        return log(x);
      case Op::log1p: {
        const Real sum = 1 + x;
        return log(sum) + where(sum > 0 && sum < infinity, (x - (sum - 1)) / sum, 0);
      }
      case Op::sin:
      case Op::cos:
        return sine_or_cosine(x, op);
      default:
        return otherwise;
    }
  }

  // Adding this rounds to a whole number, and leaves that in the last bits.
  [[nodiscard]] double rounder() const { return 1.5 * whole_; }
  [[nodiscard, gnu::noinline]] Real nearest(const Real& x) const { return (x + rounder()) - rounder(); }
  [[nodiscard, gnu::noinline]] Real power_of_two(const Real& k) const {
    return Recorder::record(Op::shift_up, k + (rounder() + bias_));
  }

  // Returns x - k c, where c is the sum of `parts`.
  [[nodiscard, gnu::noinline]] Real reduce(Real x, const Real& k, std::initializer_list<double> parts) const {
    double rest = 0;
    for (const double part : parts) {
      const double rounded = single_ ? static_cast<float>(rest + part) : part;
      rest = (rest - rounded) + part;
      x -= k * rounded;
    }
    return x;
  }
  [[nodiscard]] Real reduce_by_ln2(const Real& x, const Real& k) const {
    return reduce(x, k, {std::numbers::ln2, 2.3190468138462996e-17});
  }

  // Returns the sum of coefficient(i) z^i over i < count. The even and the odd terms are summed apart, so that the
  // processor can overlap them. Each caller takes the terms that reach the rounding of its precision.
  [[gnu::noinline]] static Real series(const Real& z, int count, double (*coefficient)(int)) {
    const auto half = [&](int first) {
      Real sum;
      for (int i = first + (count - 1 - first) / 2 * 2; i >= first; i -= 2) {
        sum = coefficient(i) + sum * (z * z);
      }
      return sum;
    };
    const Real even = half(0);
    return even + z * half(1);
  }

  [[nodiscard, gnu::noinline]] Real expm1_of_rest(const Real& r) const {
    return r + (r * r) * series(r, single_ ? 6 : 12, [](int i) { return 1 / std::tgamma(i + 3); });
  }

  // The power 2^k is applied in two factors, since it alone may be out of range.
  [[nodiscard]] Real exp(const Real& argument) const {
    const double bottom = single_ ? -104 : -746;  // Below this, exp underflows to zero.
    const Real x = clamp(argument, bottom, top_);
    const Real k = nearest(x * std::numbers::log2e);
    const Real half = nearest(k * 0.5);
    return ((1 + expm1_of_rest(reduce_by_ln2(x, k))) * power_of_two(half)) * power_of_two(k - half);
  }

  [[nodiscard]] Real half_expm1(const Real& x) const {
    const Real k = nearest(x * std::numbers::log2e);
    const Real scale = Recorder::record(Op::shift_up, k + (rounder() + bias_ - 1));
    return (scale - 0.5) + scale * expm1_of_rest(reduce_by_ln2(x, k));
  }

  [[nodiscard]] Real log(const Real& x) const {
    // The argument is moved away from both ends of the range, where its exponent could not be negated.
    const int shift = single_ ? 32 : 64;
    const Real moved = x * where(x < 1, std::ldexp(1, shift), std::ldexp(1, -shift));
    const Real exponent = Recorder::record(Op::shift_down, moved * std::numbers::sqrt2, whole_) - (whole_ + bias_);
    const Real f = moved * power_of_two(-exponent) - 1;
    const Real s = f / (2 + f);
    const Real rest = f - s * (f - (s * s) * series(s * s, single_ ? 5 : 10, [](int i) { return 2.0 / (2 * i + 3); }));
    const Real value = reduce_by_ln2(rest, where(x < 1, shift, -shift) - exponent);
    return where(x > 0 && x < infinity, value, where(x == 0, -infinity, where(x < 0, not_a_number, x)));
  }

  // With x = k pi/2 + r, both follow from the formulas for a sum of angles, and share all but their last two
  // operations.
  [[nodiscard]] Real sine_or_cosine(const Real& x, Op op) const {
    const Real k = nearest(x * (2 / std::numbers::pi));
    const Real r = reduce(x, k, {std::numbers::pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33});
    const int terms = single_ ? 5 : 8;
    const auto of_cosine = [](int i) { return (i % 2 == 0 ? -1 : 1) / std::tgamma(2 * i + 3); };
    const auto of_sine = [](int i) { return (i % 2 == 0 ? -1 : 1) / std::tgamma(2 * i + 4); };
    const Real cos_r = 1 + (r * r) * series(r * r, terms, of_cosine);
    const Real sin_r = r + (r * r * r) * series(r * r, terms, of_sine);
    const Real quarters = k - 4 * nearest(k * 0.25);  // from -2 to 2
    const Real cos_k = 1 - abs(quarters);
    const Real sin_k = quarters + quarters * cos_k;
    return op == Op::sin ? sin_r * cos_k + cos_r * sin_k : cos_r * cos_k - sin_r * sin_k;
  }

  bool single_;
  double whole_;  // the least number whose last bit counts 1
  double bias_;   // the bias of the exponent
  double top_;    // the argument beyond which exp overflows
};

}  // namespace costate::detail
