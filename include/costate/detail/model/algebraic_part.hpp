// What the passes ask about the algebraic variables of implicit dynamics. It is implemented in consistency.hpp, which
// only a program that calls implicit_dynamics compiles.
#pragma once

#include <cstddef>

#include "costate/detail/model/dynamics.hpp"

namespace costate::detail {

template <Precision Scalar>
class AlgebraicPart {
 public:
  virtual ~AlgebraicPart() = default;

  // Starts a new solve.
  virtual void forget() = 0;

  // Corrects x so that h = 0 can hold, and finds the rate, for which `rate` holds a guess.
  virtual void make_consistent(const Dynamics<Scalar>& dynamics, double t, Scalar* x, Scalar* rate) = 0;

  // The calls below need a consistent solution.
  [[nodiscard]] virtual bool rate_part_varies() const = 0;

  // Prepares the two calls below at a point of the solution. Returns false if no variable is algebraic.
  virtual bool linearize_at(const Dynamics<Scalar>& dynamics, double t, const Scalar* x, const Scalar* rate) = 0;

  // Takes the algebraic part out of a cotangent of x, and adds what it is worth to `gradient`. Returns the same for t.
  virtual Scalar pull_back(Scalar* costate, Scalar* gradient, bool with_time) = 0;

  // Sets the algebraic part of dx/dp_k for each k, in columns that are `stride` apart. The time has the derivatives
  // `time_derivative`, unless that is null.
  virtual void push_forward(Scalar* columns, std::size_t stride, const Scalar* time_derivative) = 0;
  // The same for one tangent, which belongs to this change of p.
  virtual void push_forward_along(const Scalar* direction, Scalar* tangent, const Scalar* time_derivative) = 0;
};

}  // namespace costate::detail
