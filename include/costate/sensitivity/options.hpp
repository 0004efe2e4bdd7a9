#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "costate/autodiff/backend.hpp"
#include "costate/core/values.hpp"
#include "costate/integrate/stepper.hpp"

namespace costate {

enum class GradientMethod {
  automatic,           // discrete with fixed steps, else continuous
  continuous_adjoint,  // integrates the adjoint equation along the dense output, with its own error control
  discrete_adjoint,    // differentiates the steps that computed F
};

struct Options {
  double rtol = 1e-10;  // raised to what the scalar can hold: 2e-15 for double, 1e-6 for float
  Values atol{};        // for the states; by default each follows its own magnitude
  Stepper stepper{};
  GradientMethod method = GradientMethod::automatic;
  std::int64_t steps = 0;  // if positive, this many equal steps without error control
  double first_step = 0;   // by default estimated
  double max_step = 0;     // by default an eighth of the span
  std::int64_t max_steps = 1'000'000;
  bool keep_trajectory = false;  // gives a gradient's result state(t) and costate(t)
  Backend backend = Backend::native;
};

namespace detail {

// Options that have been checked, with every automatic choice made.
template <Precision Scalar>
struct Settings {
  Settings(const Options& given, std::size_t states)
      : options(given),
        rtol(std::max(given.rtol, 8 * epsilon<Scalar>)),
        atol(broadcast(given.atol, states, 0, "atol")),
        adaptive(given.steps == 0),
        discrete(given.method == GradientMethod::automatic ? !adaptive
                                                           : given.method == GradientMethod::discrete_adjoint),
        tableau(given.stepper.tableau()) {
    if (!(given.rtol > 0 && given.rtol < 1)) {
      misuse("rtol is ", given.rtol, ", expected a positive number below 1");
    }
    for (const double tolerance : given.atol) {
      if (!(tolerance > 0 && std::isfinite(tolerance))) {
        misuse("atol is ", tolerance, ", expected a positive number; leave it out for purely relative control");
      }
    }
    if (given.steps < 0 || given.max_steps < 1) {
      misuse("steps is ", given.steps, " and max_steps is ", given.max_steps, ", expected positive numbers");
    }
    if (!(given.first_step >= 0 && given.max_step >= 0)) {
      misuse("first_step is ", given.first_step, " and max_step is ", given.max_step,
             ", expected positive lengths, in either direction of time");
    }
    if (!tableau) {
      // The large weights of the eighth-order pair lose too many of a float's digits.
      tableau = (std::same_as<Scalar, float> ? Stepper::dopri5() : Stepper::dop853()).tableau();
    }
    if (adaptive && tableau->error.empty()) {
      misuse("the stepper ", tableau->name, " has no error estimate; set Options::steps to the number of steps");
    }
  }

  // Otherwise observations are read from the dense output.
  [[nodiscard]] bool steps_to_observations() const { return discrete || !adaptive; }

  Options options;
  double rtol;
  std::vector<double> atol;
  bool adaptive;
  bool discrete;
  std::shared_ptr<const Tableau> tableau;
};

}  // namespace detail
}  // namespace costate
