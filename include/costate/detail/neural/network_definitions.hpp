// Defines what every Network has: its initial weights, its evaluation, and its composition with another.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <memory>
#include <optional>
#include <random>
#include <utility>

#include "costate/detail/base/linkage.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/detail/trace/adapt.hpp"
#include "costate/network.hpp"

namespace costate {
namespace detail {

// Returns a number from [-1, 1). The distributions of the standard library differ between platforms.
inline double draw_uniform(std::mt19937_64& random) {
  constexpr int bits = std::numeric_limits<double>::digits;
  constexpr unsigned spare_bits = std::mt19937_64::word_size - bits;
  return std::ldexp(static_cast<double>(random() >> spare_bits), 1 - bits) - 1;
}

}  // namespace detail

COSTATE_INLINE InitialWeights::InitialWeights(std::initializer_list<InitialWeights> parts) {
  for (const InitialWeights& part : parts) {
    *this += part;
  }
}

COSTATE_INLINE InitialWeights& InitialWeights::operator+=(InitialWeights more) {
  for (const Run& run : more.runs_) {
    add(run);
  }
  return *this;
}

COSTATE_INLINE InitialWeights::InitialWeights(const Network& network)
    : InitialWeights(detail::Access::inside(network).weights) {}

COSTATE_INLINE InitialWeights InitialWeights::uniform(Eigen::Index count, double range) {
  if (count < 0 || !(range >= 0)) {
    detail::misuse("uniform weights have the count ", count, " and the range ", range, ", expected positive numbers");
  }
  InitialWeights weights;
  weights.add({count, 0, range});
  return weights;
}

COSTATE_INLINE void InitialWeights::add(const Run& run) {
  if (!std::isfinite(run.centre + run.range)) {
    detail::misuse("initial weight ", size_, " is ", run.centre + run.range, ", expected a finite number");
  }
  detail::require_room_for_weights(static_cast<double>(size_) + static_cast<double>(run.count));
  runs_.push_back(run);
  size_ += run.count;
}

COSTATE_INLINE Eigen::VectorXd InitialWeights::draw(std::uint64_t seed) const {
  std::mt19937_64 random(seed);
  Eigen::VectorXd weights(size_);
  Eigen::Index next = 0;
  for (const auto& [count, centre, range] : runs_) {
    for (Eigen::Index k = 0; k < count; ++k) {
      weights[next++] = range == 0 ? centre : range * detail::draw_uniform(random);
    }
  }
  return weights;
}

COSTATE_INLINE Network::Network(detail::NetworkDefinition definition)
    : definition_(std::make_shared<const detail::NetworkDefinition>(std::move(definition))) {
  detail::require_widths(inputs(), outputs());
  if (std::max(inputs(), outputs()) > max_parameters) {
    detail::misuse("a network has ", inputs(), " inputs and ", outputs(), " outputs, expected at most ", max_parameters,
                   " of each");
  }
}

COSTATE_INLINE Network Network::then(const Network& next) const {
  if (outputs() != next.inputs()) {
    detail::misuse("a network with ", outputs(), " outputs is followed by one with ", next.inputs(), " inputs");
  }
  const auto both = [first = *this, next](In x, In theta, const Real& t, Vector<>& y) {
    y = next.trace(theta.tail(next.parameters()), first.trace(theta.head(first.parameters()), x, t), t);
  };
  return Network(detail::NetworkDefinition{inputs(),
                                           next.outputs(),
                                           {*this, next},
                                           both,
                                           inside().takes_time || next.inside().takes_time,
                                           inside().is_users || next.inside().is_users});
}

COSTATE_INLINE Vector<> Network::trace(In weights, In x, const std::optional<Real>& t) const {
  if (weights.size() != parameters() || x.size() != inputs()) {
    detail::misuse("a network was given ", weights.size(), " weights and ", x.size(), " inputs, expected ",
                   parameters(), " and ", inputs());
  }
  if (inside().takes_time && !t) {
    detail::misuse("a network whose callable takes t was given no time; call network(weights, x, t)");
  }
  Vector<> y = Vector<>::Constant(outputs(), detail::Recorder::unset());
  inside().formula(x, weights, t.value_or(0), y);
  detail::require_all_set(detail::entries(y), static_cast<std::size_t>(outputs()), "y");
  return y;
}

// The callable may take derivatives, which need a trace even on plain numbers.
COSTATE_INLINE Eigen::VectorXd Network::evaluate(In weights, In x, const std::optional<Real>& t) const {
  detail::Graph graph;
  const detail::Recorder recorder(graph, "the network");
  return detail::to_vector_like<Eigen::VectorXd>(detail::entries(trace(weights, x, t)));
}

}  // namespace costate
