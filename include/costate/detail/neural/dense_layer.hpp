// One dense layer of a network,  a <- sigma(W a + b):  its activation, and which weight stands at each entry of W and
// b.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "costate/functions.hpp"
#include "costate/layer.hpp"

namespace costate::detail {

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

// Says that entry (row, column) of W is a weight, or its negative. The column after the last stands for b. A weight may
// appear at several entries, as in an antisymmetric matrix.
struct WeightEntry {
  std::uint32_t row;
  std::uint32_t column;
  std::uint32_t weight;
  bool negative;
};

struct DenseLayer {
  std::size_t inputs;
  std::size_t outputs;
  Activation activation;
  std::vector<WeightEntry> entries{};  // those that are not listed are zero
  double diagonal = 0;                 // a constant on the diagonal of W, for a layer that has no weights there

  void add_entry(std::size_t row, std::size_t column, std::size_t weight, bool negative = false) {
    entries.push_back({static_cast<std::uint32_t>(row), static_cast<std::uint32_t>(column),
                       static_cast<std::uint32_t>(weight), negative});
  }
};

// Layers applied one after another. A network is the sum of its stacks.
using Stack = std::vector<DenseLayer>;

}  // namespace costate::detail
