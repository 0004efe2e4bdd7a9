// An optimal control problem:
//
//   minimise  integral of L(x, u, p, t) dt + Phi(x(T), p, T)   over the function u(t), and perhaps T and p,
//   where  x' = f(x, u, p, t),  x(t0) is given,  lower <= u <= upper,  c(x, u, p, t) <= 0,  and x(T) is constrained.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "costate/curve.hpp"
#include "costate/detail/base/access.hpp"
#include "costate/detail/control/control_definition.hpp"
#include "costate/detail/trace/adapt.hpp"
#include "costate/problem.hpp"

namespace costate {

// A guess for the final time, and its limits.
struct FreeTime {
  double guess;
  double earliest;
  double latest;
};

// A final time that the solver chooses together with the control.
inline FreeTime free_time(double guess, double earliest = -detail::infinity, double latest = detail::infinity) {
  return {guess, earliest, latest};
}

// N states, U controls and M design parameters. If M is not 0, each callable takes p after u, or after x where there is
// no u. Costs and constraints accumulate; the other calls replace.
template <int N = Eigen::Dynamic, int U = Eigen::Dynamic, int M = 0>
class ControlProblem {
  using X = detail::VectorArgument<detail::Slot::state, N>;
  using Control = detail::VectorArgument<detail::Slot::control, U>;
  using P = detail::VectorArgument<detail::Slot::parameters, M>;
  using T = detail::TimeArgument;

  // Checks and erases the type of a callable that takes these arguments.
  template <detail::Argument... Parameters>
  struct Form {
    template <class Fn>
    static constexpr bool returns = detail::ReturnsScalar<Fn, Parameters...>;
    template <class Fn, int Size>
    static constexpr bool writes = detail::Writes<Fn, Vector<Size>, Parameters...>;

    template <ModelPart Fn>
    static detail::Callable scalar(const char* name, Fn fn) {
      return detail::adapt_scalar<Parameters...>(name, std::move(fn));
    }
    template <int Size, ModelPart Fn>
    static detail::Callable vector(const char* name, const char* output, Eigen::Index size, Fn fn) {
      if (size < 1) {
        detail::misuse(name, " was given ", size, " entries, expected at least 1");
      }
      return detail::adapt_vector<Size, Parameters...>(name, output, static_cast<std::size_t>(size), std::move(fn));
    }
  };
  using Along = std::conditional_t<M == 0, Form<X, Control, T>, Form<X, Control, P, T>>;
  using AtEnd = std::conditional_t<M == 0, Form<X, T>, Form<X, P, T>>;

 public:
  ControlProblem()
    requires(N != Eigen::Dynamic && U != Eigen::Dynamic && M != Eigen::Dynamic)
      : ControlProblem(N, U, M) {}

  ControlProblem(Eigen::Index states, Eigen::Index controls, Eigen::Index parameters = std::max(M, 0))
      : definition_{.n = states,
                    .controls = controls,
                    .parameters = parameters,
                    .large_systems = detail::solvers_for_size<N>()} {
    const auto fits = [](int fixed, Eigen::Index size, int least) {
      return size >= least && (fixed == Eigen::Dynamic || size == fixed);
    };
    if (!fits(N, states, 1) || !fits(U, controls, 1) || !fits(M, parameters, 0)) {
      detail::misuse("a ControlProblem<", N, ", ", U, ", ", M, "> was given the sizes ", states, ", ", controls,
                     " and ", parameters);
    }
    definition_.parameter_guess.setZero(parameters);
  }

  template <ModelPart Fn>
  void dynamics(Fn fn) {
    static_assert(Along::template writes<Fn, N>,
                  "costate: dynamics takes (const auto& x, const auto& u, [const auto& p,] auto t, auto& dxdt)");
    definition_.dynamics = Along::template vector<N>("dynamics", "dxdt", definition_.n, std::move(fn));
  }

  void initial_state(const Values& x0) { definition_.set_initial_state(x0); }

  template <ModelPart Fn>
  void initial_state(Fn fn) {
    static_assert(Form<P>::template writes<Fn, N>,
                  "costate: initial_state takes a vector or (const auto& p, auto& x0)");
    definition_.initial = Form<P>::template vector<N>("initial_state", "x0", definition_.n, std::move(fn));
  }

  void span(double start, double end) { span(start, {end, end, end}); }

