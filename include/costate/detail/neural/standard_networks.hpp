// The standard networks, each written as a user would write it. Beside dense and convolutional layers there are four
// that keep a deep flow stable, in the last two of which K is a convolution:
//
//   antisymmetric   x' = sigma((K - K' - gamma I) x + b)
//   Hamiltonian     y' = K1' sigma(K1 z + b1),    z' = -K2' sigma(K2 y + b2),    x = (y, z)
//   parabolic       x' = -K' sigma(K x + b)
//   hyperbolic      y' = z,    z' = -K' sigma(K y + b),    x = (y, z)
//
// (Haber and Ruthotto, Stable architectures for deep neural networks, Inverse Problems 34, 2017; Chang and others,
// Reversible architectures for arbitrarily deep residual neural networks, AAAI 2018; Ruthotto and Haber, Deep neural
// networks motivated by partial differential equations, Journal of Mathematical Imaging and Vision 62, 2020).
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "costate/detail/base/linkage.hpp"
#include "costate/detail/neural/tied_weights.hpp"
#include "costate/network.hpp"

namespace costate {
namespace detail {

inline Real activate(Activation activation, const Real& z) {
  switch (activation) {
    case Activation::tanh:
      return tanh(z);
    case Activation::relu:
      return max(z, 0);
    case Activation::softplus: {
      const Real size = sqrt(z * z);  // abs would make the integrator look for a kink that is not there
      return (z + size) / 2 + log1p(exp(-size));
    }
    case Activation::sigmoid:
      return 1 / (1 + exp(-z));
    default:
      return z;
  }
}

// Returns sigma(sums + b). Each of the biases serves an equal run of the sums.
inline Vector<> activate(Activation activation, Vector<> sums, const Real* bias, Eigen::Index biases) {
  const Eigen::Index run = sums.size() / biases;
  for (Eigen::Index i = 0; i < sums.size(); ++i) {
    sums[i] = activate(activation, sums[i] + bias[i / run]);
  }
  return sums;
}

// The weights of a layer each of whose outputs reads `inputs` numbers: `count` in its matrix, and then the biases. A
// number that is uniform between -range and range has the variance range^2 / 3.
inline InitialWeights layer_weights(Eigen::Index inputs, Eigen::Index count, Eigen::Index biases) {
  return {InitialWeights::uniform(count, std::sqrt(3 / static_cast<double>(inputs))),
          InitialWeights::uniform(biases, std::sqrt(1 / static_cast<double>(inputs)))};
}

inline void require_dense_layer(Eigen::Index inputs, Eigen::Index outputs) {
  require_widths(inputs, outputs);
  require_room_for_weights((static_cast<double>(inputs) + 1) * static_cast<double>(outputs));
}

inline auto matrix_by_rows(const Real* weights, Eigen::Index rows, Eigen::Index columns) {
  return Eigen::Map<const Eigen::Matrix<Real, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>(weights, rows, columns);
}

// Returns sigma(W x + b), from the weights that start here.
inline Vector<> dense_layer(const Layer& layer, const Real* weights, const Vector<>& x) {
  return activate(layer.activation, to_vector(product(matrix_by_rows(weights, layer.width, x.size()), x)),
                  weights + layer.width * x.size(), layer.width);
}

inline NetworkDefinition dense_layers(Eigen::Index inputs, const std::vector<Layer>& layers) {
  if (layers.empty()) {
    misuse("a network has no layers, expected an input width and at least one more");
  }
  InitialWeights weights;
  Eigen::Index width = inputs;
  for (const Layer& layer : layers) {
    require_dense_layer(width, layer.width);
    weights += layer_weights(width, width * layer.width, layer.width);
    width = layer.width;
  }
  return {inputs, width, std::move(weights), [layers](const auto& x, const auto& theta, const Real& /*t*/, auto& y) {
            y = x;
            const Real* next = theta.data();
            for (const Layer& layer : layers) {
              y = dense_layer(layer, std::exchange(next, next + (y.size() + 1) * layer.width), y);
            }
          }};
}

// Returns the layers that follow the input width. All but the last have the activation.
inline std::vector<Layer> layers_of(const std::vector<Eigen::Index>& widths, Activation activation) {
  std::vector<Layer> layers;
  for (std::size_t k = 1; k < widths.size(); ++k) {
    layers.push_back({widths[k], k + 1 < widths.size() ? activation : Activation::identity});
  }
  return layers;
}

// sigma(K x + b), whose weights are K and b.
struct ConvolutionLayer {
  Convolution convolution;
  Activation activation;

  [[nodiscard]] InitialWeights weights() const {
    const Eigen::Index channels = convolution.output().channels;
    return layer_weights(convolution.parameters() / channels, convolution.parameters(), channels);
  }

