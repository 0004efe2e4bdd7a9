// The cost of a control on a grid, and its gradient. The control and its slope become further states, which an event
// sets at each time of the grid. Their costates just after it are the integrals of H_u and of (t - t_k) H_u up to the
// next, so one adjoint sweep gives the derivative with respect to every value.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <utility>

#include "costate/detail/control/control_grid.hpp"
#include "costate/detail/control/control_problem.hpp"
#include "costate/solver.hpp"

namespace costate {

// What a control leaves open. Each is empty or NaN for the problem's own value or guess.
struct ControlSetting {
  Values initial_state{};
  Values parameters{};
  double final_time = detail::not_a_number;
  Values multipliers{};  // of the terminal constraints, which are added to the cost; by default 0
};

struct ControlGradient {
  double value = 0;
  Eigen::MatrixXd gradient{};  // shaped like the values of the grid
  Eigen::VectorXd parameter_gradient{};
  double final_time_derivative = 0;
  Curve state{};
  Curve costate{};
  Stats stats{};
};

namespace detail {

// Piecewise constant, with the values in the middle of equal intervals.
inline ControlGrid sample_control(const ControlDefinition& problem, const Curve& control, double end, Index intervals) {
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

}  // namespace detail

// Keeps its kernels and memory between calls, so each thread needs its own.
class GridSolver {
 public:
  template <int N, int U, int M>
  explicit GridSolver(const ControlProblem<N, U, M>& problem, const Options& options = {})
      : GridSolver(detail::Access::inside(problem), options) {}

  explicit GridSolver(const detail::ControlDefinition& problem, Options options = {})
      : problem_(std::make_shared<const detail::ControlDefinition>(problem)),
        constants_(Eigen::VectorXd::Zero(problem.n + 1 + problem.terminal_count())),
        solver_(detail::Access::make<Solver<>>(extend(), adapt(std::move(options)))) {}

  // The value and the state alone.
  ControlGradient solve(const ControlGrid& control, const ControlSetting& setting = {}) {
    Solution<> solution = solver_.solve(prepare(control, setting));
    return {.value = solution.value, .state = head_of(std::move(solution.state)), .stats = solution.stats};
  }

