// The derivatives of one number, as a reverse pass adds them up.
#pragma once

#include <cstddef>

#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

// H = w' xdot + f, and the sum of the magnitudes of its terms. Those are infinite while it is not known.
struct HamiltonianSum {
  double value = 0;
  double terms = infinity;

  [[nodiscard]] bool is_known() const { return terms < infinity; }

  void add(const HamiltonianSum& other, double sign = 1) {
    value += sign * other.value;
    terms += other.terms;
  }
};

// The number is usually F, from some time on. It may also be one residual, or the time of a crossing.
template <Precision Scalar>
struct Adjoint {
  Buffer<Scalar> costate;   // w, the derivative with respect to the state
  Buffer<Scalar> gradient;  // G, the derivative with respect to p while that state is held fixed
  double by_start = 0;      // the derivatives with respect to the ends of the span
  double by_end = 0;
  HamiltonianSum carried{};  // from the end of the current arc; see jumps/arc_ends.hpp
  double largest_terms = 0;  // of the Hamiltonians by which the starts of arcs have moved

  void reset(std::size_t states, std::size_t parameters) {
    costate.assign(states, 0);
    gradient.assign(parameters, 0);
    by_start = 0;
    by_end = 0;
    carried = {};
    largest_terms = 0;
  }
};

}  // namespace costate::detail
