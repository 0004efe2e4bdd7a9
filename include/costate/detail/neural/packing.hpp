// The weights of a network as its products want them. Each layer has W' with b as one more row, and after all of these
// come the W themselves. A gradient has the shape of the first part.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/neural/matrix_product.hpp"
#include "costate/detail/neural/network.hpp"

namespace costate::detail {

template <Precision Scalar>
class Packing {
 public:
  struct Placed {
    const DenseLayer* layer;
    std::size_t forward;
    std::size_t backward;

    [[nodiscard]] std::size_t in() const { return padded_row<Scalar>(layer->inputs); }
    [[nodiscard]] std::size_t out() const { return padded_row<Scalar>(layer->outputs); }
    [[nodiscard]] std::size_t bias() const { return forward + layer->inputs * out(); }
  };

  explicit Packing(Network network) : network_(std::move(network)) {
    for (const Stack& stack : network_.stacks()) {
      std::vector<Placed>& places = stacks_.emplace_back();
      for (const DenseLayer& layer : stack) {
        gradient_size_ += (layer.inputs + 1) * places.emplace_back(Placed{&layer, gradient_size_, 0}).out();
      }
    }
    size_ = gradient_size_;
    for (std::vector<Placed>& places : stacks_) {
      for (Placed& placed : places) {
        placed.backward = std::exchange(size_, size_ + placed.layer->outputs * placed.in());
      }
    }
  }

  [[nodiscard]] const Network& network() const { return network_; }
  [[nodiscard]] const std::vector<std::vector<Placed>>& stacks() const { return stacks_; }
  [[nodiscard]] std::size_t parameters() const { return static_cast<std::size_t>(network_.parameters()); }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t gradient_size() const { return gradient_size_; }

  void pack(const double* weights, Scalar* packed) const {
    std::fill_n(packed, size_, 0);
    for_each_layer([&](const Placed& placed) {
      const std::size_t in = placed.in();
      const std::size_t out = placed.out();
      const auto set = [&](std::size_t row, std::size_t column, double value) {
        packed[placed.forward + column * out + row] = static_cast<Scalar>(value);
        if (column < placed.layer->inputs) {
          packed[placed.backward + row * in + column] = static_cast<Scalar>(value);
        }
      };
      for (const Tie& tie : placed.layer->ties) {
        set(tie.row, tie.column, tie.negative ? -weights[tie.weight] : weights[tie.weight]);
      }
      for (std::size_t i = 0; placed.layer->diagonal != 0 && i < placed.layer->outputs; ++i) {
        set(i, i, placed.layer->diagonal);
      }
    });
  }

  // Adds `factor` times a packed gradient to that of the weights.
  void unpack(const Scalar* packed, double factor, double* gradient) const {
    for_each_layer([&](const Placed& placed) {
      const std::size_t out = placed.out();
      for (const Tie& tie : placed.layer->ties) {
        gradient[tie.weight] += (tie.negative ? -factor : factor) * packed[placed.forward + tie.column * out + tie.row];
      }
    });
  }

 private:
  template <std::invocable<const Placed&> Visit>
  void for_each_layer(Visit visit) const {
    for (const std::vector<Placed>& places : stacks_) {
      std::for_each(places.begin(), places.end(), visit);
    }
  }

  Network network_;
  std::vector<std::vector<Placed>> stacks_;
  std::size_t gradient_size_ = 0;
  std::size_t size_ = 0;
};

}  // namespace costate::detail
