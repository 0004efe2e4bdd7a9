// For a small model, calling it costs more than evaluating it. So a run of Runge-Kutta stages is traced into one
// kernel: the model once for each stage, and between them the sums  y + h sum_j a_ij k_j.  With lanes, the sums that
// end the step are traced too.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "costate/detail/integrate/dense_output.hpp"
#include "costate/detail/integrate/system.hpp"
#include "costate/detail/model/functions/path.hpp"

namespace costate::detail {

// The eighth-order method has this many, with those of its dense output.
inline constexpr std::size_t most_fused_stages = 16;

// `slope` has the slopes of the states as its first output and those of the integrals as its last, and reads y from the
// slot `unknown`. If the state is not the unknown, the result reads the state of each stage in turn.
class StageFuser {
 public:
  StageFuser(const Graph& slope, Slot unknown, const Tableau& tableau, Shape shape, std::size_t first, std::size_t last)
      : tableau_(tableau),
        states_(shape.states / shape.lanes),
        state_width_(shape.state_width() / shape.lanes),
        width_(shape.width() / shape.lanes),
        first_(first),
        replay_(slope),
        h_(replay_.input(Slot::step_length, 0)),
        slopes_(last * width_, untouched) {
    for (std::size_t stage = first; stage < last; ++stage) {
      const Reals point = advance(tableau.a[stage], states_);
      replay_.run([&](NodeId id, const Real& copy) {
        const Node& node = slope.nodes[id];
        if (node.op != Op::input || (set_of(node.slot()) & set_of(unknown, Slot::state, Slot::time)) == 0) {
          return copy;
        }
        if (node.slot() == Slot::time) {
          return replay_.input(Slot::stage_times, stage);
        }
        return node.slot() == unknown ? point[node.index()]
                                      : replay_.input(Slot::state, stage * state_width_ + node.index());
      });
      const Reals integrals = replay_[slope.outputs.back()];
      std::ranges::copy(replay_[slope.outputs[0]], &slopes_[stage * width_]);
      std::copy_n(integrals.begin(), tableau.weighs(stage) ? shape.integrals / shape.lanes : 0,
                  slopes_.data() + stage * width_ + state_width_);
    }
  }

  void add_slopes() { replay_.output(slopes_); }

  // The slopes of the integrals are stored only for the first and the last stage, because nothing reads the others.
  void add_slopes_end_and_errors() {
    Reals kept = slopes_;
    for (std::size_t stage = 1; stage < tableau_.stages; ++stage) {
      std::fill(kept.begin() + stage * width_ + state_width_, kept.begin() + (stage + 1) * width_, untouched);
    }
    replay_.output(kept);
    // The coarse estimate has most of its weights in common with the step, so it starts from the sum of those.
    Weights from_step(tableau_.coarse_error.empty() ? 0 : tableau_.error.size());
    for (std::size_t j = 0; j < from_step.size(); ++j) {
      from_step[j] = weight(tableau_.coarse_error, j) - weight(tableau_.b(), j);
    }
    Reals end(width_);
    Reals errors(2 * width_);
    for (std::size_t i = 0; i < width_; ++i) {
      const Real mean = sum(tableau_.b(), i);
      end[i] = replay_.input(Slot::step_start, i) + h_ * mean;
      errors[i] = h_ * sum(tableau_.error, i);
      errors[width_ + i] = from_step.empty() ? Real() : h_ * sum(from_step, i, mean);
    }
    replay_.output(end);
    replay_.output(errors);
  }

  // The outputs are the states at the end of the step, and the integrals there.
  void add_end() {
    const Reals end = advance(tableau_.b(), width_);
    replay_.output(Reals(end.begin(), end.begin() + states_));
    replay_.output(Reals(end.begin() + state_width_, end.end()));
  }

