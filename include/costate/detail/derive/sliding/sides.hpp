// Records a model on both sides of each of several surfaces, as one graph; filippov.hpp blends them.
//
// Flags say how the solution stands to each surface. They are switches that read their own regions, so they keep what
// they are given. One graph therefore serves every combination of surfaces that slide and surfaces that do not.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/replay.hpp"

namespace costate::detail {

// The flags of surface i are the switches from flag_count * i on.
enum class Flag : std::uint32_t {
  held,     // Its comparisons take the side that `above` names, whatever the state is.
  above,    // That side is the one on which its function g is positive.
  slides,   // The field is blended with that of the other side.
  arrives,  // Its gate reads g.
  rests,    // Its comparisons take neither side, but their outcomes at g = 0.
};
inline constexpr std::size_t flag_count = 5;

constexpr std::size_t place_of(Flag flag, std::size_t surface) {
  return flag_count * surface + static_cast<std::size_t>(flag);
}

// For each switch of a path: i + 1 if its argument has the sign of the function g of surface i, the negative of that if
// it has the other sign, and 0 if it flips on none of them.
using Labels = List<int>;

inline std::size_t surface_of(int label) { return static_cast<std::size_t>(std::abs(label)) - 1; }

struct LabelledGraph {
  const Graph* graph = nullptr;  // see thaw()
  Labels labels{};
};

struct SlidingRecipe {
  LabelledGraph base{};  // the path on the side of each surface that its flag names
  // For each surface, the path on its other side. It has no graph if that is the base.
  List<LabelledGraph> others{};
  bool runs_backwards = false;
};

class Sides {
 public:
  // The outputs of the graph. Those of the other sides follow, one for each surface.
  enum Output : std::uint8_t { slope, flags, gates, switches, first_other };

  explicit Sides(const SlidingRecipe& recipe) : recipe_(recipe), entries_(recipe.others.size()) {}

  // The entries of the slope that the output for the other side of a surface holds. The running cost comes last.
  [[nodiscard]] const Indices& entries(std::size_t surface) const { return entries_[surface]; }

  // Gives up if the graph would have more nodes than `limit`.
  [[gnu::cold]] std::optional<Graph> record(std::size_t limit) {
    Graph graph;
    Recorder recorder(graph);
    recorder.skip_values();
    const std::size_t count = recipe_.others.size();
    for (std::size_t k = 0; k < flag_count * count; ++k) {
      flags_.push_back((recorder.input(Slot::regions, k) > 0).indicator());
    }
    gates_.assign(count, Real());
    const Graph& base = *recipe_.base.graph;
    const Labels labels = of_nodes(recipe_.base);
    Reals values = record_whole(base, labels, count);
    NodeIds slope_nodes = base.outputs[0];
    append(slope_nodes, base.outputs[1]);
    List<Reals> others;
    for (std::size_t i = 0; i < count && graph.size() <= limit; ++i) {
      const LabelledGraph& other = recipe_.others[i];
      others.push_back(other.graph == nullptr ? record_changes(labels, i, slope_nodes, values)
                                              : record_other(other, i));
    }
    if (graph.size() > limit) {
      return std::nullopt;
    }
    recorder.output(gather(values, slope_nodes));
    recorder.output(flags_);
    recorder.output(gates_);
    recorder.output(switches_);
    for (const Reals& other : others) {
      recorder.output(other);
    }
    return simplify(graph);
  }

 private:
  static Labels of_nodes(const LabelledGraph& path) {
    Labels labels(path.graph->size(), 0);
    for (std::size_t k = 0; k < path.labels.size(); ++k) {
      labels[path.graph->outputs[2][k]] = path.labels[k];
    }
    return labels;
  }

  [[nodiscard]] Condition flag(Flag which, int label) const {
    return Condition(flags_[place_of(which, surface_of(label))]);
  }

  // The outcome of a comparison on the side that the flag names, or on the `other` one.
  [[nodiscard]] Real outcome(Op op, int label, bool other) const {
    const bool holds_above = (label < 0) != other;
    const Real on_side =
        op == Op::equal ? Real() : where(flag(Flag::above, label), holds_above ? 1 : 0, holds_above ? 0 : 1);
    return other ? on_side : where(flag(Flag::rests, label), apply(op, 0.0, 0.0, 0.0), on_side);
  }

