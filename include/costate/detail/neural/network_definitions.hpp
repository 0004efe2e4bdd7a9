// Defines Network: how each kind lays its weights out in dense layers, and how those are traced inside a model.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "costate/detail/base/linkage.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/detail/neural/dense_layer.hpp"
#include "costate/network.hpp"
#include "costate/vector.hpp"

namespace costate {
namespace detail {

// Returns the layers that follow the input width. All but the last have the activation.
inline std::vector<Layer> layers_of(const std::vector<Eigen::Index>& widths, Activation activation) {
  std::vector<Layer> layers;
  for (std::size_t k = 1; k < widths.size(); ++k) {
    layers.push_back({widths[k], k + 1 < widths.size() ? activation : Activation::identity});
  }
  return layers;
}

// Returns a number from [-1, 1). The distributions of the standard library differ between platforms.
inline double draw_uniform(std::mt19937_64& random) {
  constexpr int bits = std::numeric_limits<double>::digits;
  constexpr unsigned spare_bits = std::mt19937_64::word_size - bits;
  return std::ldexp(static_cast<double>(random() >> spare_bits), 1 - bits) - 1;
}

// Records one layer as operations on Real.
inline Reals trace_layer(const DenseLayer& layer, const Reals& theta, const Reals& x) {
  const auto columns = static_cast<Eigen::Index>(layer.inputs);
  Eigen::Matrix<Real, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> matrix(layer.outputs, columns);
  Reals values(layer.outputs);
  for (const WeightEntry& entry : layer.entries) {
    Real& place = entry.column < layer.inputs ? matrix(entry.row, entry.column) : values[entry.row];
    place = entry.negative ? -theta[entry.weight] : theta[entry.weight];
  }
  const Reals sums = product(matrix, Vector<>::Map(x.data(), columns));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Real z = sums[i] + values[i];
    values[i] = activate(layer.activation, layer.diagonal == 0 ? z : z + layer.diagonal * x[i]);
  }
  return values;
}

}  // namespace detail

COSTATE_INLINE Network::Network(Eigen::Index inputs, const std::vector<Layer>& layers) {
  if (layers.empty()) {
    detail::misuse("a network has no layers, expected an input width and at least one more");
  }
  detail::Stack stack;
  for (const Layer& layer : layers) {
    require_room(inputs, layer.width);
    detail::DenseLayer& dense =
        stack.emplace_back(detail::DenseLayer{static_cast<std::size_t>(std::exchange(inputs, layer.width)),
                                              static_cast<std::size_t>(layer.width), layer.activation});
    for (std::size_t k = 0; k < dense.outputs * dense.inputs; ++k) {
      dense.add_entry(k / dense.inputs, k % dense.inputs, parameters_++);
    }
    add_bias(dense);
  }
  set_stacks({std::move(stack)});
}

COSTATE_INLINE Network::Network(const std::vector<Eigen::Index>& widths, Activation activation)
    : Network(widths.empty() ? 0 : widths[0], detail::layers_of(widths, activation)) {}

COSTATE_INLINE Network Network::antisymmetric(Eigen::Index states, Activation activation, double damping) {
  if (!(damping >= 0 && std::isfinite(damping))) {
    detail::misuse("the damping is ", damping, ", expected a finite number that is not negative");
  }
  Network network;
  network.require_room(states, states);
  const auto n = static_cast<std::size_t>(states);
  detail::DenseLayer layer{n, n, activation, {}, -damping};
  for (std::size_t i = 0; i < n; ++i) {
    for (std::size_t j = i + 1; j < n; ++j) {
      layer.add_entry(i, j, network.parameters_);
      layer.add_entry(j, i, network.parameters_++, true);
    }
  }
  network.add_bias(layer);
  network.set_stacks({{std::move(layer)}});
  return network;
}

