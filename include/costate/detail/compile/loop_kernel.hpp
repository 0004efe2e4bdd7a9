// The windows of a graph in SIMD lanes; see windows.hpp.
#pragma once

#include "costate/detail/compile/lane_kernel.hpp"
#include "costate/detail/compile/loops.hpp"

namespace costate::detail {

template <Precision Scalar>
class WideKernel {
 public:
  WideKernel(const Windows& windows, Backend backend)
      : kernel_(windows.wide, backend, {window_size, set_of(Slot::loop_scalars), 1}),
        table_(windows.table.begin(), windows.table.end()) {}

  // For the kernel of the rest, which runs first.
  void prepare(Frame<Scalar>& frame) { frame.bind_output(output_count - 1, table_.data()); }

  void operator()(Frame<Scalar>& frame) {
    frame.bind(Slot::loop_scalars, table_.data());
    frame.bind(Slot::loop_table, table_.data());
    kernel_(frame);
  }

 private:
  LaneKernel<Scalar> kernel_;
  Buffer<Scalar> table_;
};

}  // namespace costate::detail
