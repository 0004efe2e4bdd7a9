// Packs the weights of a network into the matrices that its products read, with each row padded to whole cache lines.
//
// First comes W' for each layer, with b as one more row; the forward pass reads these. Then comes W for each layer,
// which the reverse pass reads. A packed gradient has the shape of the first part.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/linear/matrix_product.hpp"
#include "costate/detail/neural/dense_layer.hpp"
#include "costate/network.hpp"

namespace costate::detail {

template <Precision Scalar>
class Packing {
 public:
  struct PackedLayer {
    const DenseLayer* dense;
    std::size_t forward;   // where W' starts
    std::size_t backward;  // where W starts

    // The padded lengths of an input and an output, and where b starts.
    [[nodiscard]] std::size_t in() const { return padded_row<Scalar>(dense->inputs); }
    [[nodiscard]] std::size_t out() const { return padded_row<Scalar>(dense->outputs); }
    [[nodiscard]] std::size_t bias() const { return forward + dense->inputs * out(); }
  };

  explicit Packing(Network network) : network_(std::move(network)) {
    for (const Stack& stack : Access::inside(network_)) {
      std::vector<PackedLayer>& layers = stacks_.emplace_back();
      for (const DenseLayer& dense : stack) {
        layers.push_back({.dense = &dense, .forward = gradient_size_, .backward = 0});
        gradient_size_ += (dense.inputs + 1) * layers.back().out();
      }
    }
    size_ = gradient_size_;
    for (std::vector<PackedLayer>& layers : stacks_) {
      for (PackedLayer& layer : layers) {
        layer.backward = std::exchange(size_, size_ + layer.dense->outputs * layer.in());
      }
    }
  }

  [[nodiscard]] const Network& network() const { return network_; }
  [[nodiscard]] const std::vector<std::vector<PackedLayer>>& stacks() const { return stacks_; }
  [[nodiscard]] std::size_t parameters() const { return static_cast<std::size_t>(network_.parameters()); }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t gradient_size() const { return gradient_size_; }

  void pack(const double* weights, Scalar* packed) const {
    std::fill_n(packed, size_, 0);
    for_each_layer([&](const PackedLayer& layer) {
      const std::size_t in = layer.in();
      const std::size_t out = layer.out();
      const auto set = [&](std::size_t row, std::size_t column, double value) {
        packed[layer.forward + column * out + row] = static_cast<Scalar>(value);
        if (column < layer.dense->inputs) {
          packed[layer.backward + row * in + column] = static_cast<Scalar>(value);
        }
      };
      for (const WeightEntry& entry : layer.dense->entries) {
        set(entry.row, entry.column, entry.negative ? -weights[entry.weight] : weights[entry.weight]);
      }
      if (layer.dense->diagonal != 0) {
        for (std::size_t i = 0; i < layer.dense->outputs; ++i) {
          set(i, i, layer.dense->diagonal);
        }
      }
    });
  }

  // Adds `factor` times a packed gradient to the gradient of the weights.
  void unpack(const Scalar* packed, double factor, double* gradient) const {
    for_each_layer([&](const PackedLayer& layer) {
      const std::size_t out = layer.out();
      for (const WeightEntry& entry : layer.dense->entries) {
        gradient[entry.weight] +=
            (entry.negative ? -factor : factor) * packed[layer.forward + entry.column * out + entry.row];
      }
    });
  }

 private:
  template <std::invocable<const PackedLayer&> Visit>
  void for_each_layer(Visit visit) const {
    for (const std::vector<PackedLayer>& layers : stacks_) {
      std::for_each(layers.begin(), layers.end(), visit);
    }
  }

  Network network_;
  std::vector<std::vector<PackedLayer>> stacks_;
  std::size_t gradient_size_ = 0;
  std::size_t size_ = 0;
};

}  // namespace costate::detail
