// Runs the loops of a graph in SIMD lanes; see loops.hpp.
#pragma once

#include "costate/detail/compile/lane_kernel.hpp"
#include "costate/detail/compile/loops.hpp"

namespace costate::detail {

template <Precision Scalar>
class LoopKernel {
 public:
  LoopKernel(const Loops& loops, Backend backend)
      : kernel_(loops.bodies, backend, {loop_length, set_of(Slot::loop_scalars), 1}),
        table_(loops.table.begin(), loops.table.end()) {}

  // The kernel of Loops::rest runs first, and writes here.
  [[nodiscard]] Scalar* table() { return table_.data(); }

  void run(AddressTable<Scalar>& addresses) {
    addresses.set(Slot::loop_scalars, table_.data());
    addresses.set(Slot::loop_table, table_.data());
    kernel_.run(addresses);
  }

 private:
  LaneKernel<Scalar> kernel_;
  Buffer<Scalar> table_;
};

}  // namespace costate::detail
