#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/core/pack.hpp"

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

// A weight that is not zero, and the slope that it multiplies.
template <Precision Scalar>
struct Term {
  Scalar weight;
  const Scalar* slope;
};

// y' = f(t, states)
template <Precision Scalar>
class System {
 public:
  virtual ~System() = default;

  // The slopes of the integrals may be left alone unless `with_integrals`.
  virtual void slope(double t, const Scalar* states, Scalar* dydt, bool with_integrals) = 0;

  // How far the slope can be off through rounding, and through these errors in the states.
  virtual void noise(double t, const Scalar* states, const Scalar* errors, Scalar* noise) = 0;
};

// Differences below this fraction of a state are not worth following.
template <Precision Scalar>
Scalar insignificant(double rtol) {
  return static_cast<Scalar>(std::max(epsilon<Scalar>, 1e-3 * rtol));
}

}  // namespace costate::detail
