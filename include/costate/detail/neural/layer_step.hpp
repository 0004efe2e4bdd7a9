// The slope that one step through a network takes on a tile of samples, and its derivative. For a Runge-Kutta method
// the slope is f(x, theta(t)). Other kinds of step return their change of x divided by h, so that an Euler step carries
// them out.
#pragma once

#include <cstddef>
#include <cstdint>

#include "costate/detail/neural/network_graph.hpp"
#include "costate/detail/neural/network_layout.hpp"
#include "costate/detail/neural/tile_function.hpp"

namespace costate::detail {

// The points at which a reverse pass met one block: its inputs, the cotangents of its outputs, and for each tile of
// them the length of the step. Successive approximations average the Hamiltonian over them.
template <Precision Scalar>
struct BlockPoints {
  Buffer<Scalar> inputs;
  Buffer<Scalar> seeds;
  Buffer<Scalar> steps;

  void add(const TileFunction<Scalar>& function, Scalar step, const Scalar* tape, const Scalar* seed) {
    inputs.append(tape, tape + function.input_size());
    seeds.append(seed, seed + function.output_size());
    steps.push_back(step);
  }
};

// See NetworkGraph for `segment`.
template <Precision Scalar>
TileFunction<Scalar> compile_network(const Packing<Scalar>& packing, double segment, std::size_t samples,
                                     Backend backend) {
  const ArrayGraph graph = NetworkGraph<Scalar>(packing, segment).record();
  return {graph, static_cast<std::size_t>(packing.network().inputs()), packing.size() * (segment == 0 ? 1 : 2), samples,
          backend};
}

template <Precision Scalar>
class LayerStep {
 public:
  LayerStep(const NetworkLayout<Scalar>& layout, std::size_t samples)
      : layout_(layout),
        function_(compile_network(layout.flow, layout.is_linear() ? layout.segment_length() : 0, samples,
                                  layout.settings.options.backend)) {}
  virtual ~LayerStep() = default;

  // Starts on a tile with all the packed weights. `points` has an entry for each block, or is null.
  virtual void begin(const TileInputs<Scalar>& packed, BlockPoints<Scalar>* points) {
    packed_ = packed;
    points_ = points;
  }

  // The calls that follow lie in this segment, and with fixed steps in a step of this length.
  void enter(std::size_t segment, double step_length) {
    segment_ = segment;
    step_length_ = step_length;
  }

  // The size of the packed gradient on one segment. A piecewise linear theta has a part for the knot at each end.
  [[nodiscard]] std::size_t gradient_size() const { return layout_.flow.size() * (layout_.is_linear() ? 2 : 1); }

  // The size of the states of a tile, in whole packs.
  [[nodiscard]] std::size_t width() const { return padded(function_.input_size()); }
  [[nodiscard]] std::size_t tape_size() const { return function_.tape_size(); }

  // Writes the slope, and leaves on the tape what pull_back() will need.
  virtual void slope(double t, const Scalar* x, Scalar* out, Scalar* tape) { function_.evaluate(at(t), x, out, tape); }

  // `seed` is the cotangent of the slope. Writes the cotangent of x, and adds to the packed gradient unless it is null.
  virtual void pull_back(double t, const Scalar* tape, const Scalar* seed, Scalar* state_bar, Scalar* gradient) {
    function_.pull_back(at(t), tape, seed, state_bar, gradient);
    if (points_ != nullptr && gradient != nullptr) {
      points_[layout_.first_knot + segment_].add(function_, static_cast<Scalar>(step_length_), tape, seed);
    }
  }

 protected:
  [[nodiscard]] double step_length() const { return step_length_; }

 private:
  [[nodiscard]] TileInputs<Scalar> at(double t) const {
    return {packed_.weights + layout_.blocks[layout_.first_knot + segment_].packed, packed_.revision,
            t - static_cast<double>(segment_) * layout_.segment_length(), static_cast<Scalar>(step_length_)};
  }

  const NetworkLayout<Scalar>& layout_;
  TileFunction<Scalar> function_;
  TileInputs<Scalar> packed_{};
  BlockPoints<Scalar>* points_ = nullptr;
  std::size_t segment_ = 0;
  double step_length_ = 0;
};

}  // namespace costate::detail
