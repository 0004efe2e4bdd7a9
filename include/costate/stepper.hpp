#pragma once

#include <boost/numeric/odeint/stepper/euler.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta4_classic.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_dopri5.hpp>
#include <memory>
#include <utility>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/integrate/integrator.hpp"
#include "costate/detail/integrate/methods/dop853.hpp"
#include "costate/detail/integrate/methods/tableau_reader.hpp"

namespace costate {

// A choice of integration method.
class Stepper {
 public:
  // Leaves the choice to the library.
  Stepper() = default;

  // Any explicit Runge-Kutta stepper of Boost.Odeint, such as runge_kutta_cash_karp54<double>().
  template <OdeintRungeKutta Method>
  Stepper(const Method& method) : Stepper(detail::TableauReader(method).read("odeint")) {}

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

  static Stepper dopri5() {
    static const Stepper stepper(
        detail::TableauReader(boost::numeric::odeint::runge_kutta_dopri5<double>()).read("dopri5"));
    return stepper;
  }

  static Stepper dop853() {
    static const Stepper stepper(detail::dop853_tableau());
    return stepper;
  }

  // These three have no error estimate, so they need Options::steps.
  static Stepper euler() {
    static const Stepper stepper(detail::TableauReader(boost::numeric::odeint::euler<double>()).read("euler"));
    return stepper;
  }

  static Stepper midpoint() {
    return Stepper(
        detail::Tableau{.name = "midpoint", .order = 2, .stages = 2, .c = {0, 0.5, 1}, .a = {{}, {0.5}, {0, 1}}});
  }

  static Stepper rk4() {
    static const Stepper stepper(
        detail::TableauReader(boost::numeric::odeint::runge_kutta4_classic<double>()).read("rk4"));
    return stepper;
  }

  // Radau IIA of order 9, which is L-stable: for stiff and implicit problems.
  static Stepper radau() {
    const detail::MaskedTraps traps;
    static const Stepper stepper(detail::radau_tableau());
    return stepper;
  }

  // Needs Options::steps.
  static Stepper implicit_euler() {
    const detail::MaskedTraps traps;
    return Stepper(detail::implicit_euler_tableau());
  }

  // Empty if the choice is left to the library.
  [[nodiscard]] const detail::Methods& methods() const { return methods_; }

 private:
  explicit Stepper(detail::Tableau tableau) {
    methods_.explicit_method = std::make_shared<const detail::Tableau>(std::move(tableau));
  }
  explicit Stepper(detail::CollocationTableau tableau) {
    methods_.implicit_method = std::make_shared<const detail::CollocationTableau>(std::move(tableau));
  }

  detail::Methods methods_;
};

}  // namespace costate
