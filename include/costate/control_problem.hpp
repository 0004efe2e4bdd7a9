// An optimal control problem:
//
//   minimise  integral of L(x, u, p, t) dt + Phi(x(T), p, T)   over the function u(t), and perhaps T and p,
//   where  x' = f(x, u, p, t),  x(t0) is given,  lower <= u <= upper,  c(x, u, p, t) <= 0,  and x(T) is constrained.
//
// The calls for f, L, Phi and c are in control_phase.hpp. This file adds the start, the span, and the phases into which
// the span may be divided.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "costate/control_phase.hpp"
#include "costate/problem.hpp"
#include "costate/selection.hpp"

namespace costate {

// N states, U controls and M design parameters.
template <int N = Eigen::Dynamic, int U = Eigen::Dynamic, int M = 0>
class ControlProblem : public ControlCalls<N, U, M, detail::ControlDefinition> {
  using Calls = ControlCalls<N, U, M, detail::ControlDefinition>;
  using Forms = detail::ControlForms<N, U, M>;
  using Calls::at_instant;
  using Calls::definition;

 public:
  ControlProblem()
    requires(N != Eigen::Dynamic && U != Eigen::Dynamic && M != Eigen::Dynamic)
      : ControlProblem(N, U, M) {}

  ControlProblem(Eigen::Index states, Eigen::Index controls, Eigen::Index parameters = std::max(M, 0))
      : Calls({.n = states,
               .controls = controls,
               .parameters = parameters,
               .large_systems = detail::solvers_for_size<N>()}) {
    const auto fits = [](int fixed, Eigen::Index size, int least) {
      return size >= least && (fixed == Eigen::Dynamic || size == fixed);
    };
    if (!fits(N, states, 1) || !fits(U, controls, 1) || !fits(M, parameters, 0)) {
      detail::misuse("a ControlProblem<", N, ", ", U, ", ", M, "> was given the sizes ", states, ", ", controls,
                     " and ", parameters);
    }
    definition().parameter_guess.setZero(parameters);
  }

  void initial_state(const Values& x0) { definition().set_initial_state(x0); }

  template <ModelPart Fn>
  void initial_state(Fn fn) {
    using Form = typename Forms::OfParameters;
    static_assert(Form::template writes<Fn, N>, "costate: initial_state takes a vector or (const auto& p, auto& x0)");
    definition().initial = Form::template vector<N>("initial_state", "x0", definition().n, std::move(fn));
  }

  // The solver chooses these entries of the initial state. What initial_state gives for them is only a guess.
  void free_initial_state(Selection states = Selection::all()) { definition().free_states = std::move(states); }

  // Requires these states to end where they start.
  void periodic(Selection states = Selection::all()) { definition().periodic_states = std::move(states); }

  template <ModelPart Fn>
  void initial_cost(Fn fn) {
    static_assert(Forms::AtTime::template returns<Fn>,
                  "costate: initial_cost takes (const auto& x, [const auto& p,] auto t) and returns a scalar");
    definition().initial_costs.push_back(Forms::AtTime::scalar("initial_cost", std::move(fn)));
  }

  // These two require c = 0 and c <= 0 at the start. The callable may take u too.
  template <ModelPart Fn>
  void initial_constraint(Eigen::Index count, Fn fn) {
    definition().initial_constraints.push_back(at_instant("initial_constraint", count, std::move(fn), true));
  }

  template <ModelPart Fn>
  void initial_inequality(Eigen::Index count, Fn fn) {
    definition().initial_constraints.push_back(at_instant("initial_inequality", count, std::move(fn), false));
  }

  // These two do the same at a time inside the span, which is a number or a free_time.
  template <std::copy_constructible Time, ModelPart Fn>
  void point_constraint(const Time& time, Eigen::Index count, Fn fn) {
    add_point(time, at_instant("point_constraint", count, std::move(fn), true));
  }

  template <std::copy_constructible Time, ModelPart Fn>
  void point_inequality(const Time& time, Eigen::Index count, Fn fn) {
    add_point(time, at_instant("point_inequality", count, std::move(fn), false));
  }

  // These two require c = 0 and c <= 0 between the initial and the final state.
  template <ModelPart Fn>
  void boundary_constraint(Eigen::Index count, Fn fn) {
    add_between_ends("boundary_constraint", count, std::move(fn), true);
  }

