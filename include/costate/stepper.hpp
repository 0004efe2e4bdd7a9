// The choice of an integration method, for Options::stepper.
#pragma once

#include <utility>

#include "costate/concepts.hpp"
#include "costate/detail/base/access.hpp"
#include "costate/detail/integrate/methods.hpp"
#include "costate/detail/integrate/methods/odeint_probe.hpp"

namespace costate {

class Stepper {
 public:
  // Leaves the choice to the library.
  Stepper() = default;

  // Any explicit Runge-Kutta stepper of Boost.Odeint, such as runge_kutta_cash_karp54<double>(). Only its coefficients
  // are used. Throws std::invalid_argument if they do not have the order that the stepper claims.
  template <OdeintRungeKutta Method>
  Stepper(const Method& method) : methods_(detail::read_stepper(detail::probe_of(method))) {}

  // Odeint's other steppers keep a history, choose their own steps or need a special form of model. This constructor
  // is only here to say so.
  template <class Method>
    requires(!OdeintRungeKutta<Method> && requires { typename Method::state_type; })
  Stepper(const Method& /*method*/) {
    static_assert(OdeintRungeKutta<Method>,
                  "costate: of Odeint's steppers, only the plain explicit Runge-Kutta ones can be used, such as "
                  "runge_kutta_dopri5<double>. Of a controlled or dense-output stepper, pass the one inside, and set "
                  "Options::rtol. For a multistep, symplectic or Bulirsch-Stoer method use Stepper::dop853(), and for "
                  "an implicit one Stepper::radau()");
  }

  // The explicit pairs of Dormand and Prince, of orders 5 and 8.
  static Stepper dopri5();
  static Stepper dop853();

  // Explicit methods of orders 1, 2 and 4. They have no error estimate, so they need Options::steps.
  static Stepper euler();
  static Stepper midpoint();
  static Stepper rk4();

  // Radau IIA of order 9, which is L-stable. It suits stiff and implicit problems.
  static Stepper radau();

  // The implicit method of order 1. It needs Options::steps.
  static Stepper implicit_euler();

 private:
  friend struct detail::Access;

  explicit Stepper(detail::Methods methods) : methods_(std::move(methods)) {}

  // Both methods are null if the choice is left to the library.
  [[nodiscard]] const detail::Methods& inside() const { return methods_; }

  detail::Methods methods_;
};

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/integrate/stepper_definitions.hpp"
#endif
