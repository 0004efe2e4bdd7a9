// A stack of dense layers on a tile of samples, which are the rows of each matrix:
//
//   A_k = sigma(A_(k-1) W' + b),    D = bar(A_k) sigma'(A_k),    bar(A_(k-1)) = D W,    bar(W') += A_(k-1)' D.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "costate/detail/compile/lane_kernel.hpp"
#include "costate/detail/neural/packing.hpp"

namespace costate::detail {

template <Precision Scalar>
class Layers {
  using Placed = typename Packing<Scalar>::Placed;

 public:
  // `stack` must outlive this object.
  Layers(const std::vector<Placed>& stack, std::size_t samples, Backend backend)
      : samples_(samples), backend_(backend) {
    for (const Placed& placed : stack) {
      tape_size_ += samples * placed.in();
      Step& step = steps_.emplace_back(Step{&placed, tape_size_});
      if (const Activation activation = placed.layer->activation; activation != Activation::identity) {
        step.value =
            compile(samples * placed.out(), [=](const Real& z, const Real&) { return activate(activation, z); });
        step.pullback = compile(samples * placed.out(),
                                [=](const Real& a, const Real& seed) { return seed * slope_of(activation, a); });
      }
      for (Buffer<Scalar>& bars : bars_) {
        bars.resize(std::max(bars.size(), samples * placed.out()));
      }
    }
    tape_size_ += steps_.back().value ? output_size() : 0;
  }

  [[nodiscard]] std::size_t input_size() const { return samples_ * steps_[0].placed->in(); }
  [[nodiscard]] std::size_t output_size() const { return samples_ * steps_.back().placed->out(); }

  // It starts with the input.
  [[nodiscard]] std::size_t tape_size() const { return tape_size_; }

  void evaluate(const Scalar* weights, const Scalar* x, Scalar* out, Scalar* tape) {
    std::copy_n(x, input_size(), tape);
    for (const Scalar* in = tape; Step & step : steps_) {
      const Placed& placed = *step.placed;
      Scalar* const result = &step == &steps_.back() && !step.value ? out : tape + step.output;
      Scalar* const sums = step.value ? bars_[0].data() : result;
      MatrixProduct<Scalar>{samples_,
                            placed.layer->inputs,
                            placed.out(),
                            in,
                            placed.in(),
                            1,
                            weights + placed.forward,
                            weights + placed.bias(),
                            0,
                            sums}
          .run(backend_);
      if (step.value) {
        run(*step.value, sums, nullptr, result);
      }
      in = result;
    }
    if (const Step& last = steps_.back(); last.value) {
      // An activation need not keep the padding zero.
      const std::size_t width = last.placed->layer->outputs;
      for (std::size_t row = 0; row < output_size(); row += last.placed->out()) {
        std::fill(std::copy_n(tape + last.output + row, width, out + row), out + row + last.placed->out(), 0);
      }
    }
  }

  // Writes the cotangent of the input, and adds to the packed gradient. Either may be null.
  void pull_back(const Scalar* weights, const Scalar* tape, const Scalar* seed, Scalar* input_bar, Scalar* gradient) {
    static constexpr Scalar one = 1;
    std::size_t free = 0;
    for (std::size_t k = steps_.size(); k-- > 0;) {
      const Placed& placed = *steps_[k].placed;
      if (steps_[k].pullback) {
        run(*steps_[k].pullback, tape + steps_[k].output, seed, bars_[free].data());
        seed = bars_[std::exchange(free, 1 - free)].data();
      }
      if (gradient != nullptr) {
        const Scalar* const in = tape + (k == 0 ? 0 : steps_[k - 1].output);
        Scalar* const matrix = gradient + placed.forward;
        Scalar* const bias = gradient + placed.bias();
        MatrixProduct<Scalar>{placed.layer->inputs, samples_, placed.out(), in,           1,
                              placed.in(),          seed,     matrix,       placed.out(), matrix}
            .run(backend_);
        MatrixProduct<Scalar>{1, samples_, placed.out(), &one, 0, 0, seed, bias, 0, bias}.run(backend_);
      }
      if (Scalar* const bar = k == 0 ? input_bar : bars_[std::exchange(free, 1 - free)].data()) {
        MatrixProduct<Scalar>{samples_, placed.layer->outputs,     placed.in(), seed, placed.out(),
                              1,        weights + placed.backward, nullptr,     0,    bar}
            .run(backend_);
        seed = bar;
      }
    }
  }

 private:
  using Elementwise = std::unique_ptr<LaneKernel<Scalar>>;

  struct Step {
    const Placed* placed;
    std::size_t output;  // its place on the tape
    Elementwise value{};
    Elementwise pullback{};
  };

  template <std::invocable<Real, Real> Formula>
  [[nodiscard]] Elementwise compile(std::size_t count, Formula formula) const {
    Graph graph;
    {
      Recorder recorder(graph);
      const Real first = recorder.input(Slot::state, 0);
      recorder.output(Reals{formula(first, recorder.input(Slot::seed, 0))});
    }
    return std::make_unique<LaneKernel<Scalar>>(simplify(graph), backend_, Lanes{count});
  }

  void run(LaneKernel<Scalar>& kernel, const Scalar* first, const Scalar* second, Scalar* out) {
    frame_.bind(Slot::state, first);
    frame_.bind(Slot::seed, second);
    frame_.bind_output(0, out);
    kernel(frame_);
  }

  std::size_t samples_;
  Backend backend_;
  std::vector<Step> steps_;
  std::size_t tape_size_ = 0;
  std::array<Buffer<Scalar>, 2> bars_;
  Frame<Scalar> frame_;
};

}  // namespace costate::detail