  Vector<> operator()(const Vector<>& theta, const Vector<>& x) const {
    return activate(activation, convolution(theta.head(convolution.parameters()), x),
                    theta.data() + convolution.parameters(), convolution.output().channels);
  }

  // Returns -K' sigma(K x + b).
  [[nodiscard]] Vector<> symmetric(const Vector<>& theta, const Vector<>& x) const {
    return -convolution.transposed(theta.head(convolution.parameters()), (*this)(theta, x));
  }
};

}  // namespace detail

COSTATE_INLINE Network::Network(Eigen::Index inputs, const std::vector<Layer>& layers)
    : Network(detail::dense_layers(inputs, layers)) {}

COSTATE_INLINE Network::Network(const std::vector<Eigen::Index>& widths, Activation activation)
    : Network(widths.empty() ? 0 : widths[0], detail::layers_of(widths, activation)) {}

COSTATE_INLINE Network Network::antisymmetric(Eigen::Index states, Activation activation, double damping) {
  if (!(damping >= 0 && std::isfinite(damping))) {
    detail::misuse("the damping is ", damping, ", expected a finite number that is not negative");
  }
  detail::require_dense_layer(states, states);
  const auto n = static_cast<std::size_t>(states);
  std::vector<detail::TiedWeights::Entry> entries(n * (n + 1), {detail::missing, -damping});
  std::uint32_t next = 0;
  for (std::size_t i = 0; i < n; ++i) {
    for (std::size_t j = i + 1; j < n; ++j) {
      entries[i * n + j] = {next, 1};
      entries[j * n + i] = {next++, -1};
    }
  }
  for (std::size_t i = 0; i < n; ++i) {
    entries[n * n + i] = {next++, 1};
  }
  const auto tied = std::make_shared<const detail::TiedWeights>(detail::TiedWeights{
      std::make_shared<const Network>(states, std::vector<Layer>{{states, activation}}), std::move(entries)});
  const auto formula = [=](In x, In theta, const Real& t, Vector<>& y) {
    Vector<> weights(tied->plain->parameters());
    tied->spread(theta.data(), weights.data());
    y = tied->plain->trace(weights, x, t);
  };
  return Network(detail::NetworkDefinition{.inputs = states,
                                           .outputs = states,
                                           .weights = detail::layer_weights(states, states * (states - 1) / 2, states),
                                           .formula = formula,
                                           .tied = tied});
}

COSTATE_INLINE Network Network::hamiltonian(Eigen::Index states, Eigen::Index width, Activation activation) {
  if (states % 2 != 0) {
    detail::misuse("a Hamiltonian network has ", states, " states, expected an even number");
  }
  detail::require_dense_layer(states, width);
  const Eigen::Index half = states / 2;
  // Returns K' sigma(K x + b).
  const auto force = [=](const Real* weights, In x) {
    return detail::to_vector(detail::product(detail::matrix_by_rows(weights, width, half).transpose(),
                                             detail::dense_layer({width, activation}, weights, x)));
  };
  const auto formula = [=](In x, In theta, const Real& /*t*/, Vector<>& y) {
    y << force(theta.data(), x.tail(half)), -force(theta.data() + theta.size() / 2, x.head(half));
  };
  const InitialWeights each = detail::layer_weights(states, width * half, width);
  return Network(detail::NetworkDefinition{
      .inputs = states, .outputs = states, .weights = {each, each}, .formula = formula, .is_partitioned = true});
}

COSTATE_INLINE Network Network::convolution(const Image& image, const Filter& filter, Activation activation) {
  const detail::ConvolutionLayer layer{{image, filter}, activation};
  const auto formula = [=](In x, In theta, const Real& /*t*/, Vector<>& y) { y = layer(theta, x); };
  return Network(detail::NetworkDefinition{image.size(), layer.convolution.output().size(), layer.weights(), formula});
}

COSTATE_INLINE Network Network::parabolic(const Image& image, const Filter& filter, Activation activation) {
  const detail::ConvolutionLayer layer{{image, filter}, activation};
  const auto formula = [=](In x, In theta, const Real& /*t*/, Vector<>& y) { y = layer.symmetric(theta, x); };
  return Network(detail::NetworkDefinition{image.size(), image.size(), layer.weights(), formula});
}

COSTATE_INLINE Network Network::hyperbolic(const Image& image, const Filter& filter, Activation activation) {
  const detail::ConvolutionLayer layer{{image, filter}, activation};
  const auto formula = [=](In x, In theta, const Real& /*t*/, Vector<>& y) {
    y << x.tail(image.size()), layer.symmetric(theta, x.head(image.size()));
  };
  return Network(detail::NetworkDefinition{.inputs = 2 * image.size(),
                                           .outputs = 2 * image.size(),
                                           .weights = layer.weights(),
                                           .formula = formula,
                                           .is_partitioned = true});
}

}  // namespace costate
