// Keeps the adaptive steps of a network so short that none can pass over a pulse in time; derive/pulses.hpp has the
// rule. What depends on t and the weights alone is the same for all samples, so one limit serves a whole call.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/detail/derive/hoist.hpp"
#include "costate/detail/derive/pulses.hpp"
#include "costate/detail/neural/network_layout.hpp"

namespace costate::detail {

template <Precision Scalar>
class TimePulses final : private Motion {
 public:
  // `dynamics` is the graph of one call. The layout must outlive this object.
  TimePulses(const NetworkLayout<Scalar>& layout, const Graph& dynamics) : layout_(layout), pulses_(of_time(dynamics)) {
    const List<bool> reads_time = reads_any(dynamics, set_of(Slot::time));
    const List<bool> reads_state = reads_any(dynamics, set_of(Slot::state));
    for (NodeId id = 0; id < dynamics.size(); ++id) {
      if (dynamics.nodes[id].op == Op::call && reads_time[id] && !reads_state[id] &&
          dynamics.call_of(id).rule->is_black_box()) {
        note_black_box(*dynamics.call_of(id).rule);
      }
    }
  }

  // Returns the longest step that is safe with these parameters.
  double longest_step(const double* p) {
    double longest = std::min(layout_.settings.max_step(layout_.span()), finest_feature_);
    for (std::size_t knot = 0; knot < layout_.segments && !pulses_.empty(); ++knot) {
      first_weights_ = p + layout_.knot(knot).parameters;
      last_weights_ = layout_.is_linear() ? p + layout_.knot(knot + 1).parameters : first_weights_;
      segment_ = {layout_.knot_time(knot), layout_.knot_time(knot + 1)};
      longest = shortened(longest);
    }
    return longest;
  }

 private:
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

  void note_black_box(const Rule& rule) {
    if (rule.finest_feature() == 0) {
      unsupported(
          "the dynamics of a NeuralOde call a ", rule.name(),
          " of t, in which its adaptive steps could miss a pulse; use a Signal and state its finest feature, or "
          "set Options::steps");
    }
    finest_feature_ = std::min(finest_feature_, rule.finest_feature());
  }

  // Halves the parts of the segment that may hide a pulse, and returns the least length that was needed.
  double shortened(double longest) {
    const double least = layout_.architecture.depth / static_cast<double>(layout_.settings.max_steps);
    for (List<Span> waiting{segment_}; !waiting.empty();) {
      stretch_ = waiting.back();
      waiting.pop_back();
      if (!pulses_.may_hide_in(*this)) {
        continue;
      }
      if (stretch_.length() / 2 < least) {
        fail(ErrorKind::too_many_steps, "the dynamics of the network change so fast near t = ", stretch_.start,
             " that more than ", layout_.settings.max_steps,
             " steps would be needed; raise Options::max_steps, or put the network in a Problem and train a Batch");
      }
      const double middle = stretch_.node(1, 2);
      longest = std::min(longest, stretch_.length() / 2);
      waiting.push_back({middle, stretch_.end});
      waiting.push_back({stretch_.start, middle});
    }
    return longest;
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
  double finest_feature_ = infinity;       // of the black boxes
  const double* first_weights_ = nullptr;  // at the two ends of the segment
  const double* last_weights_ = nullptr;
  Span segment_;
  Span stretch_;
};

}  // namespace costate::detail
