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
#include "costate/detail/neural/sample_graphs.hpp"

namespace costate::detail {

// When a tile meets such a function; see sample_graphs.hpp.
template <Precision Scalar>
struct TileMoment {
  double time = 0;  // within the leg
  Scalar step_length = 0;
  std::array<Scalar, LegClock::size> clock{};
};

// What such a function reads beside the states of its samples.
template <Precision Scalar>
struct TileInputs {
  const Scalar* weights;
  const std::uint64_t* revision;  // of the weights
  TileMoment<Scalar> moment{};
  const Scalar* data = nullptr;
  const Scalar* costate = nullptr;
};

template <Precision Scalar>
class TileFunction {
 public:
  TileFunction(const SampleGraph& function, std::size_t samples, Backend backend)
      : graphs_(split_at_tape(map_over_members(function.arrays, samples, own_slots),
                              static_cast<std::uint32_t>(function.states * samples),
                              static_cast<std::uint32_t>(function.weights))),
        data_size_(function.data * samples),
        backend_(backend),
        forward_(graphs_.forward, backend, &loop_tools<Scalar>) {}

  [[nodiscard]] std::size_t input_size() const { return graphs_.reverse.lengths[0]; }
  [[nodiscard]] std::size_t data_size() const { return data_size_; }
  [[nodiscard]] std::size_t output_size() const { return graphs_.forward.lengths[0]; }
  [[nodiscard]] std::size_t tape_size() const { return padded_row<Scalar>(graphs_.forward.lengths[1]); }

  // The tape starts with x, if the function reads it.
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
  static constexpr SlotSet own_slots = set_of(Slot::state, Slot::data, Slot::costate);

  static void run(Kernel<Scalar>& kernel, const TileInputs<Scalar>& at, SlotValues<Scalar> samples, const Scalar* seed,
                  const Outputs<Scalar>& outputs) {
    kernel({.parameters = at.weights, .revision = at.revision, .time = at.moment.time, .data = at.data},
           {samples,
            {Slot::seed, seed},
            {Slot::step_length, &at.moment.step_length},
            {Slot::of_step, at.moment.clock.data()},
            {Slot::costate, at.costate}},
           outputs);
  }

  TapedGraphs graphs_;
  std::size_t data_size_;
  Backend backend_;
  Kernel<Scalar> forward_;
  std::array<std::array<std::unique_ptr<Kernel<Scalar>>, 2>, 2> reverse_;  // by which outputs are left out
};

// The points at which a reverse pass met one block, tile after tile: its inputs, and the cotangents of its outputs.
// Successive approximations average the Hamiltonian over them.
template <Precision Scalar>
struct BlockPoints {
  Buffer<Scalar> inputs;
  Buffer<Scalar> data;
  Buffer<Scalar> seeds;
  List<TileMoment<Scalar>> moments;

  void add(const TileFunction<Scalar>& function, const TileInputs<Scalar>& at, const Scalar* tape, const Scalar* seed) {
    inputs.append(tape, tape + function.input_size());
    data.append(at.data, at.data + function.data_size());
    seeds.append(seed, seed + function.output_size());
    moments.push_back(at.moment);
  }

  void add(const BlockPoints& more) {
    append(inputs, more.inputs);
    append(data, more.data);
    append(seeds, more.seeds);
    append(moments, more.moments);
  }
};

}  // namespace costate::detail
