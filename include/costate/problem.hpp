// An ODE-constrained objective:
//
//   F(p) = integral of f(x, p, t) dt + Phi(x(T), p, T) + sum_k l(x(t_k), p, t_k, y_k),
//   where x' = rhs(x, p, t) or h(x, x', p, t) = 0, x(t0) is given or solves g(x(t0), p) = 0, and x jumps at events.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/base/access.hpp"
#include "costate/detail/base/linkage.hpp"
#include "costate/detail/model/definition.hpp"
#include "costate/detail/model/likelihood/lowering.hpp"
#include "costate/detail/trace/adapt.hpp"
#include "costate/noise.hpp"
#include "costate/sigma.hpp"

namespace costate {

// Anything that can be stored as a callable. Its signature is checked by a static_assert, which reads better.
template <class T>
concept ModelPart =
    std::copy_constructible<T> && !std::convertible_to<T, Values> && !std::derived_from<T, Eigen::EigenBase<T>>;

// N states and M parameters, either of which may be Eigen::Dynamic. Costs and events accumulate; the other calls
// replace.
template <int N = Eigen::Dynamic, int M = Eigen::Dynamic, Precision Scalar = double>
class Problem {
  using X = detail::VectorArgument<detail::Slot::state, N>;
  using Rate = detail::VectorArgument<detail::Slot::rate, N>;
  using P = detail::VectorArgument<detail::Slot::parameters, M>;
  using T = detail::TimeArgument;
  using Y = detail::VectorArgument<detail::Slot::data, Eigen::Dynamic>;

 public:
  Problem()
    requires(N != Eigen::Dynamic && M != Eigen::Dynamic)
      : Problem(N, M) {}

  Problem(Eigen::Index states, Eigen::Index parameters) {
    if (states < 1 || parameters < 0) {
      detail::misuse("a problem has ", states, " states and ", parameters, " parameters, expected at least 1 and 0");
    }
    if ((N != Eigen::Dynamic && states != N) || (M != Eigen::Dynamic && parameters != M)) {
      detail::misuse("a Problem<", N, ", ", M, "> was given the sizes ", states, " and ", parameters);
    }
    definition_.states = static_cast<std::size_t>(states);
    definition_.parameters = static_cast<std::size_t>(parameters);
    definition_.large_systems = detail::solvers_for_size<N, Scalar>();
    if constexpr (detail::may_hold_loop(N) || detail::may_hold_loop(M)) {
      detail::bring_loops<Scalar>(definition_);
    }
  }

  template <ModelPart Fn>
  void dynamics(Fn fn) {
    static_assert(detail::Writes<Fn, Vector<N>, X, P, T>,
                  "costate: dynamics takes (const auto& x, const auto& p, auto t, auto& dxdt)");
    definition_.dynamics = detail::adapt_vector<N, X, P, T>("dynamics", "dxdt", definition_.states, std::move(fn));
    definition_.implicit = false;
  }

  // h(x, xdot, p, t) = 0, of any index. The algebraic part of the initial state is then only a guess.
  template <ModelPart Fn>
  void implicit_dynamics(Fn fn) {
    static_assert(detail::Writes<Fn, Vector<N>, X, Rate, P, T>,
                  "costate: implicit_dynamics takes (const auto& x, const auto& xdot, const auto& p, auto t, auto& h)");
    definition_.dynamics =
        detail::adapt_vector<N, X, Rate, P, T>("implicit_dynamics", "h", definition_.states, std::move(fn));
    definition_.implicit = true;
    detail::bring_implicit_dynamics<Scalar>(definition_);
  }

  void initial_state(const Values& x0) { definition_.set_initial_state(x0); }

  template <ModelPart Fn>
  void initial_state(Fn fn) {
    static_assert(detail::Writes<Fn, Vector<N>, P>,
                  "costate: initial_state takes a vector or (const auto& p, auto& x0)");
    definition_.initial = {{}, detail::adapt_vector<N, P>("initial_state", "x0", definition_.states, std::move(fn))};
  }

  // x(t0) solves g(x0, p) = 0, by Newton's method from `guess`.
  template <ModelPart Fn>
  void initial_condition(Fn fn, const Values& guess) {
    static_assert(detail::Writes<Fn, Vector<N>, X, P>,
                  "costate: initial_condition takes (const auto& x0, const auto& p, auto& g)");
    definition_.set_initial_state(
        guess, detail::adapt_vector<N, X, P>("initial_condition", "g", definition_.states, std::move(fn)));
    detail::bring_initial_condition<Scalar>(definition_);
  }

