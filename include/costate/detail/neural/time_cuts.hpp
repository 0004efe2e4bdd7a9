// Finds the times at which the adaptive steps of a network must stop, so that they pass over nothing in its dependence
// on t: each flip of a switch or a kink, and enough times around each smooth pulse (derive/pulses.hpp has that rule).
// What reads t and the weights alone is the same for all samples, so one list serves a whole call. A stretch of time is
// halved until its bounds show it to be plain.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/detail/compile/arguments.hpp"
#include "costate/detail/derive/hoist.hpp"
#include "costate/detail/derive/pulses.hpp"
#include "costate/detail/derive/switches.hpp"
#include "costate/detail/neural/network_layout.hpp"

namespace costate::detail {

template <Precision Scalar>
class TimeCuts final : private Motion {
 public:
  // `dynamics` is the graph of one call. The layout must outlive this object.
  TimeCuts(const NetworkLayout<Scalar>& layout, const Graph& dynamics) : TimeCuts(layout, of_time(dynamics), {}) {}

  // No step may be longer than the finest feature of a black box.
  [[nodiscard]] double longest_step() const { return finest_feature_; }

  // Returns the times for these parameters, in order. They last until the next call.
  const Buffer<double>& find(const double* p) {
    if (is_known_) {
      return cuts_;
    }
    cuts_.clear();
    for (std::size_t knot = 0; knot < layout_.segments; ++knot) {
      first_weights_ = p + layout_.knot(knot).parameters;
      last_weights_ = layout_.is_linear() ? p + layout_.knot(knot + 1).parameters : first_weights_;
      segment_ = {layout_.knot_time(knot), layout_.knot_time(knot + 1)};
      cut_segment();
    }
    std::sort(cuts_.begin(), cuts_.end());
    is_known_ = !reads_weights_;
    return cuts_;
  }

 private:
  // A flip is located to this share of the depth, and error control sees to the rest.
  static constexpr double resolution = 0x1p-44;

  struct OfTime {};

  TimeCuts(const NetworkLayout<Scalar>& layout, const Graph& graph, OfTime /*tag*/)
      : layout_(layout),
        pulses_(graph),
        switches_(switches_of(expose_kinks(graph, true))),
        bounds_(switches_),
        reads_weights_(((slots_read(switches_) | slots_read(pulses_.graph())) & set_of(Slot::parameters)) != 0) {
    for (const Call& call : graph.calls) {
      if (call.rule->is_black_box()) {
        note_black_box(*call.rule);
      }
    }
  }

  // Returns the part of the graph that reads the time but no state.
  static Graph of_time(const Graph& graph) {
    const List<bool> reads_time = reads_any(graph, set_of(Slot::time));
    const List<bool> reads_state = reads_any(graph, set_of(Slot::state));
    NodeIds nodes;
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (reads_time[id] && !reads_state[id] && graph.nodes[id].op != Op::call) {
        nodes.push_back(id);
      }
    }
    return extract(graph, {nodes});
  }

  // The outputs are the argument of each switch that reads the time, and its region.
  static Graph switches_of(const Graph& graph) {
    const List<bool> reads_time = reads_any(graph, set_of(Slot::time));
    Reals arguments;
    Reals regions;
    Replay replay(graph);
    replay.run([&](NodeId id, const Real& copy) {
      if (const Op op = graph.nodes[id].op; reads_time[id] && graph.is_switch(id)) {
        const Real first = op == Op::result ? replay.arguments(id)[0][0] : replay.operand(id, 0);
        arguments.push_back(has_kind(op, OpKind::comparison) ? first - replay.operand(id, 1) : first);
        regions.push_back(copy);
      }
      return copy;
    });
    replay.output(arguments);
    replay.output(regions);
    return simplify(replay.graph());
  }

  void note_black_box(const Rule& rule) {
    if (rule.finest_feature() == 0) {
      unsupported(
          "the dynamics of a NeuralOde call a ", rule.name(),
          " of t, in which its adaptive steps could miss a pulse; use a Signal and state its finest feature, or "
          "set Options::steps");
    }
    finest_feature_ = std::min(finest_feature_, rule.finest_feature());
  }

  void cut_segment() {
    const double shortest = resolution * layout_.architecture.depth;
    for (List<Span> waiting{segment_}; !waiting.empty();) {
      stretch_ = waiting.back();
      waiting.pop_back();
      const bool hides_pulse = !pulses_.empty() && pulses_.may_hide_in(*this);
      if (!hides_pulse && !may_flip()) {
        continue;
      }
      const double middle = stretch_.node(1, 2);
      if (hides_pulse || stretch_.length() <= shortest) {
        add_cut(middle);
      }
      if (stretch_.length() > shortest) {
        waiting.push_back({middle, stretch_.end});
        waiting.push_back({stretch_.start, middle});
      }
    }
  }

  bool may_flip() {
    bounds_.enclose(*this, Sampling::inside);
    for (std::size_t k = 0; k < switches_.outputs[0].size(); ++k) {
      const Enclosure& argument = bounds_[switches_.outputs[0][k]];
      const Enclosure& region = bounds_[switches_.outputs[1][k]];
      const bool stays = region.value.is_point() || (argument.is_monotone() && !(region.first() < region.last()) &&
                                                     !(region.first() > region.last()));
      if (!stays) {
        return true;
      }
    }
    return false;
  }

  void add_cut(double time) {
    if (std::ssize(cuts_) == layout_.settings.max_steps) {
      fail(ErrorKind::too_many_steps, "the dynamics of the network change so often in time that more than ",
           layout_.settings.max_steps, " steps would be needed to reach t = ", time,
           "; raise Options::max_steps, or set Options::steps");
    }
    cuts_.push_back(time);
  }

  [[nodiscard]] Enclosure of(Slot slot, std::size_t index, Sampling /*sampling*/) const override {
    if (slot == Slot::time) {
      return Enclosure::line(stretch_.start, stretch_.end);
    }
    const Span weight{first_weights_[index], last_weights_[index]};
    const auto at = [&](double t) { return weight.node(t - segment_.start, segment_.length()); };
    return weight.length() == 0 ? Enclosure::fixed(weight.start)
                                : Enclosure::line(at(stretch_.start), at(stretch_.end));
  }

  const NetworkLayout<Scalar>& layout_;
  Pulses pulses_;
  Graph switches_;
  GraphBounds bounds_;
  bool reads_weights_;
  bool is_known_ = false;  // whether the cuts hold for all parameters
  double finest_feature_ = infinity;
  Buffer<double> cuts_;
  const double* first_weights_ = nullptr;  // at the two ends of the segment
  const double* last_weights_ = nullptr;
  Span segment_;
  Span stretch_;
};

}  // namespace costate::detail
