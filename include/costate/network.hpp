// A function of x and of weights theta, made of dense layers  a <- sigma(W a + b).  Two kinds keep a deep flow stable:
//
//   antisymmetric   x' = sigma((K - K' - gamma I) x + b)
//   Hamiltonian     y' = K1' sigma(K1 z + b1),    z' = -K2' sigma(K2 y + b2),    x = (y, z)
//
// (Haber and Ruthotto, Stable architectures for deep neural networks, Inverse Problems 34, 2017; Chang and others,
// Reversible architectures for arbitrarily deep residual neural networks, AAAI 2018).
#pragma once

#include <Eigen/Core>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <vector>

#include "costate/detail/base/access.hpp"
#include "costate/detail/base/linkage.hpp"
#include "costate/layer.hpp"
#include "costate/real.hpp"
#include "costate/vector.hpp"

namespace costate {
namespace detail {

struct DenseLayer;

}  // namespace detail

// It holds the shape of the function and not the weights, and is cheap to copy.
class Network {
 public:
  static constexpr Eigen::Index max_parameters = Eigen::Index{1} << 26;

  // The weights are those of each layer in turn: W row by row, and then b.
  COSTATE_INLINE Network(Eigen::Index inputs, const std::vector<Layer>& layers);

  // The widths run from the input to the output. The last layer has no activation.
  COSTATE_INLINE Network(const std::vector<Eigen::Index>& widths, Activation activation);

  // The weights are the entries of K - K' above the diagonal, row by row, and then b. `damping` is gamma.
  COSTATE_INLINE static Network antisymmetric(Eigen::Index states, Activation activation = Activation::tanh,
                                              double damping = 0.01);

  // y is the first half of the states. The weights are K1 row by row, b1, K2 and b2; each K has `width` rows.
  COSTATE_INLINE static Network hamiltonian(Eigen::Index states, Eigen::Index width,
                                            Activation activation = Activation::tanh);

  [[nodiscard]] COSTATE_INLINE Eigen::Index inputs() const;
  [[nodiscard]] COSTATE_INLINE Eigen::Index outputs() const;
  [[nodiscard]] Eigen::Index parameters() const { return static_cast<Eigen::Index>(parameters_); }

  // Draws uniform weights, with the variance 1 / inputs in a layer's matrix and a third of that in its bias. A seed
  // gives the same weights on every platform.
  [[nodiscard]] COSTATE_INLINE Eigen::VectorXd initial_weights(std::uint64_t seed = 0) const;

  // Evaluates the network. Inside a model this gives a Vector<>, and on plain numbers an Eigen::VectorXd.
  template <class Weights, class Input>
  auto operator()(const Eigen::DenseBase<Weights>& weights, const Eigen::DenseBase<Input>& x) const {
    const detail::Reals theta = detail::entries(weights.derived());
    if constexpr (detail::OfReals<Weights> || detail::OfReals<Input>) {
      return trace(theta, detail::entries(x.derived()));
    } else {
      return evaluate(theta, detail::entries(x.derived()));
    }
  }

  // x may also be a braced list, or one number.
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

 private:
  friend detail::Access;

  // The network is the sum of its stacks, each of which applies its layers one after another.
  using Stacks = std::vector<std::vector<detail::DenseLayer>>;

  Network() = default;

  [[nodiscard]] const Stacks& inside() const { return *stacks_; }

  [[nodiscard]] COSTATE_INLINE Vector<> trace(const detail::Reals& weights, const detail::Reals& x) const;
  [[nodiscard]] COSTATE_INLINE Eigen::VectorXd evaluate(const detail::Reals& weights, const detail::Reals& x) const;

  COSTATE_INLINE void require_room(Eigen::Index inputs, Eigen::Index outputs) const;
  COSTATE_INLINE void add_bias(detail::DenseLayer& layer);
  COSTATE_INLINE void set_stacks(Stacks stacks);

  std::shared_ptr<const Stacks> stacks_;
  std::size_t parameters_ = 0;
};

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/neural/network_definitions.hpp"
#endif
