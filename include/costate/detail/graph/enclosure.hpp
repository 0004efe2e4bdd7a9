// Bounds on the nodes of a graph while its inputs move along a stretch of time. With s going from 0 to 1 over the
// stretch, each node u gets a range for its value and one for its slope du/ds, by interval arithmetic and the chain
// rule. The slope then narrows the value, since by the mean value theorem
//
//   u(s) lies in  u(0) + s slope  and in  u(1) - (1 - s) slope.
//
// Intervals do not notice that terms cancel, as in the distance between two bodies that move together, and they cannot
// look into a call. There the slope is estimated from five samples, but only once the bounds have shown that nothing
// that feeds the node bends sharply between them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/graph/graph.hpp"
#include "costate/detail/graph/interval.hpp"

namespace costate::detail {

// A stretch is sampled at its two ends, or at three points inside it as well.
enum class Sampling : std::size_t { ends = 2, inside = 5 };

struct Enclosure {
  // The values of s that are sampled. They are uneven, so that no period fits between them.
  static constexpr std::array<double, 5> places{0, 1, 0.19, 0.47, 0.78};

  // A slope is a difference of values that have each been rounded several times, so a few roundings do not show that a
  // node turns back.
  static constexpr double roundings_in_noise = 16;

  Range value{};
  Range slope{};
  std::array<double, places.size()> samples{};  // NaN if the bounds are for many stretches at once
  double size = 0;                              // the size of the terms that are rounded in computing it
  bool is_rough = false;                        // whether it may bend sharply between the samples
  bool has_black_box = false;

  static Enclosure fixed(double value) { return {value, 0, {value, value, value, value, value}, std::abs(value)}; }

  // Encloses a number that moves evenly from `first` to `last`.
  static Enclosure line(double first, double last) {
    Enclosure result{.value = Range::between(first, last), .slope = last - first};
    for (std::size_t k = 0; k < places.size(); ++k) {
      result.samples[k] = places[k] == 1 ? last : first + (last - first) * places[k];
    }
    result.size = result.value.largest_magnitude();
    return result;
  }

  // Encloses a number that may lie anywhere in `range`, with any of these slopes.
  static Enclosure anywhere(const Range& range, const Range& slope) {
    Enclosure result = fixed(not_a_number);
    result.value = range;
    result.slope = slope;
    return range.is_point() && slope.is_zero() ? fixed(range.low) : result;
  }

  [[nodiscard]] double first() const { return samples[0]; }
  [[nodiscard]] double last() const { return samples[1]; }
  [[nodiscard]] bool is_fixed() const { return slope.is_zero() && !(value.low < value.high); }

  // A slope below this may be only rounding.
  [[nodiscard]] double noise() const { return std::isfinite(size) ? roundings_in_noise * epsilon<double> * size : 0; }

  // Whether its ends show all that it does: it never turns back, or it is undefined.
  [[nodiscard]] bool is_monotone() const {
    return slope.low >= -noise() || slope.high <= noise() || (std::isnan(first()) && std::isnan(last()));
  }

  // Narrows the range of the value by the mean value theorem.
  void narrow_value() {
    if (std::isnan(first()) || std::isnan(last())) {
      return;
    }
    const Range ends = Range::between(first(), last());
    if (slope.low >= 0 || slope.high <= 0) {
      value = ends;
      return;
    }
    // The extremes lie where the steepest lines from the two ends meet. An unbounded slope makes them NaN, and they are
    // then ignored.
    const double change = last() - first();
    const double bottom = first() + slope.low * ((slope.high - change) / slope.width());
    const double top = first() + slope.high * ((change - slope.low) / slope.width());
    value = hull(ends, {std::max(value.low, bottom), std::min(value.high, top)});
  }

  // Returns the range of the slopes between neighbouring samples.
  [[nodiscard]] Range chords() const {
    const auto chord = [&](std::size_t a, std::size_t b) {
      return (samples[b] - samples[a]) / (places[b] - places[a]);
    };
    return hull(Range::between(chord(0, 2), chord(2, 3)), Range::between(chord(3, 4), chord(4, 1)));
  }
};

// Tells where the inputs of a graph go in a stretch of time.
class Motion {
 public:
  virtual ~Motion() = default;
  [[nodiscard]] virtual Enclosure of(Slot slot, std::size_t index, Sampling sampling) const = 0;
};

class GraphBounds {
 public:
  // The graph must outlive this object.
  explicit GraphBounds(const Graph& graph) : graph_(graph), bounds_(graph.size()), all_(graph.size()) {
    std::iota(all_.begin(), all_.end(), 0U);
  }

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] const Enclosure& operator[](NodeId id) const { return bounds_[id]; }

