// The parts of the engine that only some problems need. The call that makes a problem need one brings it, so that a
// header-only program compiles no others; see OptionalParts in model/definition.hpp.
#pragma once

#include <concepts>
#include <memory>
#include <utility>

#include "costate/detail/compile/array_kernel.hpp"
#include "costate/detail/forward/backward_solve.hpp"
#include "costate/detail/forward/events/event_queue.hpp"
#include "costate/detail/forward/initial_condition.hpp"
#include "costate/detail/model/consistency.hpp"
#include "costate/detail/model/large_systems.hpp"
#include "costate/detail/sensitivity/forward_gradient.hpp"
#include "costate/detail/sensitivity/jumps/event_jump.hpp"

namespace costate::detail {

template <class Interface, std::derived_from<Interface> Implementation, class... Arguments>
std::unique_ptr<Interface> make_part(Arguments... arguments) {
  return std::make_unique<Implementation>(arguments...);
}

template <Precision Scalar>
void bring_loops(Definition& definition) {
  definition.parts<Scalar>().loop_compiler = &loop_tools<Scalar>;
}

template <Precision Scalar>
void bring_events(Definition& definition) {
  definition.parts<Scalar>().make_events = make_part<EventSource<Scalar>, EventQueue<Scalar>>;
  definition.parts<Scalar>().make_event_derivatives = make_part<EventDerivatives<Scalar>, EventJump<Scalar>>;
}

template <Precision Scalar>
void bring_implicit_dynamics(Definition& definition) {
  definition.parts<Scalar>().make_algebraic_part = make_part<AlgebraicPart<Scalar>, Consistency<Scalar>>;
}

template <Precision Scalar>
void bring_initial_condition(Definition& definition) {
  definition.parts<Scalar>().make_initial_root = make_part<InitialRoot<Scalar>, InitialCondition<Scalar>>;
}

template <Precision Scalar>
Definition with_named_methods(Definition definition) {
  definition.parts<Scalar>().make_backward_solve = make_part<AnchoredRecomputation, BackwardSolve<Scalar>>;
  definition.parts<Scalar>().forward_gradient = forward_gradient<Scalar>;
  return definition;
}

template <Precision Scalar>
Definition with_every_part(Definition definition) {
  bring_loops<Scalar>(definition);
  bring_events<Scalar>(definition);
  bring_implicit_dynamics<Scalar>(definition);
  bring_initial_condition<Scalar>(definition);
  return with_named_methods<Scalar>(std::move(definition));
}

// A problem has brought its parts only in its own precision.
template <Precision Other, Precision Own>
Definition in_precision(const Definition& definition) {
  if constexpr (std::same_as<Other, Own>) {
    return definition;
  } else {
    return with_every_part<Other>(definition);
  }
}

}  // namespace costate::detail
