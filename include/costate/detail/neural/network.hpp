// A function of x and of weights theta, made of dense layers  a <- sigma(W a + b).  Two kinds keep a deep flow stable:
//
//   antisymmetric   x' = sigma((K - K' - gamma I) x + b)
//   Hamiltonian     y' = K1' sigma(K1 z + b1),    z' = -K2' sigma(K2 y + b2),    x = (y, z)
//
// (Haber and Ruthotto, Stable architectures for deep neural networks, Inverse Problems 34, 2017; Chang and others,
// Reversible architectures for arbitrarily deep residual neural networks, AAAI 2018).
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "costate/detail/trace/eigen_algebra.hpp"
#include "costate/functions.hpp"
#include "costate/values.hpp"

namespace costate {

enum class Activation { identity, tanh, relu, softplus, sigmoid };

struct Layer {
  Eigen::Index width = 0;
  Activation activation = Activation::identity;
};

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

// The slope where the activation has the value a. That of ReLU is 0 at its kink.
inline Real slope_of(Activation activation, const Real& a) {
  switch (activation) {
    case Activation::tanh:
      return (1 - a) * (1 + a);
    case Activation::relu:
      return (a > 0).indicator();
    case Activation::softplus:
      return -expm1(-a);
    case Activation::sigmoid:
      return a * (1 - a);
    default:
      return 1;
  }
}

// Entry (row, column) of a layer's matrix is a weight, or its negative. The column after the last is the bias.
struct Tie {
  std::uint32_t row;
  std::uint32_t column;
  std::uint32_t weight;
  bool negative;
};

struct DenseLayer {
  std::size_t inputs;
  std::size_t outputs;
  Activation activation;
  std::vector<Tie> ties{};
  double diagonal = 0;

  void tie(std::size_t row, std::size_t column, std::size_t weight, bool negative = false) {
    ties.push_back({static_cast<std::uint32_t>(row), static_cast<std::uint32_t>(column),
                    static_cast<std::uint32_t>(weight), negative});
  }
};

// Layers applied one after another. A network is the sum of its stacks.
using Stack = std::vector<DenseLayer>;

}  // namespace detail

class Network {
 public:
  static constexpr Eigen::Index max_parameters = Eigen::Index{1} << 26;

