// The slope that one step through a network takes on a tile of samples, and its derivative. For a Runge-Kutta method
// the slope is f(x, theta(t), t). Other kinds of step return their change of x divided by h, so that an Euler step
// carries them out.
#pragma once

#include <cstddef>

#include "costate/detail/base/pack.hpp"
#include "costate/detail/neural/tile_function.hpp"

namespace costate::detail {

template <Precision Scalar>
class LayerStep {
 public:
  LayerStep(const SampleGraph& graph, std::size_t samples, Backend backend) : function_(graph, samples, backend) {}
  virtual ~LayerStep() = default;

  // Is called before each pass over a tile.
  virtual void begin() {}

  // The calls that follow read these inputs, and count their times from the start of the leg. Unless it is null,
  // `points` receives those at which the gradient is taken.
  void enter(const TileInputs<Scalar>& leg, BlockPoints<Scalar>* points) {
    at_ = leg;
    points_ = points;
  }

  // The size of the states of a tile, in whole packs.
  [[nodiscard]] std::size_t width() const { return padded(function_.input_size()); }
  [[nodiscard]] std::size_t tape_size() const { return function_.tape_size(); }

  // Writes the slope, and leaves on the tape what pull_back() will need.
  virtual void slope(double t, const Scalar* x, Scalar* out, Scalar* tape) {
    at_.moment.time = t;
    function_.evaluate(at_, x, out, tape);
  }

  // `seed` is the cotangent of the slope. Writes the cotangent of x, and adds to the packed gradient unless it is null.
  virtual void pull_back(double t, const Scalar* tape, const Scalar* seed, Scalar* state_bar, Scalar* gradient) {
    at_.moment.time = t;
    function_.pull_back(at_, tape, seed, state_bar, gradient);
    if (points_ != nullptr && gradient != nullptr) {
      points_->add(function_, at_, tape, seed);
    }
  }

 protected:
  [[nodiscard]] Scalar step_length() const { return at_.moment.step_length; }

  // For messages. With clocks of their own, it is the time at which the first sample has begun the leg.
  [[nodiscard]] double true_time(double t) const {
    return at_.data == nullptr ? at_.moment.clock[LegClock::start] + t : *at_.data;
  }

 private:
  TileFunction<Scalar> function_;
  TileInputs<Scalar> at_{};
  BlockPoints<Scalar>* points_ = nullptr;
};

}  // namespace costate::detail
