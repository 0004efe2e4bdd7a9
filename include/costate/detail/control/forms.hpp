// The lists of arguments that the callables of a control problem take.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "costate/detail/control/control_definition.hpp"
#include "costate/detail/trace/adapt.hpp"
#include "costate/problem.hpp"

namespace costate::detail {

// Checks and erases the type of a callable that takes these arguments.
template <Argument... Parameters>
struct CallForm {
  template <class Fn>
  static constexpr bool returns = ReturnsScalar<Fn, Parameters...>;
  template <class Fn, int Size>
  static constexpr bool writes = Writes<Fn, Vector<Size>, Parameters...>;

  template <ModelPart Fn>
  static Callable scalar(const char* name, Fn fn) {
    return adapt_scalar<Parameters...>(name, std::move(fn));
  }

  template <int Size, ModelPart Fn>
  static Callable vector(const char* name, const char* output, Eigen::Index size, Fn fn,
                         Preset preset = Preset::nothing) {
    if (size < 1) {
      misuse(name, " was given ", size, " entries, expected at least 1");
    }
    return adapt_vector<Size, Parameters...>(name, output, static_cast<std::size_t>(size), std::move(fn), preset);
  }
};

// For N states, U controls and M design parameters.
template <int N, int U, int M>
struct ControlForms {
  using X = VectorArgument<Slot::state, N>;
  using Next = VectorArgument<next_state, N>;
  using P = VectorArgument<Slot::parameters, M>;

  // These arguments, then p if there is one, and then t.
  template <Argument... First>
  using Timed = std::conditional_t<M == 0, CallForm<First..., TimeArgument>, CallForm<First..., P, TimeArgument>>;

  using Along = Timed<X, VectorArgument<Slot::control, U>>;
  using AtTime = Timed<X>;
  using Across = Timed<X, Next>;
  using BothEnds = Timed<Next, X>;
  using OfParameters = CallForm<P>;
};

}  // namespace costate::detail
