#pragma once

#include <boost/numeric/odeint/stepper/euler.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta4_classic.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_dopri5.hpp>
#include <memory>
#include <utility>

#include "costate/integrate/dop853.hpp"
#include "costate/integrate/odeint.hpp"

namespace costate {

// A choice of integration method.
class Stepper {
 public:
  // Leaves the choice to the library.
  Stepper() = default;

  // Any explicit Runge-Kutta stepper of Boost.Odeint, such as runge_kutta_cash_karp54<std::vector<double>>().
  template <OdeintRungeKutta Method>
  Stepper(const Method& method) : Stepper(detail::read_tableau(method, "odeint")) {}

  static Stepper dopri5() {
    static const Stepper stepper(detail::read_tableau(boost::numeric::odeint::runge_kutta_dopri5<double>(), "dopri5"));
    return stepper;
  }

  static Stepper dop853() {
    static const Stepper stepper(detail::dop853_tableau());
    return stepper;
  }

  // These three have no error estimate, so they need Options::steps.
  static Stepper euler() { return Stepper(detail::read_tableau(boost::numeric::odeint::euler<double>(), "euler")); }

  static Stepper midpoint() {
    return Stepper(
        detail::Tableau{.name = "midpoint", .order = 2, .stages = 2, .c = {0, 0.5, 1}, .a = {{}, {0.5}, {0, 1}}});
  }

  static Stepper rk4() {
    return Stepper(detail::read_tableau(boost::numeric::odeint::runge_kutta4_classic<double>(), "rk4"));
  }

  // Null if the choice is left to the library.
  [[nodiscard]] const std::shared_ptr<const detail::Tableau>& tableau() const { return tableau_; }

 private:
  explicit Stepper(detail::Tableau tableau) : tableau_(std::make_shared<const detail::Tableau>(std::move(tableau))) {}

  std::shared_ptr<const detail::Tableau> tableau_;
};

}  // namespace costate
