// What a ControlProblem or one of its phases has been told, with the types of its callables erased. The solvers work
// with the ControlModel that control_model.hpp builds on it.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <list>
#include <utility>
#include <vector>

#include "costate/curve.hpp"
#include "costate/detail/base/value_checks.hpp"
#include "costate/detail/model/definition.hpp"
#include "costate/detail/trace/callable.hpp"
#include "costate/selection.hpp"

namespace costate::detail {

// A callable at the end of a phase finds the first state and the first control of the next phase in these slots. After
// the last phase, the next is the first.
inline constexpr Slot next_state = Slot::rate;
inline constexpr Slot next_control = Slot::data;

// Some constraints at one time: c = 0, or else c <= 0.
struct Restriction {
  Callable callable;
  Eigen::Index count;
  bool is_equality;
  bool reads_control = false;
};

// For each entry c of the callable, c <= e with e >= 0, at the running cost  linear e + quadratic e^2.
struct SoftConstraint {
  Callable callable;
  Eigen::Index count;
  double linear;
  double quadratic;
};

// NOLINTNEXTLINE(misc-no-recursion): a copy copies the phases, which have none of their own.
struct ControlDefinition {
  Eigen::Index n = 0;  // the number of states
  Eigen::Index controls = 0;
  Eigen::Index parameters = 0;
  Callable dynamics{};
  Callable initial{};  // gives the initial state from p; if it is empty, `x0` holds that state
  Eigen::VectorXd x0{};
  std::vector<Callable> running_costs{};
  std::vector<Callable> terminal_costs{};
  std::vector<Callable> terminal_constraints{};
  std::vector<bool> is_equality{};  // for each entry of the terminal constraints; the others must be at most zero
  std::vector<Callable> path_constraints{};
  Eigen::Index path_count = 0;
  std::vector<bool> is_path_equality{};  // likewise for the path constraints
  std::vector<SoftConstraint> soft_constraints{};
  Values lower{};  // the bounds of the control
  Values upper{};
  Values state_lower{};
  Values state_upper{};
  Values parameter_lower{};
  Values parameter_upper{};
  Eigen::VectorXd parameter_guess{};
  Curve control_guess{};
  Curve state_guess{};
  double start = not_a_number;
  double end = not_a_number;  // the final time, or the guess for a free one
  double earliest_end = not_a_number;
  double latest_end = not_a_number;
  List<Constants> constants{};
  LargeSystemSolvers large_systems{};
  Names names{};
  EntryNames control_names{"u"};

  // Only optimal_control and check_pontryagin handle the rest; see phases/lowering.hpp.
  std::list<ControlDefinition> phases{};  // a list, because the user holds handles to them
  std::list<ControlDefinition> points{};  // each has a time as its end, and constraints there
  Callable jump{};
  std::vector<Restriction> links{};           // read the state at the end and the next state
  std::vector<Restriction> control_at_end{};  // the terminal constraints that read the control
  std::vector<Restriction> initial_constraints{};
  std::vector<Callable> initial_costs{};
  Selection free_states{};
  Selection periodic_states{};
  Values rate_lower{};  // the bounds of du/dt
  Values rate_upper{};

  [[nodiscard]] bool has_free_end() const { return earliest_end < latest_end; }
  [[nodiscard]] bool has_state_bounds() const { return !state_lower.empty() || !state_upper.empty(); }
  [[nodiscard]] bool has_rate_bounds() const { return !rate_lower.empty() || !rate_upper.empty(); }
  [[nodiscard]] Eigen::Index terminal_count() const { return static_cast<Eigen::Index>(is_equality.size()); }

  // A definition of the same sizes that has been told nothing.
  [[nodiscard]] ControlDefinition blank() const { return {.n = n, .controls = controls, .parameters = parameters}; }

  void set_initial_state(const Values& state) {
    require_size(state, static_cast<std::size_t>(n), "the initial state");
    require_finite(state, "the initial state");
    x0 = to_eigen(state.begin(), state.size());
    initial = {};
  }

  void add_along_path(Callable callable, Eigen::Index count, bool equality) {
    path_constraints.push_back(std::move(callable));
    path_count += count;
    is_path_equality.resize(static_cast<std::size_t>(path_count), equality);
  }

  void add_terminal(Restriction restriction) {
    terminal_constraints.push_back(std::move(restriction.callable));
    is_equality.resize(is_equality.size() + static_cast<std::size_t>(restriction.count), restriction.is_equality);
  }

  void add_at_end(Restriction restriction) {
    if (restriction.reads_control) {
      control_at_end.push_back(std::move(restriction));
    } else {
      add_terminal(std::move(restriction));
    }
  }
};

}  // namespace costate::detail
