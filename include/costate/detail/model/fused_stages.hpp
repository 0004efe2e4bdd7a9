// For a small model, calling it costs more than evaluating it. So a run of Runge-Kutta stages is traced into one
// kernel: the model once for each stage, and between them the sums  y + h sum_j a_ij k_j.  With lanes, so are the sums
// that end the step.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "costate/detail/integrate/dense_output.hpp"
#include "costate/detail/integrate/system.hpp"
#include "costate/detail/model/functions/path.hpp"

namespace costate::detail {

// The place of h in Slot::time, after the time of each stage.
inline constexpr std::size_t most_fused_stages = 16;

// `slope` has the slopes of the states as its first output and those of the integrals as its last, and reads y from the
// slot `unknown`. The result reads y from Slot::data and earlier slopes from Slot::rate. If the state is not the
// unknown, it reads that of each stage in turn.
class StageFuser {
 public:
  StageFuser(const Graph& slope, Slot unknown, const Tableau& tableau, Shape shape, std::size_t first, std::size_t last)
      : tableau_(tableau),
        states_(shape.states / shape.lanes),
        state_width_(shape.state_width() / shape.lanes),
        width_(shape.width() / shape.lanes),
        first_(first),
        replay_(slope),
        h_(replay_.input(Slot::time, most_fused_stages)),
        slopes_(last * width_, untouched) {
    for (std::size_t stage = first; stage < last; ++stage) {
      const Reals point = advance(tableau.a[stage], states_);
      replay_.run([&](NodeId id, const Real& copy) {
        const Node& node = slope.nodes[id];
        if (node.op != Op::input || (set_of(node.slot()) & set_of(unknown, Slot::state, Slot::time)) == 0) {
          return copy;
        }
        const std::size_t index = node.slot() == Slot::time ? stage : stage * state_width_ + node.index();
        return node.slot() == unknown ? point[node.index()] : replay_.input(node.slot(), index);
      });
      const Reals integrals = replay_[slope.outputs.back()];
      std::ranges::copy(replay_[slope.outputs[0]], &slopes_[stage * width_]);
      std::copy_n(integrals.begin(), tableau.weighs(stage) ? shape.integrals / shape.lanes : 0,
                  slopes_.data() + stage * width_ + state_width_);
    }
  }

  void add_slopes() { replay_.output(slopes_); }

  // Those of the integrals are then needed only at either end, where a step may start.
  void add_slopes_end_and_errors() {
    Reals kept = slopes_;
    for (std::size_t stage = 1; stage < tableau_.stages; ++stage) {
      std::fill(kept.begin() + stage * width_ + state_width_, kept.begin() + (stage + 1) * width_, untouched);
    }
    replay_.output(kept);
    replay_.output(advance(tableau_.b(), width_));
    Reals errors;
    for (std::size_t i = 0; i < 2 * width_; ++i) {
      errors.push_back(h_ * sum(i < width_ ? tableau_.error : tableau_.coarse_error, i % width_));
    }
    replay_.output(errors);
  }

  void add_slopes_and_dense_output() {
    add_slopes();
    Reals r((tableau_.degree() + 1) * states_);
    for (std::size_t i = 0; i < states_; ++i) {
      const Real change = h_ * sum(tableau_.b(), i);
      const Real bend = h_ * slope(0, i) - change;
      r[i] = replay_.input(Slot::data, i);
      r[states_ + i] = change;
      r[2 * states_ + i] = bend;
      r[3 * states_ + i] = change - bend - h_ * slope(tableau_.stages, i);
      for (std::size_t k = 0; k < tableau_.dense.size(); ++k) {
        r[(4 + k) * states_ + i] = h_ * sum(tableau_.dense[k], i);
      }
    }
    replay_.output(r);
  }

  [[nodiscard]] Graph graph() const { return simplify(replay_.graph()); }

 private:
  Real slope(std::size_t stage, std::size_t i) {
    return stage < first_ ? replay_.input(Slot::rate, stage * width_ + i) : slopes_[stage * width_ + i];
  }

