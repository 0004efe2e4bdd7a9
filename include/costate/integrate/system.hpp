#pragma once

#include <cstddef>

#include "costate/core/vectors.hpp"

namespace costate::detail {

// A vector y = (states, integrals), each part padded to whole packs. The integrals feed nothing, so they need no stage
// values.
struct Shape {
  std::size_t states = 0;
  std::size_t integrals = 0;

  [[nodiscard]] std::size_t state_width() const { return padded(states); }
  [[nodiscard]] std::size_t width() const { return padded(states) + padded(integrals); }

  bool operator==(const Shape&) const = default;
};

// y' = f(t, states)
template <Precision Scalar>
class System {
 public:
  virtual ~System() = default;

  // The slopes of the integrals may be left alone unless `with_integrals`.
  virtual void slope(double t, const Scalar* states, Scalar* dydt, bool with_integrals) = 0;

  // Moves inputs other than t and y by up to this fraction, until it is set to zero again.
  virtual void disturb(Scalar /*fraction*/) {}
};

// Multiplies each value by 1 + fraction * u, with u spread evenly over [-1, 1] and different for each fraction's sign.
template <Precision Scalar>
void disturb(Scalar* values, std::size_t size, Scalar fraction) {
  const double stride = fraction > 0 ? 0.6180339887498949 : 0.4142135623730951;
  double u = 0.3;
  for (std::size_t i = 0; i < size; ++i) {
    u += u + stride < 1 ? stride : stride - 1;
    values[i] += values[i] * fraction * static_cast<Scalar>(2 * u - 1);
  }
}

}  // namespace costate::detail
