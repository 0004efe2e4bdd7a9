// The derivatives of one number, as a reverse pass adds them up.
#pragma once

#include <cstddef>

#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

// The number is usually F, from some time on. It may also be one residual, or the time of a crossing.
template <Precision Scalar>
struct Adjoint {
  Buffer<Scalar> costate;   // w, the derivative with respect to the state
  Buffer<Scalar> gradient;  // G, the derivative with respect to p while that state is held fixed
  double by_start = 0;      // the derivatives with respect to the ends of the span
  double by_end = 0;

  void reset(std::size_t states, std::size_t parameters) {
    costate.assign(states, 0);
    gradient.assign(parameters, 0);
    by_start = 0;
    by_end = 0;
  }
};

}  // namespace costate::detail