  ControlGradient gradient(const ControlGrid& control, const ControlSetting& setting = {}) {
    Gradient<> result = solver_.gradient(prepare(control, setting));
    const Eigen::Index controls = problem_->controls;
    Eigen::MatrixXd gradient = Eigen::MatrixXd::Zero(control.times.size(), controls);
    for (Eigen::Index k = 0; k < gradient.rows() && control.times[k] < result.final_time; ++k) {
      if (k + 1 == gradient.rows() || control.times[k + 1] > control.times[k]) {
        const Eigen::RowVectorXd w =
            result.costate(std::nextafter(control.times[k], detail::infinity)).tail(2 * controls);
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
  using Reals = detail::Reals;
  using Arguments = detail::Arguments;

  [[nodiscard]] Options adapt(Options options) const {
    options.keep_trajectory = true;
    if (options.atol.size() > 1) {
      options.atol = detail::stack(detail::to_eigen(options.atol.begin(), options.atol.size()),
                                   Eigen::VectorXd::Constant(2 * problem_->controls, 1e-300));
    }
    if (options.method == GradientMethod::forward_sensitivities) {
      detail::misuse("the gradient of a control needs the costate; leave out forward_sensitivities");
    }
    return options;
  }

  // Its parameters are p and T. Its constants are x0, whether that replaces the problem's, and the multipliers.
  [[nodiscard]] detail::Definition extend() const {
    problem_->require_complete();
    const auto split = [problem = problem_](const Arguments& all) {
      detail::Unstack y(all[detail::Slot::state]);
      Reals x = y.take(problem->n);
      return detail::arguments_of(std::move(x), y.take(problem->controls),
                                  detail::Unstack(all[detail::Slot::parameters]).take(problem->parameters),
                                  all[detail::Slot::time][0]);
    };
    const auto n = static_cast<std::size_t>(problem_->n);
    const auto controls = static_cast<std::size_t>(problem_->controls);
    const auto dynamics = [=, problem = problem_](const Arguments& all) {
      return detail::join(problem->rate(split(all)), detail::slice(all[detail::Slot::state], n + controls, controls),
                          Reals(controls));
    };
    const auto initial = [=, problem = problem_](const Arguments& all) {
      const Reals& given = all[detail::Slot::constants];
      Reals x0 = problem->initial_state(detail::Unstack(all[detail::Slot::parameters]).take(problem->parameters));
      for (std::size_t i = 0; i < n; ++i) {
        x0[i] = where(given[n] > 0, given[i], x0[i]);
      }
      return detail::join(std::move(x0), Reals(2 * controls));
    };
    const auto terminal = [=, problem = problem_](const Arguments& all) {
      const Reals ends = problem->ends(split(all));
      return Reals{problem->terminal_cost(split(all)) +
                   detail::inner(ends, detail::slice(all[detail::Slot::constants], n + 1, ends.size()))};
    };
    const auto jump = [n](const Arguments& all) {
      return detail::join(detail::slice(all[detail::Slot::state], 0, n), all[detail::Slot::data]);
    };
    return {
        .states = n + 2 * controls,
        .parameters = static_cast<std::size_t>(problem_->parameters + 1),
        .dynamics = {"dynamics", dynamics},
        .initial = {{}, {"initial_state", initial}},
        .start = {problem_->start},
        .end = {.callable = {"the final time",
                             [](const Arguments& all) { return Reals{all[detail::Slot::parameters].back()}; }}},
        .running_costs = {{"running_cost",
                           [=, problem = problem_](const Arguments& all) {
                             return Reals{problem->running_cost(split(all))};
                           }}},
        .terminal_costs = {{"terminal_cost", terminal}},
        .events = {{.handle = schedule_, .data = detail::DataTable(0, 2 * controls), .jump = {"the control", jump}}},
        .constants = {constants_},
        .large_systems = problem_->large_systems};
  }

  Eigen::VectorXd prepare(const ControlGrid& control, const ControlSetting& setting) {
    const detail::ControlDefinition& problem = *problem_;
    const Eigen::Index rows = control.times.size();
    if (rows == 0 || control.values.rows() != rows || control.values.cols() != problem.controls) {
      detail::misuse("the control is ", control.values.rows(), " x ", control.values.cols(),
                     ", expected a row for each of its ", rows, " times and ", problem.controls, " columns");
    }
    if (control.times[0] != problem.start || !std::is_sorted(control.times.begin(), control.times.end()) ||
        !control.values.allFinite()) {
      detail::misuse("the times of the control begin at ", control.times[0], ", expected them to rise from ",
                     problem.start, ", with finite values");
    }
    Eigen::MatrixXd data(rows, 2 * problem.controls);
    for (Eigen::Index k = 0; k < rows; ++k) {
      data.row(k) << control.values.row(k), control.slope(k).transpose();
    }
    solver_.set(schedule_, control.times, data);
    const auto given = [](const Values& values, const Eigen::VectorXd& otherwise, const char* name) {
      if (!values.empty()) {
        detail::require_size(values, static_cast<std::size_t>(otherwise.size()), name);
      }
      return values.empty() ? otherwise : detail::to_eigen(values.begin(), values.size());
    };
    solver_.set(
        constants_,
        detail::stack(given(setting.initial_state, Eigen::VectorXd::Zero(problem.n), "the initial state"),
                      setting.initial_state.empty() ? 0.0 : 1.0,
                      given(setting.multipliers, Eigen::VectorXd::Zero(problem.terminal_count()), "multipliers")));
    return detail::stack(given(setting.parameters, problem.parameter_guess, "p"),
                         std::isnan(setting.final_time) ? problem.end : setting.final_time);
  }

  [[nodiscard]] Curve head_of(Trajectory<> trajectory) const {
    return [shared = std::make_shared<const Trajectory<>>(std::move(trajectory)),
            n = problem_->n](double t) -> Eigen::VectorXd { return (*shared)(t).head(n); };
  }

  std::shared_ptr<const detail::ControlDefinition> problem_;
  Constants constants_;
  Schedule schedule_;
  Solver<> solver_;
};

}  // namespace costate
