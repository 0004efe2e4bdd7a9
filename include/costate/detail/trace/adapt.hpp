// Turns a user's callable on Eigen vectors into a Callable, whose type does not depend on it.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <concepts>
#include <cstddef>
#include <string>
#include <type_traits>
#include <utility>

#include "costate/detail/trace/callable.hpp"

namespace costate::detail {

// These two types make one argument of a callable from the traced inputs.
template <Slot Source, int Size>
struct VectorArgument {
  using Type = Vector<Size>;

  static decltype(auto) from(const Arguments& arguments) {
    if constexpr (Size == Eigen::Dynamic) {
      return arguments.vector(Source);
    } else {
      Type vector;
      std::copy_n(arguments.vector(Source).data(), Size, vector.data());
      return vector;
    }
  }
};

struct TimeArgument {
  using Type = Real;

  static Type from(const Arguments& arguments) { return arguments[Slot::time][0]; }
};

template <class T>
concept Argument = requires(const Arguments& arguments) {
  { T::from(arguments) } -> std::convertible_to<typename T::Type>;
};

template <class Fn, class... Parameters>
concept ReturnsScalar = std::is_invocable_r_v<Real, Fn&, const typename Parameters::Type&...>;

template <class Fn, class Output, class... Parameters>
concept Writes = std::invocable<Fn&, const typename Parameters::Type&..., Output&>;

// The result is empty if the signature is wrong, so that the caller's static_assert is the only error.
template <Argument... Parameters, std::copy_constructible Fn>
Callable adapt_scalar(std::string name, Fn fn) {
  if constexpr (ReturnsScalar<Fn, Parameters...>) {
    return {std::move(name),
            [fn = std::move(fn)](const Arguments& arguments) mutable {
              // The arguments outlive the conversion, in case the result is an Eigen expression that refers to them.
              return [&](const typename Parameters::Type&... values) {
                const Real result = fn(values...);
                return Reals{result};
              }(Parameters::from(arguments)...);
            },
            true};
  } else {
    return {};
  }
}

template <class Fn, class P>
concept ReturnsList = requires(Fn& fn, const typename P::Type& p) {
  fn(p).size();
  { fn(p)[0] } -> std::convertible_to<Real>;
};

// Adapts a callable that returns one number, or an Eigen or standard vector of them.
template <Argument P, std::copy_constructible Fn>
Callable adapt_list(std::string name, Fn fn) {
  if constexpr (ReturnsList<Fn, P>) {
    return {std::move(name),
            [fn = std::move(fn)](const Arguments& arguments) mutable {
              const typename P::Type& p = P::from(arguments);
              const auto& list = fn(p);
              Reals values;
              for (decltype(list.size()) i = 0; i < list.size(); ++i) {
                values.push_back(list[i]);
              }
              return values;
            },
            true};
  } else {
    return adapt_scalar<P>(std::move(name), std::move(fn));
  }
}

inline void require_all_set(const Reals& values, std::size_t size, const char* output) {
  if (values.size() != size) {
    misuse(Recorder::subject(), " gives ", output, " ", values.size(), " entries, expected ", size);
  }
  if (const auto* const unset = std::find_if(values.begin(), values.end(), Recorder::is_unset); unset != values.end()) {
    misuse(Recorder::subject(), " leaves ", output, "[", unset - values.begin(), "] unset; take ", output,
           " by reference and set all ", size, " entries");
  }
}

// Says what an output holds when the callable gets it.
enum class Preset { nothing, state };

template <int Size, Argument... Parameters, std::copy_constructible Fn>
Callable adapt_vector(std::string name, const char* output, std::size_t size, Fn fn, Preset preset = Preset::nothing) {
  if constexpr (Writes<Fn, Vector<Size>, Parameters...>) {
    return {std::move(name),
            [=, fn = std::move(fn)](const Arguments& arguments) mutable {
              Vector<Size> result = Vector<Size>::Constant(static_cast<Eigen::Index>(size), Recorder::unset());
              if (preset == Preset::state) {
                std::copy_n(arguments[Slot::state].begin(), size, result.data());
              }
              [&](const typename Parameters::Type&... values) {
                fn(values..., result);
              }(Parameters::from(arguments)...);
              Reals values(result.data(), result.data() + result.size());
              require_all_set(values, size, output);
              return values;
            },
            true};
  } else {
    return {};
  }
}

}  // namespace costate::detail