COSTATE_INLINE Network Network::hamiltonian(Eigen::Index states, Eigen::Index width, Activation activation) {
  if (states % 2 != 0) {
    detail::misuse("a Hamiltonian network has ", states, " states, expected an even number");
  }
  Network network;
  network.require_room(states, width);
  const auto n = static_cast<std::size_t>(states);
  const auto rows = static_cast<std::size_t>(width);
  std::vector<detail::Stack> stacks;
  // One stack reads z and moves y, and the other reads y and moves z. `moved` is where the half that moves begins.
  for (const std::size_t moved : {std::size_t{0}, n / 2}) {
    detail::DenseLayer in{n, rows, activation};
    detail::DenseLayer out{rows, n, Activation::identity};
    for (std::size_t k = 0; k < rows * (n / 2); ++k) {
      in.add_entry(k / (n / 2), n / 2 - moved + k % (n / 2), network.parameters_);
      out.add_entry(moved + k % (n / 2), k / (n / 2), network.parameters_++, moved > 0);
    }
    network.add_bias(in);
    stacks.push_back({std::move(in), std::move(out)});
  }
  network.set_stacks(std::move(stacks));
  return network;
}

COSTATE_INLINE Eigen::Index Network::inputs() const {
  return static_cast<Eigen::Index>(stacks_->front().front().inputs);
}

COSTATE_INLINE Eigen::Index Network::outputs() const {
  return static_cast<Eigen::Index>(stacks_->front().back().outputs);
}

COSTATE_INLINE Eigen::VectorXd Network::initial_weights(std::uint64_t seed) const {
  std::mt19937_64 random(seed);
  Eigen::VectorXd weights(parameters());
  std::uint32_t next = 0;
  for (const detail::Stack& stack : *stacks_) {
    for (const detail::DenseLayer& layer : stack) {
      for (const detail::WeightEntry& entry : layer.entries) {
        // A number that is uniform between -range and range has the variance range^2 / 3.
        const double range = std::sqrt((entry.column < layer.inputs ? 3 : 1) / static_cast<double>(layer.inputs));
        // A weight that appears at several entries is drawn at the first of them.
        if (entry.weight == next) {
          weights[next++] = range * detail::draw_uniform(random);
        }
      }
    }
  }
  return weights;
}

COSTATE_INLINE Vector<> Network::trace(const detail::Reals& weights, const detail::Reals& x) const {
  if (std::ssize(weights) != parameters() || std::ssize(x) != inputs()) {
    detail::misuse("a network was given ", weights.size(), " weights and ", x.size(), " inputs, expected ",
                   parameters(), " and ", inputs());
  }
  Vector<> sum = Vector<>::Zero(outputs());
  for (const detail::Stack& stack : *stacks_) {
    detail::Reals values = x;
    for (const detail::DenseLayer& layer : stack) {
      values = detail::trace_layer(layer, weights, values);
    }
    sum += Vector<>::Map(values.data(), outputs());
  }
  return sum;
}

COSTATE_INLINE Eigen::VectorXd Network::evaluate(const detail::Reals& weights, const detail::Reals& x) const {
  return trace(weights, x).unaryExpr([](const Real& value) { return detail::Recorder::value(value); });
}

COSTATE_INLINE void Network::require_room(Eigen::Index inputs, Eigen::Index outputs) const {
  if (inputs < 1 || outputs < 1) {
    detail::misuse("a layer has ", inputs, " inputs and ", outputs, " outputs, expected at least 1 of each");
  }
  if (static_cast<double>(parameters_) + (static_cast<double>(inputs) + 1) * static_cast<double>(outputs) >
      max_parameters) {
    detail::misuse("a network has more than the limit of ", max_parameters, " weights; make its layers narrower");
  }
}

COSTATE_INLINE void Network::add_bias(detail::DenseLayer& layer) {
  for (std::size_t row = 0; row < layer.outputs; ++row) {
    layer.add_entry(row, layer.inputs, parameters_++);
  }
}

COSTATE_INLINE void Network::set_stacks(Stacks stacks) { stacks_ = std::make_shared<const Stacks>(std::move(stacks)); }

}  // namespace costate
