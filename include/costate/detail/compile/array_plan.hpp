// Lays a graph of arrays out as a sequence of loops and matrix products.
//
// Operations of one length are fused into one loop, which gathers their operands as it goes and adds their results
// into the sums that they are terms of. A value is stored as a whole array only if a later loop needs it. Each node is
// computed as late as it can be, at a level that counts the loops between it and the outputs. What depends only on p
// and the constants goes into a stage of its own, which runs once for each p.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "costate/detail/arrays/short_sums.hpp"
#include "costate/detail/compile/program.hpp"
#include "costate/detail/derive/hoist.hpp"
#include "costate/detail/derive/last_bits.hpp"

namespace costate::detail {

// An array that a loop reads, or adds to.
struct Stream {
  Place start;
  const IndexMap* map = nullptr;  // Without one, pass i of the loop takes entry i.
  bool is_exclusive = false;      // No other pass or loop adds to these entries, so they are simply written.

  [[nodiscard]] std::uint32_t position(std::uint32_t pass) const { return map == nullptr ? pass : map->index[pass]; }
};

// Entry k of Slot::streams comes from source k, and node results[k] goes to sink k.
struct LoopBody {
  std::size_t length = 0;
  Graph graph{};
  List<Stream> sources{};
  List<Stream> sinks{};
  NodeIds results{};
  std::map<NodeId, NodeId> nodes{};  // for each node of the graph of arrays that it has
};

struct PlannedProduct {
  std::uint32_t level;
  ProductShape shape;
  Place left;
  std::size_t stride;  // between the lines of `left`
  Place right;
  Place result;
  bool adds = false;
  std::shared_ptr<const Rule> other_rule{};  // If this is no matrix product, the rule computes it, and has no `shape`.
};

struct Stage {
  List<std::pair<Place, std::size_t>> zeros;  // the runs that are cleared before anything is added to them
  std::map<std::pair<std::uint32_t, std::size_t>, LoopBody> loops;  // by level and length
  std::map<NodeId, PlannedProduct> products;
};

// The arrays between the loops lie in the workspace. A plan points into its own graph.
class ArrayPlan {
 public:
  // Arrays start at multiples of `alignment`.
  ArrayPlan(const ArrayGraph& arrays, std::size_t alignment)
      : arrays_{bar_fusion(gather_short_sums(arrays)), arrays.lengths},
        graph_(arrays_.graph),
        alignment_(alignment),
        lengths_(lengths_of(arrays_)),
        uses_(count_uses(graph_)),
        varies_(reads_any(graph_, ~fixed_slots)),
        kinds_(graph_.size()),
        levels_(graph_.size(), 0),
        places_(graph_.size(), nowhere) {
    classify();
    for (NodeId id = graph_.size(); id-- > 0;) {
      if (uses_[id] > 0) {
        raise_operands(id);
      }
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (uses_[id] > 0) {
        add(id);
      }
    }
    for (std::uint32_t k = 0; k < graph_.outputs.size(); ++k) {
      for (const NodeId id : graph_.outputs[k]) {
        accumulate(id, {{first_output_base + k, 0}, arrays.lengths[k], 0, true}, k == arrays.growing_output);
      }
    }
  }
  ArrayPlan(const ArrayPlan&) = delete;
  ArrayPlan& operator=(const ArrayPlan&) = delete;
  ~ArrayPlan() = default;

  Stage& stage(bool varies) { return stages_[varies ? 1 : 0]; }

  [[nodiscard]] std::size_t workspace_size() const { return workspace_size_; }
  [[nodiscard]] const List<std::pair<Place, Buffer<double>>>& constants() const { return constants_; }

 private:
  enum class Kind {
    in_loop,    // It is computed entry by entry.
    given,      // It is an input, a constant or an array of constants.
    gather,     // It is read where its entries lie.
    sum,        // It has scattered terms, which the loops add into its array.
    inner_sum,  // It is a part of one such sum, or of one output.
    product,
    call,  // It only leads to one of the last four kinds, which is its result.
  };

  struct Destination {
    Place start;
    std::size_t length;
    std::uint32_t level;
    bool varies;
  };

