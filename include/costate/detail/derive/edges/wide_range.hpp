// Keeps exponentials and powers from overflowing on their way to a quotient or a logarithm, as they do in
// exp(z) / (1 + exp(z)), log(1 + exp(z)) and x^n / (k^n + x^n). Each such node is computed as
//
//   value = mantissa * exp(scale).
//
// The scale is zero for numbers of ordinary size. Any scale gives the same value, so it is held constant in
// derivatives, and those then stay in range as the mantissas do.
#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/replay.hpp"

namespace costate::detail {

inline bool grows_fast(Op op) {
  return op == Op::exp || op == Op::expm1 || op == Op::sinh || op == Op::cosh || op == Op::pow;
}

// Marks the nodes that need a scale, and the logarithms that read them.
inline List<bool> may_overflow(const Graph& graph) {
  const auto is_logarithm = [](Op op) { return op == Op::log || op == Op::log1p; };
  const auto passes_scale = [](Op op) {
    return op == Op::add || op == Op::subtract || op == Op::multiply || op == Op::divide || op == Op::negate ||
           op == Op::abs || op == Op::sqrt || op == Op::select || op == Op::pow;
  };
  List<bool> can_shrink(graph.size(), false);
  for (NodeId id = graph.size(); id-- > 0;) {
    const Op op = graph.nodes[id].op;
    if (op == Op::divide || op == Op::pow || is_logarithm(op) || (can_shrink[id] && passes_scale(op))) {
      graph.for_each_operand(id, [&](NodeId operand) { can_shrink[operand] = true; });
    }
  }
  List<bool> marked(graph.size(), false);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Op op = graph.nodes[id].op;
    marked[id] = can_shrink[id] && grows_fast(op);
    if (passes_scale(op) || is_logarithm(op)) {
      graph.for_each_operand(id, [&](NodeId operand) {
        marked[id] = marked[id] || (marked[operand] && !is_logarithm(graph.nodes[operand].op));
      });
    }
  }
  return marked;
}

class RangeWidening {
 public:
  // `largest` is the largest number of the precision that the graph will run in.
  RangeWidening(const Graph& graph, double largest)
      : graph_(graph), largest_(largest), marked_(may_overflow(graph)), replay_(graph), scaled_(graph.size()) {}

  Graph run() && {
    replay_.run([&](NodeId id, const Real& copy) {
      scaled_[id] = marked_[id] ? compute(id) : Scaled{copy, 0};
      return at_scale(scaled_[id], 0);
    });
    replay_.copy_outputs();
    return simplify(replay_.graph());
  }

 private:
  // So many mantissas can be multiplied before their product overflows.
  static constexpr double mantissas_in_range = 8;

  struct Scaled {
    Real mantissa;
    Real scale;
  };

  static Real held(const Real& x) { return Recorder::record(Op::held, x); }

  // The mantissa that goes with another scale.
  static Real at_scale(const Scaled& x, const Real& scale) {
    return is_zero(x.scale) && is_zero(scale) ? x.mantissa : masked_product(x.mantissa, exp(x.scale - scale));
  }

  // The part of an exponent that does not fit into a mantissa.
  [[nodiscard]] Real excess(const Real& exponent) const {
    const double limit = std::log(largest_) / mantissas_in_range;
    const Real finite = clamp(exponent, -largest_, largest_);
    return held(finite - clamp(finite, -limit, limit));
  }

  [[nodiscard]] Scaled power(const Scaled& base, const Real& n) const {
    const Real logarithm = log(clamp(abs(base.mantissa), 1 / largest_, largest_));
    const Real shift = held(masked_product(excess(n * logarithm), 1 / n));
    const Real rest = n * (base.scale + shift);
    return {Recorder::record(Op::pow, base.mantissa * exp(-shift), n) * exp(rest - held(rest)), held(rest)};
  }

  [[nodiscard]] Scaled compute(NodeId id) const {
    const auto& [op, in] = graph_.nodes[id];
    const Scaled& a = scaled_[in[0]];
    const Scaled& b = scaled_[in[operand_count(op) > 1 ? 1 : 0]];
    const Real& plain = replay_[in[0]];
    switch (op) {
      case Op::exp:
      case Op::expm1:
      case Op::sinh:
      case Op::cosh: {
        // Where there is an excess, each of these is a plain exponential to all digits.
        const Real shift = op == Op::expm1 ? max(excess(plain), 0) : excess(plain);
        return {Recorder::record(op, plain - shift), op == Op::exp ? shift : abs(shift)};
      }
      case Op::pow:
        return power(a, replay_[in[1]]);
      case Op::add:
      case Op::subtract: {
        const Real scale = max(a.scale, b.scale);
        return {Recorder::record(op, at_scale(a, scale), at_scale(b, scale)), scale};
      }
      case Op::multiply:
        return {a.mantissa * b.mantissa, a.scale + b.scale};
      case Op::divide:
        return {a.mantissa / b.mantissa, a.scale - b.scale};
      case Op::select: {
        const Scaled& c = scaled_[in[2]];
        return {where(Condition(plain), b.mantissa, c.mantissa), where(Condition(plain), b.scale, c.scale)};
      }
      case Op::log:
        return {log(a.mantissa) + a.scale, 0};
      case Op::log1p: {
        const Real scale = max(a.scale, 0);
        return {log1p(at_scale(a, scale) + expm1(-scale)) + scale, 0};
      }
      default:
        return {Recorder::record(op, a.mantissa), op == Op::sqrt ? a.scale / 2 : a.scale};
    }
  }

  const Graph& graph_;
  double largest_;
  List<bool> marked_;
  Replay replay_;
  List<Scaled> scaled_;
};

// For a graph whose switches are frozen.
inline Graph widen_range(const Graph& graph, double largest) { return RangeWidening(graph, largest).run(); }

}  // namespace costate::detail
