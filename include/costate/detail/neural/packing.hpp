// Packs the weights of a network into dense layers: for each layer W row by row, and then b. Structured networks have
// fewer weights than that, and are packed once for each p rather than at each evaluation.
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
    std::size_t matrix;  // where W starts

    [[nodiscard]] std::size_t bias() const { return matrix + dense->outputs * dense->inputs; }
    [[nodiscard]] std::size_t place(std::size_t row, std::size_t column) const {
      return column < dense->inputs ? matrix + row * dense->inputs + column : bias() + row;
    }
  };

  explicit Packing(Network network) : network_(std::move(network)) {
    for (const Stack& stack : Access::inside(network_)) {
      std::vector<PackedLayer>& layers = stacks_.emplace_back();
      for (const DenseLayer& dense : stack) {
        layers.push_back({&dense, size_});
        size_ += padded_row<Scalar>((dense.inputs + 1) * dense.outputs);
      }
    }
  }

  [[nodiscard]] const Network& network() const { return network_; }
  [[nodiscard]] const std::vector<std::vector<PackedLayer>>& stacks() const { return stacks_; }
  [[nodiscard]] std::size_t parameters() const { return static_cast<std::size_t>(network_.parameters()); }
  [[nodiscard]] std::size_t size() const { return size_; }

  void pack(const double* weights, Scalar* packed) const {
    std::fill_n(packed, size_, 0);
    for_each_layer([&](const PackedLayer& layer) {
      for (const auto& [row, column, weight, negative] : layer.dense->entries) {
        packed[layer.place(row, column)] = static_cast<Scalar>(negative ? -weights[weight] : weights[weight]);
      }
      for (std::size_t i = 0; i < layer.dense->outputs && layer.dense->diagonal != 0; ++i) {
        packed[layer.place(i, i)] = static_cast<Scalar>(layer.dense->diagonal);
      }
    });
  }

  // Adds `factor` times a packed gradient to the gradient of the weights.
  void unpack(const Scalar* packed, double factor, double* gradient) const {
    for_each_layer([&](const PackedLayer& layer) {
      for (const WeightEntry& entry : layer.dense->entries) {
        const double term = (entry.negative ? -factor : factor) * packed[layer.place(entry.row, entry.column)];
        gradient[entry.weight] += term;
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
  std::size_t size_ = 0;
};

}  // namespace costate::detail
