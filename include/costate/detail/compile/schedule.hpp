// Turns a graph into a program. It orders the nodes depth first from each output, which keeps few values alive at a
// time, and gives each value a place in memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/base/pack.hpp"
#include "costate/detail/compile/program.hpp"

namespace costate::detail {

class Scheduler {
 public:
  Scheduler(const Graph& graph, Arithmetics arithmetics, const Placement& placement)
      : graph_(graph),
        placement_(placement),
        places_(graph.size(), nowhere),
        direct_(graph.calls.size(), nowhere),
        uses_(arithmetics == Arithmetics::fastest ? count_uses(graph) : Indices(graph.size())) {}

  Program run(const NodeIds& packed_divisions) && {
    for (std::uint32_t k = 0; k < graph_.outputs.size() && placement_.outputs.empty(); ++k) {
      aim_calls_at(graph_.outputs[k], {first_output_base + k, 0});
    }
    for (std::size_t i = 0; i < packed_divisions.size(); i += divisions_per_pack) {
      emit_pack(&packed_divisions[i]);
    }
    for (std::uint32_t k = 0; k < graph_.outputs.size(); ++k) {
      for (std::uint32_t i = 0; i < graph_.outputs[k].size(); ++i) {
        if (graph_.nodes[graph_.outputs[k][i]] == Node::constant(untouched)) {
          continue;
        }
        const Place value = compute(graph_.outputs[k][i]);
        const bool is_placed = k == 0 && !placement_.outputs.empty();
        if (const Place target = is_placed ? placement_.outputs[i] : Place{first_output_base + k, i}; value != target) {
          program_.instructions.push_back({Op::copy, target, {value}});
          // From now on it is read from there, so that it need not be spilled as well.
          if (operand_count(graph_.nodes[graph_.outputs[k][i]].op) > 0) {
            places_[graph_.outputs[k][i]] = target;
          }
        }
      }
    }
    return std::move(program_);
  }

 private:
  // If the node is a sum that can take in a product, this returns it with the two factors and the other term as its
  // operands. Of two products it takes the later, which is likelier to be the one that the sum waits for.
  [[nodiscard]] std::pair<Node, Fusion> fuse(NodeId id) const {
    const Node& node = graph_.nodes[id];
    const auto is_free = [&](std::size_t k) {
      return uses_[node.in[k]] == 1 && graph_.nodes[node.in[k]].op == Op::multiply;
    };
    // Equal products must still cancel, as in sqrt(a a - b b).
    const bool may_fuse = node.op == Op::add || (node.op == Op::subtract && !(is_free(0) && is_free(1)));
    for (std::size_t k = 2; may_fuse && k-- > 0;) {
      if (const Node& product = graph_.nodes[node.in[k]]; is_free(k)) {
        const Fusion difference = k == 0 ? Fusion::product_minus : Fusion::minus_product;
        return {{node.op, {product.in[0], product.in[1], node.in[1 - k]}},
                node.op == Op::add ? Fusion::product_plus : difference};
      }
    }
    return {node, Fusion::none};
  }

  // A call whose results are a run of an output writes them there itself.
  void aim_calls_at(const NodeIds& output, Place start) {
    for (std::size_t i = 0; i < output.size(); ++i) {
      if (graph_.starts_whole_call(output, i)) {
        direct_[graph_.nodes[output[i] - 1].in[0]] = start + i;
      }
    }
  }

  Place allocate(std::size_t size) {
    // Blocks start on a pack, for the vector loads of the rules.
    const std::size_t first = size > 1 ? padded(program_.workspace.size()) : program_.workspace.size();
    program_.workspace.resize(first + size);
    return Place{} + first;
  }