  void add_slopes_and_dense_output() {
    add_slopes();
    Reals r((tableau_.degree() + 1) * states_);
    for (std::size_t i = 0; i < states_; ++i) {
      const Real change = h_ * sum(tableau_.b(), i);
      const Real bend = h_ * slope(0, i) - change;
      r[i] = replay_.input(Slot::step_start, i);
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
    return stage < first_ ? replay_.input(Slot::earlier_slopes, stage * width_ + i) : slopes_[stage * width_ + i];
  }

  Real sum(std::span<const double> weights, std::size_t i, Real total = {}) {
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
      point[i] = replay_.input(Slot::step_start, i) + h_ * sum(a.first(older), i);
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

// Runs the kernels that a Path keeps for its fused stages.
template <Precision Scalar>
class FusedStages {
 public:
  // To be called when the model may have changed.
  void enter(const Path<Scalar>& path) {
    small_ = path.states_of_member() <= most_states && path.graph().size() <= most_operations && path.may_fuse();
  }

  [[nodiscard]] bool applies(const StageRun<Scalar>& run) const { return small_ && run.last <= most_fused_stages; }

  // A reversed step needs its stages anyway, and one kernel computes only once what they share with their derivatives.
  // That pays for larger models too.
  static bool can_reverse(const Path<Scalar>& path, const Tableau& tableau) {
    constexpr std::size_t most_operations_in_step = 2000;
    return path.may_fuse() && tableau.stages <= most_fused_stages &&
           path.graph().size() * tableau.stages <= most_operations_in_step;
  }

  // `slope` gives the graph of one stage. It may read one `further` slot. If that is the weight of the running cost,
  // the graph is the adjoint equation: its unknown is the seed, and `inputs` has the state of each stage in turn.
  template <std::invocable Slope>
  void operator()(Path<Scalar>& path, const StageRun<Scalar>& run, const Inputs<Scalar>& inputs,
                  SlotValues<Scalar> further, Slope slope) {
    const KernelKey key{kind_of(run), further.slot == Slot::second_seed ? Slot::seed : Slot::state, run.first,
                        run.last};
    Kernel<Scalar>& kernel = path.kernel(key, [&] { return fuse(slope(), key, run); });
    if (kernel.reads(Slot::stage_times)) {
      take_times(run);
    }
    kernel(inputs,
           {{Slot::step_start, run.y},
            {Slot::step_length, &run.h},
            {Slot::stage_times, times_.data()},
            {Slot::earlier_slopes, run.slopes},
            further},
           {run.slopes, run.y_next != nullptr ? run.y_next : run.dense, run.errors});
  }

  // For lanes: pulls the costate w back through a whole step, as the reverse mode of its graph. The outputs are the
  // costate at its start and the cotangent of Path::parameters(). `weight` multiplies the running cost.
  void reverse(Path<Scalar>& path, const StageRun<Scalar>& run, const Inputs<Scalar>& inputs, const Scalar* w,
               Scalar weight, const Outputs<Scalar>& outputs) {
    take_times(run);
    const auto derive = [&] {
      StageFuser fuser(path.graph(), Slot::state, run.tableau, run.shape, 0, run.last);
      fuser.add_end();
      return pull_back(fuser.graph(), {{Slot::step_start, consecutive(0, path.states_of_member())},
                                       {Slot::parameters, used_inputs(path.graph(), Slot::parameters)}});
    };
    path.kernel({KernelKind::reversed_step}, derive)(inputs,
                                                     {{Slot::step_start, run.y},
                                                      {Slot::step_length, &run.h},
                                                      {Slot::stage_times, times_.data()},
                                                      {Slot::seed, w},
                                                      {Slot::second_seed, &weight}},
                                                     outputs);
  }

 private:
  // In a larger model the call is a small part of the work, and a copy for each stage would crowd the caches.
  static constexpr std::size_t most_states = 8;
  static constexpr std::size_t most_operations = 150;

  void take_times(const StageRun<Scalar>& run) {
    for (std::size_t stage = run.first; stage < run.last; ++stage) {
      times_[stage] = static_cast<Scalar>(run.time(stage).rounded);
    }
  }

  static KernelKind kind_of(const StageRun<Scalar>& run) {
    if (run.y_next != nullptr) {
      return KernelKind::stages_and_end;
    }
    return run.dense != nullptr ? KernelKind::stages_and_dense_output : KernelKind::stages;
  }

  static Graph fuse(const Graph& slope, const KernelKey& key, const StageRun<Scalar>& run) {
    StageFuser fuser(slope, key.unknown, run.tableau, run.shape, run.first, run.last);
    if (key.kind == KernelKind::stages_and_end) {
      fuser.add_slopes_end_and_errors();
    } else if (key.kind == KernelKind::stages_and_dense_output) {
      fuser.add_slopes_and_dense_output();
    } else {
      fuser.add_slopes();
    }
    return fuser.graph();
  }

  bool small_ = false;
  std::array<Scalar, most_fused_stages> times_{};
};

}  // namespace costate::detail
