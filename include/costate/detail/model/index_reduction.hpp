// What the engine asks of a DAE whose index has been reduced. The reduced problem has hidden states after those that
// the user wrote, and its solutions keep the constraints of the original. It is implemented in reduction/, which only a
// program that calls implicit_dynamics compiles.
#pragma once

#include <cstddef>

#include "costate/detail/compile/arguments.hpp"
#include "costate/detail/integrate/dense_output.hpp"
#include "costate/detail/model/functions/traced_function.hpp"
#include "costate/detail/trace/callable.hpp"

namespace costate::detail {

template <Precision Scalar>
class IndexReduction {
 public:
  virtual ~IndexReduction() = default;

  // The hidden ones included.
  [[nodiscard]] virtual std::size_t states() const = 0;

  // Whether its dynamics give the rate, and not equations for it.
  [[nodiscard]] virtual bool is_explicit() const = 0;

  // The callables of the reduced problem.
  [[nodiscard]] virtual Callable dynamics() const = 0;
  // A switch in the constraints must end an arc, even if their derivatives do not have it.
  [[nodiscard]] virtual Callable constraints() const = 0;
  // These two are made from a cost or a guard, and from the jump of an event.
  [[nodiscard]] virtual Callable reading(const Callable& written) const = 0;
  [[nodiscard]] virtual Callable jump(const Callable& written) = 0;

  // The equations that project() solves.
  [[nodiscard]] virtual TracedFunction<Scalar>& projection_equations() = 0;

  // Starts a new solve.
  virtual void expire() = 0;

  // Writes the point x on the constraints to which the state of `given` is moved.
  virtual void project(const Inputs<Scalar>& given, Scalar* x) = 0;

  // Turns a cotangent of that x into one of the given state, and adds what it is worth to `gradient`. Returns the same
  // for the time.
  virtual Scalar pull_back(const Inputs<Scalar>& given, Scalar* costate, Scalar* gradient) = 0;

  // Turns a tangent of the given state into one of x, where p changes by `direction` and the time by `delay`.
  virtual void push_forward(const Inputs<Scalar>& given, const Scalar* direction, Scalar delay, Scalar* tangent) = 0;

  // Moves x, which is the state of `point`, back onto the constraints if the errors of steps have taken it off them.
  // Returns whether it has.
  virtual bool remove_drift(const Inputs<Scalar>& point, double rtol, Scalar* x) = 0;

  // To be called at the start of each arc. Refuses it if a switch has made a constraint jump.
  virtual void require_constraints(const Inputs<Scalar>& point) = 0;

  // The costate of the written states alone, from that of all states along this `solution`.
  virtual DenseOutput<Scalar> written_costate(const Inputs<Scalar>& fixed, const DenseOutput<Scalar>& solution,
                                              const DenseOutput<Scalar>& costate) = 0;
};

}  // namespace costate::detail
