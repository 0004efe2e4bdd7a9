// Makes a stepper of Boost.Odeint take single steps on a scalar problem, from which tableau_reader.hpp recovers its
// coefficients. This is the only code that depends on the type of the stepper, and it includes no header of Odeint.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <boost/core/typeinfo.hpp>
#include <concepts>
#include <cstddef>
#include <functional>
#include <string>
#include <type_traits>
#include <vector>

#include "costate/concepts.hpp"
#include "costate/detail/base/vectors.hpp"
#include "costate/detail/integrate/methods.hpp"

// Odeint sizes the buffers of a stepper only if this trait says that it can, and by default it does not for
// Eigen::VectorXd. Odeint's own eigen_resize.hpp would say so, but takes about a second to parse. The two can be
// included together. The base is named through std::vector because its type differs between versions of Boost.
namespace boost::numeric::odeint {

template <class State>
struct is_resizeable;  // NOLINT(readability-identifier-naming)

template <class State>
  requires(State::IsVectorAtCompileTime != 0 && State::SizeAtCompileTime == Eigen::Dynamic)
struct is_resizeable<State> : is_resizeable<std::vector<typename State::Scalar>> {};

}  // namespace boost::numeric::odeint

namespace costate::detail {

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

// One step on a scalar problem: what is asked of the stepper, and what it did.
struct ProbeStep {
  double t = 0;
  double y = 0;
  double h = 1;
  std::function<double(std::size_t stage, double t, double y)> slope{};

  Buffer<double> times{};
  Buffer<double> points{};
  Buffer<double> slopes{};
  double y_next = 0;
  double error = 0;

  double evaluate(double time, double point) {
    times.push_back(time);
    points.push_back(point);
    slopes.push_back(slope(slopes.size(), time, point));
    return slopes.back();
  }
};

// The step is taken out of place, because extrapolation_stepper reads its input again after it has written the output.
// Odeint's do_step hides that form when the state is a plain double, so do_step_impl is called.
template <OdeintRungeKutta Method>
void take_step(Method method, ProbeStep& step) {
  using State = typename Method::state_type;
  using Slope = typename Method::deriv_type;
  using Time = typename Method::time_type;
  const auto system = [&](const State& point, Slope& slope, Time time) {
    set_entries(slope, step.evaluate(static_cast<double>(time), static_cast<double>(first_entry(point))));
  };
  const auto t = static_cast<Time>(step.t);
  const auto h = static_cast<Time>(step.h);
  State y{};
  set_entries(y, step.y);
  method.adjust_size(y);
  Slope slope{};
  system(y, slope, t);
  State y_next = y;
  if constexpr (!requires { method.error_order(); }) {
    method.do_step_impl(system, y, slope, t, y_next, h);
  } else {
    State error = y;
    // A method whose last stage is the first of the next step also hands back that slope.
    if constexpr (requires { method.do_step_impl(system, y, slope, t, y_next, slope, h, error); }) {
      Slope next_slope = slope;
      method.do_step_impl(system, y, slope, t, y_next, next_slope, h, error);
    } else {
      method.do_step_impl(system, y, slope, t, y_next, h, error);
    }
    step.error = static_cast<double>(first_entry(error));
  }
  step.y_next = static_cast<double>(first_entry(y_next));
}

// What the reader needs to know of a stepper.
template <std::invocable<ProbeStep&> TakeStep>
struct StepperProbe {
  TakeStep take_step;
  std::string type;  // its name in messages
  int order = 0;
  int error_order = 0;  // zero if it has no error estimate
};

// With the type of the stepper erased, the reader is compiled once however many steppers a program has.
using ErasedStep = std::function<void(ProbeStep&)>;

// `method` must outlive the result.
template <OdeintRungeKutta Method>
StepperProbe<ErasedStep> probe_of(const Method& method) {
  StepperProbe<ErasedStep> probe{.take_step = [&method](ProbeStep& step) { take_step(method, step); },
                                 .type = boost::core::demangled_name(BOOST_CORE_TYPEID(Method)),
                                 .order = method.order()};
  if constexpr (requires { method.error_order(); }) {
    probe.error_order = method.error_order();
  }
  return probe;
}

// This is defined in tableau_reader.hpp. It is a template, so a program that passes no such stepper compiles none of
// it.
template <std::invocable<ProbeStep&> TakeStep>
Methods read_stepper(const StepperProbe<TakeStep>& probe);

}  // namespace costate::detail
