#pragma once

#include <cstddef>

#include "costate/detail/integrate/integrator.hpp"
#include "costate/detail/model/compiled_model.hpp"

namespace costate::detail {

// A gradient method: how the costate and the gradient are carried back over a stretch without jumps.
template <Precision Scalar>
class Sweep {
 public:
  virtual ~Sweep() = default;

  // `weight` multiplies the running cost.
  virtual void start(Scalar weight) = 0;

  // From `from` back to `to` within an arc, whose mode the flow has entered. Calls come in order.
  virtual void run(std::size_t arc, double from, double to, Cotangents<Scalar>& bars) = 0;

  [[nodiscard]] virtual Work work() const = 0;
};

}  // namespace costate::detail