  // Lists these entries of the first output and all that they are computed from, in the order of the graph.
  void list_ancestors(const Indices& entries, NodeIds& nodes) {
    marked_.assign(graph_.size(), false);
    for (const std::uint32_t k : entries) {
      marked_[graph_.outputs[0][k]] = true;
    }
    marked_ = with_ancestors(graph_, std::move(marked_));
    nodes.clear();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (marked_[id]) {
        nodes.push_back(id);
      }
    }
  }

  void enclose(const Motion& motion, Sampling sampling) { enclose(all_, motion, sampling); }

  // `nodes` comes from list_ancestors().
  void enclose(const NodeIds& nodes, const Motion& motion, Sampling sampling) {
    sampling_ = sampling;
    for (const NodeId id : nodes) {
      const Node& node = graph_.nodes[id];
      if (node.op == Op::input) {
        bounds_[id] = motion.of(node.slot(), node.index(), sampling);
      } else if (node.op == Op::constant) {
        bounds_[id] = Enclosure::fixed(node.value());
      } else if (node.op == Op::call) {
        enclose_call(id);
      } else if (node.op == Op::select) {
        bounds_[id] = choose(bounds_[node.in[0]].value, bounds_[node.in[1]], bounds_[node.in[2]]);
      } else if (node.op != Op::result) {
        enclose_operation(node, bounds_[id]);
      }
    }
  }

 private:
  // Bounds on a slope that are this many times as wide as the samples suggest come from terms that cancel.
  static constexpr double sign_of_cancellation = 16;

  [[nodiscard]] std::size_t sample_count() const { return static_cast<std::size_t>(sampling_); }

  // Encloses a selection. Its condition is frozen, so it does not change within a stretch.
  static Enclosure choose(const Range& condition, const Enclosure& chosen, const Enclosure& otherwise) {
    if (condition.is_point()) {
      return condition.low != 0 ? chosen : otherwise;
    }
    return Enclosure::anywhere(hull(chosen.value, otherwise.value), hull(chosen.slope, otherwise.slope));
  }

  // The slope can pass the chords near the ends of the stretch, by about as much as they differ.
  static Range estimate_slope(const Enclosure& u) {
    const Range chords = u.chords();
    if (chords.width() <= u.noise()) {
      return u.last() - u.first();
    }
    const Range slope = chords + Range::around_zero(chords.width());
    // A black box may turn back just before an end, which shows only as a small difference between the chords.
    return u.has_black_box ? Range::around_zero(slope.largest_magnitude()) : slope;
  }

  void enclose_operation(const Node& node, Enclosure& r) const {
    const std::size_t count = operand_count(node.op);
    const Enclosure& a = bounds_[node.in[0]];
    const Enclosure& b = bounds_[node.in[count - 1]];
    if (a.is_fixed() && b.is_fixed()) {
      r = Enclosure::fixed(apply(node.op, a.first(), b.first(), 0.0));
      return;
    }
    for (std::size_t k = 0; k < sample_count(); ++k) {
      r.samples[k] = apply(node.op, a.samples[k], b.samples[k], 0.0);
    }
    r.value = node.op == Op::multiply && &a == &b ? square(a.value) : range_of(node.op, a.value, b.value);
    r.slope = 0;
    r.size = std::min(std::abs(r.first()), std::abs(r.last()));
    r.is_rough = a.is_rough || b.is_rough;
    r.has_black_box = a.has_black_box || b.has_black_box;
    for (std::size_t k = 0; k < count; ++k) {
      if (const Enclosure& operand = k == 0 ? a : b; !operand.slope.is_zero()) {
        const Range partial = range_of_partial(node.op, k, a.value, b.value, r.value);
        r.slope = r.slope + partial * operand.slope;
        r.size += partial.least_magnitude() * operand.size;
        // Samples follow a product, but not a function that leaves its tangent by half of its own size.
        const bool bends = !(2 * partial.width() * operand.value.width() <= r.value.largest_magnitude());
        r.is_rough =
            r.is_rough || (!has_kind(node.op, OpKind::sum_or_product) && (bends || !std::isfinite(r.value.width())));
      }
    }
    if (sampling_ == Sampling::inside && !r.is_rough) {
      const Range estimate = estimate_slope(r);
      r.slope = r.has_black_box || sign_of_cancellation * estimate.width() < r.slope.width() ? estimate : r.slope;
    }
    r.narrow_value();
  }

  void enclose_call(NodeId id) {
    const Call& call = graph_.call_of(id);
    const std::span<Enclosure> results(bounds_.data() + id + 1, call.rule->result_size());
    bool is_fixed = true;
    bool is_rough = sampling_ == Sampling::ends;
    bool has_black_box = call.rule->is_black_box();
    graph_.for_each_operand(id, [&](NodeId operand) {
      has_black_box = has_black_box || bounds_[operand].has_black_box;
      is_fixed = is_fixed && bounds_[operand].is_fixed();
      is_rough = is_rough || bounds_[operand].is_rough;
    });
    const std::size_t samples = is_fixed ? 1 : sample_count();
    for (std::size_t k = 0; k < samples; ++k) {
      sample_call(call, k, results);
    }
    for (Enclosure& r : results) {
      r = is_fixed ? Enclosure::fixed(r.first()) : Enclosure{Range::everything(),
                                                             Range::everything(),
                                                             r.samples,
                                                             std::min(std::abs(r.first()), std::abs(r.last())),
                                                             is_rough,
                                                             has_black_box};
      if (!is_fixed && !is_rough) {
        r.slope = estimate_slope(r);
        r.narrow_value();
      }
    }
  }

  void sample_call(const Call& call, std::size_t sample, std::span<Enclosure> results) {
    std::array<const double*, Rule::max_arguments> arguments{};
    bool is_defined = true;
    for (std::size_t k = 0; k < call.arguments.size(); ++k) {
      arguments_[k].resize(call.arguments[k].size());
      std::transform(call.arguments[k].begin(), call.arguments[k].end(), arguments_[k].begin(),
                     [&](NodeId operand) { return bounds_[operand].samples[sample]; });
      arguments[k] = arguments_[k].data();
      is_defined = is_defined &&
                   std::none_of(arguments_[k].begin(), arguments_[k].end(), [](double u) { return std::isnan(u); });
    }
    results_.assign(results.size(), not_a_number);
    if (is_defined) {
      call.rule->evaluate(arguments.data(), results_.data());
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i].samples[sample] = results_[i];
    }
  }

  const Graph& graph_;
  List<Enclosure> bounds_;
  NodeIds all_;
  Sampling sampling_ = Sampling::ends;
  List<bool> marked_;
  std::array<Buffer<double>, Rule::max_arguments> arguments_;
  Buffer<double> results_;
};

}  // namespace costate::detail
