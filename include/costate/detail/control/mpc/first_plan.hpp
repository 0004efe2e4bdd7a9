// Which problems Mpc takes, and the plan from which it starts when it has no earlier one.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/control/mpc/stage_model.hpp"
#include "costate/move.hpp"
#include "costate/mpc_options.hpp"

namespace costate::detail::mpc {

inline void require_suitable(const ControlModel& problem, const MpcOptions& options) {
  const auto refuse = [](bool present, const char* what, const char* remedy) {
    if (present) {
      misuse("Mpc does not support ", what, "; ", remedy);
    }
  };
  refuse(problem.has_rate_bounds(), "control_rate_bounds",
         "make the control a state, and its rate the control with control_bounds");
  problem.require_single_phase("Mpc");
  if (!problem.dynamics || std::isnan(problem.start)) {
    misuse("the control problem is not complete; call ", problem.dynamics ? "span()" : "dynamics()");
  }
  if (problem.running_costs.empty() && problem.terminal_costs.empty()) {
    misuse("the control problem has no cost; call running_cost() or terminal_cost()");
  }
  refuse(problem.has_free_end(), "a free final time", "give span() a fixed end, since its length is the horizon");
  refuse(problem.parameters > 0, "design parameters", "use constants() for values that are known, or optimal_control");
  if (problem.controls > Move::max_controls) {
    misuse("Mpc takes at most ", Move::max_controls, " controls, but the problem has ", problem.controls,
           "; use soft_constraint in place of controls that are slacks, or optimal_control");
  }
  const auto require_positive = [](double value, const char* name) {
    if (!(value > 0)) {
      misuse("MpcOptions::", name, " is ", value, ", expected a positive number");
    }
  };
  require_positive(static_cast<double>(options.intervals), "intervals");
  require_positive(options.max_iterations, "max_iterations");
  require_positive(options.time_limit, "time_limit");
  require_positive(options.tolerance, "tolerance");
  require_positive(options.accuracy, "accuracy");
}

// The problem's guesses are read once, over its span, because a Curve allocates.
class FirstPlan {
 public:
  FirstPlan(const StageModel& model, const Horizon& horizon)
      : model_(model), horizon_(horizon), guess_(model.states() + model.controls(), horizon) {
    const ControlModel& problem = model.problem();
    for (std::size_t k = 0; k <= horizon.intervals; ++k) {
      const double t = problem.start + static_cast<double>(k) * horizon.h;
      if (problem.state_guess) {
        const VectorXd x = problem.state_guess(t);
        require_size(x, model.states(), "the guess for the state");
        require_finite(x, "the guess for the state");
        set_column(0, k, x);
      }
      if (k < horizon.intervals) {
        set_column(model.states(), k, problem.first_control(t + horizon.h / 2));
      }
    }
  }

  // Whether the states are to follow from the guess for the control.
  [[nodiscard]] bool follows_controls() const {
    return model_.problem().control_guess && !model_.problem().state_guess;
  }

  // A state at which to trace the callables before the first step.
  void typical_state(Buffer<double>& x) const {
    const ControlModel& problem = model_.problem();
    for (std::size_t i = 0; i < x.size(); ++i) {
      x[i] = problem.x0.size() > 0 ? problem.x0.data()[i] : problem.state_guess ? guess_.row(i)[0] : generic_weight(i);
    }
  }

  // Without a guess for the state, it stays at x.
  void write(const Buffer<double>& x, StageArray& z) const {
    z = guess_;
    for (std::size_t i = 0; i < x.size(); ++i) {
      z.row(i)[0] = x[i];
      z.pad(i, model_.problem().state_guess ? horizon_.intervals + 1 : 1);
    }
    for (std::size_t j = x.size(); j < z.rows(); ++j) {
      z.pad(j, horizon_.intervals);
    }
  }

  // A model need not be defined on the bounds of its controls, as log u is not. Returns whether any control was on one.
  bool leave_bounds(StageArray& z) const {
    constexpr double share = 0.01;  // of the room between the bounds, or else of the bound, or of 1
    bool has_moved = false;
    for (std::size_t j = 0; j < model_.controls(); ++j) {
      const double lower = model_.control_bounds().lower.data()[j];
      const double upper = model_.control_bounds().upper.data()[j];
      std::for_each(z.row(model_.states() + j), z.row(model_.states() + j + 1), [&](double& u) {
        const double distance = share * std::min(upper - lower, std::max(std::abs(u), 1.0));
        const double inside = u == lower ? u + distance : u == upper ? u - distance : u;
        has_moved = has_moved || inside != u;
        u = inside;
      });
    }
    return has_moved;
  }

 private:
  void set_column(std::size_t first_row, std::size_t k, const VectorXd& values) {
    for (Index i = 0; i < values.size(); ++i) {
      guess_.row(first_row + static_cast<std::size_t>(i))[k] = values[i];
    }
  }

  const StageModel& model_;
  Horizon horizon_;
  StageArray guess_;
};

}  // namespace costate::detail::mpc
