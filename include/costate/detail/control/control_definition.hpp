// What a ControlProblem has been told, with the types of its callables erased. The control is in Slot::data.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "costate/detail/control/stack.hpp"
#include "costate/detail/model/linear_algebra.hpp"
#include "costate/detail/optimize/bounds.hpp"

namespace costate {

// A vector as a function of time.
using Curve = std::function<Eigen::VectorXd(double)>;

namespace detail {

inline Arguments arguments_of(Reals x, Reals u, Reals p, const Real& t) {
  Arguments arguments;
  arguments[Slot::state] = std::move(x);
  arguments[Slot::data] = std::move(u);
  arguments[Slot::parameters] = std::move(p);
  arguments[Slot::time] = {t};
  return arguments;
}

struct ControlDefinition {
  Index n = 0;  // states
  Index controls = 0;
  Index parameters = 0;
  Callable dynamics{};
  Callable initial{};  // of p, if there are no `x0`
  VectorXd x0{};
  std::vector<Callable> running_costs{};
  std::vector<Callable> terminal_costs{};
  std::vector<Callable> terminal_constraints{};
  std::vector<bool> is_equality{};  // for each entry of those; the others are at most zero
  std::vector<Callable> path_constraints{};
  Index path_count = 0;
  Values lower{};
  Values upper{};
  Values parameter_lower{};
  Values parameter_upper{};
  VectorXd parameter_guess{};
  Curve control_guess{};
  Curve state_guess{};
  double start = not_a_number;
  double end = not_a_number;  // or its guess
  double earliest_end = not_a_number;
  double latest_end = not_a_number;
  LargeSystemSolvers large_systems{};

  [[nodiscard]] bool has_free_end() const { return earliest_end < latest_end; }
  [[nodiscard]] Index terminal_count() const { return static_cast<Index>(is_equality.size()); }

  [[nodiscard]] Bounds<double> control_bounds() const {
    return read_bounds<double>(lower, upper, static_cast<std::size_t>(controls), "u");
  }
  [[nodiscard]] Bounds<double> parameter_bounds() const {
    return read_bounds<double>(parameter_lower, parameter_upper, static_cast<std::size_t>(parameters), "p");
  }

  // The middle of its bounds, or as near to zero as they allow, unless a guess was given.
  [[nodiscard]] VectorXd first_control(double t) const {
    const Bounds<double> bounds = control_bounds();
    const VectorXd middle = (bounds.lower + bounds.upper) / 2;
    const VectorXd u = control_guess ? control_guess(t) : VectorXd(middle.array().isFinite().select(middle, 0));
    require_size(u, static_cast<std::size_t>(controls), "the guess for the control");
    require_finite(u, "the guess for the control");
    return bounds.project(u);
  }

  void set_initial_state(const Values& state) {
    require_size(state, static_cast<std::size_t>(n), "the initial state");
    require_finite(state, "the initial state");
    x0 = to_eigen(state.begin(), state.size());
    initial = {};
  }

  [[nodiscard]] Reals initial_state(const Reals& p) const {
    return initial ? initial.run(arguments_of({}, {}, p, 0)) : Reals(x0.data(), x0.data() + n);
  }
  [[nodiscard]] Reals rate(const Arguments& at) const {
    Recorder::active().rename(dynamics.name);
    return dynamics.run(at);
  }
  [[nodiscard]] Real running_cost(const Arguments& at) const { return sum(run(running_costs, at)); }
  [[nodiscard]] Real terminal_cost(const Arguments& at) const { return sum(run(terminal_costs, at)); }
  [[nodiscard]] Reals ends(const Arguments& at) const { return run(terminal_constraints, at); }
  [[nodiscard]] Reals paths(const Arguments& at) const { return run(path_constraints, at); }

  // H = w' f + L
  [[nodiscard]] Real hamiltonian(const Arguments& at, const Reals& w) const {
    return inner(w, rate(at)) + running_cost(at);
  }

  void require_complete() const {
    if (!dynamics || (!initial && x0.size() == 0) || std::isnan(start)) {
      misuse("the control problem is not complete; call ",
             !dynamics ? "dynamics()" : (std::isnan(start) ? "span()" : "initial_state()"));
    }
    if (running_costs.empty() && terminal_costs.empty()) {
      misuse("the control problem has no cost; call running_cost() or terminal_cost()");
    }
    std::ignore = first_control(start);
    std::ignore = parameter_bounds();
  }

  // For the methods that know only bounds on the control.
  void require_unconstrained(std::string_view method) const {
    require_complete();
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

  static Real sum(const Reals& terms) { return inner(terms, Reals(terms.size(), 1)); }
};

}  // namespace detail
}  // namespace costate