  // x(t0) is where the flow of `fn` comes to rest from `start`, which is a vector or a function of p.
  template <ModelPart Fn, std::copy_constructible Start = Values>
  void initial_steady_state(Fn fn, Start start) {
    detail::start_at_rest<Scalar>(definition_, adapt_flow(std::move(fn)), adapt_start(std::move(start)), {});
  }

  // The same, after which `jump` changes x0, which starts as the steady state x.
  template <ModelPart Fn, std::copy_constructible Start = Values, ModelPart Jump>
  void initial_steady_state(Fn fn, Start start, Jump jump) {
    static_assert(detail::Writes<Jump, Vector<N>, X, P>,
                  "costate: the jump of initial_steady_state takes (const auto& x, const auto& p, auto& x0)");
    detail::start_at_rest<Scalar>(
        definition_, adapt_flow(std::move(fn)), adapt_start(std::move(start)),
        detail::adapt_vector<N, X, P>("the jump of initial_steady_state", "x0", definition_.states, std::move(jump),
                                      detail::Preset::state));
  }

  // Allows infinity among the times of observation, for the state at which the dynamics come to rest after the span.
  // A problem with initial_steady_state allows it already.
  void observe_at_rest() { detail::bring_observations_at_rest<Scalar>(definition_); }

  // Each end is a number or a function of p. The end may come before the start.
  template <std::copy_constructible Start, std::copy_constructible End>
  void span(Start start, End end) {
    detail::SpanEnd first = span_end("the start of span", std::move(start));
    definition_.end = span_end("the end of span", std::move(end));
    definition_.start = std::move(first);
  }

  template <ModelPart Fn>
  void running_cost(Fn fn) {
    static_assert(detail::ReturnsScalar<Fn, X, P, T>,
                  "costate: running_cost takes (const auto& x, const auto& p, auto t) and returns a scalar");
    definition_.running_costs.push_back(detail::adapt_scalar<X, P, T>("running_cost", std::move(fn)));
  }

  template <ModelPart Fn>
  void terminal_cost(Fn fn) {
    static_assert(detail::ReturnsScalar<Fn, X, P, T>,
                  "costate: terminal_cost takes (const auto& x, const auto& p, auto t) and returns a scalar");
    definition_.terminal_costs.push_back(detail::adapt_scalar<X, P, T>("terminal_cost", std::move(fn)));
  }

  template <ModelPart Fn>
  Observations observation_cost(const Values& times, Fn fn) {
    static_assert(detail::ReturnsScalar<Fn, X, P, T>,
                  "costate: observation_cost takes (const auto& x, const auto& p, auto t) and returns a scalar");
    return add({.callable = detail::adapt_scalar<X, P, T>("observation_cost", std::move(fn)),
                .times = times,
                .data = detail::DataTable(times.size(), 0)});
  }

  // y is the row of `data` for each time.
  template <class Data, ModelPart Fn>
  Observations observation_cost(const Values& times, const Eigen::DenseBase<Data>& data, Fn fn) {
    static_assert(detail::ReturnsScalar<Fn, X, P, T, Y>,
                  "costate: observation_cost with data takes (const auto& x, const auto& p, auto t, const auto& y) "
                  "and returns a scalar");
    return add({.callable = detail::adapt_scalar<X, P, T, Y>("observation_cost", std::move(fn)),
                .times = times,
                .data = detail::to_table(data)});
  }

  // Half the sum of ((y - data) / sigma)^2, where `fn` writes the predicted row y. NaN marks a missing datum.
  template <class Data, ModelPart Fn>
  Observations least_squares(const Values& times, const Eigen::DenseBase<Data>& data, Fn fn, const Sigma& sigma = {}) {
    static_assert(detail::Writes<Fn, Vector<>, X, P, T>,
                  "costate: least_squares takes (const auto& x, const auto& p, auto t, auto& y)");
    const auto columns = static_cast<std::size_t>(data.cols());
    return add({.callable = detail::adapt_vector<Eigen::Dynamic, X, P, T>("least_squares", "y", columns, std::move(fn)),
                .least_squares = true,
                .times = times,
                .data = detail::to_table(data),
                .sigma = detail::table_of(sigma, data.cols()),
                .sigma_is_absolute = sigma.is_absolute()});
  }

