// The slope that one step through a network takes on a tile of samples, and its derivative.
//
// For a Runge-Kutta method the slope is f(x, theta(t)). Other kinds of step return their change of x divided by h, so
// that an Euler step carries them out. A Verlet step moves y for h/2, then z for h, then y for h/2 again (Hairer,
// Lubich and Wanner, Geometric Numerical Integration, section I.1.4).
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "costate/detail/neural/layers.hpp"
#include "costate/detail/neural/network_layout.hpp"

namespace costate::detail {

// The points at which a reverse pass met one stack of one block: its inputs, and the cotangents of its outputs.
// Successive approximations average the Hamiltonian over them.
template <Precision Scalar>
struct CostatePoints {
  Buffer<Scalar> inputs;
  Buffer<Scalar> seeds;

  void add(const Layers<Scalar>& layers, const Scalar* tape, const Scalar* seed) {
    inputs.append(tape, tape + layers.input_size());
    seeds.append(seed, seed + layers.output_size());
  }
};

// A Hamiltonian network has two stacks, and every other network has one.
inline constexpr std::size_t most_stacks = 2;

template <Precision Scalar>
using BlockPoints = std::array<CostatePoints<Scalar>, most_stacks>;

template <Precision Scalar>
class LayerStep {
 public:
  LayerStep(const NetworkLayout<Scalar>& layout, std::size_t samples)
      : layout_(layout), blend_(layout.is_linear() ? layout.flow.size() : 0) {
    for (const auto& stack : layout.flow.stacks()) {
      stacks_.push_back(Layers<Scalar>(stack, samples, layout.settings.options.backend));
    }
  }
  virtual ~LayerStep() = default;

  // Starts on a tile with these packed weights. `points` has an entry for each block, or is null.
  virtual void begin(const Scalar* packed, BlockPoints<Scalar>* points) {
    packed_ = packed;
    points_ = points;
  }

  // The calls that follow lie in this segment, and with fixed steps in a step of this length.
  void enter(std::size_t segment, double step_length) {
    segment_ = segment;
    step_length_ = step_length;
    share_ = not_a_number;
  }

  // The size of the packed gradient on one segment. A piecewise linear theta has a part for the knot at each end.
  [[nodiscard]] std::size_t gradient_size() const {
    return layout_.flow.gradient_size() * (layout_.is_linear() ? 2 : 1);
  }

  [[nodiscard]] std::size_t width() const { return stacks_[0].input_size(); }
  [[nodiscard]] virtual std::size_t tape_size() const { return stack_tape_size(); }

  // Writes the slope, and leaves on the tape what pull_back() will need.
  virtual void slope(double t, const Scalar* x, Scalar* out, Scalar* tape) { evaluate(0, t, x, out, tape); }

  // `seed` is the cotangent of the slope. Writes the cotangent of x, and adds to the packed gradient.
  virtual void pull_back(double t, const Scalar* tape, const Scalar* seed, Scalar* state_bar, Scalar* gradient) {
    pull_back_stack(0, t, tape, seed, state_bar, gradient);
  }

 protected:
  [[nodiscard]] double step_length() const { return step_length_; }
  [[nodiscard]] std::size_t stack_tape_size() const { return stacks_[0].tape_size(); }

  void evaluate(std::size_t stack, double t, const Scalar* x, Scalar* out, Scalar* tape) {
    stacks_[stack].evaluate(weights_at(t), x, out, tape);
  }

  // `gradient` is null if only the cotangent of x is wanted.
  void pull_back_stack(std::size_t stack, double t, const Scalar* tape, const Scalar* seed, Scalar* state_bar,
                       Scalar* gradient) {
    if (layout_.is_linear() && gradient != nullptr) {
      // The gradient of the blended weights is shared between the two knots.
      const std::size_t size = layout_.flow.gradient_size();
      blend_bar_.assign(size, 0);
      stacks_[stack].pull_back(weights_at(t), tape, seed, state_bar, blend_bar_.data());
      add_scaled(gradient, static_cast<Scalar>(1 - share_), blend_bar_.data(), size);
      add_scaled(gradient + size, static_cast<Scalar>(share_), blend_bar_.data(), size);
    } else {
      stacks_[stack].pull_back(weights_at(t), tape, seed, state_bar, gradient);
    }
    if (points_ != nullptr && gradient != nullptr) {
      points_[layout_.first_knot + segment_][stack].add(stacks_[stack], tape, seed);
    }
  }

 private:
  // Returns theta(t), packed. A blend of two knots is reused for as long as t stays the same.
  const Scalar* weights_at(double t) {
    const Scalar* const first = packed_ + layout_.blocks[layout_.first_knot + segment_].packed;
    if (!layout_.is_linear()) {
      return first;
    }
    if (const double share = t / layout_.segment_length() - static_cast<double>(segment_); share != share_) {
      share_ = share;
      const std::size_t size = blend_.size();
      for_each_pack<Scalar>(size, [=, s = static_cast<Scalar>(share), out = blend_.data()]<class P>(P, std::size_t i) {
        ((1 - s) * P::load(first + i) + s * P::load(first + size + i)).store(out + i);
      });
    }
    return blend_.data();
  }

  const NetworkLayout<Scalar>& layout_;
  std::vector<Layers<Scalar>> stacks_;
  const Scalar* packed_ = nullptr;
  BlockPoints<Scalar>* points_ = nullptr;
  std::size_t segment_ = 0;
  double step_length_ = 0;
  double share_ = not_a_number;  // the share of the later knot in blend_
  Buffer<Scalar> blend_;
  Buffer<Scalar> blend_bar_;
};

template <Precision Scalar>
class VerletStep final : public LayerStep<Scalar> {
 public:
  using LayerStep<Scalar>::LayerStep;

  [[nodiscard]] std::size_t tape_size() const override { return moves.size() * this->stack_tape_size(); }

  void slope(double t, const Scalar* x, Scalar* out, Scalar* tape) override {
    const std::size_t width = this->width();
    point_.assign(x, x + width);
    part_.resize(width);
    std::fill_n(out, width, 0);
    for (const Move& move : moves) {
      this->evaluate(move.stack, t + move.time * this->step_length(), point_.data(), part_.data(), tape);
      add_scaled(point_.data(), static_cast<Scalar>(move.share * this->step_length()), part_.data(), width);
      add_scaled(out, move.share, part_.data(), width);
      tape += this->stack_tape_size();
    }
  }

  void pull_back(double t, const Scalar* tape, const Scalar* seed, Scalar* state_bar, Scalar* gradient) override {
    const std::size_t width = this->width();
    std::fill_n(state_bar, width, 0);
    for (std::size_t k = moves.size(); k-- > 0;) {
      point_.assign(width, 0);
      add_scaled(point_.data(), moves[k].share, seed, width);
      add_scaled(point_.data(), static_cast<Scalar>(moves[k].share * this->step_length()), state_bar, width);
      this->pull_back_stack(moves[k].stack, t + moves[k].time * this->step_length(), tape + k * this->stack_tape_size(),
                            point_.data(), part_.data(), gradient);
      add_scaled(state_bar, 1, part_.data(), width);
    }
  }

 private:
  struct Move {
    std::size_t stack;
    Scalar share;  // its length, as a share of the step
    double time;   // when it reads theta, as a share of the step
  };
  static constexpr std::array<Move, 3> moves{{{0, 0.5, 0}, {1, 1, 0.5}, {0, 0.5, 1}}};

  Buffer<Scalar> point_;
  Buffer<Scalar> part_;
};

}  // namespace costate::detail
