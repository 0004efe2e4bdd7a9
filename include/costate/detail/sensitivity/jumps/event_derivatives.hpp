// What the derivative passes ask about events. It is implemented in event_jump.hpp, which has the equations, and which
// only a program that declares an event compiles.
#pragma once

#include <cstddef>
#include <memory>

#include "costate/detail/sensitivity/function_derivatives.hpp"

namespace costate::detail {

// Each `arc` is one that an event began.
template <Precision Scalar>
class EventDerivatives {
 public:
  virtual ~EventDerivatives() = default;

  // Starts a pass.
  virtual void start() = 0;

  // Takes the adjoint from the start of `arc` to the end of the arc before. What comes through the time of the event is
  // added by the next two calls.
  virtual void pull_back(std::size_t arc, Scalar weight, Adjoint<Scalar>& adjoint) = 0;

  // For the guards that crossed at the end of the arc `trigger`.
  virtual void pull_back_guards(std::size_t trigger, Adjoint<Scalar>& adjoint) = 0;

  // For all times that are computed from p.
  virtual void pull_back_times(Scalar* gradient) = 0;

  // The rest serves forward sensitivities.
  [[nodiscard]] virtual bool has_moving_guard(std::size_t arc) const = 0;

  // d(tau)/d(x, p) of the guard that crossed at the end of `trigger`. It lasts until the next call.
  virtual const Adjoint<Scalar>& differentiate_guard(std::size_t trigger, std::size_t arc) = 0;

  // Adds d(tau)/dp of a timed event.
  virtual void differentiate_time(std::size_t arc, Scalar* time_derivative) = 0;

  // Replaces each column dx/dp_k by its image under the jump. `time_derivative` is null if the time does not move.
  virtual void push_forward(std::size_t arc, Scalar* columns, std::size_t stride, const Scalar* time_derivative) = 0;
};

// Null if the problem has no events.
template <Precision Scalar>
std::unique_ptr<EventDerivatives<Scalar>> make_event_derivatives(ForwardSolution<Scalar>& solution,
                                                                 FunctionDerivatives<Scalar>& functions) {
  const Definition& definition = solution.model().definition();
  return definition.events.empty() ? nullptr : definition.parts<Scalar>().make_event_derivatives(solution, functions);
}

}  // namespace costate::detail
