// The cost of a control on a grid, and its gradient. The control and its slope become further states, which an event
// sets at each time of the grid. Their costates just after it are the integrals of H_u and of (t - t_k) H_u up to the
// next, so one reverse pass gives the derivative with respect to every value.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <utility>

#include "costate/control/grid_solver.hpp"
#include "costate/detail/control/control_model.hpp"
#include "costate/solver.hpp"

namespace costate {
namespace detail {

class GridEngine {
 public:
  GridEngine(const ControlDefinition& problem, const Options& options)
      : problem_(std::make_shared<const ControlModel>(problem)),
        constants_(VectorXd::Zero(problem.n + 1 + problem.terminal_count())),
        solver_(Access::make<Solver<>>(with_every_part<double>(extend()), adapt(options))) {}

  ControlGradient solve(const ControlGrid& control, const ControlSetting& setting = {}) {
    Solution<> solution = solver_.solve(prepare(control, setting));
    return {.value = solution.value, .state = head_of(std::move(solution.state)), .stats = solution.stats};
  }

  ControlGradient gradient(const ControlGrid& control, const ControlSetting& setting = {}) {
    Gradient<> result = solver_.gradient(prepare(control, setting));
    const Index controls = problem_->controls;
    MatrixXd gradient = MatrixXd::Zero(control.times.size(), controls);
    for (Index k = 0; k < gradient.rows() && control.times[k] < result.final_time; ++k) {
      if (k + 1 == gradient.rows() || control.times[k + 1] > control.times[k]) {
        const Eigen::RowVectorXd w = result.costate(std::nextafter(control.times[k], infinity)).tail(2 * controls);
        gradient.row(k) += w.head(controls);
        if (control.ramp(k) > 0) {
          gradient.row(k) -= w.tail(controls) / control.ramp(k);
          gradient.row(k + 1) += w.tail(controls) / control.ramp(k);
        }
      }
    }
    return {result.value,
            std::move(gradient),
            result.gradient.head(problem_->parameters),
            result.gradient[problem_->parameters],
            head_of(std::move(result.state)),
            head_of(std::move(result.costate)),
            result.stats};
  }

 private:
  // The added states get no absolute tolerance to speak of, because the user's were chosen for the units of x.
  static constexpr double atol_of_control = 1e-300;

  [[nodiscard]] Options adapt(Options options) const {
    options.keep_trajectory = true;
    if (options.atol.size() > 1) {
      options.atol = stack(to_eigen(options.atol.begin(), options.atol.size()),
                           VectorXd::Constant(2 * problem_->controls, atol_of_control));
    }
    if (options.method == GradientMethod::forward_sensitivities) {
      misuse("the gradient of a control needs the costate; leave out forward_sensitivities");
    }
    return options;
  }

  // The problem that is integrated. Its states are x, u and the slope of u, and its parameters are p and T. Its
  // constants are an initial state, a flag that says whether it replaces the problem's, and the multipliers.
  [[nodiscard]] Definition extend() const {
    problem_->require_single_phase("GridSolver");
    problem_->require_complete();
    if (!problem_->soft_constraints.empty()) {
      misuse("GridSolver does not support soft constraints; write their penalty in running_cost");
    }
    const auto split = [problem = problem_](const Arguments& all) {
      Unstack y(all[Slot::state]);
      Reals x = y.take(problem->n);
      return arguments_of(std::move(x), y.take(problem->controls),
                          Unstack(all[Slot::parameters]).take(problem->parameters), all[Slot::time][0]);
    };
    const auto n = static_cast<std::size_t>(problem_->n);
    const auto controls = static_cast<std::size_t>(problem_->controls);
    const auto dynamics = [=, problem = problem_](const Arguments& all) {
      return join(problem->rate(split(all)), slice(all[Slot::state], n + controls, controls), Reals(controls));
    };
    const auto initial = [=, problem = problem_](const Arguments& all) {
      const Reals& given = all[Slot::constants];
      Reals x0 = problem->initial_state(Unstack(all[Slot::parameters]).take(problem->parameters));
      for (std::size_t i = 0; i < n; ++i) {
        x0[i] = where(given[n] > 0, given[i], x0[i]);
      }
      return join(std::move(x0), Reals(2 * controls));
    };
    const auto terminal = [=, problem = problem_](const Arguments& all) {
      const Reals ends = problem->terminal_residuals(split(all));
      return Reals{problem->terminal_cost(split(all)) + inner(ends, slice(all[Slot::constants], n + 1, ends.size()))};
    };
    const auto jump = [n](const Arguments& all) { return join(slice(all[Slot::state], 0, n), all[Slot::data]); };
    return {.states = n + 2 * controls,
            .parameters = static_cast<std::size_t>(problem_->parameters + 1),
            .dynamics = {"dynamics", dynamics},
            .initial = {{}, {"initial_state", initial}},
            .start = {problem_->start},
            .end = {.callable = {"the final time",
                                 [](const Arguments& all) { return Reals{all[Slot::parameters].back()}; }}},
            .running_costs = {{"running_cost",
                               [=, problem = problem_](const Arguments& all) {
                                 return Reals{problem->running_cost(split(all))};
                               }}},
            .terminal_costs = {{"terminal_cost", terminal}},
            .events = {{.handle = schedule_, .data = DataTable(0, 2 * controls), .jump = {"the control", jump}}},
            .constants = problem_->constants_after(constants_),
            .large_systems = problem_->large_systems,
            .names = extended_names()};
  }

