// Runs the loops of a graph in SIMD lanes; see loops.hpp.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "costate/detail/compile/lane_kernel.hpp"
#include "costate/detail/compile/loops.hpp"

namespace costate::detail {

template <Precision Scalar>
class LoopKernel final : public LoopCode<Scalar> {
 public:
  LoopKernel(const Loops& loops, Backend backend)
      : kernel_(loops.bodies, backend, {loop_length, set_of(Slot::loop_scalars), 1}),
        table_(loops.table.begin(), loops.table.end()) {}

  [[nodiscard]] Scalar* table() override { return table_.data(); }

  void run(AddressTable<Scalar>& addresses) override {
    addresses.set(Slot::loop_scalars, table_.data());
    addresses.set(Slot::loop_table, table_.data());
    kernel_.run(addresses);
  }

 private:
  LaneKernel<Scalar> kernel_;
  Buffer<Scalar> table_;
};

// A LoopCompiler.
template <Precision Scalar>
std::unique_ptr<LoopCode<Scalar>> compile_loops(Graph& graph, Backend backend) {
  std::optional<Loops> loops = find_loops(graph);
  if (!loops) {
    return nullptr;
  }
  graph = std::move(loops->rest);
  return std::make_unique<LoopKernel<Scalar>>(*loops, backend);
}

}  // namespace costate::detail
