// Finds the places in a graph where a smooth pulse can hide between the stages of a step.
//
// Polynomials and waves show at every sample. A pulse needs a function that is flat except in a core: an exponential,
// a sigmoid, a high power, or a quotient whose divisor dips. Each of these is flat where some exponent z is far from 0:
//
//   z = u  for exp(u), tanh(u) and their kin,    z = b log|a|  for pow(a, b),    z = -log|d / c|  for a divisor
//   d = c + ..., where c is constant, or is taken as 1.
//
// A step is too long if z travels further than the width of the core plus its distance from 0. Steps then shrink
// towards each core, and error control sees what happens there. The rule looks at the functions one by one and not at
// their effect, so it holds for a pulse whose amplitude is 0, and loses nothing in tanh(a) - tanh(b).
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/forward_mode.hpp"
#include "costate/detail/graph/enclosure.hpp"

namespace costate::detail {

// Says what kind of formula a node is in the variables that change during a step.
struct Formula {
  static constexpr std::uint64_t time = 1;
  static constexpr std::size_t state_bits = 63;  // all the bits of `variables` but that of the time
  // Repeated squaring doubles the count of factors, so it is capped to keep it from overflowing.
  static constexpr unsigned most_factors = 1024;

  std::uint64_t variables = 0;  // a bit for t, and one for each state; distant states share theirs
  unsigned factors = 0;         // the number of moving factors that it is a product of
  bool is_linear = true;
  bool is_algebraic = true;  // free of library functions
  bool saturates = false;    // it holds an exponential or a sigmoid
  bool is_opaque = false;    // it reads xdot, or a state through a black box or a matrix product

  [[nodiscard]] bool moves() const { return variables != 0; }
  [[nodiscard]] bool reads_time() const { return (variables & time) != 0; }
  [[nodiscard]] bool is_of_one_variable() const { return std::has_single_bit(variables); }
};

inline Formula formula_of(const Graph& graph, NodeId id, const List<Formula>& earlier) {
  const Node& node = graph.nodes[id];
  if (node.op == Op::input) {
    const bool of_state = node.slot() == Slot::state || node.slot() == Slot::rate;
    const std::uint64_t of_time = node.slot() == Slot::time ? Formula::time : 0;
    return {.variables = of_state ? std::uint64_t{2} << node.index() % Formula::state_bits : of_time,
            .factors = of_state || of_time != 0 ? 1U : 0U,
            .is_opaque = node.slot() == Slot::rate};
  }
  Formula result;
  graph.for_each_operand(id, [&](NodeId operand) {
    const Formula& part = earlier[operand];
    result = {result.variables | part.variables,  result.factors + part.factors,
              result.is_linear && part.is_linear, result.is_algebraic && part.is_algebraic,
              result.saturates || part.saturates, result.is_opaque || part.is_opaque};
  });
  if (!result.moves()) {
    return {};
  }
  const bool is_sum = node.op == Op::add || node.op == Op::subtract || node.op == Op::negate || node.op == Op::select;
  const bool scales =
      (node.op == Op::multiply && result.factors == 1) || (node.op == Op::divide && !earlier[node.in[1]].moves());
  result.factors = node.op == Op::multiply ? std::min(result.factors, Formula::most_factors) : 1;
  result.is_linear = result.is_linear && (is_sum || scales);
  result.is_algebraic = result.is_algebraic && !has_kind(node.op, OpKind::library);
  result.saturates = result.saturates || has_kind(node.op, OpKind::exponential) || has_kind(node.op, OpKind::sigmoid);
  result.is_opaque = result.is_opaque || (node.op == Op::call && result.variables != Formula::time);
  return result;
}

inline List<Formula> formulas(const Graph& graph) {
  List<Formula> result(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    result[id] = formula_of(graph, id, result);
  }
  return result;
}

class Pulses {
 public:
  explicit Pulses(const Graph& model) {
    const List<Formula> kinds = formulas(model);
    List<NodeIds> operands(2);
    for (NodeId id = 0; id < model.size(); ++id) {
      if (const std::optional<Source> source = source_at(model, id, kinds)) {
        shapes_.push_back(source->shape);
        operands[0].push_back(source->first);
        operands[1].push_back(source->second);
      }
    }
    if (!empty()) {
      graph_ = with_trends(extract(model, operands));
      bounds_.emplace(graph_);
    }
  }
  Pulses(const Pulses&) = delete;
  Pulses& operator=(const Pulses&) = delete;
  ~Pulses() = default;