  // Records a node that is on no surface, or on one that keeps its side.
  [[gnu::cold]] void record_node(const Graph& graph, NodeId id, int label, Reals& values) {
    const Node& node = graph.nodes[id];
    if (node.op == Op::input) {
      values[id] = Recorder::active().input(node.slot(), node.index());
    } else if (label == 0) {
      compute(graph, id, values);
    } else {
      // A comparison that is held must not be watched, so its argument is then a constant.
      const Real argument = values[node.in[0]] - values[node.in[1]];
      const Condition is_held = flag(Flag::held, label);
      switches_.push_back(Recorder::record(node.op, where(is_held, 1, argument), 0));
      values[id] = where(is_held, outcome(node.op, label, false), switches_.back());
      if (Real& gate = gates_[surface_of(label)]; is_zero(gate)) {
        gate = Recorder::record(Op::less, where(flag(Flag::arrives, label), label > 0 ? argument : -argument, 1), 0);
      }
    }
    if (label == 0 && graph.is_switch(id)) {
      switches_.push_back(values[id]);
    }
  }

  // Records the comparison of one surface as it is on the other side of a `surface` that its argument reads. While that
  // is not held, its other side may be the one that the state is on, and rounding would then flip this copy.
  [[gnu::cold]] Real record_nested(const Node& node, std::size_t surface, const Reals& values) {
    const Condition is_held(flags_[place_of(Flag::held, surface)]);
    return switches_.push_back(
        Recorder::record(node.op, where(is_held, values[node.in[0]] - values[node.in[1]], 1), 0));
  }

  // On the other side of the surface `turned`, if there is one of that number.
  [[gnu::cold]] Reals record_whole(const Graph& graph, const Labels& labels, std::size_t turned) {
    Reals values(graph.size());
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (labels[id] != 0 && surface_of(labels[id]) == turned) {
        values[id] = outcome(graph.nodes[id].op, labels[id], true);
      } else {
        record_node(graph, id, labels[id], values);
      }
    }
    return values;
  }

  [[gnu::cold]] Reals record_other(const LabelledGraph& other, std::size_t surface) {
    const Reals values = record_whole(*other.graph, of_nodes(other), surface);
    Reals result = gather(values, other.graph->outputs[0]);
    result.push_back(values[other.graph->outputs[1][0]]);
    entries_[surface] = consecutive(0, result.size());
    return result;
  }

  // Records again only what the comparisons of this surface feed. `values` are those of the base, and are put back.
  [[gnu::cold]] Reals record_changes(const Labels& labels, std::size_t surface, const NodeIds& slope_nodes,
                                     Reals& values) {
    const Graph& graph = *recipe_.base.graph;
    List<bool> is_changed(graph.size(), false);
    NodeIds changed;
    Reals originals;
    const auto note = [&](NodeId id) {
      is_changed[id] = true;
      changed.push_back(id);
      originals.push_back(values[id]);
    };
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Op op = graph.nodes[id].op;
      bool reads_change = false;
      graph.for_each_operand(id, [&](NodeId operand) { reads_change = reads_change || is_changed[operand]; });
      if (labels[id] != 0 && surface_of(labels[id]) == surface) {
        note(id);
        values[id] = outcome(op, labels[id], true);
      } else if (reads_change) {
        // A call writes all its results at once.
        const std::size_t results = op == Op::call ? graph.call_of(id).rule->result_size() : 0;
        for (NodeId k = 0; k <= results && !is_changed[id + k]; ++k) {
          note(id + k);
        }
        if (labels[id] == 0) {
          record_node(graph, id, 0, values);
        } else {
          values[id] = record_nested(graph.nodes[id], surface, values);
        }
      }
    }
    Reals result;
    for (std::uint32_t entry = 0; entry < slope_nodes.size(); ++entry) {
      if (is_changed[slope_nodes[entry]]) {
        entries_[surface].push_back(entry);
        result.push_back(values[slope_nodes[entry]]);
      }
    }
    for (std::size_t k = 0; k < changed.size(); ++k) {
      values[changed[k]] = originals[k];
    }
    return result;
  }

  const SlidingRecipe& recipe_;
  List<Indices> entries_;
  Reals flags_;
  Reals gates_;     // For each surface its gate, which is the switch  where(arrives, g, 1) < 0.
  Reals switches_;  // All are outputs, so that those which only decide a branch are watched too.
};

}  // namespace costate::detail
