#include <Eigen/Core>
#include <boost/numeric/odeint/stepper/euler.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta4_classic.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_dopri5.hpp>
#include <costate/detail/integrate/methods/tableau.hpp>
#include <costate/stepper.hpp>

#include "support/checks.hpp"

namespace {

void check_same_tableau(const costate::Stepper& named, const costate::Stepper& from_odeint) {
  const costate::detail::Tableau& ours = *costate::detail::Access::inside(named).explicit_method;
  const costate::detail::Tableau& theirs = *costate::detail::Access::inside(from_odeint).explicit_method;
  INFO(ours.name);
  CHECK(ours.order == theirs.order);
  CHECK(ours.error_exponent == theirs.error_exponent);
  CHECK(ours.stages == theirs.stages);
  CHECK(ours.c == theirs.c);
  CHECK(ours.a == theirs.a);
  CHECK(ours.error == theirs.error);
  CHECK(ours.dense == theirs.dense);
}

}  // namespace

TEST_CASE("the named steppers have the coefficients of Odeint's, to the last bit") {
  using costate::Stepper;
  check_same_tableau(Stepper::euler(), boost::numeric::odeint::euler<double>());
  check_same_tableau(Stepper::rk4(), boost::numeric::odeint::runge_kutta4_classic<double>());
  check_same_tableau(Stepper::dopri5(), boost::numeric::odeint::runge_kutta_dopri5<double>());
}

TEST_CASE("a stepper on Eigen's vectors needs no header of Odeint but its own") {
  using costate::Stepper;
  check_same_tableau(Stepper::dopri5(), boost::numeric::odeint::runge_kutta_dopri5<Eigen::VectorXd>());
  check_same_tableau(Stepper::rk4(), boost::numeric::odeint::runge_kutta4_classic<Eigen::ArrayXd>());
  check_same_tableau(Stepper::euler(), boost::numeric::odeint::euler<Eigen::RowVectorXd>());
  check_same_tableau(Stepper::dopri5(), boost::numeric::odeint::runge_kutta_dopri5<Eigen::Vector3d>());
}