  Real sum(std::span<const double> weights, std::size_t i) {
    Real total;
    for (std::size_t j = 0; j < weights.size(); ++j) {
      total += weights[j] == 0 ? Real() : weights[j] * slope(j, i);
    }
    return total;
  }

  // The first entries of  y + h sum_j a_j k_j.  The newest slope comes last, since the rest is ready before it.
  Reals advance(std::span<const double> a, std::size_t count) {
    Reals point(count);
    const std::size_t older = a.empty() || a.back() == 0 ? a.size() : a.size() - 1;
    for (std::size_t i = 0; i < count; ++i) {
      point[i] = replay_.input(Slot::data, i) + h_ * sum(a.first(older), i);
      point[i] += older == a.size() ? Real() : (h_ * a.back()) * slope(older, i);
    }
    return point;
  }

  const Tableau& tableau_;
  std::size_t states_;
  std::size_t state_width_;
  std::size_t width_;
  std::size_t first_;
  Replay replay_;
  Real h_;
  Reals slopes_;
};

// Writes x at the time of each stage, from the pieces `first` to `last`. Returns the last that it used.
template <Precision Scalar>
std::size_t read_stages(const StageRun<Scalar>& run, const DenseOutput<Scalar>& solution, std::size_t near,
                        std::size_t first, std::size_t last, Scalar* states) {
  std::array<Instant, most_fused_stages> times;
  for (std::size_t stage = run.first; stage < run.last; ++stage) {
    times[stage] = run.time(stage);
  }
  return solution.evaluate(&times[run.first], run.last - run.first, near, first, last,
                           states + run.first * padded(solution.size()));
}

// Runs the kernels that a Path or a LaneFunction keeps for its fused stages.
template <Precision Scalar>
class FusedStages {
 public:
  // To be called when the model may have changed.
  void enter(std::size_t states, std::size_t operations, bool native) {
    small_ = states <= 8 && operations <= 150 && native;
  }

  [[nodiscard]] bool applies(const StageRun<Scalar>& run) const { return small_ && run.last <= most_fused_stages; }

  // `frame` is bound as for one evaluation of the graph that `slope` gives.
  template <class Owner, std::invocable Slope>
  void operator()(Owner& owner, const StageRun<Scalar>& run, Frame<Scalar>& frame, Slot unknown, Slope slope) {
    const Scalar* const time = frame.input(Slot::time);
    const Scalar* const data = frame.input(Slot::data);
    const Scalar* const rate = frame.input(Slot::rate);
    times_[most_fused_stages] = run.h;
    for (std::size_t stage = run.first; stage < run.last; ++stage) {
      times_[stage] = static_cast<Scalar>(run.time(stage).rounded);
    }
    frame.bind(Slot::time, times_.data());
    frame.bind(Slot::data, run.y);
    frame.bind(Slot::rate, run.slopes);
    frame.bind_output(0, run.slopes);
    frame.bind_output(1, run.y_next != nullptr ? run.y_next : run.dense);
    frame.bind_output(2, run.errors);
    const std::size_t kind = 4 * index_of(unknown) + (run.y_next != nullptr ? 1 : 0) + (run.dense != nullptr ? 2 : 0);
    owner.kernel((kind * times_.size() + run.first) * times_.size() + run.last, [&] {
      const Graph& graph = slope();
      StageFuser fuser(graph, unknown, run.tableau, run.shape, run.first, run.last);
      if (run.y_next != nullptr) {
        fuser.add_slopes_end_and_errors();
      } else if (run.dense != nullptr) {
        fuser.add_slopes_and_dense_output();
      } else {
        fuser.add_slopes();
      }
      return fuser.graph();
    })(frame);
    frame.bind(Slot::time, time);
    frame.bind(Slot::data, data);
    frame.bind(Slot::rate, rate);
  }

 private:
  bool small_ = false;
  std::array<Scalar, most_fused_stages + 1> times_{};
};

}  // namespace costate::detail