  // The kind of a node, before sums are joined.
  [[nodiscard]] Kind kind_by_itself(NodeId id) const {
    const Op op = graph_.nodes[id].op;
    const bool is_product = rule_of<BilinearRule>(graph_, id) != nullptr;
    if (!is_product && rule_of<ArrayRule>(graph_, id) == nullptr) {
      return has_kind(op, OpKind::leaf) ? Kind::given : Kind::in_loop;
    }
    if (op == Op::call || is_product) {
      return op == Op::call ? Kind::call : Kind::product;
    }
    if (scatter_map(graph_, id) != nullptr) {
      return Kind::sum;
    }
    return gather_map(graph_, id) != nullptr ? Kind::gather : Kind::given;
  }

  void classify() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const auto& [op, in] = graph_.nodes[id];
      kinds_[id] = kind_by_itself(id);
      for (std::size_t k = 0; k < operand_count(op) && is_signed_sum(op) && uses_[id] > 0; ++k) {
        if (kinds_[in[k]] == Kind::sum && uses_[in[k]] == 1) {
          kinds_[in[k]] = Kind::inner_sum;
          kinds_[id] = Kind::sum;
        }
      }
    }
    for (const NodeIds& output : graph_.outputs) {
      if (!output.empty() && kinds_[output[0]] == Kind::sum && uses_[output[0]] == 2) {
        kinds_[output[0]] = Kind::inner_sum;
      }
      if (!output.empty()) {
        levels_[output[0]] = is_whole(output[0]) ? 1 : 0;
      }
    }
  }

  // Whether no entry of the node is ready before all are.
  [[nodiscard]] bool is_whole(NodeId id) const { return kinds_[id] == Kind::sum || kinds_[id] == Kind::product; }

  void raise_operands(NodeId id) {
    const bool needs_whole = kinds_[id] == Kind::call && scatter_map(graph_, id) == nullptr;
    graph_.for_each_operand(id, [&](NodeId operand) {
      levels_[operand] = std::max(levels_[operand], levels_[id] + (needs_whole || is_whole(operand) ? 1 : 0));
    });
  }

  Place allocate(std::size_t length) {
    const std::size_t first = length < alignment_ ? workspace_size_ : aligned(workspace_size_);
    workspace_size_ = first + length;
    return Place{} + first;
  }

  [[nodiscard]] std::size_t aligned(std::size_t size) const {
    return (size + alignment_ - 1) / alignment_ * alignment_;
  }

  LoopBody& loop(bool varies, std::uint32_t level, std::size_t length) {
    LoopBody& body = stage(varies).loops[{level, length}];
    body.length = length;
    return body;
  }

  LoopBody& loop_of(NodeId id) { return loop(varies_[id], levels_[id], lengths_[id]); }

  void add(NodeId id) {
    const Op op = graph_.nodes[id].op;
    if (kinds_[id] == Kind::sum) {
      places_[id] = allocate(lengths_[id]);
      accumulate(id, {places_[id], lengths_[id], levels_[id], varies_[id]});
    } else if (kinds_[id] == Kind::product) {
      rule_of<ProductRule>(graph_, id) != nullptr ? add_product(id) : add_other_product(id);
    } else if (kinds_[id] == Kind::in_loop && op == Op::call) {
      add_call(id);
    } else if (kinds_[id] == Kind::in_loop && op != Op::result) {
      LoopBody& body = loop_of(id);
      Node node = graph_.nodes[id];
      for (std::size_t k = 0; k < operand_count(op); ++k) {
        node.in[k] = value_in(body, node.in[k], varies_[id]);
      }
      body.nodes[id] = body.graph.append(node);
    }
  }

  void add_call(NodeId id) {
    LoopBody& body = loop_of(id);
    Call call = graph_.call_of(id);
    for (NodeIds& argument : call.arguments) {
      std::transform(argument.begin(), argument.end(), argument.begin(),
                     [&](NodeId entry) { return value_in(body, entry, varies_[id]); });
    }
    const NodeId first = body.graph.append(std::move(call));
    for (NodeId k = 0; k < graph_.call_of(id).rule->result_size(); ++k) {
      body.nodes[id + 1 + k] = first + k;
      levels_[id + 1 + k] = levels_[id];
    }
  }

  // A fixed matrix is copied once, so that each of its lines is aligned.
  void add_product(NodeId id) {
    const ProductShape& shape = rule_of<ProductRule>(graph_, id)->shape();
    const NodeId matrix = argument_of(graph_, id);
    const std::size_t line = shape.left_line();
    const std::size_t entries = shape.rows * shape.depth;
    PlannedProduct product{levels_[id], shape, nowhere, line, nowhere, allocate(shape.rows * shape.columns)};
    if (varies_[id] && !varies_[matrix] && line >= alignment_) {
      product.stride = aligned(line);
      const auto [known, is_new] = aligned_copies_.try_emplace({matrix, line, entries});
      if (is_new) {
        Indices index(entries);
        for (std::size_t k = 0; k < entries; ++k) {
          index[k] = static_cast<std::uint32_t>(k / line * product.stride + k % line);
        }
        const std::size_t length = entries / line * product.stride;
        known->second = allocate(length);
        maps_.push_back(std::make_unique<IndexMap>(std::move(index), length));
        add_sink(matrix, {known->second, maps_.back().get(), true}, {known->second, entries, 0, false});
      }
      product.left = known->second;
    } else {
      product.left = stored(matrix, entries);
    }
    product.right = stored(argument_of(graph_, id, 1), shape.depth * shape.columns);
    places_[id] = product.result;
    stage(varies_[id]).products[id] = product;
  }

  void add_other_product(NodeId id) {
    const auto [left, right, result] = rule_of<BilinearRule>(graph_, id)->lengths();
    places_[id] = allocate(result);
    stage(varies_[id]).products[id] = {.level = levels_[id],
                                       .shape = {},
                                       .left = stored(argument_of(graph_, id), left),
                                       .stride = 0,
                                       .right = stored(argument_of(graph_, id, 1), right),
                                       .result = places_[id],
                                       .other_rule = graph_.call_of(id).rule};
  }

  // Has a product that nothing else reads go straight to its sink, and returns whether it can.
  bool aim_product(NodeId id, const Stream& sink, bool varies) {
    if (kinds_[id] != Kind::product || uses_[id] > 1 || varies_[id] != varies ||
        (sink.map != nullptr && !sink.map->is_contiguous())) {
      return false;
    }
    PlannedProduct& product = stage(varies).products[id];
    const bool can_add = product.shape.is_transposed_dots() || product.shape.rows % alignment_ == 0;
    const bool can_aim = sink.is_exclusive || (!product.other_rule && can_add);
    product.result = can_aim ? sink.start + sink.position(0) : product.result;
    product.adds = can_aim && !sink.is_exclusive;
    return can_aim;
  }

  // With `adds`, the destination keeps what it holds.
  void accumulate(NodeId sum, const Destination& to, bool adds = false) {
    struct Part {
      NodeId source;
      Stream sink;
      std::size_t length;
      bool is_negative;
    };
    List<Part> parts;
    const auto opens = [&](NodeId id) { return kinds_[id] == Kind::inner_sum || places_[id] == to.start; };
    for_each_term(graph_, sum, opens, [&](NodeId id, bool is_negative) {
      if (const IndexMap* const map = opens(id) ? scatter_map(graph_, id) : nullptr) {
        parts.push_back({argument_of(graph_, id), {to.start, map}, map->index.size(), is_negative});
      } else if (!(graph_.nodes[id] == Node::constant(0))) {
        parts.push_back({id, {to.start}, to.length, is_negative});
      }
    });
    Indices terms(to.length, adds ? 1 : 0);
    const auto for_each_position = [](const Part& part, auto visit) {
      for (std::uint32_t i = 0; i < part.length; ++i) {
        visit(part.sink.position(i));
      }
    };
    for (const Part& part : parts) {
      for_each_position(part, [&](std::uint32_t i) { ++terms[i]; });
    }
    List<bool> is_written(to.length, false);
    for (Part& part : parts) {
      bool& is_exclusive = part.sink.is_exclusive = true;
      for_each_position(part, [&](std::uint32_t i) { is_exclusive = is_exclusive && terms[i] == 1; });
      for_each_position(part, [&](std::uint32_t i) { is_written[i] = is_exclusive; });
      if (part.is_negative || !aim_product(part.source, part.sink, to.varies)) {
        add_sink(part.source, part.sink, {to.start, part.length, to.level, to.varies}, part.is_negative);
      }
    }
    for (const bool* last = is_written.begin(); last != is_written.end() && !adds;) {
      const bool* const first = std::find(last, std::as_const(is_written).end(), false);
      last = std::find(first, std::as_const(is_written).end(), true);
      if (last != first) {
        stage(to.varies).zeros.push_back({to.start + (first - is_written.data()), last - first});
      }
    }
  }

  // NOLINTBEGIN(misc-no-recursion): these follow only a chain of gathers, which is short
  // A node of a loop goes to its sink from there. Anything else needs a loop that copies it.
  void add_sink(NodeId id, const Stream& sink, const Destination& to, bool is_negative = false) {
    const bool has_loop = kinds_[id] == Kind::in_loop && varies_[id] == to.varies;
    LoopBody& body = has_loop ? loop_of(id) : loop(to.varies, to.level, to.length);
    const NodeId value = value_in(body, id, to.varies);
    body.results.push_back(is_negative ? body.graph.append({Op::negate, {value, 0, 0}}) : value);
    body.sinks.push_back(sink);
  }

  // A fixed array that is gathered without a pattern is gathered only once for each p.
  NodeId value_in(LoopBody& body, NodeId id, bool loop_varies) {
    if (const auto known = body.nodes.find(id); known != body.nodes.end()) {
      return known->second;
    }
    if (graph_.nodes[id].op == Op::constant) {
      return body.nodes[id] = body.graph.append(graph_.nodes[id]);
    }
    const IndexMap* const map = gather_map(graph_, id);
    const bool is_read_in_place = map != nullptr && (map->is_regular() || varies_[id] == loop_varies);
    const Stream source =
        is_read_in_place ? Stream{stored(argument_of(graph_, id), map->extent), map} : Stream{stored(id, body.length)};
    body.sources.push_back(source);
    return body.nodes[id] = body.graph.append(Node::input(Slot::streams, body.sources.size() - 1));
  }

  // Returns where the whole array lies.
  Place stored(NodeId id, std::size_t length) {
    const Node& node = graph_.nodes[id];
    if (node.op == Op::input) {
      return {node.in[0], node.in[1]};
    }
    if (node.op == Op::constant) {
      return constants_.push_back({allocate(length), Buffer<double>(length, node.value())}).first;
    }
    if (places_[id] != nowhere) {
      return places_[id];
    }
    if (const IndexMap* const map = gather_map(graph_, id); map != nullptr && map->is_contiguous()) {
      return stored(argument_of(graph_, id), map->extent) + map->index[0];
    }
    const Place place = allocate(length);
    if (const auto* const table = rule_of<ConstantArray>(graph_, id)) {
      constants_.push_back({place, table->values()});
    } else {
      add_sink(id, {place, nullptr, true}, {place, length, levels_[id], varies_[id]});
    }
    return places_[id] = place;
  }
  // NOLINTEND(misc-no-recursion)

  ArrayGraph arrays_;
  const Graph& graph_;
  std::size_t alignment_;
  Indices lengths_;
  Indices uses_;
  List<bool> varies_;
  List<Kind> kinds_;
  Indices levels_;
  List<Place> places_;
  // By node, line and size, since one constant node stands for arrays of any length.
  std::map<std::array<std::size_t, 3>, Place> aligned_copies_;
  List<std::unique_ptr<IndexMap>> maps_;  // of those copies
  List<std::pair<Place, Buffer<double>>> constants_;
  std::size_t workspace_size_ = 0;
  std::array<Stage, 2> stages_;
};

}  // namespace costate::detail