  template <ModelPart Fn>
  void boundary_inequality(Eigen::Index count, Fn fn) {
    add_between_ends("boundary_inequality", count, std::move(fn), false);
  }

  void span(double start, double end) { span(start, {end, end, end}); }

  void span(double start, const FreeTime& end) {
    if (!(std::isfinite(end.guess - start) && start < end.guess && end.earliest <= end.guess &&
          end.guess <= end.latest)) {
      detail::misuse("the span is from ", start, " to ", end.guess,
                     ", expected a later end, and within its limits if it is free");
    }
    definition().start = start;
    definition().end = end.guess;
    definition().earliest_end = std::max(end.earliest, start + shortest_span * (end.guess - start));
    definition().latest_end = end.latest;
  }

  // Adds a phase from the end of the last one, or from the start of the span, to this time.
  ControlPhase<N, U, M> add_phase(double end) { return add_phase({end, end, end}); }

  ControlPhase<N, U, M> add_phase(const FreeTime& end) {
    return detail::Access::make<ControlPhase<N, U, M>>(definition().phases.emplace_back(ending_at(end)));
  }

  // Adds the last phase, which runs to the end of the span.
  ControlPhase<N, U, M> add_phase() {
    return detail::Access::make<ControlPhase<N, U, M>>(definition().phases.emplace_back(definition().blank()));
  }

  // Limits du/dt, which also makes the control continuous.
  void control_rate_bounds(const Values& lower, const Values& upper) {
    definition().rate_lower = lower;
    definition().rate_upper = upper;
  }

  void parameter_bounds(const Values& lower, const Values& upper) {
    definition().parameter_lower = lower;
    definition().parameter_upper = upper;
  }

  void parameter_guess(const Values& p) {
    detail::require_size(p, static_cast<std::size_t>(definition().parameters), "the guess for p");
    detail::require_finite(p, "the guess for p");
    definition().parameter_guess = detail::to_eigen(p.begin(), p.size());
  }

  Constants constants(const Values& values) { return definition().constants.push_back(Constants(values)); }

  // Other values for the constants, in this copy of the problem alone.
  void set(const Constants& constants, const Values& values) {
    detail::set_block(definition().constants, constants, values);
  }

  // Messages and summaries use these in place of x[i], u[i] and p[i].
  void state_names(std::vector<std::string> names) {
    definition().names.states.assign(std::move(names), static_cast<std::size_t>(definition().n), "state_names");
  }

  void control_names(std::vector<std::string> names) {
    definition().control_names.assign(std::move(names), static_cast<std::size_t>(definition().controls),
                                      "control_names");
  }

  void parameter_names(std::vector<std::string> names) {
    definition().names.parameters.assign(std::move(names), static_cast<std::size_t>(definition().parameters),
                                         "parameter_names");
  }

 private:
  friend struct detail::Access;

  // A free span keeps at least this share of its guessed length, so that it cannot vanish or be reversed.
  static constexpr double shortest_span = 1e-10;

  [[nodiscard]] const detail::ControlDefinition& inside() const { return Calls::inside(); }

  [[nodiscard]] detail::ControlDefinition ending_at(const FreeTime& end) const {
    if (!(std::isfinite(end.guess) && end.earliest <= end.guess && end.guess <= end.latest)) {
      detail::misuse("the time of a phase or a point is ", end.guess,
                     ", expected a finite one, and within its limits if it is free");
    }
    detail::ControlDefinition part = inside().blank();
    part.end = end.guess;
    part.earliest_end = end.earliest;
    part.latest_end = end.latest;
    return part;
  }

  void add_point(double time, detail::Restriction restriction) {
    add_point({time, time, time}, std::move(restriction));
  }

  void add_point(const FreeTime& time, detail::Restriction restriction) {
    definition().points.emplace_back(ending_at(time)).add_at_end(std::move(restriction));
  }

  template <ModelPart Fn>
  void add_between_ends(const char* name, Eigen::Index count, Fn fn, bool is_equality) {
    using Form = typename Forms::BothEnds;
    static_assert(Form::template writes<Fn, Eigen::Dynamic>,
                  "costate: a boundary constraint takes (const auto& first, const auto& last, [const auto& p,] auto t, "
                  "auto& c)");
    definition().links.push_back(
        {Form::template vector<Eigen::Dynamic>(name, "c", count, std::move(fn)), count, is_equality});
  }
};

}  // namespace costate