  [[nodiscard]] Names extended_names() const {
    const auto state = [problem = problem_](std::size_t i) {
      const auto n = static_cast<std::size_t>(problem->n);
      const auto controls = static_cast<std::size_t>(problem->controls);
      return i < n ? problem->names.states[i]
                   : text(i < n + controls ? "" : "the slope of ", problem->control_names[(i - n) % controls]);
    };
    const auto parameter = [problem = problem_](std::size_t k) {
      return std::cmp_less(k, problem->parameters) ? problem->names.parameters[k] : "the final time";
    };
    return {EntryNames("x", state), EntryNames("p", parameter)};
  }

  // Hands the control and the constants to the solver, and returns its parameters.
  VectorXd prepare(const ControlGrid& control, const ControlSetting& setting) {
    const ControlModel& problem = *problem_;
    const Index rows = control.times.size();
    if (rows == 0 || control.values.rows() != rows || control.values.cols() != problem.controls) {
      misuse("the control is ", control.values.rows(), " x ", control.values.cols(),
             ", expected a row for each of its ", rows, " times and ", problem.controls, " columns");
    }
    if (control.times[0] != problem.start || !std::is_sorted(control.times.begin(), control.times.end()) ||
        !control.values.allFinite()) {
      misuse("the times of the control begin at ", control.times[0], ", expected them to rise from ", problem.start,
             ", with finite values");
    }
    MatrixXd data(rows, 2 * problem.controls);
    for (Index k = 0; k < rows; ++k) {
      data.row(k) << control.values.row(k), control.slope(k).transpose();
    }
    solver_.set(schedule_, control.times, data);
    const auto given = [](const Values& values, const VectorXd& otherwise, const char* name) {
      if (!values.empty()) {
        require_size(values, static_cast<std::size_t>(otherwise.size()), name);
      }
      return values.empty() ? otherwise : to_eigen(values.begin(), values.size());
    };
    solver_.set(constants_, stack(given(setting.initial_state, VectorXd::Zero(problem.n), "the initial state"),
                                  setting.initial_state.empty() ? 0.0 : 1.0,
                                  given(setting.multipliers, VectorXd::Zero(problem.terminal_count()), "multipliers")));
    return stack(given(setting.parameters, problem.parameter_guess, "p"),
                 std::isnan(setting.final_time) ? problem.end : setting.final_time);
  }

  // Drops the added states from a trajectory.
  [[nodiscard]] Curve head_of(Trajectory<> trajectory) const {
    return [shared = std::make_shared<const Trajectory<>>(std::move(trajectory)),
            n = problem_->n](double t) -> VectorXd { return (*shared)(t).head(n); };
  }

  std::shared_ptr<const ControlModel> problem_;
  Constants constants_;
  Schedule schedule_;
  Solver<> solver_;
};

}  // namespace detail

COSTATE_INLINE GridSolver::GridSolver(const detail::ControlDefinition& problem, const Options& options)
    : engine_(std::make_unique<detail::GridEngine>(problem, options)) {}

COSTATE_INLINE GridSolver::GridSolver(const GridSolver& other)
    : engine_(std::make_unique<detail::GridEngine>(*other.engine_)) {}

COSTATE_INLINE GridSolver& GridSolver::operator=(const GridSolver& other) {
  if (this != &other) {
    *this = GridSolver(other);
  }
  return *this;
}

COSTATE_INLINE GridSolver::GridSolver(GridSolver&& other) noexcept = default;
COSTATE_INLINE GridSolver& GridSolver::operator=(GridSolver&& other) noexcept = default;
COSTATE_INLINE GridSolver::~GridSolver() = default;

COSTATE_INLINE ControlGradient GridSolver::solve(const ControlGrid& control, const ControlSetting& setting) {
  return engine_->solve(control, setting);
}

COSTATE_INLINE ControlGradient GridSolver::gradient(const ControlGrid& control, const ControlSetting& setting) {
  return engine_->gradient(control, setting);
}

}  // namespace costate