  // For one column of data.
  template <ModelPart Fn>
  Observations least_squares(const Values& times, const Values& data, Fn fn, const Sigma& sigma = {}) {
    return least_squares(times, detail::to_eigen(data.begin(), data.size()), std::move(fn), sigma);
  }

  // With y = x.
  template <class Data>
  Observations least_squares(const Values& times, const Eigen::DenseBase<Data>& data, const Sigma& sigma = {}) {
    if (static_cast<std::size_t>(data.cols()) != definition_.states) {
      detail::misuse("the number of columns of the data is ", data.cols(), ", expected ", definition_.states,
                     ", one for each state; pass a callable to predict other quantities");
    }
    return least_squares(
        times, data, [](const Vector<N>& x, const Vector<M>&, Real, Vector<>& y) { y = x; }, sigma);
  }

  // The negative log-likelihood of the data. `fn` returns the Noise of a datum, or an array with one for each column.
  // NaN marks a missing datum.
  template <class Data, ModelPart Fn>
  Observations likelihood(const Values& times, const Eigen::DenseBase<Data>& data, Fn fn) {
    static_assert(detail::ReturnsNoises<Fn, X, P, T>,
                  "costate: likelihood takes (const auto& x, const auto& p, auto t) and returns a Noise, or a "
                  "std::array or std::vector of them");
    return add(detail::likelihood_cost(times, detail::to_table(data), detail::DataTable(data.rows(), 0),
                                       detail::adapt_noises<X, P, T>(data.cols(), std::move(fn))));
  }

  // c is the row of `covariates` for each time.
  template <class Data, class Covariates, ModelPart Fn>
  Observations likelihood(const Values& times, const Eigen::DenseBase<Data>& data,
                          const Eigen::DenseBase<Covariates>& covariates, Fn fn) {
    static_assert(detail::ReturnsNoises<Fn, X, P, T, Y>,
                  "costate: likelihood with covariates takes (const auto& x, const auto& p, auto t, const auto& c) and "
                  "returns a Noise, or a std::array or std::vector of them");
    return add(detail::likelihood_cost(times, detail::to_table(data), detail::to_table(covariates),
                                       detail::adapt_noises<X, P, T, Y>(data.cols(), std::move(fn))));
  }

  // For one column of data.
  template <ModelPart Fn>
  Observations likelihood(const Values& times, const Values& data, Fn fn) {
    return likelihood(times, detail::to_eigen(data.begin(), data.size()), std::move(fn));
  }

  // Where `guard` crosses zero, `jump` changes `after`, which starts as x.
  template <ModelPart Guard, ModelPart Jump>
  void event(Guard guard, Crossing crossing, Jump jump) {
    add_event(
        {.guard = adapt_guard("event", std::move(guard)), .crossing = crossing, .jump = adapt_jump(std::move(jump))});
  }

  // The same at given times. Those after the end of the run are never reached.
  template <ModelPart Jump>
  Schedule event_at(const Values& times, Jump jump) {
    return add_event({.times = times, .jump = adapt_jump(std::move(jump))});
  }

  // y is the row of `data` for each time.
  template <class Data, ModelPart Jump>
  Schedule event_at(const Values& times, const Eigen::DenseBase<Data>& data, Jump jump) {
    return add_event({.times = times, .data = detail::to_table(data), .jump = adapt_jump_with_data(std::move(jump))});
  }

  // `times` is a function of p.
  template <ModelPart Times, ModelPart Jump>
  Schedule event_at(Times times, Jump jump) {
    return add_event({.times_of_p = adapt_times(std::move(times)), .jump = adapt_jump(std::move(jump))});
  }

  template <ModelPart Times, class Data, ModelPart Jump>
  Schedule event_at(Times times, const Eigen::DenseBase<Data>& data, Jump jump) {
    return add_event({.times_of_p = adapt_times(std::move(times)),
                      .data = detail::to_table(data),
                      .jump = adapt_jump_with_data(std::move(jump))});
  }

  // Ends the run where `guard` crosses zero, if that comes before the end of the span.
  template <ModelPart Guard>
  void stop_when(Guard guard, Crossing crossing = Crossing::either) {
    add_event({.guard = adapt_guard("stop_when", std::move(guard)), .crossing = crossing});
  }

  // Messages, check_gradient and the summary of a fit use these in place of x[i] and p[i].
  void state_names(std::vector<std::string> names) {
    definition_.names.states.assign(std::move(names), definition_.states, "state_names");
  }

  void parameter_names(std::vector<std::string> names) {
    definition_.names.parameters.assign(std::move(names), definition_.parameters, "parameter_names");
  }