  [[nodiscard]] bool empty() const { return shapes_.empty(); }

  // Returns the graph that computes the exponents.
  [[nodiscard]] const Graph& graph() const { return graph_; }

  // Whether one step along this motion is too long.
  bool may_hide_in(const Motion& step) {
    return is_any_too_fast(step, Sampling::ends, true) && is_any_too_fast(step, Sampling::inside, true);
  }

  // Whether any of the steps that `steps` encloses may be too long. Such a motion has no samples.
  bool may_hide_in_any(const Motion& steps) { return is_any_too_fast(steps, Sampling::ends, false); }

 private:
  // A step may take this much of a core. Its stages are then about 1 apart in z.
  static constexpr double core = 4;
  // exp(-40) is below the rounding of a double.
  static constexpr double flat = 40;
  // Beyond this an exponential overflows or underflows.
  static constexpr double representable = 700;
  // Lower powers are broad enough to show at any sample.
  static constexpr unsigned highest_plain_power = 8;
  // This is enough for a point in space and a width, or two points in a plane. A formula in more states is a sum over
  // many, as in a network, and bounding each such sum would cost more than the step.
  static constexpr int most_states = 4;

  enum class Shape { exponential, sigmoid, power, product, dip, dip_from_constant };

  // `second` is the exponent of a power, or the constant in a divisor.
  struct Source {
    Shape shape;
    NodeId first;
    NodeId second = first;
  };

  static std::optional<Source> source_at(const Graph& graph, NodeId id, const List<Formula>& kinds) {
    const auto& [op, in] = graph.nodes[id];
    if (op == Op::divide || op == Op::sqrt || op == Op::hypot) {
      return dip_at(graph, op == Op::hypot ? id : in[op == Op::divide ? 1 : 0], kinds);
    }
    const Formula& own = kinds[id];
    if (!own.moves() || own.is_opaque) {
      return std::nullopt;
    }
    if (op == Op::multiply && own.factors > 2 * highest_plain_power && own.is_of_one_variable()) {
      return Source{Shape::product, id};
    }
    if (!has_kind(op, OpKind::exponential) && !has_kind(op, OpKind::sigmoid) && op != Op::pow) {
      return std::nullopt;
    }
    const bool is_small = own.reads_time() || std::popcount(own.variables) <= most_states;
    if (!own.is_of_one_variable() && (!is_small || kinds[in[0]].saturates)) {
      return std::nullopt;
    }
    return op == Op::pow ? Source{Shape::power, in[0], in[1]}
                         : Source{has_kind(op, OpKind::sigmoid) ? Shape::sigmoid : Shape::exponential, in[0]};
  }

  // A dip has long tails, which error control usually sees. So in the state only the simplest ones are worth bounding.
  static std::optional<Source> dip_at(const Graph& graph, NodeId id, const List<Formula>& kinds) {
    // A select with one side that moves has the dips of that side.
    while (graph.nodes[id].op == Op::select && !kinds[graph.nodes[id].in[2]].moves()) {
      id = graph.nodes[id].in[1];
    }
    const Formula& own = kinds[id];
    const bool is_simple = own.is_algebraic && (own.is_of_one_variable() || own.reads_time());
    if (own.is_linear || own.is_opaque || !(own.variables == Formula::time || is_simple)) {
      return std::nullopt;
    }
    const auto& [op, in] = graph.nodes[id];
    if (op == Op::add && kinds[in[0]].moves() != kinds[in[1]].moves()) {
      return Source{Shape::dip_from_constant, id, in[kinds[in[0]].moves() ? 1 : 0]};
    }
    return Source{Shape::dip, id};
  }

