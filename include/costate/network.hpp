// A function of x and of weights theta, and perhaps of t. It is any traced callable, or one of the standard networks of
// detail/neural/standard_networks.hpp. See docs/layers.md.
#pragma once

#include <Eigen/Core>
#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "costate/convolution.hpp"
#include "costate/detail/base/access.hpp"
#include "costate/detail/base/linkage.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/initial_weights.hpp"
#include "costate/layer.hpp"
#include "costate/real.hpp"
#include "costate/vector.hpp"

namespace costate {
namespace detail {

struct TiedWeights;

struct NetworkDefinition {
  Eigen::Index inputs;
  Eigen::Index outputs;
  InitialWeights weights;
  std::function<void(const Vector<>& x, const Vector<>& theta, const Real& t, Vector<>& y)> formula;
  bool takes_time = false;
  bool is_users = false;        // It may have captured something that changes.
  bool is_partitioned = false;  // Each half of x moves by the other alone, so it takes Verlet steps.
  std::shared_ptr<const TiedWeights> tied{};
};

}  // namespace detail

// It holds the shape of the function and not the weights, and is cheap to copy.
class Network {
 public:
  static constexpr Eigen::Index max_parameters = Eigen::Index{1} << 26;

  // `fn` takes (x, theta, y) or (x, theta, t, y) and sets y, like the dynamics of a Problem.
  template <std::copy_constructible Fn>
  Network(Eigen::Index inputs, Eigen::Index outputs, InitialWeights weights, Fn fn)
      : Network(detail::NetworkDefinition{inputs, outputs, std::move(weights), adapt(std::move(fn)), takes_time<Fn>,
                                          true}) {}

  // Dense layers  a <- sigma(W a + b).  The weights are those of each layer in turn: W row by row, and then b.
  COSTATE_INLINE Network(Eigen::Index inputs, const std::vector<Layer>& layers);

  // The widths run from the input to the output. The last layer has no activation.
  COSTATE_INLINE Network(const std::vector<Eigen::Index>& widths, Activation activation);

  // The weights are the entries of K - K' above the diagonal, row by row, and then b. `damping` is gamma.
  COSTATE_INLINE static Network antisymmetric(Eigen::Index states, Activation activation = Activation::tanh,
                                              double damping = 0.01);

  // y is the first half of the states. The weights are K1 row by row, b1, K2 and b2; each K has `width` rows.
  COSTATE_INLINE static Network hamiltonian(Eigen::Index states, Eigen::Index width,
                                            Activation activation = Activation::tanh);

  // In these three the weights are the kernel K, and then b with an entry for each channel of the filter.
  COSTATE_INLINE static Network convolution(const Image& image, const Filter& filter,
                                            Activation activation = Activation::identity);
  COSTATE_INLINE static Network parabolic(const Image& image, const Filter& filter,
                                          Activation activation = Activation::tanh);
  // The states are the image, and then its velocity.
  COSTATE_INLINE static Network hyperbolic(const Image& image, const Filter& filter,
                                           Activation activation = Activation::tanh);

  // Returns the network that applies `next` to the output of this one. The weights of this one come first.
  [[nodiscard]] COSTATE_INLINE Network then(const Network& next) const;

  [[nodiscard]] Eigen::Index inputs() const { return definition_->inputs; }
  [[nodiscard]] Eigen::Index outputs() const { return definition_->outputs; }
  [[nodiscard]] Eigen::Index parameters() const { return definition_->weights.size(); }

  // A standard network draws uniform weights, with the variance 1 / inputs in a layer's matrix and a third of that in
  // its bias. A seed gives the same weights on every platform.
  [[nodiscard]] Eigen::VectorXd initial_weights(std::uint64_t seed = 0) const {
    return definition_->weights.draw(seed);
  }

  // Evaluates the network. Inside a model this gives a Vector<>, and on plain numbers an Eigen::VectorXd. The time is
  // needed only by a callable that takes it.
  template <class Weights, class Input, std::convertible_to<std::optional<Real>> Time = std::nullopt_t>
  auto operator()(const Eigen::DenseBase<Weights>& weights, const Eigen::DenseBase<Input>& x,
                  const Time& t = std::nullopt) const {
    In theta = detail::as_vector(weights.derived());
    In point = detail::as_vector(x.derived());
    if constexpr (detail::OfReals<Weights> || detail::OfReals<Input> || std::same_as<Time, Real>) {
      return trace(theta, point, t);
    } else {
      return evaluate(theta, point, t);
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

  using In = const Vector<>&;
  using Formula = decltype(detail::NetworkDefinition::formula);

  template <class Fn>
  static constexpr bool takes_time = std::invocable<Fn&, In, In, const Real&, Vector<>&>;

  template <std::copy_constructible Fn>
  static Formula adapt(Fn fn) {
    constexpr bool is_timeless = std::invocable<Fn&, In, In, Vector<>&>;
    static_assert(takes_time<Fn> || is_timeless,
                  "costate: a network needs a callable (x, theta, y) or (x, theta, t, y) that sets y");
    if constexpr (takes_time<Fn>) {
      return fn;
    } else if constexpr (is_timeless) {
      return [fn = std::move(fn)](In x, In theta, const Real& /*t*/, Vector<>& y) mutable { fn(x, theta, y); };
    } else {
      return {};
    }
  }

  COSTATE_INLINE explicit Network(detail::NetworkDefinition definition);

  [[nodiscard]] const detail::NetworkDefinition& inside() const { return *definition_; }

  [[nodiscard]] COSTATE_INLINE Vector<> trace(In weights, In x, const std::optional<Real>& t) const;
  [[nodiscard]] COSTATE_INLINE Eigen::VectorXd evaluate(In weights, In x, const std::optional<Real>& t) const;

  std::shared_ptr<const detail::NetworkDefinition> definition_;
};

namespace detail {

// The count is a double, so that a product of sizes cannot overflow.
inline void require_room_for_weights(double count) {
  if (count > Network::max_parameters) {
    misuse("a network has more than the limit of ", Network::max_parameters, " weights; make its layers narrower");
  }
}

inline void require_widths(Eigen::Index inputs, Eigen::Index outputs) {
  if (inputs < 1 || outputs < 1) {
    misuse("a layer has ", inputs, " inputs and ", outputs, " outputs, expected at least 1 of each");
  }
}

}  // namespace detail
}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/neural/network_definitions.hpp"
#include "costate/detail/neural/standard_networks.hpp"
#endif
