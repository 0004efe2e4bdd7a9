// What a ControlProblem has been told, with the types of its callables erased. The solvers work with the ControlModel
// that control_model.hpp builds on it.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <vector>

#include "costate/curve.hpp"
#include "costate/detail/base/value_checks.hpp"
#include "costate/detail/model/definition.hpp"
#include "costate/detail/trace/callable.hpp"

namespace costate::detail {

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
  Values lower{};  // the bounds of the control
  Values upper{};
  Values parameter_lower{};
  Values parameter_upper{};
  Eigen::VectorXd parameter_guess{};
  Curve control_guess{};
  Curve state_guess{};
  double start = not_a_number;
  double end = not_a_number;  // the final time, or the guess for a free one
  double earliest_end = not_a_number;
  double latest_end = not_a_number;
  LargeSystemSolvers large_systems{};
  Names names{};
  EntryNames control_names{"u"};

  [[nodiscard]] bool has_free_end() const { return earliest_end < latest_end; }
  [[nodiscard]] Eigen::Index terminal_count() const { return static_cast<Eigen::Index>(is_equality.size()); }

  void set_initial_state(const Values& state) {
    require_size(state, static_cast<std::size_t>(n), "the initial state");
    require_finite(state, "the initial state");
    x0 = to_eigen(state.begin(), state.size());
    initial = {};
  }
};

}  // namespace costate::detail
