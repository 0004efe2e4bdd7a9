// The parts of the engine that only some problems need. A Definition points to the code of those that it has been
// given, so a header-only program compiles only what its calls need: `event` brings the code for events,
// `implicit_dynamics` that for algebraic variables, and so on. The functions that are declared here are defined in
// large_systems.hpp and in sensitivity/optional_parts.hpp.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <memory>
#include <optional>

#include "costate/detail/compile/loop_compiler.hpp"
#include "costate/detail/linear/pivots.hpp"
#include "costate/values.hpp"
#include "costate/work.hpp"

namespace costate {

template <Precision Scalar>
struct Gradient;

}  // namespace costate

namespace costate::detail {

// Up to this many states, dense pivots and the plain explicit and implicit methods are the fastest.
inline constexpr std::size_t largest_small_system = 64;

template <Precision Scalar>
class StabilizedMethod;

// All are null for a problem with a small number of states that is fixed at compile time; see large_systems.hpp.
struct LargeSystemSolvers {
  PivotSearch sparse_pivots = nullptr;
  double (*sparse_operations)(const Pattern& pattern, double limit) = nullptr;
  std::unique_ptr<StabilizedMethod<double>> (*make_stabilized)(Work& work) = nullptr;
};

template <Precision Scalar>
LargeSystemSolvers large_system_solvers();

// For a problem with N states, which may be Eigen::Dynamic.
template <int N, Precision Scalar = double>
LargeSystemSolvers solvers_for_size() {
  if constexpr (N == Eigen::Dynamic || N > static_cast<int>(largest_small_system)) {
    return large_system_solvers<Scalar>();
  } else {
    return {};
  }
}

struct Callable;
struct Definition;
struct InitialState;
class AnchoredRecomputation;
class LinearAlgebra;
enum class Doubt;
// clang-format off
template <Precision Scalar> class AlgebraicPart;
template <Precision Scalar> class CompiledModel;
template <Precision Scalar> class Engine;
template <Precision Scalar> class EventDerivatives;
template <Precision Scalar> class EventSource;
template <Precision Scalar> class ForwardSolution;
template <Precision Scalar> class FunctionDerivatives;
template <Precision Scalar> class InitialRoot;
// clang-format on

template <Precision Scalar>
struct OptionalParts {
  template <class Part, class... Arguments>
  using Maker = std::unique_ptr<Part> (*)(Arguments&...);

  LoopCompiler<Scalar> loop_compiler = nullptr;
  Maker<EventSource<Scalar>, ForwardSolution<Scalar>> make_events = nullptr;
  Maker<EventDerivatives<Scalar>, ForwardSolution<Scalar>, FunctionDerivatives<Scalar>> make_event_derivatives =
      nullptr;
  Maker<AlgebraicPart<Scalar>, const CompiledModel<Scalar>, const LinearAlgebra> make_algebraic_part = nullptr;
  Maker<InitialRoot<Scalar>, const CompiledModel<Scalar>, const LinearAlgebra> make_initial_root = nullptr;
  Maker<AnchoredRecomputation, ForwardSolution<Scalar>> make_backward_solve = nullptr;
  Gradient<Scalar> (*forward_gradient)(Engine<Scalar>& engine, const Values& p, Doubt doubt) = nullptr;
};

template <Precision Scalar>
void bring_loops(Definition& definition);

// Whether a vector of this size, which may be Eigen::Dynamic, can hold a loop.
constexpr bool may_hold_loop(int size) {
  constexpr int shortest_loop = 16;
  return size == Eigen::Dynamic || size >= shortest_loop;
}

template <Precision Scalar>
void bring_events(Definition& definition);

template <Precision Scalar>
void bring_implicit_dynamics(Definition& definition);

template <Precision Scalar>
void bring_initial_condition(Definition& definition);

// These two are defined in sensitivity/steady/steady_state.hpp.
template <Precision Scalar>
void start_at_rest(Definition& definition, Callable rates, InitialState start, Callable jump);

template <Precision Scalar>
void bring_observations_at_rest(Definition& definition);

// With the gradient methods that only Options can ask for.
template <Precision Scalar>
Definition with_named_methods(Definition definition);

// For a definition that no Problem has made.
template <Precision Scalar>
Definition with_every_part(Definition definition);

}  // namespace costate::detail
