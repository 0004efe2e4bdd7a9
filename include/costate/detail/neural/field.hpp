// The slope that a step of a network takes on a tile of samples, and its derivative. For Runge-Kutta methods it is
// f(x, theta(t)). A Verlet step moves y for h/2, then z for h, then y again (Hairer, Lubich and Wanner, Geometric
// Numerical Integration, section I.1.4).
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "costate/detail/neural/architecture.hpp"
#include "costate/detail/neural/layers.hpp"

namespace costate::detail {

// What a reverse pass has met in one stack of one block: the inputs, and the cotangents of the outputs.
template <Precision Scalar>
struct Visits {
  Buffer<Scalar> inputs;
  Buffer<Scalar> seeds;

  void add(const Layers<Scalar>& layers, const Scalar* tape, const Scalar* seed) {
    inputs.insert(inputs.end(), tape, tape + layers.input_size());
    seeds.insert(seeds.end(), seed, seed + layers.output_size());
  }
};

template <Precision Scalar>
using BlockVisits = std::array<Visits<Scalar>, 2>;

template <Precision Scalar>
class Field {
 public:
  Field(const Blueprint<Scalar>& blueprint, std::size_t samples)
      : blueprint_(blueprint), blend_(blueprint.is_linear() ? blueprint.flow.size() : 0) {
    for (const auto& stack : blueprint.flow.stacks()) {
      stacks_.push_back(Layers<Scalar>(stack, samples, blueprint.settings.options.backend));
    }
  }
  virtual ~Field() = default;

  // `visits` has an entry for each block, or is null.
  virtual void begin(const Scalar* packed, BlockVisits<Scalar>* visits) {
    packed_ = packed;
    visits_ = visits;
  }

  void enter(std::size_t segment, double step) {
    segment_ = segment;
    step_ = step;
    share_ = not_a_number;
  }

  // Of theta on one segment.
  [[nodiscard]] std::size_t gradient_size() const {
    return blueprint_.flow.gradient_size() * (blueprint_.is_linear() ? 2 : 1);
  }

  [[nodiscard]] std::size_t width() const { return stacks_[0].input_size(); }
  [[nodiscard]] virtual std::size_t tape_size() const { return stack_tape_size(); }

  virtual void slope(double t, const Scalar* x, Scalar* out, Scalar* tape) { evaluate(0, t, x, out, tape); }

  virtual void pull_back(double t, const Scalar* tape, const Scalar* seed, Scalar* state_bar, Scalar* gradient) {
    pull_back_stack(0, t, tape, seed, state_bar, gradient);
  }

 protected:
  [[nodiscard]] double step() const { return step_; }
  [[nodiscard]] std::size_t stack_tape_size() const { return stacks_[0].tape_size(); }

  void evaluate(std::size_t stack, double t, const Scalar* x, Scalar* out, Scalar* tape) {
    stacks_[stack].evaluate(weights_at(t), x, out, tape);
  }

  // `gradient` may be null.
  void pull_back_stack(std::size_t stack, double t, const Scalar* tape, const Scalar* seed, Scalar* state_bar,
                       Scalar* gradient) {
    const bool splits = blueprint_.is_linear() && gradient != nullptr;
    const std::size_t size = blueprint_.flow.gradient_size();
    blend_bar_.assign(splits ? size : 0, 0);
    stacks_[stack].pull_back(weights_at(t), tape, seed, state_bar, splits ? blend_bar_.data() : gradient);
    if (splits) {
      add_scaled(gradient, static_cast<Scalar>(1 - share_), blend_bar_.data(), size);
      add_scaled(gradient + size, static_cast<Scalar>(share_), blend_bar_.data(), size);
    }
    if (visits_ != nullptr && gradient != nullptr) {
      visits_[blueprint_.first_knot + segment_][stack].add(stacks_[stack], tape, seed);
    }
  }

 private:
  const Scalar* weights_at(double t) {
    const Scalar* const first = packed_ + blueprint_.blocks[blueprint_.first_knot + segment_].packed;
    if (!blueprint_.is_linear()) {
      return first;
    }
    if (const double share = t / blueprint_.segment_length() - static_cast<double>(segment_); share != share_) {
      share_ = share;
      const std::size_t size = blend_.size();
      for_each_pack<Scalar>(size, [=, s = static_cast<Scalar>(share), out = blend_.data()]<class P>(P, std::size_t i) {
        ((1 - s) * P::load(first + i) + s * P::load(first + size + i)).store(out + i);
      });
    }
    return blend_.data();
  }

  const Blueprint<Scalar>& blueprint_;
  std::vector<Layers<Scalar>> stacks_;
  const Scalar* packed_ = nullptr;
  BlockVisits<Scalar>* visits_ = nullptr;
  std::size_t segment_ = 0;
  double step_ = 0;
  double share_ = not_a_number;  // of the later knot in the blend
  Buffer<Scalar> blend_;
  Buffer<Scalar> blend_bar_;
};

template <Precision Scalar>
class VerletField final : public Field<Scalar> {
 public:
  using Field<Scalar>::Field;

  [[nodiscard]] std::size_t tape_size() const override { return moves.size() * this->stack_tape_size(); }

  void slope(double t, const Scalar* x, Scalar* out, Scalar* tape) override {
    const std::size_t width = this->width();
    point_.assign(x, x + width);
    part_.resize(width);
    std::fill_n(out, width, 0);
    for (const Move& move : moves) {
      this->evaluate(move.stack, t + move.time * this->step(), point_.data(), part_.data(), tape);
      add_scaled(point_.data(), static_cast<Scalar>(move.share * this->step()), part_.data(), width);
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
      add_scaled(point_.data(), static_cast<Scalar>(moves[k].share * this->step()), state_bar, width);
      this->pull_back_stack(moves[k].stack, t + moves[k].time * this->step(), tape + k * this->stack_tape_size(),
                            point_.data(), part_.data(), gradient);
      add_scaled(state_bar, 1, part_.data(), width);
    }
  }

 private:
  struct Move {
    std::size_t stack;
    Scalar share;  // of the step
    double time;
  };
  static constexpr std::array<Move, 3> moves{{{0, 0.5, 0}, {1, 1, 0.5}, {0, 0.5, 1}}};

  Buffer<Scalar> point_;
  Buffer<Scalar> part_;
};

}  // namespace costate::detail
