// A stack of dense layers on a tile of samples, which are the rows of each matrix:
//
//   A_k = sigma(A_(k-1) W' + b),    D = bar(A_k) sigma'(A_k),    bar(A_(k-1)) = D W,    bar(W') += A_(k-1)' D.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <vector>

#include "costate/detail/compile/kernel.hpp"
#include "costate/detail/neural/packing.hpp"

namespace costate::detail {

template <Precision Scalar>
class Layers {
  using PackedLayer = typename Packing<Scalar>::PackedLayer;

 public:
  // `stack` must outlive this object.
  Layers(const std::vector<PackedLayer>& stack, std::size_t samples, Backend backend)
      : samples_(samples), backend_(backend) {
    for (const PackedLayer& packed : stack) {
      tape_size_ += samples * packed.in();
      CompiledLayer& layer = layers_.emplace_back(CompiledLayer{&packed, tape_size_});
      if (const Activation activation = packed.dense->activation; activation != Activation::identity) {
        layer.activation =
            compile(samples * packed.out(), [=](const Real& z, const Real&) { return activate(activation, z); });
        layer.pullback = compile(samples * packed.out(),
                                 [=](const Real& a, const Real& seed) { return seed * slope_of(activation, a); });
      }
      for (Buffer<Scalar>& buffer : scratch_) {
        buffer.resize(std::max(buffer.size(), samples * packed.out()));
      }
    }
    if (layers_.back().activation) {
      tape_size_ += output_size();
    }
  }

  [[nodiscard]] std::size_t input_size() const { return samples_ * layers_[0].packed->in(); }
  [[nodiscard]] std::size_t output_size() const { return samples_ * layers_.back().packed->out(); }

  // The tape holds the input of each layer in turn, and then the output if that has passed an activation.
  [[nodiscard]] std::size_t tape_size() const { return tape_size_; }

  void evaluate(const Scalar* weights, const Scalar* x, Scalar* out, Scalar* tape) {
    std::copy_n(x, input_size(), tape);
    const Scalar* in = tape;
    for (const CompiledLayer& layer : layers_) {
      const PackedLayer& packed = *layer.packed;
      Scalar* const result = &layer == &layers_.back() && !layer.activation ? out : tape + layer.output;
      Scalar* const sums = layer.activation ? scratch_[0].data() : result;
      multiply({packed.out(),
                packed.dense->inputs,
                samples_,
                {weights + packed.forward, 1, packed.out()},
                {in, 1, packed.in()},
                {sums, 1, packed.out()},
                {weights + packed.bias()}});
      if (layer.activation) {
        (*layer.activation)({.state = sums}, {result});
      }
      in = result;
    }
    if (const CompiledLayer& last = layers_.back(); last.activation) {
      // The padding of each row is cleared, because an activation may not map zero to zero.
      const std::size_t width = last.packed->dense->outputs;
      for (std::size_t row = 0; row < output_size(); row += last.packed->out()) {
        std::fill(std::copy_n(tape + last.output + row, width, out + row), out + row + last.packed->out(), 0);
      }
    }
  }

  // `seed` is the cotangent of the output. Writes the cotangent of the input, and adds to the packed gradient. Either
  // of those two may be null.
  void pull_back(const Scalar* weights, const Scalar* tape, const Scalar* seed, Scalar* input_bar, Scalar* gradient) {
    // Each cotangent is computed from the one before, so two buffers take turns.
    std::size_t turn = 0;
    const auto next_buffer = [&] { return scratch_[turn++ % 2].data(); };
    for (std::size_t k = layers_.size(); k-- > 0;) {
      const CompiledLayer& layer = layers_[k];
      const PackedLayer& packed = *layer.packed;
      if (layer.pullback) {
        Scalar* const sums_bar = next_buffer();
        (*layer.pullback)({.state = tape + layer.output}, {{Slot::seed, seed}}, {sums_bar});
        seed = sums_bar;
      }
      if (gradient != nullptr) {
        add_gradient(packed, tape + (k == 0 ? 0 : layers_[k - 1].output), seed, gradient);
      }
      if (Scalar* const bar = k == 0 ? input_bar : next_buffer()) {
        multiply({packed.in(),
                  packed.dense->outputs,
                  samples_,
                  {weights + packed.backward, 1, packed.in()},
                  {seed, 1, packed.out()},
                  {bar, 1, packed.in()}});
        seed = bar;
      }
    }
  }

 private:
  // A kernel that treats each number of a matrix as one lane.
  using Elementwise = std::unique_ptr<Kernel<Scalar>>;

  // A layer without an activation has no kernels.
  struct CompiledLayer {
    const PackedLayer* packed;
    std::size_t output;  // where its output is on the tape
    Elementwise activation{};
    Elementwise pullback{};
  };

  // The kernel reads the formula's first argument as its state, and the second as its seed.
  template <std::invocable<Real, Real> Formula>
  [[nodiscard]] Elementwise compile(std::size_t count, Formula formula) const {
    Graph graph;
    {
      Recorder recorder(graph);
      const Real first = recorder.input(Slot::state, 0);
      recorder.output(Reals{formula(first, recorder.input(Slot::seed, 0))});
    }
    return std::make_unique<Kernel<Scalar>>(simplify(graph), backend_, Lanes{count});
  }

  void multiply(const MatrixProduct<Scalar>& product) const {
    product.run(backend_ == Backend::avx2 ? avx2_bytes : avx512_bytes);
  }

  // Adds A' D to the gradient of W', and the sum of the rows of D to the gradient of b.
  void add_gradient(const PackedLayer& packed, const Scalar* a, const Scalar* d, Scalar* gradient) const {
    static constexpr Scalar one = 1;
    Scalar* const matrix = gradient + packed.forward;
    Scalar* const bias = gradient + packed.bias();
    const std::size_t out = packed.out();
    multiply(
        {out, samples_, packed.dense->inputs, {d, 1, out}, {a, packed.in(), 1}, {matrix, 1, out}, {matrix, 1, out}});
    multiply({out, samples_, 1, {d, 1, out}, {&one, 0, 0}, {bias}, {bias}});
  }

  std::size_t samples_;
  Backend backend_;
  std::vector<CompiledLayer> layers_;
  std::size_t tape_size_ = 0;
  std::array<Buffer<Scalar>, 2> scratch_;
};

}  // namespace costate::detail
