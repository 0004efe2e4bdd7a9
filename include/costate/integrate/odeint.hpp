// Reads the tableau out of an explicit Runge-Kutta stepper of Boost.Odeint. A step of length 1 from y = 0, in which
// stage j has slope 1 and all others 0, evaluates stage i at (c_i, a_ij) and ends at b_j.
#pragma once

#include <Eigen/Dense>
#include <algorithm>
#include <boost/numeric/odeint/util/is_resizeable.hpp>
#include <boost/numeric/odeint/util/resize.hpp>
#include <boost/numeric/odeint/util/same_size.hpp>
// After the primary templates that it specialises. Without it, Odeint never sizes buffers of type Eigen::VectorXd.
#include <boost/numeric/odeint/external/eigen/eigen_resize.hpp>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "costate/core/compact_code.hpp"
#include "costate/integrate/tableau.hpp"

COSTATE_COMPACT_BEGIN
namespace costate {

// Only a one-step explicit method can take a step from a given slope. Its state type does not matter here.
template <class T>
concept OdeintRungeKutta =
    requires(T method, typename T::state_type y, typename T::deriv_type slope,
             void (*system)(const typename T::state_type&, typename T::deriv_type&, typename T::time_type)) {
      typename T::stepper_category;
      method.order();
      requires requires { method.do_step_impl(system, y, slope, 0.0, y, 1.0); } ||
                   requires { method.do_step_impl(system, y, slope, 0.0, y, slope, 1.0); };
    };

namespace detail {

template <class State>
auto& first_entry(State& state) {
  if constexpr (Arithmetic<State>) {
    return state;
  } else {
    return state[0];
  }
}

template <class State>
void set_entries(State& state, double value) {
  using Entry = std::remove_reference_t<decltype(first_entry(state))>;
  if constexpr (Arithmetic<State>) {
    state = static_cast<Entry>(value);
  } else {
    if constexpr (requires { state.resize(1); }) {
      state.resize(std::max<decltype(state.size())>(state.size(), 1));
    }
    std::fill_n(&state[0], state.size(), static_cast<Entry>(value));
  }
}

// Fills column j of the tableau, and returns b_j.
template <OdeintRungeKutta Method>
double read_column(Method method, std::size_t j, Tableau& tableau) {
  using State = typename Method::state_type;
  using Time = typename Method::time_type;
  State y{};
  set_entries(y, 0);
  method.adjust_size(y);
  if constexpr (requires { method.reset(); }) {
    method.reset();
  }
  std::size_t stage = 0;
  const auto system = [&](const State& point, State& slope, Time t) {
    if (j == 0) {
      tableau.c.push_back(t);
      tableau.a.push_back({});
    }
    if (j < stage) {
      tableau.a[stage].push_back(first_entry(point));
    }
    set_entries(slope, stage++ == j ? 1 : 0);
  };
  if constexpr (requires { method.error_order(); }) {
    State error = y;
    method.do_step(system, y, Time{0}, Time{1}, error);
    tableau.error.push_back(first_entry(error));
    tableau.error_exponent = method.error_order() + 1;
  } else {
    method.do_step(system, y, Time{0}, Time{1});
  }
  return first_entry(y);
}

template <OdeintRungeKutta Method>
Tableau read_tableau(const Method& method, const char* name) {
  Tableau tableau{.name = name, .order = method.order()};
  Weights b;
  do {
    b.push_back(read_column(method, b.size(), tableau));
  } while (b.size() < tableau.a.size());

  const bool last_is_next_first =
      b.back() == 0 && std::ranges::equal(tableau.a.back(), Weights(b.begin(), b.end() - 1));
  if (!last_is_next_first) {
    tableau.c.push_back(1);
    tableau.a.push_back(b);
  }
  tableau.stages = tableau.a.size() - 1;
  return with_dense_output(std::move(tableau));
}

}  // namespace detail
}  // namespace costate
COSTATE_COMPACT_END
