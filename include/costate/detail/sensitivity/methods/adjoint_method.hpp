// A way to carry the costate and the gradient back over a stretch of the solution in which nothing jumps.
#pragma once

#include <cstddef>

#include "costate/detail/sensitivity/adjoint.hpp"
#include "costate/work.hpp"

namespace costate::detail {

template <Precision Scalar>
class AdjointMethod {
 public:
  virtual ~AdjointMethod() = default;

  // Starts a pass. `weight` multiplies the running cost.
  virtual void start(Scalar weight) = 0;

  // From the time `from` back to `to`, within one arc. The calls come in reverse order of time. Returns the
  // time that it has reached, which lies beyond `to` only if the method has taken the observations up to there itself.
  virtual double run(std::size_t arc, double from, double to, Adjoint<Scalar>& adjoint) = 0;

  [[nodiscard]] virtual Work work() const = 0;
};

}  // namespace costate::detail
