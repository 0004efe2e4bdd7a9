// error: Of a controlled or dense-output stepper, pass the one inside
#include <boost/numeric/odeint/stepper/controlled_runge_kutta.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_dopri5.hpp>
#include <costate/stepper.hpp>

namespace odeint = boost::numeric::odeint;

int main() { const costate::Stepper stepper = odeint::controlled_runge_kutta<odeint::runge_kutta_dopri5<double>>(); }
