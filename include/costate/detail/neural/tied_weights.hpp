// Weights that stand at several entries of a plain network, as in an antisymmetric matrix. A NeuralOde runs the plain
// network. It spreads the weights once for each p and collects their gradient once, and not at every evaluation.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "costate/detail/base/vectors.hpp"

namespace costate {
class Network;
}

namespace costate::detail {

struct TiedWeights {
  // A weight of the plain network is factor * theta[source], or without a source the factor itself.
  struct Entry {
    std::uint32_t source;
    double factor;
  };

  std::shared_ptr<const Network> plain;
  std::vector<Entry> entries;

  template <class Number, class Plain>
  void spread(const Number* theta, Plain* weights) const {
    for (const auto& [source, factor] : entries) {
      *weights++ = static_cast<Plain>(source == missing ? Number(factor) : factor * theta[source]);
    }
  }

  // Adds `scale` times the gradient with respect to theta.
  template <Precision Scalar>
  void collect(const Scalar* of_plain, double scale, double* gradient) const {
    for (const auto& [source, factor] : entries) {
      if (const double term = scale * factor * *of_plain++; source != missing) {
        gradient[source] += term;
      }
    }
  }
};

}  // namespace costate::detail
