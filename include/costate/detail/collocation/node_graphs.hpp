// Building blocks for kernels that have one node of a step in each SIMD lane; see node_pack.hpp for the layout.
#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include "costate/detail/collocation/scheme.hpp"
#include "costate/detail/compile/kernel.hpp"
#include "costate/detail/derive/replay.hpp"

namespace costate::detail {

using NodeKernel = Kernel<double>;

// These slots hold one number for all nodes. The others hold one for each.
inline constexpr SlotSet shared_by_nodes = set_of(Slot::parameters, Slot::constants, Slot::regions, Slot::second_seed,
                                                  Slot::parameter_tangent, Slot::piece, Slot::of_arc);

[[gnu::noinline]] inline std::unique_ptr<NodeKernel> node_kernel(const Graph& graph, Backend backend) {
  return std::make_unique<NodeKernel>(simplify(graph), backend, Lanes{node_count, shared_by_nodes});
}

// Records a new graph.
class GraphWriter {
 public:
  GraphWriter() { recorder_.skip_values(); }

  Real input(Slot slot, std::size_t index) { return recorder_.input(slot, index); }
  void output(const Reals& values) { recorder_.output(values); }
  [[nodiscard]] const Graph& graph() const { return graph_; }

 private:
  Graph graph_;
  Recorder recorder_{graph_};
};

inline Real input(Slot slot, std::size_t index) { return Recorder::active().input(slot, index); }

// A power has no formula for lanes, and would be computed node by node. This gives NaN for a negative base, which ends
// the attempt at collocation.
inline Graph with_powers_as_exponentials(const Graph& graph) {
  Replay replay(graph);
  replay.run([&](NodeId id, const Real& copy) {
    return graph.nodes[id].op == Op::pow ? exp(replay.operand(id, 1) * log(replay.operand(id, 0))) : copy;
  });
  replay.copy_outputs();
  return simplify(replay.graph());
}

}  // namespace costate::detail
