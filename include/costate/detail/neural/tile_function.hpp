// A function of one sample and of shared weights, compiled for a tile of samples, with its derivative. Entry i of
// sample k lies at i * samples + k.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "costate/detail/arrays/map.hpp"
#include "costate/detail/arrays/tape.hpp"
#include "costate/detail/compile/array_kernel.hpp"

namespace costate::detail {

// What such a function reads beside its samples.
template <Precision Scalar>
struct TileInputs {
  const Scalar* weights;
  const std::uint64_t* revision;  // of the weights
  double time = 0;
  Scalar step_length = 0;
  const Scalar* costate = nullptr;
};

template <Precision Scalar>
class TileFunction {
 public:
  // The function reads this many numbers from a sample, and from the weights.
  TileFunction(const ArrayGraph& function, std::size_t inputs, std::size_t weights, std::size_t samples,
               Backend backend)
      : graphs_(split_at_tape(map_over_members(function, samples, set_of(Slot::state, Slot::costate)),
                              static_cast<std::uint32_t>(inputs * samples), static_cast<std::uint32_t>(weights))),
        backend_(backend),
        forward_(graphs_.forward, backend, &loop_tools<Scalar>) {}

  [[nodiscard]] std::size_t input_size() const { return graphs_.reverse.lengths[0]; }
  [[nodiscard]] std::size_t output_size() const { return graphs_.forward.lengths[0]; }
  [[nodiscard]] std::size_t tape_size() const { return padded_row<Scalar>(graphs_.forward.lengths[1]); }

  // The tape starts with x.
  void evaluate(const TileInputs<Scalar>& at, const Scalar* x, Scalar* out, Scalar* tape) {
    run(forward_, at, {Slot::state, x}, nullptr, {out, tape});
  }

  // `seed` is the cotangent of the output. Writes the cotangent of x, and adds to the gradient of the weights. Either
  // of those two may be null.
  void pull_back(const TileInputs<Scalar>& at, const Scalar* tape, const Scalar* seed, Scalar* x_bar,
                 Scalar* gradient) {
    std::unique_ptr<Kernel<Scalar>>& kernel = reverse_[x_bar == nullptr ? 1 : 0][gradient == nullptr ? 1 : 0];
    if (!kernel) {
      const auto& [graph, lengths, growing] = graphs_.reverse;
      const Graph wanted = extract(
          graph, {x_bar == nullptr ? NodeIds() : graph.outputs[0], gradient == nullptr ? NodeIds() : graph.outputs[1]});
      kernel = std::make_unique<Kernel<Scalar>>(ArrayGraph{wanted, lengths, 1}, backend_, &loop_tools<Scalar>);
    }
    run(*kernel, at, {Slot::tape, tape}, seed, {x_bar, gradient});
  }

 private:
  static void run(Kernel<Scalar>& kernel, const TileInputs<Scalar>& at, SlotValues<Scalar> samples, const Scalar* seed,
                  const Outputs<Scalar>& outputs) {
    kernel({.parameters = at.weights, .revision = at.revision, .time = at.time},
           {samples, {Slot::seed, seed}, {Slot::step_length, &at.step_length}, {Slot::costate, at.costate}}, outputs);
  }

  TapedGraphs graphs_;
  Backend backend_;
  Kernel<Scalar> forward_;
  std::array<std::array<std::unique_ptr<Kernel<Scalar>>, 2>, 2> reverse_;  // by which outputs are left out
};

}  // namespace costate::detail
