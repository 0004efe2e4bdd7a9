// For a small model, calling it costs more than evaluating it. So a run of Runge-Kutta stages is traced into one
// kernel: the model once for each stage, and between them the sums  y + h sum_j a_ij k_j.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "costate/autodiff/path.hpp"
#include "costate/core/compact_code.hpp"
#include "costate/integrate/system.hpp"

namespace costate::detail::inline COSTATE_ABI {

COSTATE_COMPACT_BEGIN
// y + h sum_j a_j k_j, where the slopes from stage `first` on have been traced and the others are inputs.
inline Reals stage_point(Replay& replay, const Weights& a, Shape shape, std::size_t first, const Reals& slopes) {
  const std::size_t width = shape.width() / shape.lanes;
  Reals point(shape.states / shape.lanes);
  for (std::size_t i = 0; i < point.size(); ++i) {
    // The newest slope comes last, since the rest is ready before it.
    Real older;
    Real newest;
    for (std::size_t j = 0; j < a.size(); ++j) {
      const Real k = j < first ? replay.input(Slot::rate, j * width + i) : slopes[j * width + i];
      if (j + 1 < a.size()) {
        older += a[j] * k;
      } else {
        newest = (replay.input(Slot::time, 0) * a[j]) * k;
      }
    }
    point[i] = (replay.input(Slot::data, i) + replay.input(Slot::time, 0) * older) + newest;
  }
  return point;
}

// `slope` has the slopes of the states as its first output and those of the integrals as its last, and reads y from the
// slot `unknown`. The result reads y from Slot::data, earlier slopes from Slot::rate, and h and then the time of each
// stage from Slot::time. If the state is not the unknown, it reads that of each stage in turn.
inline Graph fuse_stages(const Graph& slope, Slot unknown, const Tableau& tableau, Shape shape, std::size_t first,
                         std::size_t last) {
  const std::size_t width = shape.width() / shape.lanes;
  const std::size_t state_width = shape.state_width() / shape.lanes;
  Replay replay(slope);
  Reals slopes(last * width, untouched);
  for (std::size_t stage = first; stage < last; ++stage) {
    const Reals point = stage_point(replay, tableau.a[stage], shape, first, slopes);
    replay.run([&](NodeId id, const Real& copy) {
      const Node& node = slope.nodes[id];
      if (node.op != Op::input || (set_of(node.slot()) & set_of(unknown, Slot::state, Slot::time)) == 0) {
        return copy;
      }
      const std::size_t index = node.slot() == Slot::time ? stage : stage * state_width + node.index();
      return node.slot() == unknown ? point[node.index()] : replay.input(node.slot(), index);
    });
    const Reals integrals = replay[slope.outputs.back()];
    std::ranges::copy(replay[slope.outputs[0]], &slopes[stage * width]);
    std::copy_n(integrals.begin(), tableau.weighs(stage) ? shape.integrals / shape.lanes : 0,
                slopes.data() + stage * width + state_width);
  }
  replay.output(slopes);
  return simplify(replay.graph());
}
COSTATE_COMPACT_END

// Runs the kernels that a Path or a LaneFunction keeps for its fused stages.
template <Precision Scalar>
class FusedStages {
 public:
  // To be called when the model may have changed.
  void enter(std::size_t states, std::size_t operations, bool native) {
    small_ = states <= 8 && operations <= 150 && native;
  }

  [[nodiscard]] bool applies(const StageRun<Scalar>& run) const { return small_ && run.last <= times_.size(); }

  // `frame` is bound as for one evaluation of the graph that `slope` gives.
  template <class Owner, std::invocable Slope>
  void operator()(Owner& owner, const StageRun<Scalar>& run, Frame<Scalar> frame, Slot unknown, Slope slope) {
    times_[0] = run.h;
    for (std::size_t stage = run.first; stage < run.last; ++stage) {
      times_[stage] = static_cast<Scalar>(run.time(stage));
    }
    frame.bind(Slot::time, times_.data());
    frame.bind(Slot::data, run.y);
    frame.bind(Slot::rate, run.slopes);
    frame.bind_output(0, run.slopes);
    owner.kernel((index_of(unknown) * times_.size() + run.first) * times_.size() + run.last,
                 [&] { return fuse_stages(slope(), unknown, run.tableau, run.shape, run.first, run.last); })(frame);
  }

 private:
  bool small_ = false;
  std::array<Scalar, 16> times_{};
};

}  // namespace costate::detail::inline COSTATE_ABI