  // Emits a node and all that it needs. It keeps its own stack, since a long sum is too deep a graph for recursion.
  Place compute(NodeId root) {
    stack_.push_back(root);
    while (!stack_.empty()) {
      const NodeId id = stack_.back();
      const std::size_t height = stack_.size();
      if (places_[id] == nowhere) {
        push_operands(id);
      }
      if (stack_.size() > height) {
        std::reverse(stack_.begin() + static_cast<std::ptrdiff_t>(height), stack_.end());
        continue;
      }
      stack_.pop_back();
      if (places_[id] == nowhere) {
        places_[id] = emit(id);
      }
    }
    return place(root);
  }

  void push_operands(NodeId id) {
    const auto push = [&](NodeId operand) {
      if (places_[operand] == nowhere) {
        stack_.push_back(operand);
      }
    };
    if (const auto [node, fusion] = fuse(id); fusion != Fusion::none) {
      push(node.in[2]);
      push(node.in[0]);
      push(node.in[1]);
    } else {
      graph_.for_each_operand(id, push);
    }
  }

  [[nodiscard]] Place place(NodeId id) const { return places_[id]; }

  Place emit(NodeId id) {
    const auto [node, fusion] = fuse(id);
    if (node.op == Op::input) {
      return node.slot() == Slot::streams ? placement_.inputs[node.index()] : Place{node.in[0], node.in[1]};
    }
    if (node.op == Op::copy) {
      return place(node.in[0]);
    }
    if (node.op == Op::result) {
      return place(node.in[0]) + (id - node.in[0] - 1);
    }
    if (node.op == Op::call) {
      return emit_call(graph_.calls[node.in[0]], direct_[node.in[0]]);
    }
    const Place out = allocate(1);
    if (node.op == Op::constant) {
      program_.workspace[out.index] = node.value();
      return out;
    }
    Instruction instruction{node.op, out, {}, fusion};
    for (std::size_t k = 0; k < instruction.operands(); ++k) {
      instruction.in[k] = place(node.in[k]);
    }
    program_.instructions.push_back(instruction);
    return out;
  }

  void emit_pack(const NodeId* members) {
    for (std::size_t k = 0; k < divisions_per_pack; ++k) {
      graph_.for_each_operand(members[k], [&](NodeId operand) { compute(operand); });
    }
    program_.workspace.resize(padded(program_.workspace.size()));
    for (std::size_t k = 0; k < divisions_per_pack; ++k) {
      places_[members[k]] = emit(members[k]);
      program_.instructions.back().is_packed_division = true;
    }
  }

  Place emit_call(const Call& call, Place direct) {
    CallSite site{call.rule, {}, direct != nowhere ? direct : allocate(call.rule->result_size())};
    for (const NodeIds& argument : call.arguments) {
      site.arguments.push_back(gather(argument));
    }
    program_.instructions.push_back({Op::call, Place{} + program_.calls.size(), {}});
    program_.calls.push_back(site);
    return site.results;
  }

  // A run of inputs or results is passed where it lies, and constants are laid out once.
  Place gather(const NodeIds& ids) {
    bool in_place = !ids.empty();
    for (std::size_t i = 0; in_place && i < ids.size(); ++i) {
      in_place = operand_count(graph_.nodes[ids[i]].op) == 0 && place(ids[i]) == place(ids[0]) + i;
    }
    if (in_place) {
      return place(ids[0]);
    }
    const Place block = allocate(ids.size());
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (const Node& node = graph_.nodes[ids[i]]; node.op == Op::constant) {
        program_.workspace[block.index + i] = node.value();
      } else {
        program_.instructions.push_back({Op::copy, block + i, {place(ids[i])}});
      }
    }
    return block;
  }

  const Graph& graph_;
  const Placement& placement_;
  List<Place> places_;
  List<Place> direct_;  // for each call, the run of an output that it writes, or nowhere
  Indices uses_;        // zero unless products are fused
  NodeIds stack_;
  Program program_;
};

// `packed_divisions` comes from pack_divisions().
inline Program schedule(const Graph& graph, Arithmetics arithmetics = Arithmetics::as_written,
                        const Placement& placement = {}, const NodeIds& packed_divisions = {}) {
  return Scheduler(graph, arithmetics, placement).run(packed_divisions);
}

}  // namespace costate::detail
