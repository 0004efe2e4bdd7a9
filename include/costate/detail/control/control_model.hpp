// A control problem as its solvers see it: the definition, with its callables combined into f, L, Phi, H and the
// constraints, with its bounds as vectors, and with the checks that it suits a method.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "costate/control_grid.hpp"
#include "costate/detail/control/control_definition.hpp"
#include "costate/detail/control/stack.hpp"
#include "costate/detail/optimize/bounds.hpp"

namespace costate::detail {

inline Arguments arguments_of(Reals x, Reals u, Reals p, const Real& t) {
  Arguments arguments;
  arguments[Slot::state] = std::move(x);
  arguments[Slot::control] = std::move(u);
  arguments[Slot::parameters] = std::move(p);
  arguments[Slot::time] = {t};
  return arguments;
}

struct ControlModel : ControlDefinition {
  explicit ControlModel(ControlDefinition definition) : ControlDefinition(std::move(definition)) {}

  // These are set only in a phase that phases/lowering.hpp has made.
  std::vector<bool> is_free_at_start{};  // for each state, in the first phase
  bool reads_first_control = false;      // whether a constraint reads the control at the start
  bool reads_last_control = false;       // likewise at the end
  Index repeated_bounds = 0;             // the last path constraints, which repeat the bounds of the state
  Callable tight_control{};              // gives the control with its hidden entries as low as they may be

  [[nodiscard]] bool has_cost() const {
    return !running_costs.empty() || !terminal_costs.empty() || !soft_constraints.empty();
  }
  // Whether a phase of this length has shrunk to nothing. Its control is then arbitrary, and is not judged.
  [[nodiscard]] bool has_vanished(double length) const {
    constexpr double least_share = 1e-6;  // of its guess
    return length < least_share * (end - start);
  }
  [[nodiscard]] bool starts_freely(Index i) const { return !is_free_at_start.empty() && is_free_at_start[i]; }

  [[nodiscard]] Bounds<double> control_bounds() const {
    return read_bounds<double>(lower, upper, static_cast<std::size_t>(controls), control_names);
  }
  [[nodiscard]] Bounds<double> state_bounds() const {
    return read_bounds<double>(state_lower, state_upper, static_cast<std::size_t>(n), names.states);
  }
  [[nodiscard]] Bounds<double> parameter_bounds() const {
    return read_bounds<double>(parameter_lower, parameter_upper, static_cast<std::size_t>(parameters),
                               names.parameters);
  }

  // The guess for the control. If the user gave none, it is the middle of the bounds, or as near to zero as they allow.
  [[nodiscard]] VectorXd first_control(double t) const {
    const Bounds<double> bounds = control_bounds();
    const VectorXd middle = (bounds.lower + bounds.upper) / 2;
    const VectorXd u = control_guess ? control_guess(t) : VectorXd(middle.array().isFinite().select(middle, 0));
    require_size(u, static_cast<std::size_t>(controls), "the guess for the control");
    require_finite(u, "the guess for the control");
    return bounds.project(u);
  }

  // A solver's own block of constants, followed by those of the user.
  [[nodiscard]] List<Constants> constants_after(const Constants& first) const {
    List<Constants> all{first};
    append(all, constants);
    return all;
  }

  // The functions from here to `hamiltonian` run the callables, so they may be called only during a trace.
  [[nodiscard]] Reals initial_state(const Reals& p) const {
    return initial ? initial.run(arguments_of({}, {}, p, 0)) : Reals(x0.data(), x0.data() + n);
  }
  [[nodiscard]] Reals rate(const Arguments& at) const {
    Recorder::active().rename(dynamics.name);
    return dynamics.run(at);
  }
  [[nodiscard]] Real running_cost(const Arguments& at) const { return sum(run(running_costs, at)); }
  [[nodiscard]] Real terminal_cost(const Arguments& at) const { return sum(run(terminal_costs, at)); }
  [[nodiscard]] Reals terminal_residuals(const Arguments& at) const { return run(terminal_constraints, at); }
  [[nodiscard]] Reals path_residuals(const Arguments& at) const { return run(path_constraints, at); }

  // H = w' f + L
  [[nodiscard]] Real hamiltonian(const Arguments& at, const Reals& w) const {
    return inner(w, rate(at)) + running_cost(at);
  }

  void require_complete() const {
    if (!dynamics || (!initial && x0.size() == 0) || std::isnan(start)) {
      misuse("the control problem is not complete; call ",
             !dynamics ? "dynamics()" : (std::isnan(start) ? "span()" : "initial_state()"));
    }
    if (!has_cost()) {
      misuse("the control problem has no cost; call running_cost() or terminal_cost()");
    }
    require_valid_guess();
  }

  void require_valid_guess() const {
    std::ignore = first_control(start);
    std::ignore = parameter_bounds();
  }

  // Refuses what a method cannot handle if it knows one phase from a given start.
  void require_single_phase(std::string_view method) const {
    const auto refuse = [&](bool present, const char* what) {
      if (present) {
        misuse(method, " does not support ", what, "; use optimal_control");
      }
    };
    refuse(!phases.empty(), "phases");
    refuse(!points.empty(), "constraints at interior points");
    refuse(!Access::inside(free_states).empty(), "a free initial state");
    refuse(!Access::inside(periodic_states).empty(), "periodic conditions");
    refuse(!links.empty(), "constraints between the initial and the final state");
    refuse(!initial_constraints.empty() || !initial_costs.empty(), "costs and constraints at the start");
    refuse(!control_at_end.empty(), "conditions on the final control");
    refuse(has_rate_bounds(), "bounds on the rate of the control");
  }

  // Likewise, if the only constraints along the path that it knows are those of path_constraint.
  void require_plain_paths(std::string_view method) const {
    require_single_phase(method);
    if (!soft_constraints.empty() || has_state_bounds() || std::ranges::count(is_path_equality, true) > 0) {
      misuse(method, " does not support path equalities, soft constraints or state bounds; use optimal_control");
    }
    require_complete();
  }

  // Likewise, if it knows only bounds on the control.
  void require_unconstrained(std::string_view method) const {
    require_plain_paths(method);
    const auto refuse = [&](bool present, const char* what) {
      if (present) {
        misuse(method, " does not support ", what, "; use optimal_control, or a penalty in the cost");
      }
    };
    refuse(terminal_count() > 0, "terminal constraints");
    refuse(path_count > 0, "path constraints");
    refuse(has_free_end(), "a free final time");
    refuse(parameters > 0, "design parameters");
  }

 private:
  static Reals run(const std::vector<Callable>& callables, const Arguments& at) {
    Reals all;
    for (const Callable& callable : callables) {
      Recorder::active().rename(callable.name);
      all = join(std::move(all), callable.run(at));
    }
    return all;
  }

  static Real sum(const Reals& costs) { return inner(costs, Reals(costs.size(), 1)); }
};

// Makes a control piecewise constant, with the values that it has in the middle of equal intervals.
inline ControlGrid sample_control(const ControlModel& problem, const Curve& control, double end, Index intervals) {
  const double h = (end - problem.start) / static_cast<double>(intervals);
  ControlGrid grid{VectorXd(intervals), MatrixXd(intervals, problem.controls), Interpolation::hold};
  for (Index k = 0; k < intervals; ++k) {
    grid.times[k] = problem.start + static_cast<double>(k) * h;
    const VectorXd u = control(grid.times[k] + h / 2);
    require_size(u, static_cast<std::size_t>(problem.controls), "the guess for the control");
    grid.values.row(k) = u;
  }
  return grid;
}

}  // namespace costate::detail