  void span(double start, const FreeTime& end) {
    if (!(std::isfinite(end.guess - start) && start < end.guess && end.earliest <= end.guess &&
          end.guess <= end.latest)) {
      detail::misuse("the span is from ", start, " to ", end.guess,
                     ", expected a later end, and within its limits if it is free");
    }
    definition_.start = start;
    definition_.end = end.guess;
    definition_.earliest_end = std::max(end.earliest, start + shortest_span * (end.guess - start));
    definition_.latest_end = end.latest;
  }

  template <ModelPart Fn>
  void running_cost(Fn fn) {
    static_assert(
        Along::template returns<Fn>,
        "costate: running_cost takes (const auto& x, const auto& u, [const auto& p,] auto t) and returns a scalar");
    definition_.running_costs.push_back(Along::scalar("running_cost", std::move(fn)));
  }

  template <ModelPart Fn>
  void terminal_cost(Fn fn) {
    static_assert(AtEnd::template returns<Fn>,
                  "costate: terminal_cost takes (const auto& x, [const auto& p,] auto t) and returns a scalar");
    definition_.terminal_costs.push_back(AtEnd::scalar("terminal_cost", std::move(fn)));
  }

  // Requires c = 0 at the final time.
  template <ModelPart Fn>
  void terminal_constraint(Eigen::Index count, Fn fn) {
    add_at_end("terminal_constraint", count, std::move(fn), true);
  }

  // Requires c <= 0 at the final time.
  template <ModelPart Fn>
  void terminal_inequality(Eigen::Index count, Fn fn) {
    add_at_end("terminal_inequality", count, std::move(fn), false);
  }

  // Requires c <= 0 at all times.
  template <ModelPart Fn>
  void path_constraint(Eigen::Index count, Fn fn) {
    static_assert(Along::template writes<Fn, Eigen::Dynamic>,
                  "costate: path_constraint takes (const auto& x, const auto& u, [const auto& p,] auto t, auto& c)");
    definition_.path_constraints.push_back(
        Along::template vector<Eigen::Dynamic>("path_constraint", "c", count, std::move(fn)));
    definition_.path_count += count;
  }

  // Each bound is one number, or one for each entry.
  void control_bounds(const Values& lower, const Values& upper) {
    definition_.lower = lower;
    definition_.upper = upper;
  }

  void parameter_bounds(const Values& lower, const Values& upper) {
    definition_.parameter_lower = lower;
    definition_.parameter_upper = upper;
  }

  void parameter_guess(const Values& p) {
    detail::require_size(p, static_cast<std::size_t>(definition_.parameters), "the guess for p");
    detail::require_finite(p, "the guess for p");
    definition_.parameter_guess = detail::to_eigen(p.begin(), p.size());
  }

  // Messages and summaries use these in place of x[i], u[i] and p[i].
  void state_names(std::vector<std::string> names) {
    definition_.names.states.assign(std::move(names), static_cast<std::size_t>(definition_.n), "state_names");
  }

  void control_names(std::vector<std::string> names) {
    definition_.control_names.assign(std::move(names), static_cast<std::size_t>(definition_.controls), "control_names");
  }

  void parameter_names(std::vector<std::string> names) {
    definition_.names.parameters.assign(std::move(names), static_cast<std::size_t>(definition_.parameters),
                                        "parameter_names");
  }

  // If there is no guess for the state, the solver integrates the guess for the control.
  void guess(Curve control, Curve state = {}) {
    definition_.control_guess = std::move(control);
    definition_.state_guess = std::move(state);
  }

 private:
  friend struct detail::Access;

  // A free span keeps at least this share of its guessed length, so that it cannot vanish or be reversed.
  static constexpr double shortest_span = 1e-6;

  [[nodiscard]] const detail::ControlDefinition& inside() const { return definition_; }

  template <ModelPart Fn>
  void add_at_end(const char* name, Eigen::Index count, Fn fn, bool equality) {
    static_assert(AtEnd::template writes<Fn, Eigen::Dynamic>,
                  "costate: a terminal constraint takes (const auto& x, [const auto& p,] auto t, auto& c)");
    definition_.terminal_constraints.push_back(AtEnd::template vector<Eigen::Dynamic>(name, "c", count, std::move(fn)));
    definition_.is_equality.resize(definition_.is_equality.size() + static_cast<std::size_t>(count), equality);
  }

  detail::ControlDefinition definition_;
};

}  // namespace costate
