// The explicit methods of orders 1 to 5 that Stepper names (Hairer, Norsett and Wanner, Solving Ordinary Differential
// Equations I, sections II.1 and II.5). The last row of each `a` is b; see tableau.hpp.
#pragma once

#include "costate/detail/integrate/methods/tableau.hpp"

namespace costate::detail {

inline Tableau euler_tableau() {
  return {.name = "euler", .order = 1, .error_exponent = 1, .stages = 1, .c = {0, 1}, .a = {{}, {1}}};
}

inline Tableau midpoint_tableau() {
  return {.name = "midpoint", .order = 2, .stages = 2, .c = {0, 0.5, 1}, .a = {{}, {0.5}, {0, 1}}};
}

inline Tableau rk4_tableau() {
  return {.name = "rk4",
          .order = 4,
          .error_exponent = 1,
          .stages = 4,
          .c = {0, 0.5, 0.5, 1, 1},
          .a = {{}, {0.5}, {0, 0.5}, {0, 0, 1}, {1.0 / 6, 1.0 / 3, 1.0 / 3, 1.0 / 6}}};
}

// The pair of Dormand and Prince. The weights of its error are those of order 5 less those of order 4.
[[gnu::cold]] inline Tableau dopri5_tableau() {
  return with_dense_output(
      {.name = "dopri5",
       .order = 5,
       .error_exponent = 5,
       .stages = 6,
       .c = {0, 1.0 / 5, 3.0 / 10, 4.0 / 5, 8.0 / 9, 1, 1},
       .a = {{},
             {1.0 / 5},
             {3.0 / 40, 9.0 / 40},
             {44.0 / 45, -56.0 / 15, 32.0 / 9},
             {19372.0 / 6561, -25360.0 / 2187, 64448.0 / 6561, -212.0 / 729},
             {9017.0 / 3168, -355.0 / 33, 46732.0 / 5247, 49.0 / 176, -5103.0 / 18656},
             {35.0 / 384, 0, 500.0 / 1113, 125.0 / 192, -2187.0 / 6784, 11.0 / 84}},
       .error = {35.0 / 384 - 5179.0 / 57600, 0, 500.0 / 1113 - 7571.0 / 16695, 125.0 / 192 - 393.0 / 640,
                 -2187.0 / 6784 + 92097.0 / 339200, 11.0 / 84 - 187.0 / 2100, -1.0 / 40}});
}

}  // namespace costate::detail