  // Adds a third output: for a divisor that is a formula in one state, its derivative; for the other shapes, NaN. While
  // that keeps its sign the divisor has no dip, as in the Hill function of a concentration.
  [[nodiscard]] Graph with_trends(const Graph& operands) const {
    const List<Formula> kinds = formulas(operands);
    List<bool> has_trend(operands.size(), false);
    const auto needs_trend = [&](std::size_t k) {
      return (shapes_[k] == Shape::dip || shapes_[k] == Shape::dip_from_constant) &&
             !kinds[operands.outputs[0][k]].reads_time();
    };
    for (std::size_t k = 0; k < shapes_.size(); ++k) {
      has_trend[operands.outputs[0][k]] = has_trend[operands.outputs[0][k]] || needs_trend(k);
    }
    Replay replay(operands);
    replay.run();
    Reals slopes(operands.size());
    for (NodeId id = 0; id < operands.size(); ++id) {
      slopes[id] = operands.nodes[id].op == Op::input && kinds[id].moves() ? 1 : 0;
    }
    record_tangents(operands, with_ancestors(operands, has_trend), replay.values(), Products::plain, slopes);
    Reals trends(shapes_.size(), not_a_number);
    for (std::size_t k = 0; k < shapes_.size(); ++k) {
      trends[k] = needs_trend(k) ? slopes[operands.outputs[0][k]] : trends[k];
    }
    replay.copy_outputs();
    replay.output(trends);
    return simplify(replay.graph());
  }

  bool is_any_too_fast(const Motion& motion, Sampling sampling, bool has_samples) {
    GraphBounds& bounds = *bounds_;
    bounds.enclose(motion, sampling);
    for (std::size_t k = 0; k < shapes_.size(); ++k) {
      const Enclosure& a = bounds[graph_.outputs[0][k]];
      const Range& trend = bounds[graph_.outputs[2][k]].value;
      const bool is_one_way = trend.low >= 0 || trend.high <= 0;
      const bool is_undefined = has_samples && (std::isnan(a.first()) || std::isnan(a.last()));
      if (!is_undefined && !is_one_way && is_too_fast(shapes_[k], a, bounds[graph_.outputs[1][k]])) {
        return true;
      }
    }
    return false;
  }

  static bool is_too_fast(Shape shape, const Enclosure& a, const Enclosure& b) {
    if (shape == Shape::exponential || shape == Shape::sigmoid) {
      return is_too_fast(a.value, a.slope, shape == Shape::exponential);
    }
    const Enclosure exponent = shape == Shape::power ? b : Enclosure::fixed(shape == Shape::product ? 1 : -1);
    if (shape == Shape::power && b.slope.is_zero() && Range(0, highest_plain_power).contains(b.value)) {
      return false;
    }
    if (exponent.value.low < 0 && a.value.contains(0)) {
      return !reaches_zero(a);
    }
    const bool has_scale = shape == Shape::dip_from_constant && !b.value.contains(0);
    const Range logarithm = range_of(Op::log, (has_scale ? a.value / b.value : a.value).magnitudes());
    return is_too_fast(exponent.value * logarithm, exponent.value * (a.slope / a.value) + exponent.slope * logarithm,
                       true);
  }

  // Whether the divisor itself reaches zero, and not only its bounds. That is a pole or a 0 / 0, which steps must not
  // seek out.
  static bool reaches_zero(const Enclosure& divisor) {
    const bool touches = divisor.value.low == 0 || divisor.value.high == 0;
    return !std::isnan(divisor.first()) && (touches || (divisor.first() < 0) != (divisor.last() < 0));
  }

  // Where exp(z) is what counts, a peak of z at any height is a core too.
  static bool is_too_fast(const Range& z, const Range& slope, bool peaks) {
    const double travel = std::min(z.width(), slope.largest_magnitude());
    if (peaks && slope.low < 0 && slope.high > 0 && std::abs(z.high) < representable && travel > core) {
      return true;
    }
    return std::min(travel, z.clamped(-flat, flat).width()) > core + z.least_magnitude();
  }

  List<Shape> shapes_;
  Graph graph_;  // outputs: the two operands of each shape, and its trend
  std::optional<GraphBounds> bounds_;
};

}  // namespace costate::detail
