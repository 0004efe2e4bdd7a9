// The kinds of number and of stepper that the library's templates accept.
#pragma once

#include <concepts>
#include <type_traits>

#include "costate/detail/base/linkage.hpp"

namespace costate {

// The types in which a problem can be solved.
template <class T>
concept Precision = std::same_as<T, double> || std::same_as<T, float>;

template <class T>
concept Arithmetic = std::is_arithmetic_v<T>;

// An explicit Runge-Kutta stepper of Boost.Odeint, with any state type. It is recognised by its ability to take a step
// from a given slope, which only a one-step explicit method has.
template <class T>
concept OdeintRungeKutta =
    requires(T method, typename T::state_type y, typename T::deriv_type slope,
             void (*system)(const typename T::state_type&, typename T::deriv_type&, typename T::time_type)) {
      typename T::stepper_category;
      method.order();
      requires requires { method.do_step_impl(system, y, slope, 0.0, y, 1.0); } ||
                   requires { method.do_step_impl(system, y, slope, 0.0, y, slope, 1.0); };
    };

}  // namespace costate