  Constants constants(const Values& values) { return definition_.constants.push_back(Constants(values)); }

  // Other values for the constants, in this copy of the problem alone.
  void set(const Constants& constants, const Values& values) {
    detail::set_block(definition_.constants, constants, values);
  }

 private:
  friend detail::Access;

  [[nodiscard]] const detail::Definition& inside() const { return definition_; }

  template <std::copy_constructible End>
  static detail::SpanEnd span_end(const char* name, End end) {
    if constexpr (Arithmetic<End>) {
      if (!std::isfinite(static_cast<double>(end))) {
        detail::misuse(name, " is ", end, ", expected a finite time");
      }
      return {.time = static_cast<double>(end)};
    } else {
      static_assert(detail::ReturnsScalar<End, P>,
                    "costate: each end of span is a number, or takes (const auto& p) and returns a time");
      return {.callable = detail::adapt_scalar<P>(name, std::move(end))};
    }
  }

  template <ModelPart Fn>
  [[nodiscard]] detail::Callable adapt_flow(Fn fn) const {
    static_assert(detail::Writes<Fn, Vector<N>, X, P>,
                  "costate: initial_steady_state takes (const auto& x, const auto& p, auto& dxdt)");
    return detail::adapt_vector<N, X, P>("initial_steady_state", "dxdt", definition_.states, std::move(fn));
  }

  template <std::copy_constructible Start>
  [[nodiscard]] detail::InitialState adapt_start(Start start) const {
    if constexpr (std::convertible_to<Start, Values>) {
      return {start};
    } else {
      static_assert(detail::Writes<Start, Vector<N>, P>,
                    "costate: the start of initial_steady_state is a vector or takes (const auto& p, auto& x0)");
      return {
          {},
          detail::adapt_vector<N, P>("the start of initial_steady_state", "x0", definition_.states, std::move(start))};
    }
  }

  // Events are numbered in the order declared.
  [[nodiscard]] std::string name_of(const char* part, const char* call = "event") const {
    return detail::text("the ", part, " of ", call, " #", definition_.events.size());
  }

  template <ModelPart Fn>
  detail::Callable adapt_guard(const char* call, Fn fn) const {
    static_assert(detail::ReturnsScalar<Fn, X, P, T>,
                  "costate: a guard takes (const auto& x, const auto& p, auto t) and returns a scalar that crosses "
                  "zero, such as x[0] - p[0], not a comparison");
    return detail::adapt_scalar<X, P, T>(name_of("guard", call), std::move(fn));
  }

  template <ModelPart Fn>
  [[nodiscard]] detail::Callable adapt_jump(Fn fn) const {
    static_assert(detail::Writes<Fn, Vector<N>, X, P, T>,
                  "costate: a jump takes (const auto& x, const auto& p, auto t, auto& after)");
    return detail::adapt_vector<N, X, P, T>(name_of("jump"), "after", definition_.states, std::move(fn),
                                            detail::Preset::state);
  }

  template <ModelPart Fn>
  [[nodiscard]] detail::Callable adapt_jump_with_data(Fn fn) const {
    static_assert(detail::Writes<Fn, Vector<N>, X, P, T, Y>,
                  "costate: a jump with data takes (const auto& x, const auto& p, auto t, const auto& y, auto& after)");
    return detail::adapt_vector<N, X, P, T, Y>(name_of("jump"), "after", definition_.states, std::move(fn),
                                               detail::Preset::state);
  }

  template <ModelPart Fn>
  [[nodiscard]] detail::Callable adapt_times(Fn fn) const {
    static_assert(detail::ReturnsScalar<Fn, P> || detail::ReturnsList<Fn, P>,
                  "costate: the times of event_at are numbers, or take (const auto& p) and return a time or a vector");
    return detail::adapt_list<P>(name_of("time"), std::move(fn));
  }

  Schedule add_event(detail::EventRule event) {
    if (!event.times_of_p) {
      event.validate(event.times.size());
    }
    detail::bring_events<Scalar>(definition_);
    return definition_.events.push_back(std::move(event)).handle;
  }

  Observations add(detail::ObservationCost cost) {
    cost.may_be_at_rest = cost.has_infinite_time();
    cost.validate();
    return definition_.observation_costs.push_back(std::move(cost)).handle;
  }

  detail::Definition definition_;
};

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/sensitivity/optional_parts.hpp"
#include "costate/detail/sensitivity/steady/steady_state.hpp"
#endif
