// Gives each named Stepper its tableau. Solvers ask for the default ones whenever they are made, so each tableau is
// built once and then shared.
#pragma once

#include <memory>
#include <utility>

#include "costate/detail/base/linkage.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/integrate/methods.hpp"
#include "costate/detail/integrate/methods/classical_tableaus.hpp"
#include "costate/detail/integrate/methods/collocation_tableau.hpp"
#include "costate/detail/integrate/methods/dop853.hpp"
#include "costate/detail/integrate/methods/tableau_reader.hpp"
#include "costate/stepper.hpp"

namespace costate {
namespace detail {

inline Methods methods_of(Tableau tableau) {
  return {.explicit_method = std::make_shared<const Tableau>(std::move(tableau))};
}

inline Methods methods_of(CollocationTableau tableau) {
  return {.implicit_method = std::make_shared<const CollocationTableau>(std::move(tableau))};
}

}  // namespace detail

COSTATE_INLINE Stepper Stepper::dopri5() {
  const detail::MaskedTraps traps;
  static const Stepper stepper(detail::methods_of(detail::dopri5_tableau()));
  return stepper;
}

COSTATE_INLINE Stepper Stepper::dop853() {
  static const Stepper stepper(detail::methods_of(detail::dop853_tableau()));
  return stepper;
}

COSTATE_INLINE Stepper Stepper::euler() {
  static const Stepper stepper(detail::methods_of(detail::euler_tableau()));
  return stepper;
}

COSTATE_INLINE Stepper Stepper::midpoint() {
  static const Stepper stepper(detail::methods_of(detail::midpoint_tableau()));
  return stepper;
}

COSTATE_INLINE Stepper Stepper::rk4() {
  static const Stepper stepper(detail::methods_of(detail::rk4_tableau()));
  return stepper;
}

COSTATE_INLINE Stepper Stepper::radau() {
  const detail::MaskedTraps traps;
  static const Stepper stepper(detail::methods_of(detail::radau_tableau()));
  return stepper;
}

COSTATE_INLINE Stepper Stepper::implicit_euler() {
  const detail::MaskedTraps traps;
  static const Stepper stepper(detail::methods_of(detail::implicit_euler_tableau()));
  return stepper;
}

}  // namespace costate