  // The weights are those of each layer in turn: W row by row, and then b.
  Network(Eigen::Index inputs, const std::vector<Layer>& layers) {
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
        dense.tie(k / dense.inputs, k % dense.inputs, parameters_++);
      }
      add_bias(dense);
    }
    keep({std::move(stack)});
  }

  // The widths from the input to the output. The last layer has no activation.
  Network(const std::vector<Eigen::Index>& widths, Activation activation)
      : Network(widths.empty() ? 0 : widths[0], layers_of(widths, activation)) {}

  // The weights are the entries of K - K' above the diagonal, row by row, and then b.
  static Network antisymmetric(Eigen::Index states, Activation activation = Activation::tanh, double damping = 0.01) {
    if (!(damping >= 0 && std::isfinite(damping))) {
      detail::misuse("the damping is ", damping, ", expected a finite number that is not negative");
    }
    Network network;
    network.require_room(states, states);
    const auto n = static_cast<std::size_t>(states);
    detail::DenseLayer layer{n, n, activation, {}, -damping};
    for (std::size_t i = 0; i < n; ++i) {
      for (std::size_t j = i + 1; j < n; ++j) {
        layer.tie(i, j, network.parameters_);
        layer.tie(j, i, network.parameters_++, true);
      }
    }
    network.add_bias(layer);
    network.keep({{std::move(layer)}});
    return network;
  }

  // y is the first half of the states. The weights are K1 row by row, b1, K2 and b2; each K has `width` rows.
  static Network hamiltonian(Eigen::Index states, Eigen::Index width, Activation activation = Activation::tanh) {
    if (states % 2 != 0) {
      detail::misuse("a Hamiltonian network has ", states, " states, expected an even number");
    }
    Network network;
    network.require_room(states, width);
    const auto n = static_cast<std::size_t>(states);
    const auto rows = static_cast<std::size_t>(width);
    std::vector<detail::Stack> stacks;
    for (const std::size_t moved : {std::size_t{0}, n / 2}) {
      detail::DenseLayer in{n, rows, activation};
      detail::DenseLayer out{rows, n, Activation::identity};
      for (std::size_t k = 0; k < rows * (n / 2); ++k) {
        in.tie(k / (n / 2), n / 2 - moved + k % (n / 2), network.parameters_);
        out.tie(moved + k % (n / 2), k / (n / 2), network.parameters_++, moved > 0);
      }
      network.add_bias(in);
      stacks.push_back({std::move(in), std::move(out)});
    }
    network.keep(std::move(stacks));
    return network;
  }

  [[nodiscard]] Eigen::Index inputs() const { return static_cast<Eigen::Index>(stacks()[0][0].inputs); }
  [[nodiscard]] Eigen::Index outputs() const { return static_cast<Eigen::Index>(stacks()[0].back().outputs); }
  [[nodiscard]] Eigen::Index parameters() const { return static_cast<Eigen::Index>(parameters_); }

  // Uniform, with the variance 1 / inputs in a matrix and a third of that in a bias. The same on every platform.
  [[nodiscard]] Eigen::VectorXd initial_weights(std::uint64_t seed = 0) const {
    std::mt19937_64 random(seed);
    Eigen::VectorXd weights(parameters());
    std::uint32_t next = 0;
    for (const detail::Stack& stack : stacks()) {
      for (const detail::DenseLayer& layer : stack) {
        for (const detail::Tie& tie : layer.ties) {
          const double range = std::sqrt((tie.column < layer.inputs ? 3 : 1) / static_cast<double>(layer.inputs));
          if (tie.weight == next) {
            weights[next++] = range * (std::ldexp(static_cast<double>(random() >> 11U), -52) - 1);
          }
        }
      }
    }
    return weights;
  }

  // Inside a model this gives a Vector<>, and on plain numbers an Eigen::VectorXd.
  template <class Weights, class Input>
  auto operator()(const Eigen::DenseBase<Weights>& weights, const Eigen::DenseBase<Input>& x) const {
    if (weights.size() != parameters() || x.size() != inputs()) {
      detail::misuse("a network was given ", weights.size(), " weights and ", x.size(), " inputs, expected ",
                     parameters(), " and ", inputs());
    }
    const detail::Reals theta = detail::entries(weights.derived());
    Vector<> sum = Vector<>::Zero(outputs());
    for (const detail::Stack& stack : stacks()) {
      detail::Reals values = detail::entries(x.derived());
      for (const detail::DenseLayer& layer : stack) {
        values = trace<Real>(layer, theta, values);
      }
      sum += Vector<>::Map(values.data(), outputs());
    }
    if constexpr (detail::OfReals<Weights> || detail::OfReals<Input>) {
      return sum;
    } else {
      return Eigen::VectorXd(sum.unaryExpr([](const Real& value) { return detail::Recorder::value(value); }));
    }
  }

  template <class Weights>
  auto operator()(const Eigen::DenseBase<Weights>& weights, std::initializer_list<Real> x) const {
    return (*this)(weights, Vector<>::Map(x.begin(), std::ssize(x)));
  }

  template <class Weights>
  auto operator()(const Eigen::DenseBase<Weights>& weights, std::initializer_list<double> x) const {
    return (*this)(weights, Eigen::VectorXd::Map(x.begin(), std::ssize(x)));
  }

  template <class Weights, class Number>
    requires std::same_as<Number, Real> || std::same_as<Number, double>
  auto operator()(const Eigen::DenseBase<Weights>& weights, const Number& x) const {
    return (*this)(weights, {x});
  }

  [[nodiscard]] const std::vector<detail::Stack>& stacks() const { return *stacks_; }

 private:
  Network() = default;

  static std::vector<Layer> layers_of(const std::vector<Eigen::Index>& widths, Activation activation) {
    std::vector<Layer> layers;
    for (std::size_t k = 1; k < widths.size(); ++k) {
      layers.push_back({widths[k], k + 1 < widths.size() ? activation : Activation::identity});
    }
    return layers;
  }

  void require_room(Eigen::Index inputs, Eigen::Index outputs) const {
    if (inputs < 1 || outputs < 1) {
      detail::misuse("a layer has ", inputs, " inputs and ", outputs, " outputs, expected at least 1 of each");
    }
    if (static_cast<double>(parameters_) + (static_cast<double>(inputs) + 1) * static_cast<double>(outputs) >
        max_parameters) {
      detail::misuse("a network has more than the limit of ", max_parameters, " weights; make its layers narrower");
    }
  }

  void add_bias(detail::DenseLayer& layer) {
    for (std::size_t row = 0; row < layer.outputs; ++row) {
      layer.tie(row, layer.inputs, parameters_++);
    }
  }

  void keep(std::vector<detail::Stack> stacks) {
    stacks_ = std::make_shared<const std::vector<detail::Stack>>(std::move(stacks));
  }

  // A template, so that only programs that trace a network compile its products.
  template <std::same_as<Real> Scalar>
  static detail::Reals trace(const detail::DenseLayer& layer, const detail::Reals& theta, const detail::Reals& x) {
    const auto columns = static_cast<Eigen::Index>(layer.inputs);
    Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> matrix(layer.outputs, columns);
    detail::Reals values(layer.outputs);
    for (const detail::Tie& tie : layer.ties) {
      (tie.column < layer.inputs ? matrix(tie.row, tie.column) : values[tie.row]) =
          tie.negative ? -theta[tie.weight] : theta[tie.weight];
    }
    const detail::Reals product = detail::product(matrix, Eigen::VectorX<Scalar>::Map(x.data(), columns));
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Real z = product[i] + values[i];
      values[i] = detail::activate(layer.activation, layer.diagonal == 0 ? z : z + layer.diagonal * x[i]);
    }
    return values;
  }

  std::shared_ptr<const std::vector<detail::Stack>> stacks_;
  std::size_t parameters_ = 0;
};

}  // namespace costate
